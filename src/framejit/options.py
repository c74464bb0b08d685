"""The table of options behind `framejit.config` and the `FRAMEJIT_*` variables."""

from __future__ import annotations

import os


def _flag(name: str) -> bool:
    return os.environ.get(f"FRAMEJIT_{name}", "").strip().lower() in ("1", "true", "yes", "on")


class Config:
    def __init__(self) -> None:
        self.strict = _flag("STRICT")
        self.disable = _flag("DISABLE")
        self.logs = os.environ.get("FRAMEJIT_LOGS", "")
        self.dump_dir = os.environ.get("FRAMEJIT_DUMP_DIR")
        self.cache_dir = os.environ.get("FRAMEJIT_CACHE_DIR")
        self.device = os.environ.get("FRAMEJIT_DEVICE")
        self.num_threads = int(os.environ.get("FRAMEJIT_NUM_THREADS", "0"))  # 0: one per core
        self.recompile_limit = int(os.environ.get("FRAMEJIT_RECOMPILE_LIMIT", "8"))
        self.accumulated_recompile_limit = int(
            os.environ.get("FRAMEJIT_ACCUMULATED_RECOMPILE_LIMIT", "256")
        )


config = Config()
