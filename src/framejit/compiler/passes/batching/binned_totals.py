"""Counting into bins by slabs of the elements, each with totals of its own.

A scatter runs in order on one thread, and its indices are either computed one at a time or stored
whole. If it only adds, and in any order, threads can take slabs. Within a slab the indices of a
block are computed as vectors, and serve every histogram of the same data while they are in cache.
The number of slabs follows from the sizes alone, so the bits do too.
"""

from __future__ import annotations

from collections.abc import Sequence

from framejit import ir
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate, likely_size
from framejit.compiler.analysis.footprint import Lifetimes
from framejit.compiler.passes.simplify.dead_code import remove_dead_code
from framejit.ir import Builder, Graph, Node, Region, Value, ViewMap, size_of
from framejit.ir.aliasing import Aliases
from framejit.ir.views import view_source
from framejit.shapes import Size


def total_by_slabs(graph: Graph, scatters: Sequence[tuple[Region, ir.Scatter]]) -> None:
    aliases, lifetimes = Aliases(graph), Lifetimes(graph.body)
    done: set[Node] = set()
    for region, first in scatters:
        if first in done:
            continue
        later = (x for where, x in scatters if where is region and x not in done and x is not first)
        group = [first, *(x for x in later if _can_join(region, first, x, aliases))]
        done.update(group)
        _Slabs(Builder(graph), region, group, aliases, lifetimes).replace()
    remove_dead_code(graph)


def _can_join(region: Region, first: ir.Scatter, other: ir.Scatter, aliases: Aliases) -> bool:
    """Whether its totals can be found as early as those of the first."""
    if other.indices != first.indices or other.array.shape != first.array.shape:
        return False
    between = region.nodes[region.nodes.index(first) : region.nodes.index(other)]
    if any(other.value in node.results for node in between):
        return False
    operands = [x for x in (other.value, *other.indices) if x.is_array]
    return not any(map(ir.may_poll, between)) and not aliases.any_overlap(
        operands, aliases.changed_by(*between)
    )


def _unviewed(array: Value) -> Value:
    """The array under a view that changes nothing."""
    base, index_map = view_source(array)
    return base if (base.shape, view_source(base)[1]) == (array.shape, index_map) else array


class _Slabs:
    def __init__(
        self,
        b: Builder,
        region: Region,
        scatters: list[ir.Scatter],
        aliases: Aliases,
        lifetimes: Lifetimes,
    ) -> None:
        self.b, self.region, self.scatters = b, region, scatters
        (self.index,), (self.bins,) = scatters[0].indices, scatters[0].array.shape
        self.expressions = self._expressions(aliases, lifetimes)

    def _expressions(self, aliases: Aliases, lifetimes: Lifetimes) -> set[Value]:
        """The arrays that need not be stored, and would have the same elements at the scatter."""
        found, changed = set(), list[Value]()
        for node in reversed(self.region.nodes[: self.region.nodes.index(self.scatters[0])]):
            if ir.may_poll(node):
                break
            changed += aliases.changed_by(node)
            if isinstance(node, (ir.Map, ir.Gather)) and node.result.shape == self.index.shape:
                is_known = node.result in lifetimes.lives and lifetimes.only_fuses(node.result)
                if is_known and not aliases.any_overlap(node.reads, changed):
                    found.add(node.result)
        return found

    def replace(self) -> None:
        b, (rows, *row) = self.b, self.index.shape
        with b.inserting(self.region, self.scatters[0]):
            # Few enough that clearing and adding up their totals does not show.
            per_slab = tuning.ELEMENTS_PER_BIN * b.size_function("maximum", self.bins, 1)
            slabs = b.size_function("floor_divide", self.index.array.size, per_slab)
            slabs = b.size_function("minimum", slabs, tuning.ROW_SLABS)
            slabs = b.size_function("maximum", slabs, 1)
            height = b.block_count(rows, slabs)
            step = max(tuning.BINNED_BLOCK * estimate(rows) // max(likely_size(self.index), 1), 1)
            # Padding keeps two threads' totals off one cache line.
            shape = [slabs, self.bins + tuning.CACHE_LINE // 4]
            totals = [b.empty(x.array.dtype, shape) for x in self.scatters]

            def slab(k: Size) -> None:
                length = b.size_function("minimum", height, rows - k * height)
                blocks, length_of = b.blocks(b.size_function("maximum", length, 0), step)
                own = [b.view(x, [self.bins], ViewMap((k, 0), ((1, 0, 1),))) for x in totals]
                for each in own:
                    b.store(each, b.identity("add", each.dtype))

                def block(number: Value, _: list[Value]) -> list[Value]:
                    first = k * height + size_of(number) * step
                    self._add_block(own, first, [length_of(size_of(number)), *row])
                    return []

                b.for_loop(blocks, [], block, rolled=True)

            b.forall(slabs, slab, vector=False)
        for scatter, parts in zip(self.scatters, totals, strict=True):
            with b.inserting(self.region, scatter, replace=True):
                self._add_up(scatter.array, parts)

    def _add_up(self, array: Value, parts: Value) -> None:
        b = self.b

        def add_bin(j: Size) -> None:
            def add_slab(k: Value, so_far: list[Value]) -> list[Value]:
                return [b.combine("add", so_far[0], b.load(parts, [k, j]))]

            (total,) = b.for_loop(parts.shape[0], [b.load(array, [j])], add_slab, rolled=True)
            b.put(array, [j], total)

        b.forall(self.bins, add_bin, vector=False)

    def _add_block(self, totals: list[Value], first: Size, shape: list[Size]) -> None:
        b, parts = self.b, dict[Value, Value]()

        def part_of(array: Value) -> Value:
            if not array.is_array:
                return array
            array = _unviewed(array)
            if array not in parts:
                parts[array] = computed(array) if array in self.expressions else viewed(array)
            return parts[array]

        def viewed(array: Value) -> Value:
            return b.view(array, shape, ViewMap.box([first, *[0] * (len(shape) - 1)]))

        def computed(array: Value) -> Value:
            node = array.node
            assert node is not None
            whole = int(isinstance(node, ir.Gather))  # its table
            args = [*node.args[:whole], *map(part_of, node.args[whole:])]
            return b.emit(type(node), args, ir.ArrayType.dense(array.dtype, shape), **node.attrs)

        index = part_of(self.index)
        if _unviewed(self.index) in self.expressions:
            index, expression = b.empty(index.dtype, shape), index
            b.store(index, expression)
        for scatter, own in zip(self.scatters, totals, strict=True):
            b.scatter(own, [index], part_of(scatter.value), "add")
