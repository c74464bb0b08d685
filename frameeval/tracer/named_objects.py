"""Which new objects the program could get hold of after an exit.

A generator that stands in for a built-in iterator cannot always be turned into one. It may then be
handed to a loop, which only asks for its items, but not to anything that could see its class.
"""

from __future__ import annotations

from framejit.frameeval.bytecode import FlowGraph
from framejit.frameeval.tracer import variables
from framejit.frameeval.tracer.path_state import State, Suspended
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.variables import Obj, Var, Vars
from framejit.installation import is_polyfill_file


def without_iterators(program: FlowGraph, pc: int, stack: Vars) -> list[Var]:
    """What is on a frame's stack, other than the iterators of the loops around this step."""

    def is_around(header: int) -> bool:
        end = program.steps[header].target
        is_in_text = end is not None and header <= pc < end  # as the way to a `break` is
        return is_in_text or (header in program.loops and pc in program.loops[header].body)

    slots = {slot for header, slot in program.iterator_slots.items() if is_around(header)}
    return [var for slot, var in enumerate(stack) if slot not in slots]


def named_objects(t: Trace, state: State, roots: list[Var]) -> set[Obj]:
    """Those that the roots, outside objects and the program's own generators lead to."""
    pending, found = list(roots), set()
    for obj, contents in state.heap.items():
        if obj.source is not None:
            pending.append(contents)
        elif _is_own_frame(contents):
            assert isinstance(contents, Suspended)
            pending += (contents.function, *contents.locals)
            pending += without_iterators(contents.program, contents.pc, contents.stack)
    while pending:
        for leaf in variables.leaves(pending.pop()):
            if isinstance(leaf, Obj) and leaf not in found:
                found.add(leaf)
                if not _is_own_frame(contents := t.contents(leaf, state)):
                    pending.append(contents)
    return found


def _is_own_frame(contents: variables.Contents) -> bool:
    return isinstance(contents, Suspended) and not is_polyfill_file(
        contents.program.code.co_filename
    )
