"""Runs a program plainly and compiled, and compares all that the promise says is the same."""

import array
import collections
import contextlib
import enum
import gc
import inspect
import itertools
import random
import re
import sys
import tempfile
import traceback
import types
import warnings
import weakref
from unittest import mock

import numpy as np

import framejit
from framejit import config
from framejit.runtime import driver
from tests.frameeval.tracer.object_programs import world, writer
from tests.frameeval.tracer.random_programs import EveryLoop

TRIALS = 2
_SHARED_OBJECTS = None, True, False, 0, 1, 2, 3, "a", "", ()


class Difference(AssertionError):
    pass


def _parts(value):
    if isinstance(value, dict):
        return [each for item in value.items() for each in item]
    if isinstance(value, list | tuple | set | frozenset | collections.deque):
        return list(value)
    if isinstance(value, BaseException):
        lines = list(traceback.walk_tb(value.__traceback__))
        places = [f"{frame.f_code.co_name}:{line}" for frame, line in lines]
        in_generator = any(frame.f_code.co_flags & inspect.CO_GENERATOR for frame, _ in lines)
        if isinstance(value, RecursionError) and in_generator:  # It may come a little deeper.
            places = [place for place, _ in itertools.groupby(places)]
        return [value.args, " ".join(places), value.__cause__, value.__context__]
    if isinstance(value, weakref.ref):
        return [value()]
    if isinstance(value, random.Random):
        return [hash(value.getstate()[1])]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if value is world.Own:
        return [getattr(value, name, None) for name in ("scale", "instances", "extra")]
    if isinstance(value, types.FunctionType):
        return [value.__qualname__]
    if isinstance(value, collections.abc.Iterator):
        with contextlib.suppress(world.Stop, IndexError):
            return list(itertools.islice(value, 2))
        return []
    if isinstance(value, np.ndarray | array.array):
        return [repr(value.tolist())]
    if type(value).__module__ == world.__name__ and not isinstance(value, enum.Enum):
        if hasattr(value, "__dict__"):
            return [each for item in vars(value).items() for each in item]
        return [getattr(value, name, "unset") for name in value.__slots__ if name[0] != "_"]
    return None


def _has_identity(value):
    """Equal numbers, strings and tuples may be one object or two."""
    is_mutable = isinstance(value, list | dict | set | collections.deque | array.array | np.ndarray)
    return is_mutable or isinstance(value, world.Node | world.Slotted | world.Record | world.Vector)


def described(root):
    """A line for each object, with its place and its class, and those that have an identity."""
    lines, numbers, kept, pending = [], {}, [], [("", root)]
    while pending:
        path, value = pending.pop()
        if id(value) in numbers:
            lines.append(f"{path} is {numbers[id(value)]}")
            continue
        if _has_identity(value):
            numbers[id(value)] = path
            kept.append((path, value))
        parts = _parts(value)
        shown = f"of {len(parts)}" if parts is not None else _shown(value)
        lines.append(f"{path} {type(value).__name__} {shown}")
        pending += reversed([(f"{path}/{k}", part) for k, part in enumerate(parts or ())])
    return lines, kept


def _shown(value):
    if type(value) is int and abs(value) > 10**99:
        return hex(value)
    return re.sub(r" at 0x\w+", "", repr(value))


def _call(function, names, trial):
    world.EVENTS.clear()
    world.FINALISED.clear()
    if "memo" in names:
        names["memo"].cache_clear()
    arguments = names["arguments"](trial)
    try:
        return function(*arguments), arguments
    except Exception as error:
        return error, arguments


def outcome(function, names, trial):
    result, arguments = _call(function, names, trial)
    if framejit.stats().internal_errors:
        raise result
    memo = names["memo"].cache_info() if "memo" in names else None
    lines = described([result, arguments, world.EVENTS, memo])[0]
    # A traceback's frames may lack the locals that are never read again.
    result = None if isinstance(result, Exception) else result
    if "memo" in names:
        names["memo"].cache_clear()
    gc.collect()
    kept = described([result, arguments])[1]
    lines += [f"{path} has {sys.getrefcount(value)} references" for path, value in kept]
    lines.append(f"finalised: {sorted(world.FINALISED)}")
    del result, arguments, kept
    gc.collect()
    return [*lines, f"finalised in the end: {sorted(world.FINALISED)}"]


def usage():
    """What a leak would raise, or a missing reference lower."""
    gc.collect()
    sys._clear_type_cache()
    classes = world.Node, world.Slotted, world.Vector, world.Point, world.Stop
    return array.array(
        "q", [*map(sys.getrefcount, _SHARED_OBJECTS + classes), sys.getallocatedblocks()]
    )


def _check_for_leaks(function, names):
    """Caches and further graphs settle, and a leak goes on."""
    history = np.zeros((12, len(usage())), np.int64)
    for count in range(len(history)):
        _call(function, names, 0)
        history[count] = usage()
        changes = np.diff(history[: count + 1], axis=0)
        if count and not changes.all(axis=0).any():
            return
    raise Difference(f"every call changes the counts of `usage`, lately by {changes[-1]}")


@contextlib.contextmanager
def _quick_collections():
    """The collector looks only at what is made from now on, and only when asked."""
    gc.freeze()
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        gc.unfreeze()


def check(source, backend="native"):
    """Raise `Difference` unless the two agree. Returns the statistics of compiling it."""
    framejit.reset()
    with _quick_collections(), warnings.catch_warnings(action="ignore"):
        exec(compile(source, "<program>", "exec"), names := {"__name__": "program"})
        compiled = framejit.compile(names["run"], backend=backend)
        for trial in range(TRIALS):
            expected, actual = (outcome(each, names, trial) for each in (names["run"], compiled))
            if actual != expected:
                pairs = [(a, b) for a, b in itertools.zip_longest(expected, actual) if a != b]
                shown = (f"  CPython: {a}\n  compiled: {b}" for a, b in pairs[:3])
                raise Difference(f"in trial {trial}\n" + "\n".join(shown))
        if backend == "native":
            _check_for_leaks(compiled, names)
        return framejit.stats()


def check_seed(seed, backend="native"):
    """Some programs are run again from the disk cache, and some are entered in running loops."""
    source, way = writer.source(seed), seed % 5 if backend == "native" else 0
    if way == 3:
        with tempfile.TemporaryDirectory() as folder, config.patch(cache=True, cache_dir=folder):
            check(source)
            return check(source)
    if way == 4:
        with mock.patch.object(driver, "CountedInvestment", EveryLoop), config.patch(warmup=True):
            return check(source)
    return check(source, backend)
