"""A function's control flow: its loops, an order for its steps, and which locals are live.

Loops are the natural loops of the flow graph, exception edges included, so nothing depends on how a
CPython version lays out `while` or moves cold code. Each loop gets one added `repeat` step that all
its back edges go through. In the order, a step comes after all that can reach it without repeating
a loop, and a loop's steps are consecutive, from its header to its `repeat`.
"""

from __future__ import annotations

import copy
import re
import weakref
from dataclasses import field
from types import CodeType

from framejit.frameeval.bytecode.decoding import decode_steps
from framejit.frameeval.bytecode.steps import Step, StepOp
from framejit.frameeval.state import local_names
from framejit.structs import slotted

# Code that mentions one of these may read its own locals by name.
_INTROSPECTING = frozenset(
    {"locals", "vars", "dir", "eval", "exec", "breakpoint", "_getframe", "currentframe", "f_locals"}
)
# And with one of these, those that its strings name: pandas' `query`, or numexpr's `evaluate`.
_EVALUATING = frozenset({"query", "evaluate"})
_READING = frozenset(
    {StepOp.LOAD_LOCAL, StepOp.TAKE_LOCAL, StepOp.DELETE_LOCAL, StepOp.MAKE_CELL}
    | {StepOp.LOAD_CELL, StepOp.STORE_CELL, StepOp.DELETE_CELL}
)
_ASSIGNING = frozenset({StepOp.STORE_LOCAL, StepOp.TAKE_LOCAL, StepOp.DELETE_LOCAL})


@slotted
class NaturalLoop:
    header: int
    repeat: int
    body: set[int]
    parent: NaturalLoop | None = None
    assigned: set[int] = field(default_factory=set)  # locals


