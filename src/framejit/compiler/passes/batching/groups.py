"""Going through the elements once, in a loop that tests them all for each of many groups.

The groups have to come in ascending order and share no element. If they do not, a check hands the
loop to CPython. It is then captured again from its second iteration, and left alone as `resumed`.
"""

from __future__ import annotations

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate
from framejit.compiler.passes.batching.group_bounds import MOST_GROUPS
from framejit.compiler.passes.batching.group_masks import GroupFinder
from framejit.compiler.passes.batching.group_sorting import SortedGroups
from framejit.compiler.passes.batching.group_totals import GroupTotals
from framejit.compiler.passes.loops.hoisting import Watcher, snapshot_before
from framejit.compiler.passes.verdicts import log_verdict
from framejit.ir import (
    Builder,
    Graph,
    Region,
    Value,
    dataflow,
    size_of,
)
from framejit.ir.aliasing import Aliases


def sort_into_groups(graph: Graph, on_cpu: bool) -> None:
    method = SortedGroups if on_cpu else GroupTotals
    for region, loop in dataflow.nodes_within(graph.body, ir.For):
        maps = (node.result for node in loop.body.nodes if isinstance(node, ir.Map))
        masks = [x for x in maps if x.dtype.kind == "b" and _may_pay(loop, x)]
        if not masks or not (snapshot := snapshot_before(region, loop)):
            continue
        aliases = Aliases(graph)
        watcher = Watcher(graph, aliases, on_cpu and not graph.is_called)
        grouping = next(filter(None, map(GroupFinder(loop, aliases).grouping, masks)), None)
        if grouping is None or not method.suits(grouping, _likely_groups(loop)):
            continue
        polls = dataflow.polls_within(loop)
        if polls and any(map(watcher.must_be_read_again, grouping.prelude)):
            continue
        b, read_ahead = Builder(graph), Region()
        with b.rebuilding(read_ahead):
            b.origin = loop.origin
            groups = method(b, loop, grouping, snapshot)
            b.add(ir.Checkpoint(snapshot=snapshot))  # for the passes that look before the loop
        watcher.watch(polls, read_ahead.nodes)
        position = region.nodes.index(loop)
        region.nodes[position:position] = read_ahead.nodes
        for inner in dataflow.regions_within(loop.body):
            for user in [node for node in inner.nodes if node in grouping.users]:
                with b.inserting(inner, user, replace=True):
                    groups.replace(user)
        log_verdict(loop, "has its groups sorted in one pass")


def _likely_groups(loop: ir.For) -> int:
    count = size_of(loop.count)
    is_backed = all(symbol.hint is not None for symbol in shapes.free_symbols(count))
    return estimate(count) if is_backed else min(estimate(count), tuning.UNKNOWN_GROUPS)


def _may_pay(loop: ir.For, mask: Value) -> bool:
    groups, size = _likely_groups(loop), estimate(mask.array.size)
    return (
        not loop.resumed
        and tuning.MIN_SORTED_GROUPS <= groups <= min(size, MOST_GROUPS)
        and groups * size >= tuning.SORTED_WORK_FROM
        and not any(isinstance(node, ir.Break) and node.target is loop for node in loop.walk())
    )
