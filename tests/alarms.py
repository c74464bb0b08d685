"""A signal after some time, on every platform, which needs no help from the interpreter to come."""

import contextlib
import ctypes
import signal
import sys
from ctypes import byref, c_void_p

import pytest

from tests.support import QEMU

needs_fork = pytest.mark.skipif(
    sys.platform == "win32" or bool(QEMU), reason="needs a forked child that can start threads"
)

if sys.platform == "win32":
    ALARM = signal.SIGBREAK
    _kernel, _timer = ctypes.WinDLL("kernel32"), c_void_p()

    def set_timer(after, every=0.0):
        """A thread of the system's raises the signal, as it does for Ctrl-C."""
        if _timer:
            _kernel.DeleteTimerQueueTimer(None, _timer, c_void_p(-1))
            _timer.value = None
        if after:
            call = ctypes.CDLL("ucrtbase")["raise"], c_void_p(ALARM)
            periods = (int(1000 * seconds + 0.999) for seconds in (after, every))
            on_one_thread = 0x20  # for the handler is the default while a call is under way
            assert _kernel.CreateTimerQueueTimer(
                byref(_timer), None, *call, *periods, on_one_thread
            )

else:
    ALARM = signal.SIGALRM

    def set_timer(after, every=0.0):
        signal.setitimer(signal.ITIMER_REAL, after, every)


@contextlib.contextmanager
def alarm(handler=signal.default_int_handler, after=0.06, every=0.0):
    """By default it acts as Ctrl-C does."""
    previous = signal.signal(ALARM, handler)
    set_timer(after, every)
    try:
        yield
    finally:
        set_timer(0)
        signal.signal(ALARM, previous)
