"""The one dependence test. It decides fusion, in-place updates, threading and blocking, and
which stores a load can be forwarded from.

It first looks at one axis of an array at a time, and knows two ways for accesses to be harmless:
each iteration keeps to a slice of its own, or the two never touch the same element at all. That
covers what array code and most element loops do, and is quick. Where indices are coupled, as in a
triangle or a table that is filled by diagonals, `can_meet` solves for all the axes together.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.inequalities import can_hold
from framejit.ir import PY_INT, Node, Value, size_of
from framejit.ir.views import view_source
from framejit.shapes import Size, SizeExpr

# Tells the symbols that change within an iteration, or from one to the next.
Varies = Callable[[Value], bool]
_Symbol = TypeVar("_Symbol", bound=Value)


class Axis(Value):
    """The index along one axis of an array operation."""

    __slots__ = ("extent",)

    def __init__(self, extent: Size) -> None:
        super().__init__(PY_INT)
        self.extent = extent
        self.low, self.high = 0, max(0, min(shapes.value_range(extent)[1], 2**62) - 1)
        self.at_most = (extent - 1,) if isinstance(extent, SizeExpr) else ()


def whole(shape: Sequence[Size]) -> tuple[Size, ...]:
    """An index that runs over a whole shape. Axes of length 1 need no symbol."""
    return tuple(0 if extent == 1 else SizeExpr.of(Axis(extent)) for extent in shape)


class Access(NamedTuple):
    base: Value  # a root, or a `strided` view
    indices: tuple[Size, ...]
    writes: bool = False

    def substituted(self, sizes: Mapping[_Symbol, Size]) -> Access:
        indices = tuple(shapes.substitute(size, sizes) for size in self.indices)
        return Access(self.base, indices, self.writes)


def access_to(array: Value, index: Sequence[Size], writes: bool = False) -> Access:
    base, index_map = view_source(array)
    return Access(base, index_map.apply(index), writes)


def accesses_of(node: Node) -> list[Access]:
    """Those of an array operation itself, each with new symbols for the axes that it runs over."""

    def index(array: Value) -> Sequence[Size]:
        if not isinstance(node, ir.Indexed) or array is not node.array:
            return whole(array.shape)
        pairs = zip(node.indices, array.shape, strict=True)
        return [whole([extent])[0] if at.is_array else size_of(at) for at, extent in pairs]

    reads = [access_to(array, index(array)) for array in node.reads]
    return reads + [access_to(array, index(array), writes=True) for array in node.writes]


def split_constant(size: Size) -> tuple[Size, int]:
    """The part with symbols, and the rest. Sizes with the same first part are a fixed way apart."""
    constant = size if isinstance(size, int) else size.terms.get((), 0)
    return size - constant, constant


def are_independent(accesses: Collection[Access], variable: Value, inner: set[Value]) -> bool:
    """Whether, of a loop's accesses to one root, none meets a write of another iteration."""
    return not any(conflicts(accesses, variable, inner))


def conflicts(
    accesses: Collection[Access], variable: Value, inner: set[Value]
) -> Iterator[tuple[Access, Access]]:
    """Each write with each access that one axis alone does not keep from it in other iterations."""
    varies = varying_in(inner)
    writes = [access for access in accesses if access.writes]
    if len({access.base for access in accesses}) == 1:
        # Usually one axis settles it for all of them, and its extreme offsets speak for the rest.
        for indices in map(_extremes, zip(*(access.indices for access in accesses), strict=True)):
            if all(_share_slice(a, b, variable, varies) for a in indices for b in indices):
                return
    are_few = len(writes) * len(accesses) <= tuning.MAX_COMPARED_PAIRS
    for write, other in itertools.product(writes, accesses):
        if not are_few or not (
            share_slice(write, other, variable, varies) or never_meet(write, other, varies)
        ):
            yield write, other


def varying_in(inner: Container[Value]) -> Varies:
    return lambda symbol: symbol in inner or isinstance(symbol, Axis)


class OtherIteration:
    """Gives sizes as they are in a second iteration, whose symbols have bounds of their own."""

    def __init__(self, varies: Varies) -> None:
        self._varies, self._twins = varies, dict[Value, Size]()

    def size(self, size: Size) -> Size:
        for symbol in shapes.free_symbols(size):
            if symbol not in self._twins and self._varies(symbol):
                bounds = [tuple(map(self.size, x)) for x in (symbol.at_least, symbol.at_most)]
                twin = Value(PY_INT)
                twin.low, twin.high, (twin.at_least, twin.at_most) = symbol.low, symbol.high, bounds
                self._twins[symbol] = SizeExpr.of(twin)
        return shapes.substitute(size, self._twins)

    def access(self, access: Access) -> Access:
        """A view that is made anew in each iteration may lie anywhere."""
        base = access.base.root if self._varies(access.base) else access.base
        indices = tuple(map(self.size, access.indices if base is access.base else ()))
        return Access(base, indices, access.writes)


