"""`tqdm`'s bars, which draw themselves from the graph so that a loop over one stays whole.

Their code runs as it is, in an extern: it changes nothing but the bar and the terminal. So the
tracer never reads a bar's attributes, and takes the items from what the bar wraps.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence

from framejit.frameeval.bytecode import StepOp
from framejit.frameeval.guesses.classes import package_of
from framejit.frameeval.tracer import data_model, variables
from framejit.frameeval.tracer.data_model import BuiltinMethod, Keywords, Object
from framejit.frameeval.tracer.path_state import Result
from framejit.frameeval.tracer.trace import Trace, refuse
from framejit.frameeval.tracer.values import strings
from framejit.frameeval.tracer.values.iterators import Cursor, Indexed, Iterator, Progress
from framejit.frameeval.tracer.variables import Obj, Outside, Var
from framejit.shapes import Size

_METHODS = ("update", "refresh", "set_description", "set_postfix", "set_postfix_str")


def is_bar_class(cls: type) -> bool:
    return any(package_of(base) == "tqdm" for base in cls.__mro__)


class ProgressBar(Object):
    def attribute(self, t: Trace, name: str) -> Result:
        is_own = name in _METHODS and package_of(self.cls) == "tqdm"
        if not is_own or name in vars(self.example):
            refuse(f"`{self.cls.__name__}.{name}` is left to CPython", "opaque-call")
        return BuiltinMethod(name, self)

    def call_method(self, t: Trace, name: str, args: Sequence[Var], kwargs: Keywords) -> Result:
        frame = t.state.frame
        if frame.program.steps[frame.next_pc].op is not StepOp.POP:  # the clock decides the result
            data_model.opaque(f"{self.cls.__name__}.{name}")
        strings.output(t, operator.call, [t.inputs.attribute(self, name)], args, kwargs)
        return None


class Mirrored(Progress):
    """Of a bar's generator, which is asked for each item that the graph takes from `inner`."""

    generator: Outside
    inner: Var

    @property
    def _stepping(self) -> Progress:
        assert isinstance(self.inner, Progress)
        return self.inner

    def remaining(self, t: Trace) -> Size | None:
        return self._stepping.remaining(t)

    def advanced(self, t: Trace, obj: Obj, count: Size) -> variables.Heap:
        return {obj: Mirrored(self.generator, self._stepping.advanced(t, obj, count)[obj])}

    def require_unchanged(self, t: Trace) -> None:
        inner = self._stepping
        inner.require_unchanged(t)
        # The bar's own iterator would not see an item that only the tracer has appended.
        if isinstance(inner, Cursor) and isinstance(items := inner.sequence, Indexed):
            t.expect("equal", t.size(inner.stop), items.count(t), "a bar's list keeps its size")

    def next_item(self, t: Trace, obj: Obj, certain: bool) -> Var:
        self.require_unchanged(t)
        item = self._stepping.next_item(t, obj, certain)
        self._follow(t, obj)
        return item

    def finish(self, t: Trace, obj: Obj) -> None:
        self._stepping.finish(t, obj)
        self._follow(t, obj)

    def _follow(self, t: Trace, obj: Obj) -> None:
        if (moved := t.contents(obj)) is not self:
            t.update(obj, Mirrored(self.generator, moved))
        strings.output(t, next, [self.generator, None], (), {})


def refuse_to_drop(t: Trace, var: Var) -> None:
    """A bar is closed when a loop that ends early drops its generator, so CPython does that."""
    var = t.inputs.realised.get(var) if type(var) is Outside else var
    if isinstance(var, Iterator) and var.source is not None and var in t.initial:
        if isinstance(contents := t.contents(var), Mirrored):
            refuse("A loop over a progress bar ends early", "opaque-call")
        for part in contents.parts:
            refuse_to_drop(t, part)
