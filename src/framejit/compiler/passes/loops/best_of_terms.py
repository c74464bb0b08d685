"""Making a reduction of a loop that only keeps the best of its integer terms.

Such is the search for a split in a table over intervals, `t[i, j] = max(t[i, j], t[i, k] + ...)`,
with an element or a variable, and with `max` or an `if`. Among integers the order does not matter,
so vectors can take the terms.
"""

from __future__ import annotations

from collections.abc import Sequence

from framejit import ir, shapes
from framejit.compiler.analysis.choices import Extreme, as_extreme, extreme_chosen, plain
from framejit.compiler.analysis.dependence import accesses_of, can_meet
from framejit.compiler.passes.recurrences.copies import Copy
from framejit.compiler.passes.verdicts import log_verdict
from framejit.ir import PY_BOOL, Builder, Graph, Region, Value, dataflow, size_of
from framejit.ir.aliasing import Aliases
from framejit.shapes import Size


def reduce_to_best(graph: Graph, loops: Sequence[tuple[Region, ir.For]]) -> None:
    """Each of the loops has one `put` of an integer, or else carries one."""
    aliases = Aliases(graph)
    for region, loop in loops:
        if (search := _Search(loop)).is_reduction(aliases):
            search.replace(Builder(graph), region)
            log_verdict(loop, "takes its terms in any order")


class _Search:
    def __init__(self, loop: ir.For) -> None:
        self.loop, self.put = loop, next((x for x in loop.walk() if isinstance(x, ir.Put)), None)
        *self.nodes, self.last = (x for x in loop.body.nodes if not isinstance(x, ir.Checkpoint))
        self.branch = self.nodes[-1] if self.nodes and isinstance(self.nodes[-1], ir.If) else None

    def update(self) -> Extreme | None:
        """What an iteration leaves in the element or the variable."""
        put, branch = self.put, self.branch
        if branch is None:
            if put is None:
                return as_extreme(*self.last.args)
            return as_extreme(put.value) if put is self.nodes[-1] else None
        if dataflow.ways_out(branch) or [x.nodes[:-1] for x in branch.regions] != [
            [put] if put else [],
            [],
        ]:
            return None
        if put is None:
            if self.last.args != branch.results:
                return None
            return extreme_chosen(branch.condition, [x.passed_on[0] for x in branch.regions])
        test = plain(branch.condition).node
        others = [x for x in (test.args if test else ()) if plain(x) is not plain(put.value)]
        return extreme_chosen(branch.condition, [put.value, *others])

    def is_kept(self, value: Value) -> bool:
        """Whether it is the best so far."""
        if self.put is None:
            return plain(value) is self.loop.body.params[1]
        load = plain(value).node
        if not isinstance(load, ir.Load) or load not in self.nodes:
            return False  # One from before the loop does not see what the loop has put there.
        return accesses_of(load)[0][:2] == accesses_of(self.put)[0][:2]

    def is_reduction(self, aliases: Aliases) -> bool:
        loop, put = self.loop, self.put
        work = [node for node in self.nodes if node is not put and node is not self.branch]
        if not isinstance(self.last, ir.Continue) or self.last.target is not loop:
            return False
        if not all(isinstance(node, (ir.PureScalar, ir.View, ir.Load)) for node in work):
            return False
        extreme = self.update()
        terms = [x for x in (extreme.operands if extreme else ()) if not self.is_kept(x)]
        if extreme is None or len(terms) != 1:
            return False
        self.fn, self.term = extreme.fn, terms[0]
        # One that is flagged has to run for the sake of its warning.
        self.needed = dataflow.backward_slice(
            work, lambda x: self.term in x.results or (isinstance(x, ir.Scalar) and x.flagged)
        )
        reads = [access for node in self.needed for access in accesses_of(node)]
        # A walk along an array ends soon enough to need no polls.
        if not any(loop.index in shapes.free_symbols(*read.indices) for read in reads):
            return False
        if put is None:
            return not any(loop.body.params[1] in node.uses() for node in self.needed)
        (cell,), inner = accesses_of(put), dataflow.defined_within(loop)
        return inner.isdisjoint([put.array, *shapes.free_symbols(*cell.indices)]) and not any(
            aliases.may_overlap(read.base, cell.base) and can_meet(read, cell) for read in reads
        )

    def replace(self, b: Builder, region: Region) -> None:
        loop, put, count = self.loop, self.put, size_of(self.loop.count)

        def term(index: Size) -> list[Value]:
            copy = Copy(b, {loop.index: b.size_value(index)})
            copy.add(self.needed)
            return copy.get([self.term])

        with b.inserting(region, loop, replace=True):
            best = b.forall(count, term, [(self.fn, self.term.dtype)]).result
            if put is None:
                b.add(ir.Scalar([*loop.inits, best], loop.results, fn=self.fn))
                return
            with b.when(b.compare("greater", count, 0)):
                indices = list(map(size_of, put.indices))
                new = b.combine(self.fn, old := b.load(put.array, indices), best)
                has_changed = b.scalar("not_equal", [old, new], PY_BOOL)
                with b.when(has_changed if self.branch else b.const(True)):
                    b.put(put.array, indices, new)
