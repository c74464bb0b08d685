"""Choosing, for each nest of loops that have to run in order, another order for its cells."""

from __future__ import annotations

from collections.abc import Sequence

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate, likely_trips
from framejit.compiler.analysis.dependence import accesses_of, meet_across
from framejit.compiler.passes.recurrences import interleaving, wavefronts
from framejit.compiler.passes.recurrences.loop_bounds import usual_trips
from framejit.compiler.passes.recurrences.row_nests import RowNest, can_reorder, origin_of
from framejit.compiler.passes.recurrences.running_totals import Tally
from framejit.compiler.passes.recurrences.table_windows import keep_windows_of_tables
from framejit.compiler.passes.recurrences.tile_products import TileProducts
from framejit.compiler.passes.recurrences.wavefronts import Tiling
from framejit.compiler.passes.simplify.dead_code import remove_dead_code
from framejit.compiler.passes.verdicts import log_verdict
from framejit.ir import Builder, Graph, Node, Region, dataflow
from framejit.ir.aliasing import Aliases


def block_factorisations(graph: Graph) -> None:
    """This comes before the passes that take each row of dot products alone."""
    aliases = Aliases(graph)
    for region, loop in dataflow.nodes_within(graph.body, ir.For):
        columns = _inner_loops(loop)
        has_sums = any(isinstance(x, ir.Reduce) for inner in columns for x in inner.body.nodes)
        if not has_sums or likely_trips(loop) < tuning.BLOCKED_DOTS_FROM:
            continue
        if not can_reorder(loop, columns) or not wavefronts.can_tile(
            nest := RowNest(loop, columns, aliases)
        ):
            continue
        products = TileProducts(nest)
        if not products.dots or not _is_recurrence(columns[0]):
            continue
        by_columns = nest.least_skew(strictly=True, most=0) == 0
        if not by_columns and nest.least_skew(most=0) != 0:
            continue
        is_large = likely_trips(loop) >= tuning.LARGE_DOT_TILES_FROM
        side = tuning.DOT_TILE * (1 + is_large)
        tiling = Tiling(0, side, side, by_columns)
        if wavefronts.likely_threads(nest, tiling) and products.are_known_ahead():
            wavefronts.run_in_waves(Builder(graph), region, nest, tiling, products)
            remove_dead_code(graph)
            log_verdict(loop, "runs in tiles, each with one matrix product")


def reorder_recurrences(graph: Graph) -> None:
    aliases = Aliases(graph)
    has_windows = keep_windows_of_tables(graph, aliases)
    if has_windows:
        remove_dead_code(graph)
    chooser = _Chooser(Builder(graph), aliases)
    chooser.visit(graph.body, 1, foralls=())
    if chooser.has_changed:
        remove_dead_code(graph)


def _inner_loops(loop: ir.CountedLoop) -> list[ir.CountedLoop]:
    return [node for node in loop.body.nodes if isinstance(node, ir.CountedLoop)]


def _is_recurrence(loop: ir.CountedLoop) -> bool:
    inner = dataflow.defined_within(loop)
    found = [x for node in loop.body.walk() for x in accesses_of(node) if x.base.root not in inner]
    pairs = ((a, b) for a in found if a.writes for b in found if a.base.root is b.base.root)
    return any(meet_across(a, b, loop.index, inner) for a, b in pairs)


def _waiting_time(loop: ir.CountedLoop, cells: ir.For) -> int:
    ignored = Tally(loop, cells).values if isinstance(loop, ir.For) else ()
    return interleaving.waiting_time(cells, ignored)


def _suits_vectors(loop: ir.Forall, cells: ir.For) -> bool:
    """Whether its lanes could take a chain each, since their elements lie side by side."""
    inner = dataflow.defined_within(loop)
    accesses = [access for node in cells.body.walk() for access in accesses_of(node)]
    if loop.vector is False or any(access.base in inner for access in accesses):
        return False
    offsets = (access.base.array.offset_of(access.indices) for access in accesses)
    slopes = (shapes.split_linear(offset, loop.index) for offset in offsets)
    return all(parts and abs(estimate(parts[0])) <= tuning.NEAR_STRIDE for parts in slopes)


