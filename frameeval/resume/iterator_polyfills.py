"""The built-in iterators and those of `itertools`, as generators: see `polyfills`.

Each has two parts. A function does at once what the real constructor does, and returns a generator
whose parameters hold all its state whenever it yields or is at a loop's header. From that state an
exit makes an iterator of the real class: see `stand_ins`.
"""

# mypy: disallow-untyped-defs=False, check-untyped-defs=False

import itertools
import operator

import numpy as np

from framejit.frameeval.resume.polyfills import stands_for
from framejit.frameeval.resume.stand_ins import iterates_as
from framejit.frameeval.state import END, MISSING
from framejit.shapes import HIGHEST


def iterator_over(iterable):
    """The tracer gives what a `for` loop would take its items from."""


def is_traced_iterator(value):
    """The tracer says whether it is a built-in iterator or a generator."""


def loop_over_object(method):
    iterator = method()
    return iter(iterator) if is_traced_iterator(iterator) else _by_next(iterator)


# The object itself would be asked for `__iter__` again by any built-in that it is given to.
@iterates_as(None, lambda iterator: map(next, itertools.repeat(iterator)))
def _by_next(iterator):
    while True:
        try:
            item = iterator.__next__()
        except StopIteration:
            return
        yield item


@stands_for(map)
def map_(function, first, /, *others):
    if others:
        return _map_of_several(zip(first, *others), function)  # noqa: B905
    return _map(iterator_over(first), function)


@iterates_as(map, lambda iterator, function: map(function, iterator))
def _map(iterator, function):
    for item in iterator:
        yield function(item)


def _real_map(zipped, function):
    if type(zipped) is zip:
        return map(function, *zipped.__reduce__()[1])
    return itertools.starmap(function, zipped)  # for a loop alone, as `zipped` is


@iterates_as(map, _real_map)
def _map_of_several(zipped, function):
    for items in zipped:
        yield function(*items)


@stands_for(filter)
def filter_(function, iterable, /):
    return _filter(iterator_over(iterable), function)


@iterates_as(filter, lambda iterator, function: filter(function, iterator))
def _filter(iterator, function):
    for item in iterator:
        if item if function is None else function(item):
            yield item


@stands_for(enumerate)
def enumerate_(iterable, start=0):
    start = operator.index(start)
    return _enumerate(iterator_over(iterable), start)


@iterates_as(enumerate, enumerate)
def _enumerate(iterator, following):
    for item in iterator:
        index, following = following, following + 1
        yield index, item


@stands_for(zip)
def zip_(first, /, *others, strict=False):
    return _zip(iterator_over(first), tuple([iterator_over(x) for x in others]), bool(strict))


@iterates_as(zip, lambda first, others, strict: zip(first, *others, strict=strict))
def _zip(first, others, strict):
    for item in first:
        items = [item]
        for other in others:
            following = next(other, END)
            if following is END:
                if strict:
                    raise ValueError(_unequal(len(items), "shorter"))
                return
            items.append(following)
        yield tuple(items)
    if strict:
        for position, other in enumerate(others, 1):
            if next(other, END) is not END:
                raise ValueError(_unequal(position, "longer"))


def _unequal(position, how):
    earlier = "argument 1" if position == 1 else f"arguments 1-{position}"
    return f"zip() argument {position + 1} is {how} than {earlier}"


@stands_for(itertools.chain)
def chain(*iterables):
    return _chain(iterables)


def _real_chain(later, *begun):
    return itertools.chain.from_iterable(itertools.chain(begun, later))


@iterates_as(itertools.chain, _real_chain)
def _chain(iterables):
    for iterable in iterables:
        for item in iterable:  # noqa: UP028
            yield item


@stands_for(itertools.count)
def count(start=0, step=1):
    for number in (start, step):
        if not (type(number) in (int, float) or isinstance(number, np.number)):
            raise TypeError
    return _count(start, step)


@iterates_as(itertools.count, itertools.count)
def _count(following, step):
    while True:
        number, following = following, following + step
        yield number


@stands_for(itertools.repeat)
def repeat(object, times=MISSING):
    return _repeat(object) if times is MISSING else _repeat_for(iter(range(times)), object)


@iterates_as(itertools.repeat, itertools.repeat)
def _repeat(item):
    while True:
        yield item


@iterates_as(itertools.repeat, lambda trips, item: itertools.repeat(item, trips.__length_hint__()))
def _repeat_for(trips, item):
    for _ in trips:
        yield item


