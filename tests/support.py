"""The usual test: a compiled function does exactly what the plain one does, and was compiled."""

import copy
import dataclasses
import traceback
import types

import numpy as np

import framejit

ANY = None  # for `graphs` or `breaks`: do not check that count


def assert_matches_numpy(fn, *args, graphs=1, breaks=0, rtol=0.0, atol=0.0, **compile_options):
    """Call `fn` plainly, then compiled, then from the cache, each time on a copy of the arguments.

    Results, exceptions and arguments must agree in type, dtype, shape, layout, aliasing and, unless
    a tolerance is given, in every bit. Returns the compiled result, or the exception.
    """
    framejit.reset()
    expected = _outcome(fn, args)
    compiled = framejit.compile(fn, **compile_options)
    for call in ("first call", "second call"):
        actual = _outcome(compiled, args)
        stats = framejit.stats()
        if actual.error is not None and (stats.internal_errors or expected.error is None):
            raise actual.error
        _assert_same_outcome(expected, actual, call, rtol, atol)
        assert stats.internal_errors == 0, stats
        assert graphs is ANY or stats.graphs == graphs, f"{call}: expected {graphs} graphs: {stats}"
        assert breaks is ANY or stats.graph_breaks == breaks, (
            f"{call}: expected {breaks} breaks (FRAMEJIT_LOGS=graph_breaks shows them): {stats}"
        )
    return actual.error or actual.result


@dataclasses.dataclass
class _Outcome:
    args: tuple
    result: object = None
    error: Exception | None = None


def _outcome(fn, args):
    outcome = _Outcome(copy_arguments(args))
    try:
        with np.errstate(**{k: "ignore" for k, v in np.geterr().items() if v == "warn"}):
            outcome.result = fn(*outcome.args)
    except Exception as error:
        outcome.error = error
    return outcome


def _assert_same_outcome(expected, actual, where, rtol, atol):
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


def _parts(value):
    """The labelled children of a container or a plain object, or None."""
    if isinstance(value, dict):
        return [(f"[{key!r}]", item) for key, item in value.items()]
    if isinstance(value, tuple | list):
        return [(f"[{index}]", item) for index, item in enumerate(value)]
    opaque = np.ndarray | type | types.ModuleType | types.FunctionType
    if hasattr(value, "__dict__") and not isinstance(value, opaque):
        return [(f".{name}", item) for name, item in vars(value).items()]
    return None


def _arrays_in(value, seen=()):
    if isinstance(value, np.ndarray):
        return [value]
    if id(value) in seen:
        return []
    seen = (*seen, id(value))
    return [array for _, item in _parts(value) or () for array in _arrays_in(item, seen)]


def _sharing(arrays):
    return [
        (i, j, "same" if a is b else "shared")
        for i, a in enumerate(arrays[:64])
        for j, b in enumerate(arrays[:i])
        if a is b or (np.may_share_memory(a, b) and np.shares_memory(a, b))
    ]


def assert_same(expected, actual, where="value", *, rtol=0.0, atol=0.0, _seen=()):
    """Compare strictly, through containers and objects. Classes are compared by name."""
    names = [type(each).__qualname__ for each in (expected, actual)]
    assert names[0] == names[1], f"{where}: expected type {names[0]}, got {names[1]}"
    if expected is actual or id(expected) in _seen:
        return
    if isinstance(expected, np.ndarray | np.generic | float | complex):
        _assert_same_array(np.asarray(expected), np.asarray(actual), where, rtol, atol)
    elif (parts := _parts(expected)) is not None:
        labels = [[label for label, _ in each] for each in (parts, _parts(actual))]
        assert labels[0] == labels[1], f"{where}: expected {expected!r}, got {actual!r}"
        for (label, want), (_, got) in zip(parts, _parts(actual), strict=True):
            seen = (*_seen, id(expected))
            assert_same(want, got, where + label, rtol=rtol, atol=atol, _seen=seen)
    elif isinstance(expected, np.random.Generator):
        assert_same(expected.bit_generator.state, actual.bit_generator.state, f"{where}.state")
    elif type(expected).__eq__ is not object.__eq__:
        assert expected == actual, f"{where}: expected {expected!r}, got {actual!r}"


def _layout(array):
    strides = [step for step, n in zip(array.strides, array.shape, strict=True) if n > 1]
    return array.dtype, array.shape, strides if array.size else None, array.flags.writeable


def _assert_same_array(expected, actual, where, rtol, atol):
    assert _layout(expected) == _layout(actual), (
        f"{where}: expected dtype, shape, strides, writeable {_layout(expected)}, "
        f"got {_layout(actual)}"
    )
    is_float = expected.dtype.kind in "fc" or "float" in expected.dtype.name
    if not is_float:
        np.testing.assert_array_equal(actual, expected, err_msg=where)
        return
    wide = np.clongdouble if expected.dtype.itemsize > 16 else np.complex128
    with np.errstate(all="ignore"):
        expected, actual = expected.astype(wide), actual.astype(wide)
    if rtol or atol:
        np.testing.assert_allclose(actual, expected, rtol, atol, err_msg=where)
        return
    for want, got in ((expected.real, actual.real), (expected.imag, actual.imag)):
        np.testing.assert_array_equal(got, want, err_msg=where)
        same_sign = np.signbit(want) == np.signbit(got)
        assert np.all(same_sign | np.isnan(want)), f"{where}: a zero has the wrong sign"
