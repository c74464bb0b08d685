"""Built-ins that call back into the program, written in Python so that the tracer can inline them.

CPython only ever runs the generators and the `resumable` ones, when it takes over inside them. In
others a `raise TypeError` says that the real built-in would raise, and CPython is left to call it.
They are kept out of the tracer's package, so that a stored capture can name one without loading it.
"""

# mypy: disallow-untyped-defs=False, check-untyped-defs=False

import _collections
import functools
import math
import operator
import sys
from types import FunctionType

from framejit.frameeval._frames import recall, remember, tally
from framejit.frameeval.state import MISSING

# `sum` carries the rounding error along: from 3.12 for floats, from 3.14 for all Python's numbers.
COMPENSATES_FLOATS, COMPENSATES_ALL = sys.version_info >= (3, 12), sys.version_info >= (3, 14)
STANDS_FOR: dict[int, FunctionType] = {}  # by the identity of the built-in
RESUMABLE: set[tuple[str, str]] = set()  # by file and name


def stands_for(builtin):
    def register(function):
        STANDS_FOR[id(builtin)] = function
        return function

    return register


def resumable(function):
    """CPython can finish it, and then does just what the built-in would, errors included."""
    RESUMABLE.add((function.__code__.co_filename, function.__name__))
    return function


def fail(builtin, *args):
    """Raise the built-in's own error. The tracer ends the path."""
    builtin(*args)


def finish_call(outcome, call):
    """Waits at `call` in the place of a generator's frame, which only its own loop can resume."""
    try:
        outcome.result = call()
    except BaseException as error:
        hide_frame(error)
        outcome.error = error


def construct(instance, initialise, /, *args, **kwargs):
    try:
        result = initialise(instance, *args, **kwargs)
    except BaseException as error:
        hide_frame(error)
        raise
    if result is not None:
        raise TypeError(f"__init__() should return None, not '{type(result).__name__}'")
    return instance


def construct_by_new(new, cls, /, *args, **kwargs):
    """For a class with no `__init__`. Its `__new__` may choose a subclass that has one."""
    instance = new(cls, *args, **kwargs)
    made = type(instance)
    if made is not cls and issubclass(made, cls) and made.__init__ is not object.__init__:
        return construct(instance, made.__init__, *args, **kwargs)
    return instance


def hide_frame(error):
    """The tracer skips this, since no traceback exists until CPython makes one."""
    error.__traceback__ = error.__traceback__.tb_next


def pick(condition, first, second):
    """The tracer selects between scalars here with no branch."""
    return first if condition else second


# Protocols


def binary(methods, left, right):
    """Try each `(method, swapped)` in turn."""
    for method, swapped in methods:
        result = method(right, left) if swapped else method(left, right)
        if result is not NotImplemented:
            return result
    raise TypeError


@resumable
def binary_of_plain(methods, left, right, symbol):
    """The same for plain instances and Python's numbers, which have no other way to combine."""
    for method, swapped in methods:
        result = method(right, left) if swapped else method(left, right)
        if result is not NotImplemented:
            return result
    if symbol == "==" or symbol == "!=":
        return (left is right) == (symbol == "==")
    raise TypeError(_unsupported(symbol, type(left).__name__, type(right).__name__))


def _unsupported(symbol, left, right):
    if symbol in ("<", "<=", ">", ">="):
        return f"'{symbol}' not supported between instances of '{left}' and '{right}'"
    return f"unsupported operand type(s) for {symbol}: '{left}' and '{right}'"


@resumable
def negated(method, left, right):
    result = method(left, right)
    return result if result is NotImplemented else not result


def truth_from_bool(method):
    result = method()
    if type(result) is not bool:
        raise TypeError
    return result


def length(method):
    result = operator.index(method())
    if result < 0:
        raise TypeError
    return result


def truth_from_length(method):
    return length(method) != 0


@resumable
def truth_of_call(method, item):
    return bool(method(item))


def converted(method, cls):
    result = method()
    if type(result) is not cls:
        raise TypeError
    return result


def contains(items, wanted):
    for item in items:  # noqa: SIM110
        if is_one_instance(item, wanted) or item == wanted:
            return True
    return False


def index_of(items, number):
    if number == number:  # NaN is found by its identity
        for index in range(len(items)):
            if items[index] == number:
                return index
    raise TypeError


