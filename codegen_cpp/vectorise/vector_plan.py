"""How many lanes a `forall[vector]` gets, and in what steps it covers its iterations.

Every step runs the same IEEE operations whatever its width, so an element's bits do not depend on
where it lies. Rows of a few dozen elements are common, and each copy of a body costs compile time,
so there are several ways to do the iterations that the full steps leave over.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence, Set
from typing import NamedTuple, TypeVar

from framejit import ir, shapes
from framejit.codegen_cpp.vectorise.access_patterns import (
    AliasClasses,
    Neighbours,
    first_offset,
    lane_strides,
    neighbours_among,
    records,
)
from framejit.codegen_cpp.vectorise.divergence import Divergence
from framejit.codegen_cpp.vectorise.joined_rows import JoinedRows
from framejit.compiler import tuning
from framejit.compiler.analysis import cost
from framejit.compiler.analysis.dependence import distance
from framejit.compiler.analysis.footprint import bytes_of
from framejit.compiler.analysis.strides import stride_along, varying_values
from framejit.ir import Const, DType, Node, Value, size_of
from framejit.ir.dataflow import contains, defined_within, ways_out
from framejit.ir.ranges import range_of
from framejit.llvm.registers import BOOL, FLOAT64, INT64, part_dtype
from framejit.llvm.targets import Target
from framejit.shapes import Size
from framejit.structs import mutable

MAX_LANES = 64  # so that a lane's number fits the narrowest mask
_Access = TypeVar("_Access", bound=ir.AtOffset)


class VectorStep(NamedTuple):
    """One copy of the body. Each field but the width is a number, or the name of a register."""

    first: int | str
    width: int
    live: int | str | None = None  # only so many lanes run
    repeated: int | str | None = None  # so many have run before, and are not summed again
    skipped: str | None = None  # so many of the first lanes do not run


class StaticSteps(NamedTuple):
    iterations: int
    unrolled: list[VectorStep]  # the full steps, unless they are a loop
    tail: list[VectorStep]
    slides: bool = False  # whether the loop's last step moves back, in place of a tail


class DynamicSteps(NamedTuple):
    """The widths of the loops that follow that of full steps. 0 stands for no such loop."""

    sliding: int  # does all the rest by moving back, unless the row is shorter than this
    narrow: int
    last: int  # masked, unless it is 1


class AlignedSteps(NamedTuple):
    """Masked steps at both ends, and between them a store that fills whole cache lines.

    NumPy aligns arrays to 16 bytes, so each vector of 64 would otherwise touch two lines.
    """

    store: ir.StoreAt
    first_offset: Size
    width: int  # of the masked steps, and of a line
    realigned: Sequence[Neighbours] = ()  # loads for which the full steps read whole lines too
    joined: JoinedRows | None = None


@mutable
class VectorPlan:
    divergence: Divergence
    item_bytes: int  # of the widest values
    lanes: int
    steps: StaticSteps | DynamicSteps | AlignedSteps
    invariants: list[Node]  # what is the same in every iteration, and is done before the first
    body: list[Node]  # the rest
    terms: list[Value] | None  # see `sole_terms`; but as they were before they were widened
    inlines_library: bool  # even its large functions, in full steps
    records: dict[ir.StoreAt, list[ir.StoreAt]]
    # Stores that fill a new array from its start, and the count from which they bypass the cache:
    # that saves reading lines which are about to be overwritten whole.
    streamed: dict[ir.StoreAt, int]
    inverted: list[ir.Scalar]  # divisions that full steps do by the divisor's reciprocal


class _Body(NamedTuple):
    """What the choices depend on. Rare paths count only for their accesses."""

    instructions: int
    scattered: int  # accesses that go lane by lane
    carried: int  # values, around this loop and the inner ones
    calls: bool  # whether it runs a large function of the library
    has_loops: bool
    has_complex: bool
    can_mask: bool  # whether every load and store takes a mask cheaply
    can_repeat: bool  # whether running an iteration again changes nothing

    @property
    def is_light(self) -> bool:
        """So that several copies cost little to compile."""
        is_plain = not (self.scattered or self.calls or self.has_loops)
        return is_plain and self.instructions <= tuning.LIGHT_VECTOR_BODY

    @property
    def is_heavy(self) -> bool:
        """So that even a second copy is to be avoided."""
        return self.instructions > tuning.HEAVY_VECTOR_BODY or self.has_loops or self.scattered > 2


def can_vectorise(loop: ir.Forall) -> bool:
    return not any(
        isinstance(node, ir.NewArray)
        or not all(v.is_scalar for region in node.regions for v in node.results + region.params)
        for node in loop.walk()
    )


def sole_terms(loop: ir.Forall) -> list[Value] | None:
    """A `forall`'s terms, if every iteration ends at its last node."""
    jumps = [node for node in loop.body.walk() if isinstance(node, ir.Jump) and node.target is loop]
    return jumps[0].values if jumps == loop.body.nodes[-1:] else None


