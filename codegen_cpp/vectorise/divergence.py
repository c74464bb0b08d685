"""Which values of a vector loop differ between lanes, and which control flow needs masks.

The nodes that a jump passes, from the innermost to its target, are either all masked or all real
control flow. So a real jump takes every live lane along, and never strands one that waits.
"""

from __future__ import annotations

import functools
from collections.abc import Container, Iterable, Sequence

from framejit import ir
from framejit.compiler import tuning
from framejit.compiler.analysis import cost
from framejit.ir import Graph, Node, Value
from framejit.ir.dataflow import carried_params, passed_values, receivers


class Divergence:
    def __init__(
        self,
        nodes: Sequence[Node] = (),
        varying: Iterable[Value] = (),
        loop: Node | None = None,
        harmless: Container[Node] = (),
    ) -> None:
        """`nodes` is the body of `loop`, a vector `forall`, or else of a library function.

        The `harmless` accesses cost no more than a test, even if no lane is live.
        """
        self._harmless = harmless
        self.varying = set(varying)
        self.masked: set[Node] = set()
        self.escaped: set[Node] = set()  # nodes that some lanes may leave without reaching the next
        self.jumps: dict[Node, list[ir.Jump]] = {}  # to each target, in order, `else` first
        self.repeated: set[Node] = set()  # jumps in a loop inside their target
        self.skippable: set[Node] = set()  # from these on, a region is skipped if no lane is live
        self._paths: list[list[Node]] = []
        self._nodes: list[Node] = []
        self._survey(nodes, [loop] if loop else [])
        self.varying.update(loop.results if loop else ())
        size = -1
        while size < (size := len(self.varying) + len(self.masked)):
            for node in self._nodes:
                self._visit(node)
            for path in self._paths:
                if not self.masked.isdisjoint(path):
                    self.masked.update(path)
        # The rare arms that are run as scalar code, once for each lane that takes them.
        self.lane_by_lane = {
            node
            for node in self.masked - self.escaped
            if isinstance(node, ir.If) and node.rare
            if cost.code_size(node.body.nodes) >= tuning.LANE_BY_LANE_FROM
        }
        if self.masked:
            self._find_skippable(nodes)

    def _survey(self, nodes: Sequence[Node], enclosing: list[Node]) -> None:
        for node in nodes:
            self._nodes.append(node)
            if isinstance(node, ir.Jump):
                path = enclosing[enclosing.index(node.target) :]
                self._paths.append(path)
                self.jumps.setdefault(node.target, []).append(node)
                self.escaped.update(path[1:])
                if any(isinstance(passed, ir.SerialLoop) for passed in path[1:]):
                    self.repeated.add(node)
            for region in reversed(node.regions):
                self._survey(region.nodes, [*enclosing, node])

    def _visit(self, node: Node) -> None:
        varying = self.varying
        if isinstance(node, ir.If) and node.condition in varying and not node.is_optional:
            self.masked.add(node)
        if isinstance(node, ir.For) and node.count in varying:
            self.masked.add(node)
        if node in self.masked:
            varying.update(node.results)
            if isinstance(node, ir.SerialLoop):
                self._merge(node)
        for group in receivers(node):
            pairs = zip(group, passed_values(node), strict=True)
            varying.update(receiver for receiver, value in pairs if value in varying)
        if isinstance(node, ir.For):
            # Its parameters and results are one set of variables.
            for pair in zip(carried_params(node), node.results, strict=True):
                if node not in self.masked and not varying.isdisjoint(pair):
                    varying.update(pair)
        elif isinstance(node, ir.Continue) and isinstance(node.target, ir.Forall):
            pairs = zip(node.target.results, node.values, strict=True)
            varying.update(result for result, term in pairs if term in varying)
        elif not isinstance(node, (ir.Loop, ir.If, ir.Block)) and not varying.isdisjoint(node.args):
            varying.update(node.results)

    def _merge(self, loop: ir.SerialLoop) -> None:
        """Lanes that start an iteration by different jumps may bring different values."""
        again = [jump for jump in self.jumps.get(loop, ()) if isinstance(jump, ir.Continue)]
        is_repeated = not self.repeated.isdisjoint(again)
        passed = (jump.values for jump in again)
        for parameter, *values in zip(carried_params(loop), *passed, strict=True):
            if is_repeated or len(set(values)) > 1:
                self.varying.add(parameter)

    def _find_skippable(self, nodes: Sequence[Node]) -> bool:
        """Whether any of them needs a live lane, as a loop or an access without a mask does."""
        needs_a_lane, instructions = False, 0
        for node in reversed(nodes):
            inner = [self._find_skippable(region.nodes) for region in node.regions]
            is_unmasked = isinstance(node, (ir.AnyLoop, ir.AtOffset)) and node not in self._harmless
            needs_a_lane = needs_a_lane or any(inner) or is_unmasked
            if not needs_a_lane and instructions < tuning.MASK_TESTED_FROM:
                instructions += cost.instructions([node])
            if needs_a_lane or instructions >= tuning.MASK_TESTED_FROM:
                self.skippable.add(node)
        return needs_a_lane


UNIFORM = Divergence()


@functools.lru_cache(maxsize=1024)
def library_divergence(graph: Graph, varying: tuple[bool, ...]) -> Divergence:
    inputs = [value for value, varies in zip(graph.inputs, varying, strict=True) if varies]
    return Divergence(graph.body.nodes, inputs) if inputs else UNIFORM
