"""Testing an object against a pattern of classes, and taking out the numbers and objects in it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from framejit import ir
from framejit.codegen_cpp.llvm.holding import Holding
from framejit.codegen_cpp.llvm.object_words import LAYOUTS, ObjectPrinter
from framejit.codegen_cpp.llvm.references import References
from framejit.ir import PY_BOOL, PY_INT, Node, Operand, ScalarType, routines
from framejit.ir.routines import Alternative, Pattern, Sole
from framejit.llvm.registers import (
    BOOL,
    INT64,
    Register,
    Variable,
    constant,
    load_scalar,
)


class Unpacking(ObjectPrinter):
    def __init__(self, holding: Holding, references: References) -> None:
        super().__init__(references.exits)
        self._holding, self._references = holding, references

    def unpack(self, node: ir.Leaves, item: str) -> None:
        code, routine = self.code, ir.routine_of(node)
        is_unpack = isinstance(routine, routines.Unpack)
        pattern: Any = (
            routine.pattern if isinstance(routine, routines.Unpack) else [node.result.type]
        )
        cells = {
            x: Variable(code, x.dtype) if x.is_scalar else code.stack("ptr") for x in node.results
        }
        for result, cell in cells.items():
            if isinstance(cell, Variable):
                cell.store(constant(0, result.dtype))
            else:
                code.do(f"store ptr null, ptr {cell}")
        source = ir.routine_of(node.args[0].node)
        if not isinstance(source, routines.GetItem) and Sole.ABSENT not in pattern:
            code.go_on_if(self.test(f"ne ptr {item}, null"), self.exits.block(node.snapshot))
        self._match(node, pattern, item, iter(cells.values()))
        may_lack = is_unpack and _has_choices(pattern)
        for result, cell in cells.items():
            if isinstance(cell, Variable):
                self.values[result] = cell.load()
            elif self._holding.uses[result]:
                self._references.hold(result, code.load("ptr", cell), may_lack=may_lack)

    def _match(self, node: ir.Leaves, pattern: Pattern, item: str, cells: Iterator[Any]) -> None:
        """Fill in the cells of the pattern's results, or leave. An absent item is tested first."""
        code, leave = self.code, self.exits.block(node.snapshot)
        if len(pattern) == 1:
            code.go_on_if(self._fits(node, pattern[0], item), leave)
            return self._take(node, pattern[0], item, cells)
        tag, done = next(cells), code.label()
        payloads = {dtype: next(cells) for dtype in routines.payload_dtypes(pattern)}
        with code.scope():
            for position, option in enumerate(pattern):
                is_last = position + 1 == len(pattern)
                other = leave if is_last else code.label()
                code.go_on_if(self._fits(node, option, item), other, is_last or None)
                with code.scope():
                    tag.store(constant(position, INT64))
                    own = iter([payloads[option.dtype]]) if type(option) is ScalarType else cells
                    self._take(node, option, item, own)
                if not is_last:
                    code.jump(done)
                    code.start(other)
        code.start(done)

    def _fits(self, node: Node, option: Alternative, item: str) -> str:
        match option:
            case Sole.ANY:
                return "true"
            case Sole.ABSENT:
                return self.test(f"eq ptr {item}, null")
            case Sole.NONE:
                return self.test(f"eq ptr {item}, {self.address_of_constant(None)}")
            case Sole.TEXT | Sole.BYTES:
                return self.is_of(
                    item, self.address_of_constant(str if option is Sole.TEXT else bytes)
                )
            case ScalarType():
                return self.is_of(item, self.address_of_constant(option.cls))
            case Operand():
                return self.test(f"eq ptr {item}, {self.address(node.args[option.position])}")
        position = option if isinstance(option, int) else option[0]
        return self.is_of(item, self.address(node.args[position]))

    def _take(self, node: ir.Leaves, option: Alternative, item: str, cells: Iterator[Any]) -> None:
        code, leave, routine = self.code, self.exits.block(node.snapshot), ir.routine_of(node)
        if isinstance(option, ScalarType):
            next(cells).store(self._scalar(option, item, leave))
        elif isinstance(option, tuple):
            size = self.load("i64", item, "size")
            code.go_on_if(self.test(f"eq i64 {size}, {len(option[1])}"), leave)
            if option[2]:
                code.do(f"store ptr {item}, ptr {next(cells)}")
            for position, field in enumerate(option[1]):
                inner = self.load("ptr", item, LAYOUTS["tuple_items"] + 8 * position)
                self._match(node, field, inner, cells)
        elif not isinstance(option, Operand) and option not in (Sole.ABSENT, Sole.NONE):
            if isinstance(routine, routines.Unpack) and isinstance(option, int):
                for other in node.args[len(node.args) - routine.excluded :]:
                    code.go_on_if(self.test(f"ne ptr {item}, {self.address(other)}"), leave)
            code.do(f"store ptr {item}, ptr {next(cells)}")

    def _scalar(self, type_: ScalarType, item: str, leave: str) -> Register:
        code = self.code
        if type_ == PY_BOOL:
            return Register(BOOL, self.test(f"ne ptr {item}, {self.address_of_constant(False)}"))
        if type_ != PY_INT:
            return load_scalar(code, code.offset(item, LAYOUTS["value"], "i8"), type_.dtype)
        number = Variable(code, INT64)

        def one_digit(slow: str) -> None:
            sign = word = self.load("i64", item, "size")
            if LAYOUTS["ints_are_tagged"]:
                # Eight times the digits, plus 1 for zero or 2 for negative.
                code.go_on_if(self.test(f"ult i64 {word}, 16"), slow)
                sign = code.value(f"sub i64 1, {code.value(f'and i64 {word}, 3')}")
            else:
                code.go_on_if(self.test(f"ult i64 {code.value(f'add i64 {word}, 1')}, 3"), slow)
            bits = f"i{LAYOUTS['digit_bits']}"
            digit = code.value(f"zext {bits} {self.load(bits, item, 'digit')} to i64")
            number.store(Register(INT64, code.value(f"mul i64 {sign}, {digit}")))

        with self.unless(one_digit):
            place = self.runtime.scratch("parts", 8, 8)
            fits = code.call("i32", "fj_unbox_int", [f"ptr {item}", f"ptr {place}"])
            code.go_on_if(self.test(f"ne i32 {fits}, 0"), leave)
            number.store(Register(INT64, code.load("i64", place)))
        return number.load()


def _has_choices(pattern: Pattern) -> bool:
    first = pattern[0]
    return len(pattern) > 1 or (isinstance(first, tuple) and any(map(_has_choices, first[1])))