def plan_vector_loop(
    loop: ir.Forall,
    target: Target,
    alias_classes: AliasClasses,
    is_chunked: bool,
    joined: JoinedRows | None = None,
) -> VectorPlan:
    """A chunk starts at a multiple of the lanes, and ends at another or at the count."""
    nodes, common = loop.body.nodes, list(_common_nodes(loop.body.nodes))
    # A branch around the store of `if x < a[i]: a[i] = x` would only be mispredicted.
    updates = _updates(loop) if target.has_mask_registers else []
    divergence = Divergence(nodes, [loop.index], loop, updates)
    strides = lane_strides(loop, divergence.varying)
    accesses = [node for node in loop.body.walk() if isinstance(node, ir.AtOffset)]
    moving = [node for node in accesses if node.offset in divergence.varying]
    sizes = [part_dtype(node.array.dtype).itemsize for node in moving]
    read, written = (
        {alias_classes[node.array.root] for node in accesses if isinstance(node, op)}
        for op in (ir.LoadAt, ir.StoreAt)
    )
    written_roots = {root for root, k in alias_classes.items() if k in written}
    invariants = _invariants(loop, written_roots)
    inner_loops = [node for node in common if isinstance(node, ir.AnyLoop)]
    calls = filter(cost.library_graph, common)
    body = _Body(
        instructions=cost.instructions(nodes) - cost.instructions(invariants),
        scattered=sum(strides.get(node.offset) not in (-1, 0, 1) for node in moving),
        carried=sum(len(node.results) for node in (loop, *inner_loops)),
        calls=any(cost.node_cost(node) > tuning.MAX_SMALL_FUNCTION for node in calls),
        has_loops=bool(inner_loops),
        has_complex=any(v.is_scalar and v.dtype.kind == "c" for n in common for v in n.results),
        can_mask=all(map(target.masks_memory, sizes)),
        can_repeat=read.isdisjoint(written),
    )

    wide = sole_terms(loop)
    terms = wide and list(map(_before_widening, loop.reductions, wide))
    widened = set(wide or ()).difference(terms or ())
    sizes += _computed_sizes(loop, common, divergence.varying - widened)
    sizes += [v.dtype.itemsize for v in wide or loop.results if v not in widened]
    item_bytes = min(8, max(sizes, default=1))
    count = int(loop.count.value) if isinstance(loop.count, Const) else None
    native = target.vector_bytes // item_bytes
    lanes = _lanes(body, divergence, native, count)
    changing = defined_within(loop).difference(node.result for node in invariants)

    steps: StaticSteps | DynamicSteps | AlignedSteps
    may_align = updates and body.is_light and not loop.results and lanes >= native
    streamable = dict(_streamable(loop, lanes) if is_chunked and target.is_x86 else ())
    may_realign = target.has_mask_registers and item_bytes >= 4 and not streamable
    vectors = (joined.likely_trips if joined else cost.likely_trips(loop)) // native
    may_realign = may_realign and vectors >= tuning.REALIGNED_FROM
    if may_realign and (aligned := _realigned_steps(loop, body, changing, written_roots, native)):
        is_paired = vectors >= tuning.PAIRED_FROM and not body.is_heavy
        steps, lanes = aligned._replace(joined=joined), native * (1 + is_paired)
    elif may_align and (aligned := _aligned_steps(loop, updates[0], changing, native)):
        steps = aligned
    elif count is None:
        # Each step runs the inner loops anew, and a narrow one would only wait for their latency.
        is_wide = target.has_mask_registers and body.has_loops and not body.scattered
        steps = _dynamic_steps(
            body, lanes, lanes if is_wide and not loop.results else min(lanes, native)
        )
    else:
        steps = _static_steps(body, lanes, max(0, count), is_chunked)
    streams = not body.calls and not isinstance(steps, AlignedSteps)
    return VectorPlan(
        divergence,
        item_bytes,
        lanes,
        steps,
        list(invariants),
        [node for node in nodes if node not in invariants],
        terms,
        inlines_library=body.instructions <= tuning.MAX_INLINING_BODY,
        records=records(loop, strides, alias_classes),
        streamed={
            store: least
            for store, least in (streamable.items() if streams else ())
            if alias_classes[store.array.root] not in read
        },
        inverted=_inverted(loop, body, changing) if target.has_mask_registers and lanes > 1 else [],
    )


