"""Letting CPython take over inside an `except` block that the graph has entered by itself.

CPython would have a real exception there, with a traceback, in the thread's record of what is being
handled. The graph has none of that. But for a failed look-up that its own frame catches, as in
`try: return memo[key]`, an exit can make it all from the key and the line. For any other exception
the exit is refused, and CPython is left to raise that itself.
"""

from __future__ import annotations

import types

from framejit.frameeval import _frames
from framejit.frameeval.resume import rebuilding
from framejit.frameeval.tracer import variables
from framejit.frameeval.tracer.data_model import Model
from framejit.frameeval.tracer.path_state import Restart, State
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.variables import Application, Compound, Obj, Site, Union, Var
from framejit.ir import Unsupported


class Traceback(Compound, Model):
    """Only CPython can make one."""

    cls = types.TracebackType
    site: Site  # of the `raise`
    is_local: bool  # whether an operation has raised it, and it has had no handler but that one's

    def construction(self) -> Application:
        refusal = Unsupported("raises", "An exception needs its traceback")
        raise Restart(self.site, refusal)


def passed_on(traceback: Var) -> Var:
    """Of an exception that is raised again."""
    if type(traceback) is Union:
        return Union(traceback.tag, tuple(map(passed_on, traceback.members)), traceback.payloads)
    return Traceback(traceback.site, False) if type(traceback) is Traceback else traceback


class HandledBefore(Compound):
    """On the stack of the outermost handler: whatever was being handled outside this function."""

    def construction(self) -> Application:
        return Application(rebuilding.choice, (0, None))


def with_handler_begun(t: Trace, state: State) -> State:
    """If it can be done, the same state but for a slot whose recipe begins its handler."""
    exception = state.handling
    if not (t.feedback.may_call and isinstance(exception, Obj) and exception.source is None):
        return state
    fields = t.contents(exception, state)
    if exception.cls not in (KeyError, IndexError) or not isinstance(fields, variables.Fields):
        return state
    traceback = fields.table.get("__traceback__")
    if not (type(traceback) is Traceback and traceback.is_local and len(fields.keys) == 2):
        return state
    roots = [var for frame in state.frames for var in (*frame.locals, *frame.stack)]
    if any(obj is exception for obj in t.reachable(state, roots)):
        return state  # It would be made twice.
    for depth, frame in enumerate(state.frames):
        slots = [k for k, var in enumerate(frame.stack) if type(var) is HandledBefore]
        if slots and all(outer.resumable for outer in state.frames[: depth + 1]):
            program, offset = traceback.site
            args = exception.cls, fields.table["args"], frame.function, program.code, offset
            begun, frame = state.copy(), frame.copy()
            frame.stack[slots[-1]] = Application(_frames.begin_handler, args)
            begun.frames[depth], begun.handling = frame, None
            return begun
    return state