@stands_for(itertools.starmap)
def starmap(function, iterable, /):
    return _starmap(iterator_over(iterable), function)


@iterates_as(itertools.starmap, lambda iterator, function: itertools.starmap(function, iterator))
def _starmap(iterator, function):
    for items in iterator:
        yield function(*items)


@stands_for(itertools.accumulate)
def accumulate(iterable, func=None, *, initial=None):
    has_initial = initial is not None
    return _accumulate(
        iterator_over(iterable), func, initial if has_initial else MISSING, has_initial
    )


def _after(item, iterator):
    return iterator if item is MISSING else itertools.chain([item], iterator)


def _real_accumulate(iterator, function, total, owes_total):
    made = itertools.accumulate(_after(total, iterator), function)
    if total is not MISSING and not owes_total:
        next(made)
    return made


@iterates_as(itertools.accumulate, _real_accumulate)
def _accumulate(iterator, function, total, owes_total):
    if owes_total:
        yield total
    for item in iterator:
        if total is MISSING:
            total = item
        else:
            total = total + item if function is None else function(total, item)
        yield total


@stands_for(itertools.pairwise)
def pairwise(iterable, /):
    return _pairwise(iterator_over(iterable), MISSING)


@iterates_as(itertools.pairwise, lambda iterator, last: itertools.pairwise(_after(last, iterator)))
def _pairwise(iterator, last):
    last = next(iterator, END)
    if last is not END:
        for item in iterator:
            pair, last = (last, item), item
            yield pair


def _bound(given, default):
    if given is None:
        return default
    if not 0 <= (bound := operator.index(given)) <= HIGHEST:
        raise TypeError
    return bound


@stands_for(itertools.islice)
def islice(iterable, first, second=MISSING, step=None, /):
    start, stop = (None, first) if second is MISSING else (first, second)
    start, stop, step = _bound(start, 0), _bound(stop, None), _bound(step, 1)
    if step == 0:
        raise TypeError
    return _islice(iterator_over(iterable), start, stop, step, 0)


def _real_islice(iterator, start, stop, step, taken):
    following = start if taken <= start else taken + (start - taken) % step
    if stop is None:
        return itertools.islice(iterator, following - taken, None, step)
    skipped = min(following, max(start, stop)) - taken
    return itertools.islice(iterator, skipped, max(stop - taken, 0), step)


@iterates_as(itertools.islice, _real_islice)
def _islice(iterator, start, stop, step, taken):
    if stop is not None and stop <= 0 and start <= 0:
        return
    for item in iterator:
        index, taken = taken, taken + 1
        if index >= start and (index - start) % step == 0 and (stop is None or index < stop):
            yield item
        if stop is not None and taken >= max(stop, start):
            return


@stands_for(itertools.takewhile)
def takewhile(predicate, iterable, /):
    return _takewhile(iterator_over(iterable), predicate)


@iterates_as(itertools.takewhile, lambda iterator, test: itertools.takewhile(test, iterator))
def _takewhile(iterator, test):
    for item in iterator:
        if not test(item):
            return
        yield item


# The state of the rest is in generators within generators, from which no real one can be made.


def _pool(iterable):
    return iterable if type(iterable) is range else list(iterable)


def nested_product(pools, prefix):
    if not pools:
        yield prefix
    else:
        for item in pools[0]:
            for items in nested_product(pools[1:], (*prefix, item)):  # noqa: UP028
                yield items


@stands_for(itertools.product)
def product(*iterables, repeat=1):
    if operator.index(repeat) < 1:  # With 0 the iterables are not even looked at.
        raise TypeError
    return _product(tuple([_pool(each) for each in iterables]) * repeat)


@iterates_as(itertools.product, lambda pools: itertools.product(*pools), only_unstarted=True)
def _product(pools):
    for items in nested_product(pools, ()):  # noqa: UP028
        yield items


def _nested_combinations(pool, start, size, prefix):
    if size == 0:
        yield prefix
    else:
        for index in range(start, len(pool)):
            longer = *prefix, pool[index]
            for items in _nested_combinations(pool, index + 1, size - 1, longer):  # noqa: UP028
                yield items


@stands_for(itertools.combinations)
def combinations(iterable, r):
    if (size := operator.index(r)) < 0:
        raise TypeError
    return _combinations(_pool(iterable), size)


@iterates_as(itertools.combinations, itertools.combinations, only_unstarted=True)
def _combinations(pool, size):
    for items in _nested_combinations(pool, 0, size, ()):  # noqa: UP028
        yield items
