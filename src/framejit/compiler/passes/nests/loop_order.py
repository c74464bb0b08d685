"""Rearranging two directly nested `forall`s for a CPU. Their iterations commute, so any order does.

- Interchange, when the outer one is the one that follows memory, as in a column-major Python loop.
  In a deeper nest, that one sinks to the bottom, and the one with the longest steps rises.
- Tiling, when each follows some of the arrays, as in a transpose. See also `transposition`.
- Collapse, when the outer one is too short to keep many threads busy.
"""

from __future__ import annotations

from collections.abc import Callable

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate, likely_trips
from framejit.compiler.analysis.strides import count_accesses, is_thin, stride_along, varying_values
from framejit.compiler.passes.nests.transposition import jam_rows, rows_at_once
from framejit.ir import Builder, Const, Graph, Node, Region, Value, size_of
from framejit.ir.aliasing import Aliases
from framejit.ir.builder import MAX_EXTENT
from framejit.ir.dataflow import contains, defined_within
from framejit.ir.functions import identity_of
from framejit.shapes import Size, SizeExpr


def reorder_nests(graph: Graph) -> None:
    b, aliases = Builder(graph), Aliases(graph)

    def visit(region: Region, outermost: bool, times: int) -> None:
        with b.rebuilding(region) as nodes:
            for node in nodes:
                while isinstance(node, ir.Forall) and (inner := _only_inner_loop(node, aliases)):
                    if not _rearrange(b, node, inner, outermost, times, aliases):
                        break
                if not (isinstance(node, ir.Forall) and node.tiled):
                    trips = likely_trips(node) if isinstance(node, ir.AnyLoop) else 1
                    for child in node.regions:
                        visit(child, outermost and not isinstance(node, ir.Forall), times * trips)
                    if isinstance(node, ir.Forall) and (inner := _only_inner_loop(node, aliases)):
                        if _takes_shorter_steps(node, inner):
                            _interchange(b, node, inner)
                region.nodes.append(node)

    visit(graph.body, outermost=True, times=1)


def _only_inner_loop(outer: ir.Forall, aliases: Aliases) -> ir.Forall | None:
    """The inner loop, if the two make a rectangle with nothing but scalars between them."""
    *before, _ = outer.body.nodes
    inner = before.pop() if before and outer.vector is None else None
    if not isinstance(inner, ir.Forall) or outer.body.passed_on != inner.results:
        return None
    if any(not isinstance(node, (ir.Arithmetic, ir.LoadAt)) for node in before):
        return None
    # They will move into the inner loop, so it must not change what they load.
    if aliases.any_overlap((x for node in before for x in node.reads), aliases.changed_by(inner)):
        return None
    if inner.vector is not None or inner.reductions != outer.reductions:
        return None
    inside = defined_within(outer)
    rectangular = inside.isdisjoint(shapes.free_symbols(size_of(inner.count)))
    from_identity = all(
        isinstance(init, Const) and init.value == identity_of(fn, init.dtype)
        for fn, init in zip(inner.reductions, inner.inits, strict=True)
    )
    return inner if rectangular and from_identity else None


def _rearrange(
    b: Builder, outer: ir.Forall, inner: ir.Forall, outermost: bool, times: int, aliases: Aliases
) -> bool:
    """Says whether there may be more to do. The nest is likely to run so many `times`."""
    rows, columns = (size_of(loop.count) for loop in (outer, inner))
    body = list(inner.body.walk())
    if any(isinstance(node, (ir.Forall, ir.Matmul)) for node in body):
        if _belongs_deeper(outer, inner, aliases):
            _interchange(b, outer, inner)
            return False
        is_short = outermost and estimate(rows) < tuning.COLLAPSED_BELOW
        if estimate(rows) >= tuning.WHOLE_PLANES_FROM and _has_rows_with_gaps(inner):
            return False
        if not is_short or _may_be_endless(rows, columns) or _suits_lanes(inner, body):
            return False
        _collapse(b, outer, inner, rows, columns)
        return True
    along_outer, along_inner = (count_accesses(loop, body) for loop in (outer, inner))
    if not along_inner[1] or not along_outer[0] or estimate(rows) < tuning.INTERCHANGED_FROM:
        return False
    if not along_outer[1]:
        _interchange(b, outer, inner)
    else:
        _transpose(b, outer, inner, times, aliases)
    return False


def _transpose(
    b: Builder, outer: ir.Forall, inner: ir.Forall, times: int, aliases: Aliases
) -> None:
    columns = likely_trips(inner)
    elements = likely_trips(outer) * columns
    if side := times * elements >= tuning.SQUARES_FROM and rows_at_once(outer, inner, aliases):
        jam_rows(b, outer, inner, side)
    if elements >= tuning.TRANSPOSE_TILED_FROM and columns > 2 * tuning.TRANSPOSE_TILE:
        _tile(b, outer, inner, _tile_width(inner))
    if side:
        *_, innermost = (node for node in outer.walk() if isinstance(node, ir.Forall))
        innermost.vector = True


def _belongs_deeper(outer: ir.Forall, inner: ir.Forall, aliases: Aliases) -> bool:
    """Whether it follows memory where the innermost loop does not, and can sink pair by pair.

    If each follows some of the arrays, they have to be neighbours to make a transposition.
    """
    innermost, body = inner, list(inner.body.walk())
    while deeper := _only_inner_loop(innermost, aliases):
        innermost = deeper
    if any(isinstance(node, (ir.Forall, ir.Matmul)) for node in innermost.body.walk()):
        return False
    contiguous, scattered = count_accesses(outer, body)
    is_long = estimate(size_of(outer.count)) >= tuning.INTERCHANGED_FROM
    may_pass = not scattered or not count_accesses(inner, body)[0]
    return is_long and contiguous > 0 and may_pass and count_accesses(innermost, body)[1] > 0


