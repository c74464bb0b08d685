"""Capture splits a transform over several axes into one for each. A GPU does them with one plan."""

from __future__ import annotations

from collections import Counter

import numpy as np

from framejit import ir
from framejit.ir import Graph, routines
from framejit.ir.dataflow import regions_within
from framejit.ir.nesting import mapped


def join_transforms(graph: Graph) -> None:
    """Make one call of each chain whose middle values nothing else uses."""
    uses = Counter(value for node in graph.walk() for value in node.uses())
    for region in list(regions_within(graph.body)):
        chains: list[list[ir.Extern]] = []
        is_open = False
        for node in region.nodes:
            if isinstance(node, ir.Extern) and isinstance(node.routine, routines.Fourier):
                if is_open and uses[chains[-1][-1].result] == 1 and _continues(chains[-1], node):
                    chains[-1].append(node)
                else:
                    chains.append([node])
                is_open = True
            elif not isinstance(node, ir.Scalar | ir.Polynomial | ir.Check):
                is_open = False  # It may write to the first operand.
        for chain in chains:
            if len(chain) > 1:
                _join(chain)
                region.nodes = [node for node in region.nodes if node not in chain[:-1]]


def _steps(chain: list[ir.Extern]) -> list[routines.Fourier]:
    return [node.routine for node in chain if isinstance(node.routine, routines.Fourier)]


def _continues(chain: list[ir.Extern], node: ir.Extern) -> bool:
    *earlier, step = _steps([*chain, node])
    last = earlier[-1]
    # The real signal comes before all the steps, or after them.
    is_real_within = last.real if step.inverse else step.real
    return (
        node.arguments[0] is chain[-1].result
        and (step.inverse, step.norm) == (last.inverse, last.norm)
        and not is_real_within
        and chain[0].arguments[0].dtype != np.float16  # whose step has a coarser scale
        and all(step.axis != each.axis for each in earlier)
    )


def _join(chain: list[ir.Extern]) -> None:
    steps, operands, lengths = _steps(chain), [chain[0].arguments[0]], {}
    name = f"{'i' * steps[0].inverse}{'r' * any(step.real for step in steps)}fftn"
    function = getattr(np.fft, name)
    for node, step in zip(chain, steps, strict=True):

        def moved(item: object, node: ir.Extern = node) -> object:
            if not isinstance(item, ir.Operand):
                return item
            operands.append(node.arguments[item.position])
            return ir.Operand(len(operands) - 1)

        lengths[step.real, step.axis] = mapped(moved, step.points)
    order = sorted(lengths)  # the real axis comes last
    args = ir.Operand(0), tuple(lengths[key] for key in order), tuple(axis for _, axis in order)
    chain[-1].arguments = operands
    chain[-1].routine = routines.LibraryCall(f"numpy.fft.{name}", function, (*args, steps[0].norm))
