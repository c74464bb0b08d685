"""One matrix product for a strip of a loop's iterations, each of which multiplies by a vector.

A matrix-vector product uses each element once, so it runs at the speed of memory. If the vectors of
the coming iterations are known already, they make a matrix, and BLAS reuses what it loads.

The matrix may grow or shrink with the index, as a triangle's part does:

- Along the results, the strip computes the longest range, and each iteration takes its share.
- Along the sum, the strip computes the shortest range, and each iteration adds the few terms that
  are left. Padding with zeros instead would turn an infinity outside the triangle into a NaN.

The loop may write the very arrays that it multiplies, if a strip's writes miss what is read ahead
for it. That turns a factorisation or a triangular solve by rows or columns into its blocked form.

A dot product is the case of a matrix with one column. It gains if its vectors lie side by side in
memory, as the columns in an LU factorisation do, since a strip of them is then read along rows.
It gains too if it is long, as in a large triangular solve, since threads can share a strip.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis import dependence
from framejit.compiler.analysis.cost import estimate, running_cost
from framejit.compiler.analysis.dependence import Access, Axis, access_to, accesses_of
from framejit.compiler.passes.batching import reindexing
from framejit.compiler.passes.batching.reindexing import access_of, reads_of, view_along
from framejit.compiler.passes.batching.strip_mining import can_strip_mine, strip_mined
from framejit.compiler.passes.verdicts import log_verdict
from framejit.compiler.schedule.element_expressions import Expander, Expr, Read
from framejit.ir import PY_INT, Builder, Graph, Node, Region, Value, ViewMap, dataflow, size_of
from framejit.ir.aliasing import Aliases
from framejit.ir.builder import MAX_EXTENT
from framejit.shapes import Size, SizeExpr


class _Range(NamedTuple):
    """What each iteration covers of an axis of the matrix. One end is fixed, so the ranges nest."""

    symbol: Value  # a position on the axis
    drift: int  # how far the start moves in each iteration
    growth: int  # how much the length does
    first_length: Size

    def at(self, iteration: Size) -> tuple[Size, Size]:
        """The start and the length."""
        return self.drift * iteration, self.first_length + self.growth * iteration

    def shortest(self, first: Size, count: Size) -> tuple[Size, Size]:
        return self.at(first if self.growth >= 0 else first + count - 1)

    def longest(self, first: Size, count: Size) -> tuple[Size, Size]:
        return self.at(first if self.growth <= 0 else first + count - 1)


class _Product(NamedTuple):
    node: ir.Matmul | ir.Reduce
    is_row: bool  # whether the vector is on the left
    vector: Expr  # of the loop's index and `terms.symbol`
    matrix: Access  # of the two ranges' symbols
    terms: _Range
    results: _Range

    @property
    def copies_vectors(self) -> bool:
        return not isinstance(self.vector, Read)


class _Room(NamedTuple):
    """For a strip."""

    vectors: int
    size: int  # in bytes


def batch_row_products(graph: Graph, on_cpu: bool) -> None:
    b, aliases = Builder(graph), functools.cache(lambda: Aliases(graph))
    for region, loop in dataflow.nodes_within(graph.body, ir.For):
        if products := _products_to_batch(loop, aliases, on_cpu):
            _batch(b, region, loop, products, _room(on_cpu))
            loop.stays_serial |= not on_cpu
            aliases.cache_clear()
            log_verdict(loop, "multiplies many vectors at once")


def can_batch(loop: ir.For, aliases: Aliases) -> bool:
    """On a CPU."""
    return bool(_products_to_batch(loop, lambda: aliases, True))


def take_dots_at_once(b: Builder, region: Region, loop: ir.For, aliases: Aliases) -> bool:
    """Puts one product ahead of the loop for each dot with a fixed vector. False if it has none."""
    count, finder = size_of(loop.count), _Finder(loop, aliases, _Room(MAX_EXTENT, 0), True)
    if not _runs_to_its_end(loop) or shapes.value_range(count)[0] < 0:
        return False
    found = (finder.product(node) for node in loop.body.nodes if _factors(node))
    products = [x for x in found if x and not (x.terms.growth or x.copies_vectors)]
    products = [x for x in products if _is_in_bounds(x.matrix, x.terms)]
    for product in products:
        with b.inserting(region, loop):
            results = _strip_product(b, product, loop.index, 0, count)
        with b.inserting(loop.body, product.node, replace=True):
            b.add(ir.Load([results, loop.index, b.const(0)], product.node.results))
    needed = dataflow.backward_slice(loop.body.nodes, lambda node: not isinstance(node, ir.Map))
    loop.body.nodes = needed if products else loop.body.nodes
    return bool(products)


def _is_in_bounds(vector: Access, terms: _Range) -> bool:
    """Even if the loop that reads it never runs."""
    indices = vector.substituted({terms.symbol: SizeExpr.of(Axis(terms.first_length))}).indices
    slacks = (x for k, n in zip(indices, vector.base.shape, strict=True) for x in (k, n - 1 - k))
    return all(shapes.value_range(slack)[0] >= 0 for slack in (terms.first_length, *slacks))


def _room(on_cpu: bool) -> _Room:
    if on_cpu:
        return _Room(tuning.MAX_STRIP, tuning.MEMORY_ALLOWANCE)
    return _Room(tuning.GPU_STRIP, tuning.GPU_STRIP_BYTES)


def _products_to_batch(
    loop: ir.For, aliases: Callable[[], Aliases], on_cpu: bool
) -> list[_Product]:
    candidates = [x for x in loop.body.nodes if _is_large(x) or _is_triangular_dot(x, loop)]
    if not candidates or not can_strip_mine(loop) or not _runs_to_its_end(loop):
        return []
    finder = _Finder(loop, aliases(), _room(on_cpu))
    products = [found for node in candidates if (found := finder.product(node))]
    # On a GPU, the terms that are left to an iteration take as long as all of them.
    products = [product for product in products if on_cpu or not product.terms.growth]
    return products if products and _pays(loop, products, _room(on_cpu)) else []


def _factors(node: Node) -> list[Value]:
    """The two vectors of a dot product, and none for any other node."""
    if not isinstance(node, ir.Reduce) or node.fn != "add" or node.source.array.ndim != 1:
        return []
    product = node.source.node
    is_dot = isinstance(product, ir.Map) and product.fn == "multiply" and len(product.reads) == 2
    return product.args if product and is_dot and node.source.dtype.char in "fd" else []


def _is_triangular_dot(node: Node, loop: ir.For) -> bool:
    """Dot products of one length are left to the loop, which may take one in each lane."""
    return any(
        loop.index in shapes.free_symbols(*vector.shape)
        and (_lies_across(vector, loop.index) or _is_long_dot(node))
        for vector in _factors(node)
    )


def _is_long_dot(node: Node) -> bool:
    return any(estimate(x.shape[0]) >= tuning.BATCHED_DOT_FROM for x in _factors(node))


def _lies_across(vector: Value, index: Value) -> bool:
    """Whether its elements are far apart, and each is next to that of the next iteration."""
    step, _ = shapes.split_linear(vector.array.offset, index) or (None, 0)
    pace = vector.array.strides[0]
    is_beside = step is not None and any(step - k * pace in (1, -1) for k in (-1, 0, 1))
    return is_beside and abs(estimate(pace)) > tuning.NEAR_STRIDE


def _is_large(node: Node) -> bool:
    """Whether it takes a vector and a matrix, of which it would pay to take several vectors."""
    if not isinstance(node, ir.Matmul):
        return False
    if (
        node.left.array.ndim != 2
        or node.left.dtype.char not in "fdFD"
        or node.absorbing is not None
    ):
        return False
    shortest, *sides = sorted((*node.left.shape, node.right.shape[1]), key=estimate)
    terms = estimate(shapes.product(sides))
    is_wide = estimate(sides[0]) >= tuning.BATCHED_SIDE
    return shortest == 1 and is_wide and terms >= tuning.BATCHED_MATRIX_FROM


def _runs_to_its_end(loop: ir.For) -> bool:
    """Whether it is likely to, in a time that the cost model can tell."""
    if dataflow.contains(loop, ir.Loop) or any(
        isinstance(node, ir.Break) and node.target is loop for node in loop.walk()
    ):
        return False
    # After a check has failed, a resumed loop may be entered once per iteration.
    usual = (ir.Checkpoint,) if loop.resumed else (ir.Checkpoint, ir.Check)
    return all(isinstance(way, usual) or ir.only_appends(way) for way in dataflow.ways_out(loop))


def _pays(loop: ir.For, products: list[_Product], room: _Room) -> bool:
    """The products have to be much of the work, which also bounds the time between two polls."""
    count = estimate(size_of(loop.count))
    batched = estimate(running_cost([product.node for product in products]))
    is_triangular = any(product.terms.growth for product in products)
    are_dots = all(isinstance(product.node, ir.Reduce) for product in products)
    return (
        count >= (4 * tuning.TRIANGULAR_STRIP if is_triangular else tuning.MIN_STRIP)
        and (are_dots or count * batched >= tuning.BATCHED_WORK_FROM)
        and batched >= estimate(running_cost(loop.body.nodes)) * tuning.MIN_BATCHED_SHARE
        and estimate(sum(_bytes_per_row(x, count // 2) for x in products)) * tuning.MIN_STRIP
        <= room.size
    )


def _bytes_per_row(product: _Product, iteration: Size) -> Size:
    ranges = [product.results, *[product.terms] * product.copies_vectors]
    return sum(each.at(iteration)[1] for each in ranges) * product.node.result.dtype.itemsize


class _Finder:
    def __init__(self, loop: ir.For, aliases: Aliases, room: _Room, any_dot: bool = False) -> None:
        self.any_dot = any_dot  # and not only those that gain by a strip
        self.loop, self.aliases, self.index, self.room = loop, aliases, loop.index, room
        self.inner = dataflow.defined_within(loop) - {loop.index}
        is_written = aliases.overlap_test(aliases.changed_by(loop))
        self.expander = Expander(reindexing.unchanged_maps(loop.body.nodes, is_written))

    def product(self, node: Node) -> _Product | None:
        earlier = self.loop.body.nodes[: self.loop.body.nodes.index(node)]
        ways = (way for each in earlier for way in dataflow.ways_out(each))
        # A check or a jump before it may be what keeps its operands in bounds.
        if not all(isinstance(way, ir.Checkpoint) or ir.only_appends(way) for way in ways):
            return None
        readings = self.as_matmul(node) if isinstance(node, ir.Matmul) else self.as_dot(node)
        valid = (x for x in readings if self.is_regular(x) and self.is_known_ahead(x, earlier))
        return next(valid, None)

    def as_matmul(self, node: ir.Matmul) -> Iterator[_Product]:
        is_row = node.left.shape[0] == 1
        vector, matrix = (node.left, node.right) if is_row else (node.right, node.left)
        if 1 not in matrix.array.strides:
            return
        turn = 1 if is_row else -1
        for terms, results in itertools.product(*map(self.ranges, matrix.shape[::turn])):
            p, q = self.position(terms), self.position(results)
            moving = self.expander.element(vector, (0, p)[::turn])
            yield _Product(node, is_row, moving, access_to(matrix, (p, q)[::turn]), terms, results)

    def as_dot(self, node: Node) -> Iterator[_Product]:
        assert isinstance(node, ir.Reduce)
        nodes, factors = self.loop.body.nodes, _factors(node)
        # The factors are read where they are multiplied, which has to be as good as here.
        if node.source.node not in nodes or self.aliases.changed_by(
            *nodes[nodes.index(node.source.node) : nodes.index(node)]
        ):
            return
        orders = [factors, factors[::-1]]
        if not (self.any_dot or _is_long_dot(node)):
            orders = [each for each in orders if _lies_across(each[0], self.index)][:1]
        ranges = self.ranges(factors[0].shape[0]), self.ranges(1)
        for (vector, fixed), terms, results in itertools.product(orders, *ranges):
            p = (self.position(terms),)
            moving = self.expander.element(vector, p)
            yield _Product(node, True, moving, access_to(fixed, p), terms, results)

    def position(self, span: _Range) -> Size:
        """The iteration's own index for a position on the matrix's axis."""
        return SizeExpr.of(span.symbol) - span.drift * size_of(self.index)

    def ranges(self, length: Size) -> list[_Range]:
        """The ways in which an axis of this length can keep one end."""
        parts = shapes.split_linear(length, self.index)
        if not parts or not isinstance(growth := parts[0], int):
            return []
        if not self.inner.isdisjoint(shapes.free_symbols(parts[1])):
            return []
        return [_Range(Value(PY_INT), drift, growth, parts[1]) for drift in sorted({0, -growth})]

    def is_regular(self, product: _Product) -> bool:
        """Whether the matrix stands still, and the vectors of a strip are the rows of a view."""
        matrix, p, q = product.matrix, product.terms.symbol, product.results.symbol
        for index in matrix.indices:
            symbols = set(shapes.free_symbols(index))
            if self.index in symbols or {p, q} <= symbols:
                return False
        reads = list(map(access_of, reads_of(product.vector)))
        return (
            not reindexing.uses_any(Read(matrix.base, matrix.indices), self.inner)
            and not reindexing.uses_any(product.vector, self.inner)
            and not reindexing.uses_scalar(product.vector, self.index)
            and all(reindexing.is_viewable(x, [self.index, p, q]) for x in (matrix, *reads))
            and any(self.index in shapes.free_symbols(*read.indices) for read in reads)
        )

    def is_known_ahead(self, product: _Product, earlier: list[Node]) -> bool:
        """Whether a strip leaves alone what is read at its start, until each part has been used."""
        first, count = Value(PY_INT), Value(PY_INT)
        first.low, first.high, count.low, count.high = 0, 2**48, 1, self.room.vectors
        strip = size_of(first), size_of(count)
        spans = {
            self.index: strip,
            product.terms.symbol: product.terms.shortest(*strip),
            product.results.symbol: product.results.longest(*strip),
        }
        ahead = {x: start + SizeExpr.of(Axis(length)) for x, (start, length) in spans.items()}
        writer = {self.index: strip[0] + SizeExpr.of(Axis(strip[1]))}
        vectors = list(map(access_of, reads_of(product.vector)))

        def varies(symbol: Value) -> bool:
            return symbol in self.inner or isinstance(symbol, Axis) or symbol in spans

        def is_harmless(write: Access, read: Access, comes_later: bool) -> bool:
            if not self.aliases.may_overlap(write.base, read.base):
                return True
            if dependence.never_meet(write.substituted(writer), read.substituted(ahead), varies):
                return True
            return comes_later and dependence.share_slice(
                write, read, self.index, lambda symbol: symbol is not self.index and varies(symbol)
            )

        return all(
            is_harmless(write, read, comes_later=node not in earlier)
            for node in self.loop.body.nodes
            for child in node.walk()
            if child.writes
            for write in accesses_of(child)
            if write.writes
            for read in (product.matrix, *vectors)
        )


def _batch(b: Builder, region: Region, loop: ir.For, products: list[_Product], room: _Room) -> None:
    is_triangular = any(product.terms.growth for product in products)
    with b.inserting(region, loop):
        ends = (sum(_bytes_per_row(x, at) for x in products) for at in (0, size_of(loop.count)))
        row_bytes = b.size_function("maximum", b.size_function("maximum", *ends), 1)
        fitting = b.size_function("floor_divide", room.size, row_bytes)
        most = tuning.TRIANGULAR_STRIP if is_triangular else room.vectors
        if room.vectors == tuning.MAX_STRIP and any(x.results.growth for x in products):
            share = estimate(size_of(loop.count)) // tuning.TAPERED_STRIPS
            most = min(most, (share // tuning.TRIANGULAR_STRIP + 1) * tuning.TRIANGULAR_STRIP)
        if all(_is_long_dot(product.node) for product in products):
            most = tuning.LONG_DOT_STRIP
        width = b.size_function("minimum", b.size_function("maximum", fitting, 1), most)
    with strip_mined(b, region, loop, width) as (first, count):
        for product in products:
            b.origin = product.node.origin
            rows = _strip_product(b, product, loop.index, first, count)
            with b.inserting(loop.body, product.node, replace=True):
                _take_row(b, product, rows, size_of(loop.index), first, count)
    is_small = not is_triangular and estimate(width * row_bytes) <= tuning.THREADED_STRIP_BYTES
    loop.stays_serial = not is_small or estimate(size_of(loop.count)) < tuning.COLLAPSED_BELOW


def _strip_product(b: Builder, product: _Product, index: Value, first: Size, count: Size) -> Value:
    terms = {product.terms.symbol: product.terms.shortest(first, count)}
    results = {product.results.symbol: product.results.longest(first, count)}
    axes = {index: (first, count), **terms}
    vectors = reindexing.rebuilt(b, product.vector, lambda x: view_along(b, access_of(x), axes))
    return b.matmul(vectors, view_along(b, product.matrix, terms | results))


def _take_row(
    b: Builder, product: _Product, rows: Value, at: Size, first: Size, count: Size
) -> None:
    """Defines the result of the iteration's own product."""
    node, terms, results = product.node, product.terms, product.results
    done = terms.shortest(first, count)[1]
    start, left = 0 if terms.drift else done, terms.at(at)[1] - done
    if isinstance(node, ir.Reduce):
        rest = b.reduce("add", b.view(node.source, [left], ViewMap.box([start])), [0])
        b.add(ir.Scalar([b.load(rows, [at - first, 0]), rest], node.results, fn="add"))
        return
    column = results.at(at)[0] - results.longest(first, count)[0]
    index_map = ViewMap((at - first, column), ((1, int(product.is_row), 1),))
    parts = [b.view(rows, node.result.shape, index_map)]
    if terms.growth:
        parts.append(
            b.matmul(
                b.view(node.left, (node.left.shape[0], left), ViewMap.box((0, start))),
                b.view(node.right, (left, node.right.shape[1]), ViewMap.box((start, 0))),
            )
        )
    b.add(ir.Map(parts, node.results, fn="add" if terms.growth else "identity"))
