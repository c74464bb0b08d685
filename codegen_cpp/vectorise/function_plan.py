"""All that is decided about one function before it is printed.

An outermost `forall` becomes a function of its own, a *kernel*: the pool can run it in chunks,
equal ones are compiled once, and LLVM's passes see small functions.

We vectorise by ourselves. The scheduler has proved what LLVM's vectoriser would have to guess, and
that one handles neither outer loops nor lanes with their own trip counts.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import field
from typing import NamedTuple

from framejit import ir, shapes
from framejit.codegen_cpp.vectorise import recurrences
from framejit.codegen_cpp.vectorise.access_patterns import AliasClasses
from framejit.codegen_cpp.vectorise.divergence import UNIFORM, Divergence
from framejit.codegen_cpp.vectorise.joined_rows import JoinedRows, joined_rows
from framejit.codegen_cpp.vectorise.roots import Roots
from framejit.codegen_cpp.vectorise.squares import square_loads, square_stores
from framejit.codegen_cpp.vectorise.vector_plan import (
    MAX_LANES,
    AlignedSteps,
    VectorPlan,
    can_vectorise,
    plan_vector_loop,
)
from framejit.compiler import tuning
from framejit.compiler.analysis import cost
from framejit.compiler.analysis.choices import Extreme
from framejit.ir import Const, Graph, Node, Value
from framejit.ir.dataflow import defined_within
from framejit.llvm.targets import Target
from framejit.structs import mutable


class Charge(NamedTuple):
    """What a long loop takes from the fuel, whose end makes the function look for a poll."""

    cycles: int  # of one iteration
    in_advance: bool = False  # for all iterations at once, if counting in each would slow it
    polls: bool = True


@mutable
class FunctionPlan:
    """A node that is in none of these is printed plainly, as those of the library are."""

    alias_classes: AliasClasses = field(default_factory=dict)
    kernels: dict[ir.Forall, KernelPlan] = field(default_factory=dict)
    vector_loops: dict[ir.Forall, VectorPlan] = field(default_factory=dict)
    joined_rows: dict[ir.Forall, JoinedRows] = field(default_factory=dict)  # by the outer loop
    records: dict[ir.StoreAt, list[ir.StoreAt]] = field(default_factory=dict)
    square_loads: dict[ir.LoadAt, list[ir.LoadAt]] = field(default_factory=dict)
    square_stores: dict[ir.StoreAt, list[ir.StoreAt]] = field(default_factory=dict)
    charges: dict[ir.AnyLoop, Charge] = field(default_factory=dict)
    copies: dict[Node, int] = field(default_factory=dict)  # of the loops that LLVM is to unroll
    forwarded: dict[Node, list[recurrences.ForwardedLoad]] = field(default_factory=dict)  # by loop
    extremes: dict[ir.Scalar, Extreme] = field(default_factory=dict)
    in_short_arms: set[ir.Scalar] = field(default_factory=set)  # of an `if` that has no loop
    is_scalar_code: bool = True  # whether its time goes into what LLVM's own passes improve
    is_optimised: bool = True  # unless all of its time goes into the kernels that it launches


class KernelPlan(NamedTuple):
    loop: ir.Forall
    function: FunctionPlan
    captured: list[Value]  # the outer scalars and roots that it needs
    grain: int  # chunks start at multiples of this


def plan_graph(graph: Graph, roots: Roots, target: Target) -> FunctionPlan:
    costs = cost.LoopCosts()

    def own_nodes(nodes: Iterable[Node]) -> Iterator[Node]:
        for node in nodes:
            yield node
            if not isinstance(node, ir.Forall):
                yield from own_nodes(inner for region in node.regions for inner in region.nodes)
            elif not _is_outlined(node, _Enclosure(), costs):
                yield from node.body.walk()

    nodes = list(own_nodes(graph.body.nodes))
    planner = _Planner(roots, target, costs, roots.alias_classes(nodes))
    planner.visit([*graph.prologue.nodes, *graph.body.nodes], _Enclosure())
    plan = planner.plan
    plan.is_scalar_code = not _only_launches(nodes, plan)
    plan.is_optimised = plan.is_scalar_code or any(
        isinstance(node, ir.Forall) and node not in plan.kernels for node in nodes
    )
    return plan


def _only_launches(nodes: list[Node], plan: FunctionPlan) -> bool:
    """Whether a function does little but launch kernels, in every iteration of every loop."""

    def launches(region: Iterable[Node]) -> bool:
        return any(
            node in plan.kernels or (node.regions and all(map(launches, cost.common_regions(node))))
            for node in region
        )

    loops = [node for node in nodes if isinstance(node, ir.AnyLoop) and node not in plan.kernels]
    work = cost.instructions(node for node in nodes if isinstance(node, (ir.Scalar, ir.AtOffset)))
    return work < tuning.WORK_PER_LAUNCH * len(plan.kernels) and all(
        loop in plan.vector_loops or launches(loop.body.nodes) for loop in loops
    )


class _Enclosure(NamedTuple):
    """What encloses a node, within its function."""

    divergence: Divergence = UNIFORM  # of the vector loop, if there is one
    in_forall: bool = False
    in_charged_loop: bool = False
    in_short_arm: bool = False


def _is_outlined(loop: ir.Forall, place: _Enclosure, costs: cost.LoopCosts) -> bool:
    if loop.ordered:
        return True
    is_short = costs.total(loop) <= tuning.MAX_INLINED_LOOP and not loop.parallel
    if place.divergence is not UNIFORM or is_short:
        return False
    return bool(loop.parallel) or not (place.in_forall or _is_triangular_sum(loop))


def _is_triangular_sum(loop: ir.Forall) -> bool:
    """Whether it is like a dot product in a triangular loop, which would wait for its launch."""
    symbols = shapes.free_symbols(ir.size_of(loop.count))
    changes_length = any(symbol.node is None and symbol.hint is None for symbol in symbols)
    is_light = cost.instructions(loop.body.nodes) <= tuning.TINY_VECTOR_BODY
    return bool(loop.results) and changes_length and is_light and not _has_loops(loop)


def _has_loops(node: ir.Structured) -> bool:
    return any(isinstance(inner, ir.AnyLoop) for region in node.regions for inner in region.walk())


class _Planner:
    def __init__(
        self, roots: Roots, target: Target, costs: cost.LoopCosts, alias_classes: AliasClasses
    ) -> None:
        self.roots, self.target, self.costs = roots, target, costs
        self.plan = FunctionPlan(alias_classes)
        self._late: set[Value] = set()

    def visit(self, nodes: Iterable[Node], place: _Enclosure) -> None:
        for node in nodes:
            if isinstance(node, ir.Scalar):
                self._scalar(node, place)
            elif isinstance(node, ir.Forall) and _is_outlined(node, place, self.costs):
                self.plan.kernels[node] = self._kernel(node)
            elif isinstance(node, ir.Forall):
                self._forall(node, place, is_chunked=False)
            elif isinstance(node, ir.SerialLoop):
                if isinstance(node, ir.For) and node not in place.divergence.masked:
                    self._recurrences(node, place.divergence)
                self.visit(node.body.nodes, self._charge(node, place))
            elif node.regions:
                is_short = place.in_short_arm or (isinstance(node, ir.If) and not _has_loops(node))
                for region in node.regions:
                    self.visit(region.nodes, place._replace(in_short_arm=is_short))

    def _scalar(self, node: ir.Scalar, place: _Enclosure) -> None:
        if place.in_short_arm:
            self.plan.in_short_arms.add(node)
        if node.result in self._late:
            if extreme := recurrences.reordered_extreme(node, self._late):
                self.plan.extremes[node] = extreme

    def _charge(self, loop: ir.AnyLoop, place: _Enclosure) -> _Enclosure:
        """Gives the place of the loop's body."""
        if self.costs.is_short(loop):
            return place
        cycles, divergence = self.costs.iteration(loop)[0], place.divergence
        is_counted = isinstance(loop, ir.CountedLoop) and loop.count not in divergence.varying
        is_masked = isinstance(loop, ir.SerialLoop) and loop in divergence.masked
        if is_counted and not is_masked and self.costs.is_one_pass(loop):
            polls = not (place.in_forall or place.in_charged_loop)
            self.plan.charges[loop] = Charge(cycles, in_advance=True, polls=polls)
            return place
        self.plan.charges[loop] = Charge(cycles)
        return place._replace(in_charged_loop=True)

    def _recurrences(self, loop: ir.For, divergence: Divergence) -> None:
        forwarded = recurrences.forwarded_loads(loop, self.plan.alias_classes)
        self._late |= recurrences.late_values(loop, forwarded)
        if divergence is not UNIFORM:
            # The register holds all the lanes, which is no use to an arm that runs on one.
            apart = {node for branch in divergence.lane_by_lane for node in branch.body.walk()}
            forwarded = [each for each in forwarded if each.load not in apart]
            forwarded = [each for each in forwarded if each.load.result in divergence.varying]
        elif forwarded or (loop.count.hint is None and loop.count.node is not None):
            # In a tiny loop whose length keeps changing, fewer jumps back are easier to predict.
            # In a tiny recurrence, each copy finds the elements that the one before has loaded.
            if (
                not loop.rolled
                and not _has_loops(loop)
                and cost.instructions(loop.body.nodes) <= tuning.TINY_LOOP_BODY
            ):
                self.plan.copies[loop] = tuning.TINY_LOOP_COPIES
        self.plan.forwarded[loop] = forwarded

    def _forall(self, loop: ir.Forall, place: _Enclosure, is_chunked: bool) -> None:
        if place.divergence is UNIFORM and not loop.vector and self._joins_rows(loop, place):
            return
        place = self._charge(loop, place)._replace(in_forall=True)
        if place.divergence is UNIFORM and loop.vector and can_vectorise(loop):
            vector = plan_vector_loop(loop, self.target, self.plan.alias_classes, is_chunked)
            self.plan.vector_loops[loop] = vector
            self.plan.records |= vector.records
            self.plan.square_loads |= square_loads(loop, self.plan.alias_classes)
            self.plan.square_stores |= square_stores(loop, self.plan.alias_classes)
            if vector.lanes > 1:
                place = place._replace(divergence=vector.divergence)
        self.visit(loop.body.nodes, place)

    def _joins_rows(self, loop: ir.Forall, place: _Enclosure) -> bool:
        joined = joined_rows(loop) if self.target.has_mask_registers else None
        if joined is None or joined.row.parallel or not can_vectorise(joined.row):
            return False
        vector = plan_vector_loop(joined.row, self.target, self.plan.alias_classes, False, joined)
        if not isinstance(vector.steps, AlignedSteps) or not vector.steps.joined:
            return False
        self.plan.joined_rows[loop], self.plan.vector_loops[joined.row] = joined, vector
        if not self.costs.is_short(loop):
            polls = not (place.in_forall or place.in_charged_loop)
            self.plan.charges[loop] = Charge(self.costs.iteration(loop)[0], True, polls)
        return True

    def _kernel(self, loop: ir.Forall) -> KernelPlan:
        captured = _captured(loop)
        alias_classes = self.roots.alias_classes(loop.walk(), captured)
        planner = _Planner(self.roots, self.target, self.costs, alias_classes)
        planner._forall(loop, _Enclosure(), is_chunked=True)
        grain = 1
        if vector := planner.plan.vector_loops.get(loop):
            # The most keeps threads from sharing a cache line.
            grain = vector.lanes if _has_loops(loop) else MAX_LANES
        planner.plan.is_scalar_code = not _is_all_vectors(loop)
        return KernelPlan(loop, planner.plan, captured, grain)


def _is_all_vectors(loop: ir.AnyLoop) -> bool:
    if isinstance(loop, ir.Forall) and loop.vector:
        return True
    inner = [node for node in loop.body.walk() if isinstance(node, ir.AnyLoop)]
    covered = {child for node in inner for child in node.body.walk()}
    return bool(inner) and all(_is_all_vectors(node) for node in inner if node not in covered)


def _captured(loop: ir.Forall) -> list[Value]:
    """Loads and stores need nothing of a view's type."""
    used: dict[Value, None] = dict.fromkeys([loop.count] if loop.vector else [])
    for node in loop.body.walk():
        if not isinstance(node, ir.AnyView):
            values = node.args if isinstance(node, ir.AtOffset) else node.uses()
            used.update(dict.fromkeys(value.root for value in values))
    inner = defined_within(loop)
    return [value for value in used if value not in inner and not isinstance(value, Const)]