def can_meet(a: Access, b: Access, nonnegatives: Sequence[Size] = ()) -> bool:
    """Whether two accesses to one root may touch one element while these sizes are not negative."""
    pairs = zip(a.indices, b.indices, strict=False) if a.base is b.base else ()
    return can_hold([mine - theirs for mine, theirs in pairs], nonnegatives)


def meet_across(write: Access, other: Access, variable: Value, inner: set[Value]) -> bool:
    """Whether they may touch one element in two different iterations of the variable's loop."""
    second = OtherIteration(varying_in(inner))
    gap = second.size(size_of(variable)) - size_of(variable)
    return any(can_meet(write, second.access(other), [side - 1]) for side in (gap, -gap))


def _extremes(indices: Iterable[Size]) -> set[Size]:
    offsets: dict[Size, list[int]] = defaultdict(list)
    for symbolic, constant in map(split_constant, indices):
        offsets[symbolic].append(constant)
    return {symbolic + end(found) for symbolic, found in offsets.items() for end in (min, max)}


def selects_slice(index: Size, variable: Value, varies: Varies) -> bool:
    """Whether an index differs between any two values of the variable, and is fixed within one."""
    parts = shapes.split_linear(index, variable)
    if parts is None or parts[0] == 0 or any(map(varies, shapes.free_symbols(*parts))):
        return False
    low, high = shapes.value_range(parts[0])
    return low > 0 or high < 0


def share_slice(a: Access, b: Access, variable: Value, varies: Varies) -> bool:
    """Whether two accesses can meet only in the same iteration of the variable's loop."""
    pairs = zip(a.indices, b.indices, strict=True)
    return a.base is b.base and any(_share_slice(*pair, variable, varies) for pair in pairs)


def _share_slice(a: Size, b: Size, variable: Value, varies: Varies) -> bool:
    if a == b and selects_slice(a, variable, varies):
        return True
    # Or both are `width * variable` plus offsets that never differ by the width.
    mine, theirs = shapes.split_linear(a, variable), shapes.split_linear(b, variable)
    if not mine or not theirs or mine[0] != theirs[0] or mine[0] in (-1, 0, 1):
        return False
    width = mine[0]
    if any(map(varies, shapes.free_symbols(width))):
        return False
    gap = mine[1] - shapes.substitute(theirs[1], _twins(theirs[1:], varies))
    return all(shapes.value_range(width - 1 - side)[0] >= 0 for side in (gap, -gap))


def never_meet(a: Access, b: Access, varies: Varies) -> bool:
    """Whether two accesses touch different elements, whatever values each sees of what varies."""
    if a.base is not b.base:
        return False
    elsewhere = b.substituted(_twins(b.indices, varies))
    for mine, theirs in zip(a.indices, elsewhere.indices, strict=True):
        gap = mine - theirs
        low, high = shapes.value_range(gap)
        if low > 0 or high < 0:
            return True
        if isinstance(gap, SizeExpr):
            period = math.gcd(*(c for monomial, c in gap.terms.items() if monomial))
            if gap.terms.get((), 0) % period:
                return True
    return False


def distance(a: ir.AtOffset, b: ir.AtOffset) -> int | None:
    """How many elements one access of a loop nest lies above another, if that is fixed."""
    if a.array.root is not b.array.root or a.array.dtype != b.array.dtype:
        return None
    difference = size_of(a.offset) - size_of(b.offset)
    return difference if isinstance(difference, int) else None


def reads_other_elements(store: ir.Store, neighbours: Container[Node]) -> bool:
    """Whether a store's value is an expression, of these nodes, in other elements of its array."""
    index = whole(store.array.shape)
    written = access_to(store.array, index)
    seen: set[Access] = set()
    pending = [(store.value, index)] if store.value.is_array else []
    while pending and len(seen) < tuning.MAX_READS_FOLLOWED:
        value, index = pending.pop()
        if (read := access_to(value, index)) in seen:
            continue
        seen.add(read)
        node = read.base.node
        if read.base is written.base:
            if read != written and 0 not in value.array.strides:  # a broadcast row is copied alone
                if not never_meet(read, written, lambda symbol: isinstance(symbol, Axis)):
                    return True
        elif isinstance(node, ir.Inlinable) and node in neighbours:
            is_map = isinstance(node, ir.Map)
            pending += [(arg, read.indices if is_map else whole(arg.shape)) for arg in node.reads]
    return False


def _twins(sizes: Sequence[Size], varies: Varies) -> dict[Value, Size]:
    """Fresh symbols with the same bounds, which stand for the values in another iteration."""

    def fixed(bounds: tuple[Size, ...], sign: int) -> tuple[Size, ...]:
        least = (shapes.least_in_terms_of(sign * b, lambda s: not varies(s)) for b in bounds)
        return tuple(sign * bound for bound in least if bound is not None)

    twins: dict[Value, Size] = {}
    for symbol in filter(varies, shapes.free_symbols(*sizes)):
        twin = Value(PY_INT)
        twin.low, twin.high = symbol.low, symbol.high
        twin.at_least, twin.at_most = fixed(symbol.at_least, 1), fixed(symbol.at_most, -1)
        twins[symbol] = SizeExpr.of(twin)
    return twins
