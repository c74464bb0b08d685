"""The functions that exits and externs call to make real objects. None runs the user's code.

They are outside the tracer, so that a stored capture can use them without importing it.
"""

from __future__ import annotations

import array
import collections
import functools
import gc
import inspect
import itertools
import math
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from framejit.guards.sources import EMPTY
from framejit.shapes import HIGHEST, LOWEST

FINISHED = 2**48  # see `move_cursor`
FUNCTION_ATTRIBUTES = ("__defaults__", "__kwdefaults__", "__annotations__", "", "__annotate__")


def function(code: types.CodeType, home: Any, *attributes: Any) -> Any:
    made = types.FunctionType(code, home.__globals__, None, None, attributes[3])
    for name, value in zip(FUNCTION_ATTRIBUTES, attributes, strict=True):
        if name == "__annotations__" and value is not None:
            value = dict(zip(value[::2], value[1::2], strict=True))
        elif name == "__kwdefaults__" and value is not None:
            value = dict(value)
        if name and value is not None:
            setattr(made, name, value)
    return made


def partial(target: Any, args: tuple[Any, ...], pairs: Any) -> Any:
    return functools.partial(target, *args, **dict(pairs))


def view(name: str, mapping: dict[Any, Any]) -> Any:
    return getattr(mapping, name)()


VIEWS = "keys", "values", "items"


def table_iterator(table: Any, which: int) -> Iterator[Any]:
    return iter(getattr(type(table), VIEWS[which])(table) if which else table)


def table_under(iterator: Any) -> Any:
    """The dict, set or deque that an iterator goes through, or None once it has finished."""
    tables = dict, set, frozenset, collections.deque
    return next((x for x in gc.get_referents(iterator) if isinstance(x, tables)), None)


def blank_maker(cls: type) -> Any:
    """The `__new__` that makes an instance with nothing in it."""
    return next(base for base in cls.__mro__ if base.__module__ in ("builtins", "types")).__new__


def blank(cls: Any) -> Any:
    return blank_maker(cls)(cls)


def without_absent(mapping: dict[Any, Any]) -> dict[Any, Any]:
    return {key: value for key, value in mapping.items() if value is not EMPTY}


def cursor(sequence: Any, position: int, stop: Any, step: int) -> Iterator[Any]:
    if type(sequence) is range:
        return iter(sequence[position::step] if position >= 0 else range(0))
    iterator: Any = iter(sequence) if step == 1 else reversed(sequence)
    if hasattr(iterator, "__setstate__"):
        move_cursor(iterator, position)
    else:
        taken = position if step == 1 else len(sequence) - 1 - position
        next(itertools.islice(iterator, taken, taken), None)
    return iterator


EMPTY_CONTAINERS: tuple[Any, ...] = (
    *((), [], "", b"", bytearray(), array.array("b"), np.empty(0), set(), frozenset()),
    *(view(name, {}) for name in VIEWS),
)


def exhausted(place: int, is_reversed: bool) -> Iterator[Any]:
    iterator = reversed(EMPTY_CONTAINERS[place]) if is_reversed else iter(EMPTY_CONTAINERS[place])
    next(iterator, None)
    return iterator


def move_cursor(iterator: Any, position: int) -> None:
    """A position past any list's end says that it has said so, after which it stays finished."""
    iterator.__setstate__(position)
    if position >= FINISHED:
        next(iterator, None)


def array_progress(iterator: Any) -> tuple[Any, int, int] | None:
    """A `flatiter`'s array or an `ndindex`'s shape, with the next position and the last's end."""
    if type(iterator) is np.flatiter:
        return iterator.base, iterator.index, len(iterator)
    if type(product := vars(iterator).get("_iter")) is not itertools.product:
        return None
    pools, *latest = (each for each in gc.get_referents(product) if type(each) is tuple)
    shape = tuple(map(len, pools))
    if not (shape and 0 < math.prod(shape) < FINISHED):
        return None
    position = 0
    for extent, index in zip(shape, latest[0], strict=True) if latest else ():
        position = position * extent + index
    # One that has finished looks like one that has given its first index.
    return None if latest and not position else (shape, position + bool(latest), math.prod(shape))


def skip_to(iterator: Any, position: int) -> None:
    progress = array_progress(iterator)
    assert progress is not None
    count = position - progress[1]
    items = iterator if type(iterator) is np.flatiter else iterator._iter
    next(itertools.islice(items, count, count), None)


