"""NumPy's functions that call back into the program or loop in Python: see `polyfills`."""

# mypy: disallow-untyped-defs=False, check-untyped-defs=False

import numpy as np

from framejit.frameeval.resume.iterator_polyfills import islice, nested_product
from framejit.frameeval.resume.polyfills import decline, reduce, stands_for, to_list
from framejit.frameeval.resume.rebuilding import NUMBER_CLASSES
from framejit.frameeval.resume.stand_ins import iterates_as


@stands_for(np.ndindex)
def ndindex(*shape):
    sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return _ndindex(tuple([range(size) for size in sizes]))


@iterates_as(np.ndindex, lambda ranges: np.ndindex(*map(len, ranges)), only_unstarted=True)
def _ndindex(ranges):
    for index in nested_product(ranges, ()):  # noqa: UP028
        yield index


@stands_for(np.ndenumerate)
def ndenumerate(arr):
    return _ndenumerate(np.asarray(arr))


@iterates_as(np.ndenumerate, np.ndenumerate, only_unstarted=True)
def _ndenumerate(array):
    for index in ndindex(array.shape):
        yield index, array[index]


@stands_for(np.ndarray)
def ndarray(shape, dtype=float, *, order="C"):
    return np.empty(shape, dtype, order)


@stands_for(np.fromfunction)
def fromfunction(function, shape, *, dtype=float, **kwargs):
    return function(*np.indices(shape, dtype=dtype), **kwargs)


@stands_for(np.fromiter)
def fromiter(iter, dtype, count=-1):
    result = np.array(to_list(iter if count < 0 else islice(iter, count)), dtype)
    if len(result) < count or result.ndim != 1:
        raise TypeError
    return result


@stands_for(np.apply_along_axis)
def apply_along_axis(func1d, axis, arr, *args, **kwargs):
    lines = np.moveaxis(np.asarray(arr), axis, -1)
    outer, axis = lines.shape[:-1], axis % lines.ndim
    first = np.asarray(func1d(lines[(0,) * len(outer)], *args, **kwargs))
    result = np.zeros(outer + first.shape, first.dtype)
    for index in ndindex(outer):
        result[index] = func1d(lines[index], *args, **kwargs) if sum(index) else first
    inner = range(len(outer), result.ndim)
    return result.transpose(*range(axis), *inner, *range(axis, len(outer)))


@stands_for(np.piecewise)
def piecewise(x, condlist, funclist, *args, **kw):
    conditions = [condlist] if type(condlist) is np.ndarray and condlist.ndim == 1 else condlist
    masks, result, rest = [], np.zeros_like(x), np.ones(np.shape(x), bool)
    if not len(conditions) or len(funclist) - len(conditions) not in (0, 1):
        decline("numpy.piecewise")
    for condition in conditions:
        if not (type(x) is type(condition) is np.ndarray and condition.shape == x.shape != ()):
            decline("numpy.piecewise")
        masks.append(np.array(condition, bool))
        rest = rest & ~masks[-1]
    for mask, piece in zip([*masks, rest], funclist):  # noqa: B905
        if not callable(piece):
            result[mask] = piece
        elif mask.any():
            result[mask] = piece(x[mask], *args, **kw)
    return result


def _shaped(flat, arrays):
    """With the shape and the order of a ufunc's result for these operands."""
    if max([0] + [array.ndim for array in arrays]) == 1:
        return flat
    result = np.empty_like(reduce(np.logical_and, arrays, True), flat.dtype)
    result[...] = flat.reshape(result.shape)
    return result


def call_at(call, index):
    """The tracer calls the function with the elements at this place, as the objects that NumPy
    makes of them. With None, they are the first elements as NumPy's scalars."""


def store_at(results, index, found):
    """The tracer stores the function's result, or with several arrays each of its results."""


def vectorized(call, count, arrays, dtypes):
    if dtypes is None:
        first = call_at(call, None)
        dtypes = [np.asarray(x).dtype for x in (first if isinstance(first, tuple) else (first,))]
    results = tuple([np.empty(count, dtype) for dtype in dtypes])
    for index in range(count):
        store_at(results, index, call_at(call, index))
    shaped = tuple([_shaped(result, arrays) for result in results])
    return shaped if len(shaped) > 1 else shaped[0]


def as_objects(values, classes):
    """The tracer gives what stands for `rebuilding.object_array` of them."""


def _put_object(values, classes, index, item):
    if type(item) not in NUMBER_CLASSES:
        decline("frompyfunc")
    if type(item) is int and not -(2**53) <= item <= 2**53:
        raise TypeError
    values[index], classes[index] = item, NUMBER_CLASSES.index(type(item))


def from_python(call, count, arrays):
    values, classes = np.empty(count), np.empty(count, np.uint8)
    for index in range(count):
        _put_object(values, classes, index, call_at(call, index))
    return as_objects(_shaped(values, arrays), _shaped(classes, arrays))


def accumulate_from_python(function, array):
    values, classes = np.empty(len(array)), np.empty(len(array), np.uint8)
    total = array[0].item()
    _put_object(values, classes, 0, total)
    for index in range(1, len(array)):
        total = function(total, array[index].item())
        _put_object(values, classes, index, total)
    return as_objects(values, classes)
