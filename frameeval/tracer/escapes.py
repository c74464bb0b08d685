"""A new instance or list that escapes from the tracer becomes a reference there and then.

It escapes when it is stored in a real object, passed to a function that is called, or meets a
reference where paths join. `boxing.box` makes the object. Once the step is over, `settle` puts
the reference in its place throughout the path's state, so that it is never held both ways. Tracing
again with the object real from its birth is the fallback: it costs a whole trace for each such
site, and an allocation for each object of that site that would not have escaped.
"""

from __future__ import annotations

from collections.abc import Mapping

from framejit.frameeval.guesses import holdable
from framejit.frameeval.tracer import heap, variables
from framejit.frameeval.tracer.path_state import Mismatch, State
from framejit.frameeval.tracer.real_objects import boxing
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.variables import Compound, Contents, Obj, Real, Reference, Union, Var
from framejit.ir import Unsupported


class Escapes(Mismatch):
    """Paths could be described as one, if this object were a reference on that one."""

    def __init__(self, obj: Obj, state: State) -> None:
        super().__init__(f"a new `{obj.cls.__name__}` has to be a real one")
        self.obj, self.state = obj, state


def can_escape(t: Trace, var: Var) -> bool:
    if not (isinstance(var, Obj) and var.source is None and t.feedback.may_call):
        return False
    return (var.cls is list or holdable.is_plain_class(var.cls)) and not heap.is_shared(t, var)


def escape(t: Trace, state: State, obj: Obj) -> None:
    """Between two steps of that path. Raises `Mismatch` if something in it cannot be boxed."""
    t.resume(state)
    try:
        as_reference(t, obj)
    except Unsupported as refusal:
        state.heap = t.before.heap
        raise Mismatch(refusal.detail) from None
    settle(t, state)


def as_reference(t: Trace, obj: Obj) -> Reference:
    """Within a step."""
    value = boxing.box(t, obj)
    t.escaped[obj] = None
    return Reference(obj.cls, heap.referent_of(t, obj), value)


def settle(t: Trace, state: State) -> None:
    if not t.escaped or t.escaped.keys().isdisjoint(state.heap):
        return
    references = {
        obj: Reference(obj.cls, heap.referent_of(t, obj), contents.value)
        for obj, contents in state.heap.items()
        if obj in t.escaped and isinstance(contents, Real) and not heap.is_shared(t, obj)
    }
    if not references:
        return
    held = (
        (obj, replaced(x, references)) for obj, x in state.heap.items() if obj not in references
    )
    state.heap = {obj: contents for obj, contents in held if isinstance(contents, Contents)}
    state.frames[:-1] = [frame.copy() for frame in state.frames[:-1]]
    for frame in state.frames:
        frame.function = replaced(frame.function, references)
        frame.locals = [replaced(var, references) for var in frame.locals]
        frame.stack = [replaced(var, references) for var in frame.stack]


def replaced(var: Var, references: Mapping[Obj, Reference]) -> Var:
    if isinstance(var, Obj):
        return references.get(var, var)
    if not any(leaf in references for leaf in variables.leaves(var)):
        return var
    parts = tuple(replaced(part, references) for part in variables.children(var))
    if isinstance(var, Compound):
        return var.from_parts(var.static, parts)
    if type(var) is Union:
        return Union(var.tag, parts[1:], var.payloads)
    return slice(*parts) if type(var) is slice else parts
