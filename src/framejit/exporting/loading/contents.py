"""From a document that nobody vouches for to a graph that is safe to run, and how to call it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from framejit import ir
from framejit.errors import LoadError
from framejit.exporting.loading.validation import ValidatingReader
from framejit.exporting.results import Return
from framejit.exporting.signature import Signature
from framejit.ir import Builder, Graph, InvalidGraph, Region, Stage, verify
from framejit.ir.dataflow import regions_within
from framejit.ir.literals import text, typed

# What JSON of the wrong form makes the readers and the builder raise.
_MALFORMED = (InvalidGraph, LookupError, TypeError, ValueError, AssertionError, AttributeError)


def _pin_checks(graph: Graph) -> None:
    """Passes move a `check` to where CPython could replay from, but a failure here is final."""
    for region in regions_within(graph.body):
        for position, check in enumerate(region.nodes):
            if isinstance(check, ir.Check):
                branch = ir.If([check.condition], origin=check.origin)
                leave = ir.Exit(snapshot=check.snapshot, origin=check.origin)
                branch.regions = [Region(nodes=[ir.Break(target=branch)]), Region(nodes=[leave])]
                region.nodes[position] = branch


class Contents:
    def __init__(self, document: Any, data: bytes) -> None:
        b = Builder()
        try:
            self.name = text(typed(document, dict)["name"])
            self.fastmath = typed(document["fastmath"], bool)
            self.signature = Signature(b, document, data)
            names = self.signature.names
            self.returns = [Return(each, names, data) for each in typed(document["returns"], list)]
            counts = [each.outputs for each in self.returns]
            reader = ValidatingReader(b, self.signature.values, document["origins"], counts)
            reader.read(document["prologue"], document["body"])
            _pin_checks(b.graph)
            verify(b.graph, Stage.ARRAYS)
            self.signature.finish(reader.failures)
        except LoadError:
            raise
        except (*_MALFORMED, ArithmeticError, RecursionError) as error:
            detail = str(error).partition("\n")[0]
            problem = f"{type(error).__name__}: {detail:.200}"
            raise LoadError(f"its graph is malformed: {problem}") from error
        self.graph, self.failures = b.graph, reader.failures

    def run(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """Make a call with `function` in the place of the graph."""
        args = self.signature.bind(args, kwargs)
        inputs, copies = self.signature.prepare(args)
        try:
            outcome = function(*inputs)
        finally:
            for copy in copies:
                copy.write_back()
        if outcome is None:
            raise self.signature.refusal(inputs)
        number, *values = outcome
        for copy in copies:
            values = list(map(copy.restored, values))
        if number in self.failures:
            raise self.failures[number].exception(values)
        return self.returns[number].build(args, values)