def _common_nodes(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for region in cost.common_regions(node):
            yield from _common_nodes(region)


def _updates(loop: ir.Forall) -> list[ir.StoreAt]:
    """Its stores to adjacent elements that it loads in any case, so that their pages are there."""
    loads = [node for node in loop.body.nodes if isinstance(node, ir.LoadAt)]
    stores = [node for node in loop.body.walk() if isinstance(node, ir.StoreAt)]
    if len(loads) * len(stores) > tuning.MAX_UPDATES_COMPARED:
        return []
    stores = [store for store in stores if any(distance(load, store) == 0 for load in loads)]
    varying = varying_values(loop) if stores else set()
    return [x for x in stores if stride_along(size_of(x.offset), loop.index, varying) == 1]


def _invariants(loop: ir.Forall, written: Set[Value]) -> dict[Node, None]:
    """An element that every iteration loads is written by no other, but perhaps by its own."""
    changing, found, has_stored = defined_within(loop), dict[Node, None](), False
    for node in loop.body.nodes:
        if node.regions and ways_out(node):
            break
        is_pure = isinstance(node, (ir.Scalar, ir.Polynomial, ir.Table))
        has_stored = has_stored or contains(node, ir.StoreAt)
        is_fixed = isinstance(node, ir.LoadAt) and not (has_stored and node.array.root in written)
        if is_pure or is_fixed:
            if not any(arg.root in changing for arg in node.args):
                found[node] = None
                changing.remove(node.result)
    return found


def _before_widening(fn: str, term: Value) -> Value:
    """An integer term as it was before it was widened only to be summed."""

    def unconverted(value: Value) -> Value:
        node = value.node
        return node.arguments[0] if isinstance(node, ir.Scalar) and node.fn == "convert" else value

    source = unconverted(term)
    is_wide = fn == "add" and term.dtype.kind in "iu" and term.dtype.itemsize >= 4
    if not is_wide or source.dtype.kind not in "biu" or source.dtype.itemsize > 2:
        return term
    return unconverted(source) if unconverted(source).dtype == BOOL else source


def _computed_sizes(loop: ir.Forall, nodes: list[Node], varying: Set[Value]) -> Iterator[int]:
    """Of the values that become vectors, which sums of the index need not."""
    for node in nodes:
        is_offset = isinstance(node, ir.Polynomial)
        for value in node.results:
            if value.is_scalar and value in varying and not is_offset:
                if not (value.dtype == INT64 and next(iter(node.args), None) is loop.index):
                    yield part_dtype(value.dtype).itemsize


def _streamable(loop: ir.Forall, lanes: int) -> Iterator[tuple[ir.StoreAt, int]]:
    for node in loop.body.nodes:
        if isinstance(node, ir.StoreAt) and node.offset is loop.index:
            dtype = node.array.dtype
            is_new = isinstance(node.array.root.node, ir.Empty)
            fills_lines = dtype.kind != "c" and lanes * dtype.itemsize >= tuning.CACHE_LINE
            least = tuning.STREAMED_FROM // dtype.itemsize
            if is_new and fills_lines and range_of(loop.count)[1] >= least:
                yield node, least


def _aligned_steps(
    loop: ir.Forall, store: ir.StoreAt, changing: Set[Value], width: int
) -> AlignedSteps | None:
    """For an update in place. Aligning any other store would mostly misalign the loads."""
    if cost.likely_trips(loop) < tuning.ALIGNED_FROM * width:
        return None
    root, dtype = store.array.root, store.array.dtype
    first = first_offset(store, loop, changing)
    if first is None or not _fills_line(dtype, width):
        return None
    is_aligned = isinstance(root.node, ir.Empty) and shapes.exact_quotient(first, width) is not None
    return None if is_aligned else AlignedSteps(store, first, width)


def _fills_line(dtype: DType, width: int) -> bool:
    return dtype.kind != "c" and dtype.itemsize * width == tuning.CACHE_LINE


def _realigned_steps(
    loop: ir.Forall, body: _Body, changing: Set[Value], written: Set[Value], width: int
) -> AlignedSteps | None:
    """For a loop that would wait for its loads. A sum's order must not depend on addresses."""
    if body.scattered or body.calls or body.has_loops or loop.results or sole_terms(loop) is None:
        return None

    def moving(op: type[_Access], nodes: list[Node]) -> dict[_Access, Size]:
        found = (x for x in nodes if isinstance(x, op) and _fills_line(x.array.dtype, width))
        return {x: first for x in found if (first := first_offset(x, loop, changing)) is not None}

    # The nodes that run in all the iterations or in none, by what decides that.
    parts: list[tuple[Value | None, list[Node]]] = [(None, loop.body.nodes)]
    for node in loop.body.nodes:
        if isinstance(node, ir.If) and not node.rare and node.condition not in changing:
            if not any(inner.regions for inner in node.body.nodes):
                parts.append((node.condition, node.body.nodes))
    rows = [
        row
        for condition, nodes in parts
        for row in neighbours_among(moving(ir.LoadAt, nodes), condition)
        # LLVM knows where an array on the stack ends.
        if row.root not in written and bytes_of(row.root) > tuning.MAX_STACK_ARRAY
    ]
    stores, loads = moving(ir.StoreAt, loop.body.nodes), sum(len(row.behind) for row in rows)
    is_stencil = len({row.root for row in rows}) < loads
    accesses = sum(isinstance(node, ir.AtOffset) for _, nodes in parts for node in nodes)
    if not stores or not is_stencil or body.instructions > tuning.SPLIT_LOAD_COST * accesses:
        return None
    rows.sort(key=lambda row: -len(row.behind))
    return AlignedSteps(*next(iter(stores.items())), width, rows[: tuning.MAX_REALIGNED_ROWS])


def _inverted(loop: ir.Forall, body: _Body, changing: Set[Value]) -> list[ir.Scalar]:
    """The divisions by one number, if the loop would otherwise wait for the divider."""
    slow = [
        node
        for node in loop.body.nodes
        if isinstance(node, ir.Scalar) and node.applies("divide", "sqrt")
        if node.result.dtype == FLOAT64 and node.result in changing and not _only_scales(node)
    ]
    is_long = cost.likely_trips(loop) >= tuning.INVERTED_FROM
    if not is_long or body.instructions > tuning.DIVIDER_COST * len(slow):
        return []
    if sole_terms(loop) is None:  # and so some lanes may be idle
        return []
    return [node for node in slow if node.fn == "divide" and node.arguments[1] not in changing]


def _only_scales(node: ir.Scalar) -> bool:
    """Whether it divides by a power of two, which LLVM does by a product."""
    divisor = node.arguments[-1]
    return isinstance(divisor, Const) and abs(math.frexp(divisor.value)[0]) == 0.5


def _power_of_two_above(number: int) -> int:
    return 1 << max(0, number - 1).bit_length()


def _lanes(body: _Body, divergence: Divergence, native: int, count: int | None) -> int:
    """`native` lanes fill one machine vector."""
    # More vectors hide latency, until their values no longer fit in the registers.
    is_long = body.instructions > tuning.LONG_VECTOR_BODY
    if any(isinstance(node, ir.SerialLoop) for node in divergence.masked):
        vectors = 2
    elif body.has_complex:
        vectors = 1 if is_long and not body.calls else 2
    elif body.calls or (0 < body.carried <= 2 and body.instructions <= tuning.HEAVY_VECTOR_BODY):
        vectors = 4
    elif is_long or body.carried > 6:
        vectors = 1
    else:
        vectors = 4 if body.instructions <= tuning.TINY_VECTOR_BODY and not body.scattered else 2
    lanes = min(native * vectors, MAX_LANES)
    if body.scattered or (not body.can_mask and divergence.masked):
        # Code that goes lane by lane grows with their number.
        lanes = min(lanes, 16 if body.scattered <= 6 else 8)
    if count is None:
        return lanes
    if body.has_loops and not body.scattered and body.carried <= 2 and body.can_mask:
        # Each step runs the inner loops anew, so as few steps as the registers allow.
        is_short = body.instructions <= tuning.LIGHT_VECTOR_BODY
        widest = native * 8 // max(1, body.carried) if is_short else lanes
        return min(_power_of_two_above(count) if count <= widest else lanes, MAX_LANES)
    while lanes > native and (lanes > count or -count % lanes > count // 4 > 0):
        lanes //= 2
    return min(lanes, _power_of_two_above(count))


def _static_steps(body: _Body, lanes: int, count: int, is_chunked: bool) -> StaticSteps:
    full, rest = divmod(count, lanes)
    if rest and full and body.can_repeat and body.is_heavy:
        return StaticSteps(count, [], [], slides=True)
    unrolls = not is_chunked and full <= (tuning.MAX_UNROLLED_STEPS if body.is_light else 1)
    unrolled = [VectorStep(step * lanes, lanes) for step in range(full if unrolls else 0)]
    width = _power_of_two_above(rest)
    if rest and width > rest and body.can_repeat and count >= width:
        tail = [VectorStep(count - width, width, repeated=width - rest)]
    elif rest and width > rest and not body.is_light:
        tail = [VectorStep(count - rest, width, live=rest)]
    else:
        widths = (1 << bit for bit in reversed(range(rest.bit_length())))
        tail = [VectorStep(count - rest % (2 * width), width) for width in widths if rest & width]
    return StaticSteps(count, unrolled, tail)


def _dynamic_steps(body: _Body, lanes: int, native: int) -> DynamicSteps:
    width = native if body.can_mask else min(native, tuning.MAX_EMULATED_MASK)
    if not body.is_light:
        return DynamicSteps(0, 0, width)
    last = width if body.can_mask else 1
    if body.can_repeat:
        return DynamicSteps(native, 0, last)
    return DynamicSteps(0, width if width < lanes else 0, last)
