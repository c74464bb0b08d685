"""A capture's exits in the terms of a file: the steps of `results.py`, or an error to raise."""

from __future__ import annotations

import ast
import linecache
import types
from typing import Any

from framejit import ir
from framejit.errors import ExportError
from framejit.exporting.allowed_routines import TEXTS
from framejit.exporting.raising import ERRORS, error_for
from framejit.exporting.writing.arguments import ExampleArguments
from framejit.frameeval import state
from framejit.frameeval.resume import rebuilding
from framejit.frameeval.state import Part, Recipe
from framejit.guards.sources import EMPTY
from framejit.ir import Origin, can_hold, literals

_STORES = {Part.ITEM: "set_item", Part.ALL_ITEMS: "set_items", Part.APPENDED: "extend"}
_MAKERS: dict[Any, str] = {slice: "slice", range: "range"}


def _qualified(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _fixed(recipe: Recipe, examples: ExampleArguments) -> Any:
    if isinstance(recipe, state.Original):
        return examples.example(recipe.source)
    return recipe.value if isinstance(recipe, state.Constant) else None


class ReturnWriter:
    def __init__(self, examples: ExampleArguments) -> None:
        self.examples = examples
        self.steps: list[Any] = []
        self._numbers: dict[Recipe, int] = {}

    def write(self, exit_: state.Exit, outputs: int) -> dict[str, Any]:
        assert exit_.result is not None
        try:
            result = self._number(exit_.result)
            # Every argument is fetched before any effect can change what its path leads to.
            effects = [self._effect(effect) for effect in exit_.effects]
        except literals.NotLiteral as what:
            raise ExportError(f"A saved program cannot return or store {what}.") from None
        return {"outputs": outputs, "steps": self.steps + effects, "result": result}

    def _add(self, kind: str, content: Any) -> int:
        self.steps.append({kind: content})
        return len(self.steps) - 1

    def _number(self, recipe: Recipe) -> int:
        if recipe not in self._numbers:
            self._numbers[recipe] = self._build(recipe)
        return self._numbers[recipe]

    def _build(self, recipe: Recipe) -> int:
        match recipe:
            case state.Output(index):
                return self._add("output", index)
            case state.Original(source) if (path := self.examples.path(source)) is not None:
                return self._add("argument", path.encode())
            case state.Original() | state.Constant():
                return self._constant(_fixed(recipe, self.examples))
            case state.Collect(cls, items):
                return self._add(cls.__name__, list(map(self._number, items)))
            case state.Choice(tag, options):
                return self._add("choice", list(map(self._number, (tag, *options))))
            case state.Call(function, args) if function in _MAKERS:
                return self._add(_MAKERS[function], list(map(self._number, args)))
            case state.Call(function, args) if function.__qualname__ in TEXTS:
                return self._add(f"text.{function.__qualname__}", list(map(self._number, args)))
            case state.Call(tuple.__new__, (named, state.Collect(_, items))):
                cls = _fixed(named, self.examples)
                parts = list(map(self._number, items))
                return self._add("named_tuple", [_qualified(cls), list(cls._fields), parts])
            case state.Call(object.__new__ | types.SimpleNamespace.__new__, (named,)):
                return self._add("instance", _qualified(_fixed(named, self.examples)))
        assert isinstance(recipe, state.Call)
        if recipe.function is rebuilding.without_absent:
            raise literals.NotLiteral("a dict whose keys vary")
        raise literals.NotLiteral("anything but numbers, arrays, strings and their containers")

    def _constant(self, value: Any) -> int:
        if value is EMPTY:  # an option of a choice, which a check has excluded
            return self._add("constant", None)
        if can_hold(value):
            return self._add("array", self.examples.freeze(value))
        if type(value) in (tuple, list):
            return self._add(type(value).__name__, list(map(self._constant, value)))
        if type(value) is dict:
            return self._add("dict", [self._constant(x) for pair in value.items() for x in pair])
        return self._add("constant", literals.encode(value))

    def _effect(self, effect: Recipe) -> dict[str, Any]:
        if not isinstance(effect, state.Store):
            raise ExportError("A saved program cannot advance an iterator among its arguments.")
        target = effect.target
        if isinstance(target, state.Original) and self.examples.path(target.source) is None:
            raise ExportError(
                f"The function changes `{self.examples.title(target.source)}`, which a saved "
                "program would freeze. Pass it as an argument."
            )
        if self._may_be_absent(effect.value):
            raise ExportError(
                "A saved program cannot delete an item or attribute of its arguments."
            )
        if effect.part is Part.ATTRIBUTE:
            name = _fixed(effect.key, self.examples)
            return {"set_attribute": [name, self._number(target), self._number(effect.value)]}
        keys = [effect.key] if effect.part is Part.ITEM else []
        return {_STORES[effect.part]: list(map(self._number, (target, *keys, effect.value)))}

    def _may_be_absent(self, recipe: Recipe) -> bool:
        if isinstance(recipe, state.Choice):
            return any(map(self._may_be_absent, recipe.options))
        return _fixed(recipe, self.examples) is EMPTY


def failure_entry(node: ir.Exit | ir.Check) -> dict[str, Any]:
    """The error for a failed check, or for a path that the tracer knows to raise."""
    detail, origin = node.why, node.origin
    if isinstance(node, ir.Check):
        if node.otherwise is None:
            return {"error": error_for(node.why), "why": node.why}
        detail, origin = node.otherwise
    error, message = _raise_statement(origin) or (error_for(detail or ""), detail or "an error")
    return {"error": error, "why": "no exception is raised", "message": message[:1000]}


def _raise_statement(origin: Origin | None) -> tuple[str, str] | None:
    """The class and the message of a `raise` or `assert` on that line, which the tracer skips."""
    if origin is None:
        return None
    try:
        tree = ast.parse("".join(linecache.getlines(origin.filename)))
    except SyntaxError:
        return None
    for each in ast.walk(tree):
        # From 3.14 a branch's first instruction is still on the line of its test.
        head = each.test if isinstance(each, ast.If) else each
        if not isinstance(each, ast.If | ast.Raise | ast.Assert):
            continue
        if each.lineno <= origin.line <= (getattr(head, "end_lineno", None) or each.lineno):
            match statement := each.body[-1] if isinstance(each, ast.If) else each:
                case ast.Raise(ast.Call(ast.Name(cls), [ast.Constant(str(text))])) if cls in ERRORS:
                    return cls, text
                case ast.Raise(ast.Call(ast.Name(cls)) | ast.Name(cls)) if cls in ERRORS:
                    return cls, ast.unparse(statement)
                case ast.Raise():
                    return "RuntimeError", ast.unparse(statement)
                case ast.Assert():
                    return "AssertionError", ast.unparse(statement)
    return None