def _suits_lanes(loop: ir.Forall, body: list[Node]) -> bool:
    """Whether it follows memory in all the loops inside, which it would not once collapsed."""
    contiguous, scattered = count_accesses(loop, body)
    is_long = likely_trips(loop) >= tuning.INTERCHANGED_FROM
    return is_long and contiguous > 0 and not scattered and not contains(loop, ir.NewArray)


def _takes_shorter_steps(outer: ir.Forall, inner: ir.Forall) -> bool:
    """Through every array, where both are around a loop that follows memory."""
    deeper = [node for node in inner.body.walk() if isinstance(node, ir.AnyLoop)]
    if len(deeper) != 1 or not isinstance(deeper[0], ir.Forall) or outer.results:
        return False
    offsets = [size_of(x.offset) for x in inner.body.walk() if isinstance(x, ir.AtOffset)]

    def strides(loop: ir.Forall) -> list[Size | None]:
        varying = varying_values(loop)
        return [stride_along(offset, loop.index, varying) for offset in offsets]

    pairs = zip(strides(outer), strides(inner), strict=True)
    is_long = likely_trips(inner) >= min(likely_trips(outer), tuning.COLLAPSED_BELOW)
    return is_long and all(
        x is not None and y is not None and 0 < abs(estimate(x)) < abs(estimate(y))
        for x, y in pairs
    )


def _interchange(b: Builder, outer: ir.Forall, inner: ir.Forall) -> None:
    _nest(b, outer, inner, [size_of(inner.count), size_of(outer.count)], lambda j, i: (i, j))


def _has_rows_with_gaps(plane: ir.Forall) -> bool:
    """Whether it is over the interior of a plane, whose rows a back end may run as one."""
    rows = (node for node in plane.body.nodes if isinstance(node, ir.Forall))
    for row in rows:
        for store in (node for node in row.body.nodes if isinstance(node, ir.StoreAt)):
            stride, _ = shapes.split_linear(size_of(store.offset), plane.index) or (0, 0)
            if is_thin(gap := stride - size_of(row.count)) and estimate(gap) > 0:
                return True
    return False


def _may_be_endless(*counts: Size) -> bool:
    """Whether a count may be one such as `sys.maxsize`, whose product with another wraps."""
    symbols = shapes.free_symbols(*counts)
    return any(n > MAX_EXTENT for n in (*map(estimate, counts), *(s.high for s in symbols)))


def _collapse(b: Builder, outer: ir.Forall, inner: ir.Forall, rows: Size, columns: Size) -> None:
    height, width = (b.size_function("maximum", count, 0) for count in (rows, columns))

    def split(flat: Size) -> tuple[Size, Size]:
        row = b.size_function("floor_divide", flat, b.size_function("maximum", width, 1))
        return row, flat - row * width

    _nest(b, outer, inner, [height * width], split)


def _tile_width(inner: ir.Forall) -> int:
    """Lines that are a large power of two apart compete for a few sets of the cache."""
    varying, accesses = varying_values(inner), inner.body.walk()
    strides = (
        (stride_along(size_of(x.offset), inner.index, varying), x.array.dtype.itemsize)
        for x in accesses
        if isinstance(x, ir.AtOffset) and x.offset in varying
    )
    are_spread = all(
        isinstance(k, int) and k * size % (4 * tuning.CACHE_LINE) for k, size in strides
    )
    is_long = likely_trips(inner) >= 4 * tuning.WIDE_TRANSPOSE_TILE
    return tuning.WIDE_TRANSPOSE_TILE if are_spread and is_long else tuning.TRANSPOSE_TILE


def _tile(b: Builder, outer: ir.Forall, inner: ir.Forall, width: int) -> None:
    rows, columns = size_of(outer.count), size_of(inner.count)
    tiles, length_of = b.blocks(columns, width)
    counts: list[Size | Callable[..., Size]] = [tiles, rows, lambda tile, _: length_of(tile)]
    _nest(b, outer, inner, counts, lambda tile, i, j: (i, tile * width + j))
    outer.tiled = True


def _nest(
    b: Builder,
    outer: ir.Forall,
    inner: ir.Forall,
    counts: list[Size | Callable[..., Size]],
    old_indices: Callable[..., tuple[Size, Size]],
) -> None:
    """Make `outer` the first of new loops around the old body, and compute the old indices."""
    between, body = outer.body, inner.body
    outer.header = None  # a prefix of the new iterations is none of the old

    def level(loop: ir.Forall, indices: list[Size]) -> None:
        count = counts[len(indices)]
        count = count(*indices) if callable(count) else count
        loop.count, loop.regions = b.size_value(count), [Region([b.loop_index(count)])]
        indices = [*indices, SizeExpr.of(loop.index)]
        with b.inside(b.new_scope(loop.body, repeats=True)):
            if len(indices) < len(counts):
                results = [Value(result.type) for result in inner.results]
                deeper = ir.Forall(inner.args, results, origin=inner.origin, **inner.attrs)
                level(deeper, indices)
                b.jump(ir.Continue, loop, b.add(deeper).results)
                return
            for region, index in zip((between, body), old_indices(*indices), strict=True):
                b.add(ir.Scalar([b.size_value(index)], region.params, fn="convert"))
            b.scope.region.nodes += between.nodes[:-2] + body.nodes
            for node in body.walk():
                node.target = loop if node.target is inner else node.target

    level(outer, [])
