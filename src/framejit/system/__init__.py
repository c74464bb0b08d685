"""All that our Python code asks of the operating system. `csrc/system.h` is the same for C.

`posix.py` and `windows.py` each give the functions that differ. Nothing outside this package may
test for a platform or use what only some have: `tools/lint.py` checks that.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

if sys.platform == "win32":
    from framejit.system import windows as _own
else:
    from framejit.system import posix as _own

EXTENSION_SUFFIX = _own.EXTENSION_SUFFIX

cache_home = _own.cache_home
create_private = _own.create_private
is_private = _own.is_private
open_without_waiting = _own.open_without_waiting

executable_copy = _own.executable_copy
forbids_compiled_code = _own.forbids_compiled_code
loaded_library = _own.loaded_library
runtime_address = _own.runtime_address

own_cores = _own.own_cores


def at_fork(**handlers: Callable[[], object]) -> None:
    """As `os.register_at_fork`, where there is a fork."""
    if sys.platform != "win32":
        os.register_at_fork(**handlers)


def reset_in_child(lock: object) -> None:
    """After a fork, frees one of `threading`'s locks, whichever thread held it."""
    lock._at_fork_reinit()  # type: ignore[attr-defined]
