"""What both sides of a call know of the function, and the ways in which tracing it starts again."""

from __future__ import annotations

from collections.abc import Hashable

from framejit import ir
from framejit.frameeval.tracer import (
    limits,
    variables,
)
from framejit.frameeval.tracer.joins import forms
from framejit.frameeval.tracer.joins.forms import Form
from framejit.frameeval.tracer.joins.merging import StateForm, receiver
from framejit.frameeval.tracer.path_state import (
    Callee,
    State,
)
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.variables import (
    Boxed,
    Obj,
    Outside,
    Reference,
    Var,
)
from framejit.ir import Type, Value


class Signature:
    """What the attempts at one function have learnt, for one class of each argument."""

    def __init__(self, error_modes: dict[int, str], objects: list[Obj | Outside]) -> None:
        self.error_modes, self.objects = error_modes, objects
        self.label: Hashable = None  # under which a later trace finds its forms, to start from
        self.entry: State | None = None  # stands for all the calls so far
        self.result: Form | None = None
        self.written: dict[tuple[Obj, Hashable], None] = {}  # fields, in the order of the results
        self.real_lists: dict[Obj, None] = {}
        self.returns_references = False  # and never a new object field by field
        self.passes = 0


class Function(Callee):
    def __init__(self, t: Trace, signature: Signature, layout: StateForm, like: State) -> None:
        params: list[Value] = []

        def take(type_: Type, low: int | None = None, high: int | None = None) -> Value:
            params.append(new_value(type_, low, high))
            return params[-1]

        header = layout.build(t, like, t.b.new_root(), take)
        given = [obj for obj in layout.objects if is_given(obj, header)]
        super().__init__(header, params, given, signature.error_modes)
        self.signature, self.layout, self.is_open = signature, layout, True
        self.result, self.written = signature.result, tuple(signature.written)
        self.real_lists, self.was_assumed = set(signature.real_lists), False


class Outdated(Exception):
    """A function that is being traced has to start again, from a wider form."""

    def __init__(self, function: Function) -> None:
        self.function = function


class Uncallable(Exception):
    """Unless these objects become references."""

    def __init__(self, reason: str, *objects: Obj | Outside, is_about_data: bool = False) -> None:
        super().__init__(reason)
        self.objects, self.is_about_data = objects, is_about_data


def new_value(type_: Type, low: int | None = None, high: int | None = None) -> Value:
    return receiver(Value(type_), low, high)


def is_given(obj: Obj, state: State) -> bool:
    contents = state.heap.get(obj)
    if contents is None or isinstance(contents, variables.Real):
        return False
    return obj.source is None or contents.replaces_object


def is_kept(t: Trace, leaf: Value | Obj) -> bool:
    """Whether the function that is being traced shares it with its callers."""
    if isinstance(leaf, Obj):
        return leaf.source is not None or (t.callee is not None and leaf in t.callee.header.heap)
    return leaf in t.b.permanent


def blurred(var: Var) -> Var:
    """With other numbers, since a pass that finds out which ones vary is a pass wasted."""
    if type(var) is tuple and len(var) <= limits.SELECTED_ITEMS:
        return tuple(map(blurred, var))
    if (type(var) is Reference or type(var) is Boxed) and var.value.node is not None:
        return var.from_parts(var.static, (Value(ir.OBJECT),))
    type_ = variables.scalar_type(var)
    is_input = type(var) is Value and var.node is None and var.hint is not None
    return var if type_ is None or is_input else Value(type_)


def require_no_new_object(*found: Form) -> None:
    for form in found:
        if isinstance(form, forms.Owned):
            raise Uncallable(
                f"a new `{form.cls.__name__}` passes between its calls", *form.examples
            )
        require_no_new_object(*forms.inner_forms(form))


def note_reshaped(function: Function, obj: Obj) -> None:
    if obj.cls is not list or obj in function.real_lists:
        raise Uncallable(f"it changes a `{obj.cls.__name__}` by more than its fields", obj)
    function.signature.real_lists[obj] = None