def bar_iterator(generator: Any) -> Any:
    """If it is a `tqdm`'s generator over a plain sequence: an iterator over the items to come."""
    if generator.gi_code.co_qualname != "tqdm.__iter__" or generator.gi_running:
        return None
    held = gc.get_referents(generator)
    bars = [each for each in held if str(type(each).__module__).startswith("tqdm.")]
    items: Any = vars(bars[0]).get("iterable") if len(bars) == 1 else None
    is_array = type(items) is np.ndarray and items.ndim
    if not (is_array or type(items) in (range, list, tuple, str, bytes)):
        return None
    fresh = iter(items)
    begun = [each for each in held if type(each) is type(fresh)]
    return fresh if not generator.gi_suspended else begun[0] if len(begun) == 1 else None


def range_progress(iterator: Any) -> tuple[int, ...] | None:
    """A range iterator's start, stop, step, next index and count, if all its items fit in int64."""
    _, (items,), index = iterator.__reduce__()
    items = items or range(0)  # from 3.12 a finished one starts past its end
    stop = max(LOWEST, min(items.stop, HIGHEST))
    if not all(LOWEST <= each <= HIGHEST for each in (items.start, items.step)):
        return None
    if items != range(items.start, stop, items.step):
        return None
    return items.start, stop, items.step, index or 0, len(items[:HIGHEST])


def zipped(strict: bool, *iterators: Iterator[Any]) -> Iterator[Any]:
    return zip(*iterators, strict=strict)


def generator(target: Any, *values: Any) -> Any:
    """Call a generator function with its bound arguments."""
    code = target.__code__
    positional, named = code.co_argcount, code.co_argcount + code.co_kwonlyargcount
    args = list(values[:positional])
    keywords = dict(zip(code.co_varnames[positional:named], values[positional:named], strict=True))
    if code.co_flags & inspect.CO_VARARGS:
        args += values[named]
    if code.co_flags & inspect.CO_VARKEYWORDS:
        keywords |= values[-1]
    return target(*args, **keywords)


def finished_generator() -> Iterator[Any]:
    made = (item for item in range(0))
    made.close()
    return made


def errstate(pairs: Any, *handler: Any) -> Any:
    return np.errstate(**dict(pairs), **({"call": handler[0]} if handler else {}))


NUMBER_CLASSES = bool, int, float, np.float64


def object_array(values: np.ndarray[Any, Any], classes: np.ndarray[Any, Any]) -> Any:
    """The floats as objects of the classes at those places in `NUMBER_CLASSES`."""
    made = np.empty_like(values, object)
    for place, dtype in enumerate((np.bool_, np.int64, np.float64)):
        made[classes == place] = values[classes == place].astype(dtype)
    are_numpys = classes == NUMBER_CLASSES.index(np.float64)
    made[are_numpys] = np.fromiter(values[are_numpys], object)
    return made


def choice(tag: int, *options: Any) -> Any:
    return options[tag]


def list_of(*items: Any) -> list[Any]:
    return list(items)


def tuple_of(*items: Any) -> tuple[Any, ...]:
    return items


def dict_of(*flat: Any) -> dict[Any, Any]:
    return without_absent(dict(zip(flat[::2], flat[1::2], strict=True)))


def filled_set(steps: tuple[tuple[str, Any], ...]) -> set[Any]:
    """A step takes each of some items, a dict with those keys, or a set with steps of its own."""
    made: set[Any] = set()
    for kind, items in steps:
        if kind != "each":
            items = dict.fromkeys(items) if kind == "dict" else filled_set(items)
        made.update(items)
    return made


def set_order(steps: tuple[tuple[str, Any], ...]) -> tuple[Any, ...]:
    return tuple(filled_set(steps))


def named_of(cls: Any, *items: Any) -> Any:
    return tuple.__new__(cls, items)


def instance_of(cls: Any, *flat: Any) -> Any:
    made = blank(cls)
    for name, value in dict_of(*flat).items():
        object.__setattr__(made, name, value)
    return made


def text_of(function: Any, *args: Any) -> str:
    return function(*args)


class Remains:
    """In the place of a local that is never read again, it keeps alive what that held."""

    def __init__(self, *objects: object) -> None:
        self.objects = objects


def substring(string: Any, start: int, length: int | None) -> Any:
    return string if length is None else string[start : start + length]


def code_point(string: Any, index: int) -> int:
    return ord(string[index]) if type(string) is str else string[index]


def join(*parts: str) -> str:
    return "".join(parts)


def format_with(template: str, names: tuple[str, ...], *values: Any) -> str:
    """`str.format`, whose last arguments have these names."""
    count = len(values) - len(names)
    return template.format(*values[:count], **dict(zip(names, values[count:], strict=True)))
