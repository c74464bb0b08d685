"""What a sample of a call's real objects shows, in a form that another process can compare.

A wrong guess gives no wrong result, since the graph checks each read. But it hands some steps to
CPython, and so may change last bits. So a stored capture is taken only by a call whose objects lead
to the same guesses. No guard could say that: each call would pay for the sample.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from framejit.frameeval.guesses import holdable
from framejit.frameeval.guesses.heap_types import HeapTypes
from framejit.frameeval.guesses.places import Kind, Pinned, Place, Record, Referent
from framejit.frameeval.state import Survey


def survey_of(known: HeapTypes) -> Survey | None:
    if not known.roots:
        return None
    fields = tuple(known.field_names)
    return Survey(tuple(known.roots), fields, findings(list(known.roots.values()), fields))


def findings(roots: Sequence[object], fields: Sequence[tuple[str, str]]) -> Hashable:
    """It samples afresh, so that what the traced code stores has no part in it."""
    known, places = HeapTypes(), [Place() for _ in roots]
    for place, root in zip(places, roots, strict=True):
        known.sample(place, root)
    met: dict[tuple[str, str, int], Place] = {}
    while wanted := [
        (cls, name)
        for owner, name in fields
        for cls in known.sampled_classes()
        if cls.__qualname__ == owner and (owner, name, id(cls)) not in met
    ]:
        met |= {(cls.__qualname__, name, id(cls)): known.field(cls, name) for cls, name in wanted}
    places += [met[key] for key in sorted(met, key=lambda key: key[:2])]
    return tuple(map(holdable.suits_reference, roots)), known.has_mortals, _outline(places)


def _outline(places: Sequence[Place]) -> Hashable:
    """A row for each place, which names the places within it by their rows."""
    order: list[Place] = []
    numbers: dict[Place, int] = {}

    def number(place: Place) -> int:
        if (place := place.root) not in numbers:
            numbers[place] = len(order)
            order.append(place)
        return numbers[place]

    firsts = tuple(map(number, places))
    rows = []
    for place in order:  # which grows meanwhile
        kinds = sorted(place.kinds.values(), key=_label)
        rows.append(tuple((_label(kind), *map(number, _places_in(kind))) for kind in kinds))
    return firsts, tuple(rows)


def _places_in(kind: Kind) -> Sequence[Place]:
    if isinstance(kind, Referent):
        return kind.root.keys, kind.root.items
    return kind.fields if isinstance(kind, Record) else ()


def _label(kind: Kind) -> str:
    match kind:
        case Record():
            return f"{kind.cls.__qualname__} of {len(kind.fields)}"
        case Referent(root=root):
            factory = next((x.__name__ for x in holdable.FACTORIES if x is root.factory), None)
            size = (root.length or 0).bit_length()  # All that the warm-up policy is told.
            return f"{root.cls.__qualname__} {size} {root.typecode} {factory}"
        case Pinned():
            return f"{type(kind.example).__qualname__} {kind.name}"
    return repr(kind)