def count_of(items, number):
    if number != number:
        raise TypeError
    count = 0
    for index in range(len(items)):
        count += pick(items[index] == number, 1, 0)
    return count


def contains_object(items, wanted):
    for item in items:  # noqa: SIM110
        if item is wanted or item == wanted:
            return True
    return False


def compare_sequences(compare, left, right):
    if len(left) != len(right) and (compare is operator.eq or compare is operator.ne):
        return compare is operator.ne
    for a, b in zip(left, right, strict=False):
        if not (is_one_instance(a, b) or a == b):
            if compare is operator.eq or compare is operator.ne:
                return compare is operator.ne
            return compare(a, b)
    return compare(len(left), len(right))


def is_one_instance(a, b):
    """The tracer says whether both are the same instance, whose `__eq__` is then not asked."""


def get_or_default(owner, name, default):
    try:
        return getattr(owner, name)
    except AttributeError:
        return default


def has_attribute(owner, name):
    return get_or_default(owner, name, MISSING) is not MISSING


def get_or_fall_back(getter, fallback, owner, name):
    try:
        return getter(owner)
    except AttributeError:
        return fallback(owner, name)


def next_or_default(iterator, default):
    try:
        return iterator.__next__()
    except StopIteration:
        return default


@resumable
def to_list(iterable):
    items = []
    for item in iterable:
        items.append(item)
    return items


@resumable
def to_list_of_at_most(iterable, count):
    items = []
    for item in iterable:
        if len(items) == count:
            raise ValueError(f"too many values to unpack (expected {count})")
        items.append(item)
    return items


@resumable
def to_set(iterable):
    members = set()
    add_all(members, iterable)
    return members


@resumable
def add_all(members, iterable):
    for item in iterable:
        members.add(item)


@resumable
def counted(cls, iterable):
    counts = cls()
    for item in iterable:
        count_one(counts, item)
    return counts


def count_one(counts, item):
    """The tracer has its own. This hashes the item once, as `Counter` does."""
    _collections._count_elements(counts, (item,))


@resumable
def call_with_list(function, iterable, /, *args, **kwargs):
    return function(to_list(iterable), *args, **kwargs)


@resumable
def extend(items, iterable):
    for item in iterable:
        items.append(item)


def change_by_list(method, receiver, iterable, /, **kwargs):
    return method(listed_apart(receiver, iterable, to_list), **kwargs)


def listed_apart(receiver, iterable, collect):
    """In CPython the receiver would change meanwhile, so this code may not look at it or raise."""
    return collect(iterable)


def set_slice_by_list(items, bounds, iterable):
    items[bounds] = to_list(iterable)


def sort_in_place(items, key, reverse):
    sorted_by(items, listed_apart(items, map(key, items[:]), to_list), reverse)


def replace(instance, names, changes):
    for name in names:
        if name not in changes:
            changes[name] = getattr(instance, name)
    return type(instance)(**changes)


@resumable
def memoised(function, memo, key, *args):
    result = recall(memo, key, MISSING)
    if result is not MISSING:
        tally(memo, True)
        return result
    tally(memo, False)
    result = function(*args)
    remember(memo, key, result)
    return result


# Built-ins


@stands_for(next)
@resumable
def next_(iterator, default=MISSING, /):
    for item in iterator:
        return item
    if default is MISSING:
        raise StopIteration
    return default


@stands_for(sum)
@resumable
def sum_(iterable, /, start=0):
    """CPython has a loop for ints, then one for floats, then one for complex numbers.

    It never goes back to an earlier one, and once it has passed them all it only adds.
    """
    total, error, imag_error, has_passed = start, 0.0, 0.0, False
    if isinstance(total, (str, bytes, bytearray)):
        fail(sum, (), start)
    for item in iterable:
        if not COMPENSATES_FLOATS:
            total = total + item
        elif type(total) is float and _goes_with_floats(item) and not has_passed:
            if COMPENSATES_ALL or type(item) is float:
                total, error = _added(total, error, float(item))
            else:
                total = total + item
        elif type(total) is complex and _goes_with_complex(item) and not has_passed:
            if type(item) is complex:
                real, error = _added(total.real, error, item.real)
                imag, imag_error = _added(total.imag, imag_error, item.imag)
            else:
                (real, error), imag = _added(total.real, error, float(item)), total.imag
            total = complex(real, imag)
        else:
            new = _corrected(total, error, imag_error) + item
            if type(new) in (int, float, complex) and not _stays_in_loops(total, item, new):
                has_passed = True
            total, error, imag_error = new, 0.0, 0.0
    return _corrected(total, error, imag_error)


