"""Choosing, for each loop whose steps pass over large arrays, how to take several at a time."""

from __future__ import annotations

from collections.abc import Mapping

from framejit import ir
from framejit.compiler.passes.simplify.dead_code import remove_dead_code
from framejit.compiler.passes.steps.pivot_blocks import block_pivots
from framejit.compiler.passes.steps.rounds import Step, Unsuited
from framejit.compiler.passes.steps.time_tiles import tile_in_time
from framejit.compiler.passes.verdicts import log_verdict
from framejit.ir import Builder, Graph
from framejit.ir.aliasing import Aliases


def block_steps(graph: Graph, loops: Mapping[ir.For, bool]) -> None:
    """Each loop comes with whether it looks as if it had pivots."""
    # A loop is rewritten in place, and what it hands on overlaps no more than it did.
    b, aliases = Builder(graph), Aliases(graph)
    for loop, has_pivots in loops.items():
        try:
            (block_pivots if has_pivots else tile_in_time)(b, Step(loop, aliases))
        except Unsuited as reason:
            log_verdict(loop, f"takes one step at a time: {reason}")
    remove_dead_code(graph)
