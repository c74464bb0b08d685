"""Passing tiny arrays around loops and branches as their elements, so that they stay in registers.

Each parameter or result becomes a private copy, which is right if nothing writes the original
afterwards and nobody can see that the two are different objects.
"""

from __future__ import annotations

import itertools
from collections import defaultdict

from framejit.ir import Builder, Graph, Node, Region, ScalarType, Value
from framejit.ir.aliasing import Aliases
from framejit.ir.flow import passed_values, receivers, regions_within
from framejit.ir.ops import arrays_written, is_fresh
from framejit.ir.scalar_builder import Scope
from framejit.passes.cost import estimate

_MAX_ELEMENTS = 36


def pass_tiny_arrays_by_value(graph: Graph) -> None:
    aliases = Aliases(graph)
    chosen = {
        value
        for value in aliases.incoming
        if isinstance(size := value.array.size, int) and size <= _MAX_ELEMENTS
        if value.array.is_dense() and value.array.writeable
    }
    if chosen:
        chosen -= _seen_as_objects(graph, aliases, chosen)
        _drop_linked_to_others(graph, aliases, chosen)
        _rewrite(graph, chosen)


def _seen_as_objects(graph: Graph, aliases: Aliases, chosen: set[Value]) -> set[Value]:
    """The receivers whose identity or later changes could be observed."""
    changing = _written_once_passed(graph, aliases)
    seen = {value for value in chosen if not changing.isdisjoint(aliases.origins(value))}
    for node in graph.walk():
        if node.op == "extern" and node.attrs["routine"].keeps:
            seen.update(arg.root for arg in node.args)
        leaving = {v.root for v in node.snapshot.values if v.is_array} if node.snapshot else set()
        for value in leaving & chosen:
            others = leaving - {value}
            if aliases.is_shared(value) or any(aliases.may_overlap(value, x) for x in others):
                seen.add(value)
    return seen


def _written_once_passed(graph: Graph, aliases: Aliases) -> set[Value]:
    """The origins that are written other than while they are being built."""
    changing: set[Value] = set()

    def visit(region: Region, unfinished: set[Value]) -> None:
        own: set[Value] = set()
        for node in region.nodes:
            passed = {v.root for child in node.walk() if receivers(child) for v in child.args}
            own -= passed
            for array in arrays_written(node):
                if array.root not in own and array.root not in unfinished:
                    changing.update(aliases.origins(array))
            for inner in node.regions:
                visit(inner, own | unfinished)
            own.update(filter(is_fresh, node.results))

    visit(graph.body, set())
    if not changing.isdisjoint(aliases.shared):
        changing |= aliases.shared
    return changing


def _drop_linked_to_others(graph: Graph, aliases: Aliases, chosen: set[Value]) -> None:
    """A copy may not be handed to a receiver that stands for the object itself."""
    needs: dict[Value, list[Value]] = defaultdict(list)
    for receiver, edges in aliases.incoming.items():
        for source in edges.values():
            needs[source].append(receiver)
    for node in graph.walk():
        if node.op == "for":
            for param, result in zip(*receivers(node), strict=True):
                needs[param].append(result)
                needs[result].append(param)
    while dropped := {value for value in chosen if not chosen.issuperset(needs[value])}:
        chosen -= dropped


def _positions(array: Value) -> list[tuple[int, ...]]:
    return list(itertools.product(*(range(estimate(extent)) for extent in array.shape)))


def _rewrite(graph: Graph, chosen: set[Value]) -> None:
    b = Builder(graph)
    prologue = b.scope.parent
    targets = {node: groups[0][:] for node in graph.walk() if (groups := receivers(node))}

    def elements(value: Value, like: Value) -> list[Value]:
        if value.op == "undef":
            return [b.undef(ScalarType(like.dtype))] * len(_positions(like))
        return [b.load(value, position) for position in _positions(like)]

    def rebuilt(values: list[Value], owner: Node | None) -> list[Value]:
        """The scalars that stand for these parameters or results, gathered into their arrays."""
        flat = []
        for value in values:
            if value not in chosen:
                flat.append(value)
                continue
            b.add(Node("empty", [b.size_value(extent) for extent in value.shape], [value]))
            for position in _positions(value):
                flat.append(Value(ScalarType(value.dtype)))
                flat[-1].node = owner
                b.put(value, position, flat[-1])
        return flat

    for region in regions_within(graph.body) if chosen else ():
        nodes, region.nodes = region.nodes, []
        b.scope = Scope(region, prologue)
        region.params = rebuilt(region.params, None)
        for node in nodes:
            b.origin = node.origin
            if node in targets:
                pairs = zip(passed_values(node), targets[node], strict=True)
                flat = [
                    x for v, like in pairs for x in (elements(v, like) if like in chosen else [v])
                ]
                node.args = node.args[: node.op == "for"] + flat
            b.add(node)
            if node.regions:
                node.results = rebuilt(node.results, node)