def _is_word(number):
    return is_computed(number) or -(2**63) <= number < 2**63


def _goes_with_floats(item):
    return type(item) is float or (isinstance(item, int) and (COMPENSATES_ALL or _is_word(item)))


def _goes_with_complex(item):
    return COMPENSATES_ALL and (type(item) is complex or isinstance(item, (int, float)))


def _stays_in_loops(total, item, new):
    if type(total) is not int:
        return type(total) is float and type(new) is complex
    if type(new) is int and not (type(item) in (int, bool) and _is_word(item)):
        return False
    return _is_word(total) and (type(new) is not int or _is_word(new))


def _added(total, error, item):
    new = total + item
    return new, error + pick(abs(total) >= abs(item), (total - new) + item, (item - new) + total)


def _corrected(total, error, imag_error=0.0):
    if COMPENSATES_ALL and type(total) is complex:
        return complex(_corrected(total.real, error), _corrected(total.imag, imag_error))
    if COMPENSATES_FLOATS and type(total) is float and (is_computed(error) or error != 0.0):
        return pick((error != 0.0) & math.isfinite(error), total + error, total)
    return total


def decline(name):
    """The tracer leaves the call of this function to CPython, by a break."""


def solve(solver, callback, lengths, result_shapes, /, *args, **options):
    """The tracer gives `solver(compiled callback, *args)`, as a tuple of floats and their arrays.

    `lengths` are those of the vectors that the solver passes, where None stands for a float. The
    callback returns a float, or a vector of float64. In a result's shape None is a size that only
    the solver knows, and `object` in place of a shape is for a result of any other kind. A solver
    that gives one may warn, and so is also given the keyword `site`, a `CallSite`.

    The options are `prefers`, as in `routines.Solver`; `spares`, the nanoseconds of the library's
    Python code; and `may_write`, if the solver evaluates just as often as the library's function
    does, so that the callback may write to the caller's newest arrays.
    """


def is_computed(value):
    """The tracer says whether it is anything but a constant."""


@stands_for(math.prod)
@resumable
def prod(iterable, /, *, start=1):
    for item in iterable:
        start = start * item
    return start


@resumable
def _extreme(beats, args, key, default):
    best, builtin = MISSING, min if beats is operator.lt else max
    if not args:
        fail(builtin)
    if len(args) > 1 and default is not MISSING:
        fail(functools.partial(builtin, default=None), *args)
    for item in args[0] if len(args) == 1 else args:
        if key is None:
            best = item if best is MISSING else pick(beats(item, best), item, best)
        else:
            keyed = key(item), item
            best = keyed if best is MISSING else pick(beats(keyed[0], best[0]), keyed, best)
    if best is MISSING:
        if default is MISSING:
            fail(builtin, ())
        return default
    return best if key is None else best[1]


@stands_for(min)
@resumable
def min_(*args, key=None, default=MISSING):
    return _extreme(operator.lt, args, key, default)


@stands_for(max)
@resumable
def max_(*args, key=None, default=MISSING):
    return _extreme(operator.gt, args, key, default)


@stands_for(any)
@resumable
def any_(iterable, /):
    for item in iterable:  # noqa: SIM110
        if item:
            return True
    return False


@stands_for(all)
@resumable
def all_(iterable, /):
    for item in iterable:  # noqa: SIM110
        if not item:
            return False
    return True


@stands_for(sorted)
@resumable
def sorted_(iterable, /, *, key=None, reverse=False):
    items = list(iterable)
    return sorted_by(items, items if key is None else [key(item) for item in items], reverse)


def sorted_by(items, keys, reverse):
    """The tracer has its own."""
    return [items[k] for k in sorted(range(len(items)), key=keys.__getitem__, reverse=reverse)]


@stands_for(functools.reduce)
@resumable
def reduce(function, iterable, initial=MISSING, /):
    for item in iterable:
        initial = item if initial is MISSING else function(initial, item)
    if initial is MISSING:
        fail(functools.reduce, function, ())
    return initial
