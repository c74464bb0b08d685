"""The usual test: a compiled function does exactly what the plain one does, and was compiled."""

import copy
import ctypes
import dataclasses
import os
import sysconfig
import traceback

import numpy as np

import framejit
from framejit.frameeval._frames import hook_is_installed
from tests.comparison import assert_same, parts_of

ANY = None  # for `breaks`, any count; for `graphs`, any but 0
# What to put before a program that a test has built, where tools/platforms emulates Arm.
QEMU = os.environ.get("TEST_QEMU", "").split()
IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))


_call_from_c = ctypes.PYFUNCTYPE(*[ctypes.py_object] * 3)(("PyObject_CallObject", ctypes.pythonapi))


def opaquely(function, *args):
    """Call a function from C, where no tracer can follow."""
    return _call_from_c(function, args)


def hook_stays():
    """Whether the frame hook is in, after as many calls as it may linger for with no GIL."""
    for _ in range(20_001 * (IS_FREE_THREADED and hook_is_installed())):
        (lambda: None)()
    return hook_is_installed()


def assert_matches_numpy(
    fn, *args, graphs=1, breaks=0, rtol=0.0, atol=0.0, plain_because=None, **compile_options
):
    """Call `fn` plainly, then compiled, then from the cache, each time on a copy of the arguments.

    Results, exceptions and arguments must agree in type, dtype, shape, layout, aliasing and, unless
    a tolerance is given, in every bit. Something must be compiled, unless `plain_because` says why
    all of the call may be left to CPython. Returns the compiled result, or the exception.
    """
    framejit.reset()
    expected = _outcome(fn, args)
    compiled = framejit.compile(fn, **compile_options)
    for call in ("first call", "second call"):
        actual = _outcome(compiled, args)
        stats = framejit.stats()
        if actual.error is not None and (stats.internal_errors or expected.error is None):
            raise actual.error
        assert_same_outcome(expected, actual, call, rtol, atol)
        assert stats.internal_errors == 0, stats
        assert stats.graphs or plain_because, f"{call}: nothing was compiled: {stats}"
        assert graphs is ANY or stats.graphs == graphs, f"{call}: expected {graphs} graphs: {stats}"
        assert breaks is ANY or stats.graph_breaks == breaks, (
            f"{call}: expected {breaks} breaks (FRAMEJIT_LOGS=graph_breaks shows them): {stats}"
        )
    return actual.error or actual.result


@dataclasses.dataclass
class Outcome:
    args: tuple
    result: object = None
    error: Exception | None = None


def _outcome(fn, args):
    outcome = Outcome(copy_arguments(args))
    try:
        with np.errstate(**{k: "ignore" for k, v in np.geterr().items() if v == "warn"}):
            outcome.result = fn(*outcome.args)
    except Exception as error:
        outcome.error = error
    return outcome


def assert_same_outcome(expected, actual, where, rtol, atol):
    if expected.error is not None:
        assert actual.error is not None, f"{where}: did not raise {expected.error!r}"
        assert type(actual.error) is type(expected.error), f"{where}: raised {actual.error!r}"
        assert str(actual.error) == str(expected.error), f"{where}: raised {actual.error!r}"
        assert _lines(actual.error) == _lines(expected.error), f"{where}: another traceback"
    assert_same(expected.result, actual.result, f"{where}: result", rtol=rtol, atol=atol)
    assert_same(expected.args, actual.args, f"{where}: args", rtol=rtol, atol=atol)
    sharing = [_sharing(_arrays_in((each.args, each.result))) for each in (expected, actual)]
    assert sharing[0] == sharing[1], f"{where}: arrays share memory differently: {sharing}"


def _lines(error):
    frames = traceback.extract_tb(error.__traceback__)
    return [(each.filename, each.lineno) for each in frames]


def copy_arguments(args):
    """A deep copy in which arrays keep their strides, flags, alignment and overlap."""
    memo, buffers = {}, {}
    for array in _arrays_in(args):
        owner = array
        while isinstance(base := getattr(owner, "base", None), np.ndarray) or hasattr(base, "base"):
            owner = base
        if type(array) is not np.ndarray or array.dtype.hasobject or not array.size:
            continue
        if not isinstance(owner, np.ndarray) or not (owner.flags.forc and owner.dtype.kind != "T"):
            continue
        if id(owner) not in buffers:
            buffers[id(owner)] = np.frombuffer(owner.tobytes("A"), np.uint8).copy()
        offset = array.ctypes.data - owner.ctypes.data
        twin = np.ndarray(array.shape, array.dtype, buffers[id(owner)], offset, array.strides)
        twin.flags.writeable = array.flags.writeable
        memo[id(array)] = twin
    return copy.deepcopy(args, memo)


def _arrays_in(value, seen=()):
    if isinstance(value, np.ndarray):
        return [value]
    if id(value) in seen:
        return []
    seen = (*seen, id(value))
    return [array for item in (parts_of(value) or {}).values() for array in _arrays_in(item, seen)]


def _sharing(arrays):
    return [
        (i, j, "same" if a is b else "shared")
        for i, a in enumerate(arrays[:64])
        for j, b in enumerate(arrays[:i])
        if a is b or (np.may_share_memory(a, b) and np.shares_memory(a, b))
    ]
