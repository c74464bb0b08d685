"""The built-in iterators and those of `itertools`, as generators: see `polyfills`."""

# mypy: disallow-untyped-defs=False, check-untyped-defs=False

import itertools
import operator

from framejit.frameeval.resume.polyfills import END, MISSING, stands_for


@stands_for(map)
def map_(function, /, *iterables):
    if len(iterables) == 1:
        for item in iterables[0]:
            yield function(item)
    else:
        for items in zip(*iterables):  # noqa: B905
            yield function(*items)


@stands_for(filter)
def filter_(function, iterable, /):
    for item in iterable:
        if item if function is None else function(item):
            yield item


@stands_for(enumerate)
def enumerate_(iterable, start=0):
    start = operator.index(start)
    for item in iterable:
        yield start, item
        start += 1


@stands_for(zip)
def zip_(first, /, *others, strict=False):
    others = [iter(other) for other in others]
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
    for iterable in iterables:
        for item in iterable:  # noqa: UP028
            yield item


@stands_for(itertools.count)
def count(start=0, step=1):
    while True:
        yield start
        start = start + step


@stands_for(itertools.repeat)
def repeat(object, times=None):
    for _ in count() if times is None else range(times):
        yield object


@stands_for(itertools.starmap)
def starmap(function, iterable, /):
    for items in iterable:
        yield function(*items)


@stands_for(itertools.accumulate)
def accumulate(iterable, func=None, *, initial=None):
    total = MISSING
    if initial is not None:
        total = initial
        yield total
    for item in iterable:
        total = item if total is MISSING else total + item if func is None else func(total, item)
        yield total


@stands_for(itertools.pairwise)
def pairwise(iterable, /):
    iterator = iter(iterable)
    previous = next(iterator, END)
    for item in iterator:
        yield previous, item
        previous = item


@stands_for(itertools.islice)
def islice(iterable, /, *bounds):
    start, stop = (0, bounds[0]) if len(bounds) == 1 else bounds[:2]
    step = bounds[2] if len(bounds) == 3 and bounds[2] is not None else 1
    start = 0 if start is None else start
    if start < 0 or step < 1 or (stop is not None and stop < 0):
        raise TypeError
    if stop is not None and stop <= 0 and start <= 0:
        return
    for index, item in enumerate(iterable):
        if index >= start and (index - start) % step == 0 and (stop is None or index < stop):
            yield item
        if stop is not None and index + 1 >= max(stop, start):
            return


@stands_for(itertools.takewhile)
def takewhile(predicate, iterable, /):
    for item in iterable:
        if not predicate(item):
            return
        yield item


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
    for items in nested_product(tuple([_pool(each) for each in iterables]) * repeat, ()):  # noqa: UP028
        yield items


def _combinations(pool, start, size, prefix):
    if size == 0:
        yield prefix
    else:
        for index in range(start, len(pool)):
            for items in _combinations(pool, index + 1, size - 1, (*prefix, pool[index])):  # noqa: UP028
                yield items


@stands_for(itertools.combinations)
def combinations(iterable, r):
    for items in _combinations(_pool(iterable), 0, r, ()):  # noqa: UP028
        yield items