class FlowGraph:
    def __init__(self, code: CodeType) -> None:
        self.code = code
        # By a loop's header: where on the stack its iterator is, once the tracer has seen it.
        self.iterator_slots: dict[int, int] = {}
        self.names = local_names(code)
        self.cells = frozenset(code.co_cellvars + code.co_freevars)
        self.introspects = not _INTROSPECTING.isdisjoint(code.co_names)
        self.steps, self.index_at = decode_steps(code)
        starts = (n for n, step in enumerate(self.steps) if step.op == StepOp.START_GENERATOR)
        self.generator_start = next(starts, 0)
        self.loops: dict[int, NaturalLoop] = {}  # by header
        finished = self._add_repeats()
        self._predecessors: dict[int, list[int]] = {index: [] for index in finished}
        for index in finished:
            for successor in self._successors(index):
                self._predecessors[successor].append(index)
        self.joins = {index for index, before in self._predecessors.items() if len(before) > 1}
        # The steps that lead only to a `raise`.
        self.doomed = self._find_doomed(finished)
        self.loop_of: dict[int, NaturalLoop] = {}  # the innermost
        self._fill_loops(finished)
        self.rank = self._order()
        # For each step, a bit per local that may still be read.
        self.live = self._liveness(finished)

    def appended_in(self, loop: NaturalLoop) -> list[int]:
        """The locals that a loop uses only to call their `append`, which it does on every trip."""
        steps, appending, others = self.steps, [], set(loop.assigned)
        for pc in loop.body:
            if steps[pc].op is StepOp.LOAD_LOCAL:
                if steps[pc + 1].op is StepOp.GET_ATTRIBUTE and steps[pc + 1].arg == "append":
                    appending.append(pc)
                else:
                    others.add(steps[pc].arg)
        return sorted(
            {steps[pc].arg for pc in appending if self._is_in_each_trip(loop, pc)} - others
        )

    def _is_in_each_trip(self, loop: NaturalLoop, index: int) -> bool:
        pending, seen = [loop.header], {loop.header, index}
        while pending:
            following = loop.body.intersection(self._successors(pending.pop())) - seen
            seen |= following
            pending += following
        return index == loop.header or loop.repeat not in seen

    def _successors(self, index: int) -> list[int]:
        step = self.steps[index]
        found = (step.next, step.target, step.handler and step.handler.target)
        return [successor for successor in found if successor is not None]

    def _add_repeats(self) -> list[int]:
        """Send back edges through `repeat` steps, and list the reachable steps in postorder."""
        finished: list[int] = []
        open_, seen = {0}, {0}
        stack = [(0, self._successors(0))]
        while stack:
            index, pending = stack[-1]
            if not pending:
                open_.remove(index)
                finished.append(stack.pop()[0])
            elif (successor := pending.pop()) in open_:
                if successor not in self.loops:
                    header = self.steps[successor]
                    finished.append(len(self.steps))
                    self.loops[successor] = NaturalLoop(successor, len(self.steps), {successor})
                    place = header.offset, header.line
                    self.steps.append(Step(StepOp.REPEAT, None, *place, False, next=successor))
                _retarget(self.steps[index], successor, self.loops[successor].repeat)
            elif successor not in seen:
                seen.add(successor)
                open_.add(successor)
                stack.append((successor, self._successors(successor)))
        return finished

    def _find_doomed(self, postorder: list[int]) -> set[int]:
        doomed: set[int] = set()
        for index in postorder:
            step = self.steps[index]
            if step.op not in (StepOp.RETURN, StepOp.YIELD, StepOp.REPEAT) and all(
                successor in doomed for successor in self._successors(index)
            ):
                doomed.add(index)
        return doomed

    def _fill_loops(self, postorder: list[int]) -> None:
        for loop in self.loops.values():
            pending = [loop.repeat]
            while pending:
                if (index := pending.pop()) not in loop.body:
                    loop.body.add(index)
                    pending += self._predecessors[index]
            loop.assigned = {self.steps[i].arg for i in loop.body if self.steps[i].op in _ASSIGNING}
            # A `raise` in the loop's text stays in it, so that it can become a check there.
            header = self.steps[loop.header]
            after = header.target if header.op == StepOp.FOR_ITER else None
            for index in reversed(postorder):
                if index in self.doomed and index != after:
                    before = self._predecessors[index]
                    if before and all(earlier in loop.body for earlier in before):
                        loop.body.add(index)
        for loop in sorted(self.loops.values(), key=lambda loop: -len(loop.body)):
            loop.parent = self.loop_of.get(loop.header)
            self.loop_of.update(dict.fromkeys(loop.body, loop))

    def _order(self) -> dict[int, int]:
        waiting = {
            index: sum(self.steps[earlier].op != StepOp.REPEAT for earlier in before)
            for index, before in self._predecessors.items()
        }
        rank: dict[int, int] = {}
        ready = [0]
        current: NaturalLoop | None = None

        def preference(index: int) -> tuple[bool, bool, int]:
            inside = current is None or index in current.body
            return not inside, self.steps[index].op == StepOp.REPEAT, index

        while ready:
            index = min(ready, key=preference) if len(ready) > 1 else ready[0]
            ready.remove(index)
            rank[index] = len(rank)
            if self.steps[index].op == StepOp.REPEAT:
                current = self.loop_of[index].parent
                continue
            current = self.loops.get(index, current)
            for successor in self._successors(index):
                waiting[successor] -= 1
                if not waiting[successor]:
                    ready.append(successor)
        return rank

    def _liveness(self, postorder: list[int]) -> list[int]:
        everything = 2 ** len(self.names) - 1
        if self.introspects:
            return [everything] * len(self.steps)
        always = everything - (everything >> len(self.code.co_freevars))
        if "__class__" in self.code.co_freevars:
            always |= 1  # `super()` reads the first argument
        if not _EVALUATING.isdisjoint(self.code.co_names):
            text = " ".join(each for each in self.code.co_consts if type(each) is str)
            words = set(re.findall(r"\w+", text))
            always |= sum(1 << index for index, name in enumerate(self.names) if name in words)
        live = [always] * len(self.steps)
        changed = True
        while changed:
            changed = False
            for index in postorder:
                step = self.steps[index]
                mask = 0 if step.next is None else live[step.next]
                if step.target is not None:
                    mask |= live[step.target]
                if step.op == StepOp.STORE_LOCAL:
                    mask &= ~(1 << step.arg)
                elif step.op in _READING:
                    mask |= 1 << step.arg
                elif step.op == StepOp.UNKNOWN:
                    mask = everything
                if step.handler is not None:
                    mask |= live[step.handler.target]
                if mask & ~live[index]:
                    live[index] |= mask
                    changed = bool(self.loops)
        return live


_DECODED: dict[int, FlowGraph] = {}  # by the identity of the code, which they do not hold


def flow_graph(code: CodeType) -> FlowGraph:
    """For one capture. Code is decoded once, but no capture may depend on what another has seen."""
    if id(code) not in _DECODED:
        _DECODED[id(code)] = FlowGraph(code)
        del _DECODED[id(code)].code
        weakref.finalize(code, _DECODED.pop, id(code), None)
    own = copy.copy(_DECODED[id(code)])
    own.code, own.iterator_slots = code, {}
    return own


def _retarget(step: Step, old: int, new: int) -> None:
    if step.next == old:
        step.next = new
    if step.target == old:
        step.target = new
    if step.handler is not None and step.handler.target == old:
        step.handler = step.handler._replace(target=new)
