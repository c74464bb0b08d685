"""What dicts and lists do that calls back into the program, to be inlined as `polyfills` are."""

# mypy: disallow-untyped-defs=False, check-untyped-defs=False

import operator

from framejit.frameeval.resume.polyfills import listed_apart, resumable


def to_dict(pairs):
    made = {}
    for key, value in pairs:
        made[key] = value
    return made


def from_keys(keys, value):
    """CPython may not finish this: the built-in takes a set's hashes, and calls no `__hash__`."""
    made = {}
    for key in keys:
        made[key] = value
    return made


def update_by_pairs(table, pairs):
    table.update(listed_apart(table, pairs, to_dict))


def updated(cls, other):
    made = cls()
    made.update(other)
    return made


@resumable
def missing(table, factory, key):
    table[key] = value = factory()
    return as_stored(value)


@resumable
def as_stored(value):
    """The tracer gives what reading it back from its container would."""
    return value


def most_common(counts, n):
    ordered = sorted(counts.items(), key=operator.itemgetter(1), reverse=True)
    return ordered if n is None else ordered[: max(n, 0)]


def index_of_object(items, wanted):
    for index in range(len(items)):
        if items[index] is wanted or items[index] == wanted:
            return index
    raise TypeError


def remove_object(items, wanted):
    del items[index_of_object(items, wanted)]


def contains_pair(table, pair):
    if type(pair) is not tuple:
        if isinstance(pair, tuple):
            raise TypeError
        return False
    return len(pair) == 2 and pair[0] in table and pair[1] in (table[pair[0]],)