class _Chooser:
    def __init__(self, b: Builder, aliases: Aliases) -> None:
        self.b, self.aliases, self.has_changed = b, aliases, False

    def visit(self, region: Region, times: int, foralls: Sequence[ir.Forall]) -> None:
        """The region is likely to run so many times, within these loops."""
        for node in [node for node in region.nodes if node.regions]:
            self.reorder(region, node, times, foralls)

    def reorder(self, region: Region, node: Node, times: int, foralls: Sequence[ir.Forall]) -> None:
        if isinstance(node, ir.CountedLoop) and _inner_loops(node):
            following = region.nodes[region.nodes.index(node) + 1]
            outermost = node if isinstance(node, ir.For) and not foralls else None
            if outermost and self.tile(region, outermost, times):
                node, self.has_changed = region.nodes[region.nodes.index(following) - 1], True
            elif (outermost and self.free_of_tally(region, outermost, times)) or self.interleave(
                region, node, times, foralls
            ):
                self.has_changed = True
                return
        trips = likely_trips(node) if isinstance(node, ir.AnyLoop) else 1
        around = (*foralls, node) if isinstance(node, ir.Forall) else foralls
        for inner in node.regions:
            self.visit(inner, times * trips, around)

    def chain_in(self, loop: ir.CountedLoop) -> ir.For | None:
        """An inner loop that would gain by running beside others."""
        for inner in _inner_loops(loop):
            if not isinstance(inner, ir.For):
                continue
            last = inner.body.nodes[-1]
            goes_on = isinstance(last, ir.Continue) and last.target is inner
            if goes_on and usual_trips(inner) >= tuning.INTERLEAVED_CELLS_FROM:
                if _waiting_time(loop, inner):
                    return inner
        return None

    def skew_to_interleave(self, loop: ir.CountedLoop, cells: ir.For) -> int | None:
        if not can_reorder(loop, [cells]):
            return None
        nest = RowNest(loop, [cells], self.aliases)
        if not interleaving.can_interleave(nest):
            return None
        if isinstance(loop, ir.Forall):
            # Rows whose lengths are data, as in a sparse matrix, are mostly too short.
            loaded = {node.result for node in nest.setup if isinstance(node, ir.Load)}
            needed = dataflow.reachable([cells.count], lambda x: x.node.args if x.node else ())
            return 0 if not loop.results and loaded.isdisjoint(needed) else None
        assert isinstance(loop, ir.For)
        if loop.results and not Tally(loop, cells).can_wait():
            return None
        # A row that walks along an array ends soon enough to need no polls.
        if origin_of(cells, nest.changing) is None:
            return None
        return nest.least_skew(start=1)

    def interleave(
        self, region: Region, loop: ir.CountedLoop, times: int, foralls: Sequence[ir.Forall]
    ) -> bool:
        rows, cells = likely_trips(loop), self.chain_in(loop)
        has_threads = isinstance(loop, ir.Forall) and not foralls
        if rows < (tuning.COLLAPSED_BELOW if has_threads else tuning.INTERLEAVED_ROWS):
            return False
        if cells is None or times * rows * usual_trips(cells) < tuning.REORDERED_FROM:
            return False
        lanes = (*foralls, loop) if isinstance(loop, ir.Forall) else foralls
        if any(_suits_vectors(each, cells) for each in lanes):
            return False
        if (skew := self.skew_to_interleave(loop, cells)) is None:
            return False
        height = tuning.INTERLEAVED_ROWS
        if _waiting_time(loop, cells) >= tuning.LONG_CHAIN and not has_threads:
            height *= 1 + (min(rows, usual_trips(cells)) >= tuning.MORE_INTERLEAVED_FROM)
        log_verdict(loop, f"steps through {height} of its iterations together")
        if isinstance(loop, ir.For) and loop.results:
            region, loop, cells = Tally(loop, cells).defer(self.b, region, height)
        interleaving.interleave_rows(
            self.b, region, RowNest(loop, [cells], self.aliases), skew, height
        )
        return True

    def tile(self, region: Region, loop: ir.For, times: int) -> bool:
        nest = None if loop.results else self.long_nest(loop, times)
        if not nest or not wavefronts.can_tile(nest) or not (tiling := self.tiling_for(nest)):
            return False
        wavefronts.run_in_waves(self.b, region, nest, tiling)
        log_verdict(
            loop, f"runs in waves of tiles, {tiling.height} by {tiling.width} iterations each"
        )
        return True

    def free_of_tally(self, region: Region, loop: ir.For, times: int) -> bool:
        """Lets a sweep that keeps its largest change, for a test of convergence, run in waves."""
        cells, *others = _inner_loops(loop)
        if others or not loop.results or not isinstance(cells, ir.For):
            return False
        if not (nest := self.long_nest(loop, times)) or _inner_loops(cells):
            return False
        tally = Tally(loop, cells)
        if not (comparison := tally.can_wait() and tally.strict_comparison()):
            return False
        if not self.tiling_for(nest):
            return False
        with self.b.inserting(region, loop):
            height, trips = wavefronts.strip_height(self.b, nest, tuning.MAX_PEAKS)
        strip, nest_loop = tally.keep_by_rows(self.b, region, comparison, height, trips)
        self.aliases = Aliases(self.b.graph)
        self.reorder(strip, nest_loop, times * max(likely_trips(loop) // trips, 1), ())
        return True

    def long_nest(self, loop: ir.For, times: int) -> RowNest | None:
        """One of the shape for waves, with the work to repay compiling them."""
        columns = _inner_loops(loop)
        has_serial = any(isinstance(inner, ir.For) for inner in columns)
        if loop.stays_serial or not has_serial or not can_reorder(loop, columns):
            return None
        nest = RowNest(loop, columns, self.aliases)
        is_long = times * wavefronts.nest_work(nest) >= tuning.WAVES_FROM
        return nest if is_long and wavefronts.has_straight_edges(nest) else None

    def tiling_for(self, nest: RowNest) -> Tiling | None:
        """A tile has to leave its chains some others to run beside."""
        rows = tuning.INTERLEAVED_ROWS
        cells = next(x for x in _inner_loops(nest.loop) if isinstance(x, ir.For))
        if not _inner_loops(cells):
            smallest = Tiling(0, rows, 1)
            if not dataflow.contains(cells, ir.Map):
                smallest = smallest._replace(width=tuning.NARROWEST_TILE)
        elif not (chain := self.chain_in(cells)):
            smallest = Tiling(0, 1, 1)
        elif self.skew_to_interleave(cells, chain) is not None:
            smallest = Tiling(0, 1, rows)
        else:
            skew = nest.least_skew(strictly=True)
            if skew is None:
                return None
            tiling = wavefronts.grown(nest, Tiling(skew, rows, rows, by_columns=True))
            return tiling if wavefronts.likely_threads(nest, tiling) else None
        threads = wavefronts.likely_threads(nest, wavefronts.grown(nest, smallest))
        if wavefronts.nest_work(nest) < tuning.THREADED_WAVES_FROM or threads < tuning.MIN_WAVE:
            return None
        if (skew := nest.least_skew()) is None:
            return None
        tiling = wavefronts.grown(nest, smallest._replace(skew=skew))
        return tiling if wavefronts.likely_threads(nest, tiling) >= tuning.MIN_WAVE else None
