"""Code that works on Python's objects, and on no array, is traced for size.

Unrolling, inlining and holding the caller's objects in registers are what let arrays fuse. Without
arrays they gain little, and each costs tracing, LLVM's time, and guards on lengths and links that
soon fail. So once a trace with no arrays has needed a reference, or has grown long, it starts again
as *object code*: the caller's objects are references, loops stay rolled, and functions with several
callers are called. If an array turns up after all, it starts once more, as it was.
"""

from __future__ import annotations

import numpy as np

from framejit.frameeval.bytecode import StepOp
from framejit.frameeval.guesses import holdable
from framejit.frameeval.guesses.heap_types import HeapTypes
from framejit.frameeval.tracer import limits, variables
from framejit.frameeval.tracer.path_state import Retrace, Role
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.variables import Obj, Outside, Reference, Var
from framejit.guards.sources import Attribute
from framejit.ir import Unsupported


def begin(t: Trace) -> bool:
    """Whether it is to be traced so from now on, and that is news."""
    feedback, known = t.feedback, t.heap_types
    if known.is_object_code or feedback.shuns_object_code or not feedback.may_call:
        return False
    known.is_object_code = True
    feedback.resume_anywhere()
    return True


def begin_if_long(t: Trace) -> None:
    """Numbers in a few short lists gain much from registers, and so are given longer."""
    if t.steps <= limits.OBJECT_CODE_STEPS or t.heap_types.is_object_code:
        return
    if not t.feedback.shuns_object_code:
        classes = t.classes_made | {obj.cls for obj in t.inputs.objects()}
        has_lists = list in classes and t.steps > limits.LIST_CODE_STEPS
        if (has_lists or any(map(holdable.is_plain_class, classes))) and begin(t):
            raise Retrace


def end_at_array(t: Trace, var: Var) -> None:
    """Of what a step has given."""
    if t.feedback.shuns_object_code or t.state.frame.role is Role.POLYFILL:
        return
    if variables.is_array(var) or (type(var) is Outside and type(var.example) is np.ndarray):
        shun(t)


def shun(t: Trace) -> None:
    """The code is numerical, for the rest of the capture."""
    t.feedback.shuns_object_code = True
    end(t)


def end(t: Trace) -> None:
    if t.heap_types.is_object_code:
        t.heap_types.is_object_code = False
        t.heap_types.preferred.clear()
        t.feedback.shared.clear()
        t.feedback.learnt_forms.clear()
        raise Retrace


def prefer_reference(known: HeapTypes, outside: Outside) -> None:
    """For an object from outside that is about to be looked at."""
    example, source = outside.example, outside.source
    cls = type(example)
    if not known.is_object_code or (key := known.key_of(example)) in known.preferred:
        return
    if isinstance(source, Attribute) and source.name.startswith("__") and cls is dict:
        return  # a namespace, or a function's defaults
    if holdable.is_container(cls) or holdable.is_plain_class(cls):
        known.roots[source] = example
    if holdable.suits_reference(example):
        known.preferred[key] = True


def retry_in_registers(t: Trace, refusal: Unsupported) -> None:
    """Before a break that may be due to tracing for size, as that at `f(**options)` would be."""
    known, operands = t.heap_types, t.before.frame.stack[-3:]
    if not known.is_object_code:
        return
    for var in operands:
        if type(var) is Outside and type(t.inputs.realised.get(var)) is Reference:
            key = known.key_of(var.example)
            if known.preferred.get(key) and key not in known.real:
                known.preferred[key] = False
                raise Retrace
    is_to_blame = refusal.reason == "data-dependent-value" or Reference in map(type, operands)
    if is_to_blame and (t.options.fullgraph or not known.real):
        shun(t)


def is_born_real(t: Trace, obj: Obj) -> bool:
    """A dict or a set that starts empty is seldom filled by constant keys, unless for `**`."""
    if not (t.heap_types.is_object_code and obj.cls in (dict, set)) or t.contents(obj).parts:
        return False
    added = (x.arg[0] for x in t.state.frame.program.steps if x.op is StepOp.ADD_TO_COLLECTION)
    return "merge" not in added
