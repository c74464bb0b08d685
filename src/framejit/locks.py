"""The compiler's one lock, and what a fork waits for.

One thread compiles at a time, and a fork waits for it, so that no child inherits half a compile.
CPython runs fork handlers in the reverse of the order in which they came, which for us would be the
order of lazy imports. So there is one handler, and it takes locks in the order that a compile does.
"""

from __future__ import annotations

import contextlib
import importlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

from framejit import system
from framejit.signals import tolerate

compile_lock = threading.RLock()
_MOST_WAITS = 100  # for imports, since one of the forking thread's own never ends


def _logging_lock() -> Any:
    return getattr(sys.modules.get("logging"), "_lock", None)


@contextlib.contextmanager
def _letting_others_log() -> Iterator[None]:
    """A compile may log, but `logging` holds its lock for a fork too, and may have been first."""
    lock = _logging_lock()
    is_held = lock is not None and lock._is_owned()
    state = lock._release_save() if is_held else None
    try:
        yield
    finally:
        if is_held:
            lock._acquire_restore(state)
        elif lock is None and (imported_meanwhile := _logging_lock()):
            imported_meanwhile.acquire()  # It has missed its turn, and will still release it.


def _unfinished_imports() -> list[str]:
    """A child could never import these. Some are not yet in `sys.modules`."""
    locked = list(sys.modules["_frozen_importlib"]._module_locks)
    return [name for name in locked if name.startswith("framejit.")]


class _Fork(threading.local):
    def __init__(self) -> None:
        self.held: list[Any] = []

    def wait(self) -> None:
        with _letting_others_log():
            self._take(compile_lock)
            # Running a graph may import too. The importer may yet want the lock, so it is let go.
            for _ in range(_MOST_WAITS):
                if not (names := _unfinished_imports()):
                    break
                self.release()
                for name in names:
                    with tolerate(Exception):
                        importlib.import_module(name)
                self._take(compile_lock)
        # llvmlite's lock is also taken outside a compile: by finalisers, and by its other users.
        with contextlib.suppress(KeyError, AttributeError):
            self._take(sys.modules["llvmlite.binding.ffi"].lib._lock._lock)

    def _take(self, lock: Any) -> None:
        lock.acquire()
        self.held.append(lock)

    def release(self) -> None:
        while self.held:
            self.held.pop().release()

    def release_in_child(self) -> None:
        if not self.held:  # A signal cut the wait short, and the fork went ahead.
            system.reset_in_child(compile_lock)
        self.release()


_fork = _Fork()
system.at_fork(
    before=_fork.wait, after_in_parent=_fork.release, after_in_child=_fork.release_in_child
)
