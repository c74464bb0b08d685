"""Tells the run time about the process that it is in: its cores and NumPy's BLAS."""

from __future__ import annotations

import ctypes
import functools
import math
import os
import threading
from pathlib import Path

import numpy as np

from framejit.codegen_cpp import _runtime
from framejit.options import config

# The getter and the setter of the thread count, in the builds of BLAS that NumPy comes with.
_BLAS_THREAD_FUNCTIONS = [
    *(
        (f"{prefix}openblas_get_num_threads{suffix}", f"{prefix}openblas_set_num_threads{suffix}")
        for prefix in ("scipy_", "")
        for suffix in ("64_", "")
    ),
    ("MKL_Get_Max_Threads", "MKL_Set_Num_Threads"),
]


def _quota(folder: Path) -> float:
    """The cores that one control group's bandwidth limit amounts to."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        try:
            limit, period = map(int, " ".join((folder / n).read_text() for n in names).split())
        except (OSError, ValueError):
            continue
        if limit > 0 and period > 0:
            return limit / period
    return math.inf


def cgroup_cores(mount: Path, membership: Path) -> float:
    folders = [mount, mount / "cpu"]
    try:
        lines = membership.read_text().splitlines()
    except OSError:
        lines = []
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            own = Path(name.lstrip("/"))
            folders += [
                mount / ("cpu" if controllers else "") / part for part in (own, *own.parents)
            ]
    return min(map(_quota, dict.fromkeys(folders)))


def usable_cores() -> int:
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    return math.ceil(min(cores, cgroup_cores(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup"))))


def default_threads() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(usable_cores(), int(asked)) if asked.isdecimal() and int(asked) else usable_cores()


def _blas_thread_functions() -> tuple[int, int]:
    library = ctypes.CDLL(np._core._multiarray_umath.__file__)  # type: ignore[attr-defined]
    for names in _BLAS_THREAD_FUNCTIONS:
        if all(hasattr(library, name) for name in names):
            getter, setter = (
                ctypes.cast(getattr(library, n), ctypes.c_void_p).value or 0 for n in names
            )
            return getter, setter
    return 0, 0


@functools.cache
def configure() -> None:
    getter, setter = _blas_thread_functions()
    threads = default_threads()
    # BLAS below this count has been limited at run time, and we follow. A variable that is meant
    # for BLAS alone does not limit us.
    usual = threads
    if getter and any(f"{name}_NUM_THREADS" in os.environ for name in ("OPENBLAS", "GOTO", "MKL")):
        usual = ctypes.CFUNCTYPE(ctypes.c_int)(getter)()
    main = threading.main_thread().ident
    _runtime.configure(config, threads, main, np.matmul, getter, setter, min(usual, 64))
