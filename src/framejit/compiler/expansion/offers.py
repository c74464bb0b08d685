"""Deciding each `offer`: whether its routines run, or the general code on its other side.

An offer is taken whole or not at all, since a gradient's routine needs what the forward one gave.
"""

from __future__ import annotations

from collections.abc import Callable

from framejit import ir
from framejit.compiler.passes.simplify.dead_code import remove_dead_code
from framejit.compiler.passes.simplify.flattening import simplify_control_flow
from framejit.ir import PY_BOOL, Const, Graph, Value, routines
from framejit.ir.dataflow import remove_nodes
from framejit.ir.rewrite import apply_equalities, replace_uses

Takes = Callable[[ir.Extern], bool]


def settle_offers(graph: Graph, takes: Takes | None) -> None:
    """`takes` says whether the target can do a routine."""
    if _has_offers(graph):
        taken = _possible(graph, takes) if takes else set()
        _replace(graph, lambda number: number in taken)


def drop_impossible_offers(graph: Graph) -> None:
    """Leave open those that some target may take."""
    if _has_offers(graph):
        possible = _possible(graph, lambda node: True)
        _replace(graph, lambda number: None if number in possible else False)


def _has_offers(graph: Graph) -> bool:
    return any(isinstance(node, ir.Offer) for node in graph.body.walk())


def _is_proved(node: ir.Node) -> bool:
    return isinstance(node, ir.Check) and isinstance(node.condition, Const) and node.condition.value


def _possible(graph: Graph, takes: Takes) -> set[int]:
    apply_equalities(graph)
    remove_nodes(graph.body, _is_proved)
    remove_dead_code(graph)
    offered, refused = set(), set()
    for node in graph.body.walk():
        if isinstance(node, ir.Probe):
            refused.add(node.offer)
        elif isinstance(node, ir.Extern) and isinstance(routine := node.routine, routines.Offered):
            offered.add(routine.offer)
            if routine.is_withdrawn or not takes(node):
                refused.add(routine.offer)
    return offered - refused


def _replace(graph: Graph, answer: Callable[[int], bool | None]) -> None:
    answers: dict[Value, Value] = {}
    for node in graph.body.walk():
        if isinstance(node, ir.Offer) and (is_taken := answer(node.offer)) is not None:
            answers[node.result] = Const(PY_BOOL, is_taken)
    replace_uses(graph, answers)
    simplify_control_flow(graph)
    remove_dead_code(graph)
