"""Python's objects, read and written in place.

What a loop does on every trip is inline code: a length, an item of a list, a field, a test of a
class, unboxing, and a store into a float that nothing else refers to. The rest is a call with
unboxed operands: see `csrc/bridge/heap.h`.
"""

from __future__ import annotations

import array
from collections.abc import Sequence
from typing import Any

import numpy as np

from framejit import ir
from framejit.codegen_cpp.llvm.exits import Exits
from framejit.codegen_cpp.llvm.holding import ROUTINES, Holding
from framejit.codegen_cpp.llvm.object_words import LAYOUTS, ObjectPrinter
from framejit.codegen_cpp.llvm.references import References
from framejit.codegen_cpp.llvm.unpacking import Unpacking
from framejit.ir import Graph, Node, Operand, ScalarType, Value, routines
from framejit.ir.routines import Sole
from framejit.llvm.registers import (
    BOOL,
    INT64,
    Register,
    load_scalar,
    store_scalar,
)

_EMPTY_ARRAYS = {code: array.array(code) for code in "bBhHiIlLqQfd"}
Part = tuple[str, str]  # a class and a word, both as `i64`


def _is_of_list(node: ir.Extern) -> bool:
    return isinstance(node.routine, routines.ContainerAccess) and node.routine.container is list


class Heap(ObjectPrinter):
    def __init__(self, graph: Graph, exits: Exits) -> None:
        super().__init__(exits)
        # The number of the cell that remembers a field's offset, by class and name, for one run.
        self.fields: dict[tuple[Value, Value], int] = {}
        self._is_called, self._has_fields = graph.is_called, False
        self._holding = Holding(graph)
        self._references = References(self._holding, exits)
        self._unpacking = Unpacking(self._holding, self._references)

    # Calls

    def _part(self, value: Value) -> Part:
        if not isinstance(value.type, ScalarType):
            return "0", self.word_of(self.address(value))
        scalar = self.get(value)
        if value.dtype.kind not in "biu":
            scalar = self.ops.apply("bitcast", [scalar], np.dtype(f"u{value.dtype.itemsize}"))
        return self.word_of(self.address_of_constant(value.type.cls)), self.ops.convert(
            scalar, INT64
        ).text

    def _parts(self, node: Node, template: Any) -> list[Part]:
        if type(template) is Operand:
            return [self._part(node.args[template.position])]
        if type(template) is tuple:
            items = [part for item in template for part in self._parts(node, item)]
            return [(self.word_of(self.address_of_constant(tuple)), str(len(template))), *items]
        tag, *members = (node.args[operand.position] for operand in template)
        *others, chosen = map(self._part, members)
        for position, (cls, word) in enumerate(others):
            is_it = self.code.pure(f"icmp eq i64 {self.get(tag).text}, {position}")
            chosen = (
                self.code.pure(f"select i1 {is_it}, i64 {cls}, i64 {chosen[0]}"),
                self.code.pure(f"select i1 {is_it}, i64 {word}, i64 {chosen[1]}"),
            )
        return [chosen]

    def _written(self, parts: Sequence[Part], room: int = 0) -> str:
        """`room` is for so many parts, if that is more."""
        words = [word for part in parts for word in part]
        place = self.runtime.scratch("parts", 16 * max(len(parts), room) + 8, 8)
        for position, word in enumerate(words):
            self.code.do(f"store i64 {word}, ptr {self.code.offset(place, position)}")
        return place

    def _call(self, node: ir.Extern, owner: str, parts: Sequence[Part]) -> str:
        code, place = self.code, self._written(parts)
        name = ROUTINES[type(node.routine)]
        returned = self.runtime.call("i64", name, f"ptr {owner}", f"ptr {place}")
        code.go_on_if(self.test(f"ne i64 {returned}, -1"), self.exits.block(node.snapshot))
        return returned

    # Nodes

    def print(self, node: ir.Leaves) -> None:
        code = self.code
        if node in self._holding.printed_early:
            return
        if node in self._holding.may_lack_gil:
            self._references.require_gil()
        if not isinstance(node, ir.Extern) or isinstance(node.routine, routines.Unpack):
            handle = self.word_of(self.buffers.handle(node.args[0]))
            return self._unpacking.unpack(node, self.pointer(code.value(f"and i64 {handle}, -2")))
        routine = node.routine
        if isinstance(
            routine, routines.NewObject | routines.BuiltinCall | routines.MoveItems | routines.LetGo
        ):
            return self._call_with_tuple(node)
        if isinstance(routine, routines.ObjectOp):
            return self._operate(node, routine)
        owner = self.address(node.arguments[0])
        if isinstance(routine, routines.ElementAccess):
            return self._access_element(node, routine, owner)
        if isinstance(routine, routines.IsSame):
            same = self.test(f"eq ptr {owner}, {self.address(node.arguments[1])}")
            self.values[node.result] = Register(BOOL, same)
        elif isinstance(routine, routines.Length):
            cls = routine.container
            is_set = cls is set or cls is frozenset
            size = "dict_size" if issubclass(cls, dict) else "set_size" if is_set else "size"
            self.values[node.result] = Register(INT64, self.load("i64", owner, size))
        elif not node.results:
            self._write(node, owner)
        elif node.result.is_scalar:
            number = Register(INT64, self._call(node, owner, self._operands(node)))
            self.values[node.result] = self.ops.convert(number, node.result.dtype)
        elif unpacking := self._holding.unpacking.get(node):
            self._unpacking.unpack(unpacking, self._read(node, owner))
        else:
            may_lack = not isinstance(routine, routines.GetItem)
            self._references.hold(node.result, self._read(node, owner), may_lack=may_lack)

    def _operands(self, node: ir.Extern) -> list[Part]:
        return [part for each in node.routine.args[1:] for part in self._parts(node, each)]

    def _call_directly(self, node: ir.Extern, owner: str) -> str:
        """For a field, or an item of a list, whose routines take their parts in registers."""
        routine, arguments = node.routine, [f"ptr {owner}"]
        if isinstance(routine, routines.FieldAccess):
            name, function = node.args[routine.args[2].position], ROUTINES[type(routine)]
            arguments += [f"ptr {self._offset_cell(node)}", f"ptr {self.address(name)}"]
            arguments.append(f"i64 {+routine.is_slot}")
        else:
            function = "fj_write_item"
            arguments.append(self.get(node.arguments[1]).typed)
        if not node.results:
            ((cls, word),) = self._parts(node, routine.args[-1])
            arguments += [f"i64 {cls}", f"i64 {word}"]
        returned = self.code.call("i64", function, arguments, "nounwind")
        self.code.go_on_if(self.test(f"ne i64 {returned}, -1"), self.exits.block(node.snapshot))
        return returned

    def _call_with_tuple(self, node: ir.Extern) -> None:
        """Of a routine that gives a new object or none. Most take their operands as one tuple."""
        routine, owner = node.routine, "null"
        match routine:
            case routines.GetSlice():
                owner, parts = self.address(node.arguments[0]), self._operands(node)
            case routines.BuiltinCall():
                owner = self.address_of_constant(routine.function)
                parts = [("0", str(routine.touches)), *self._parts(node, routine.args)]
            case routines.NewByBuiltin() | routines.MoveItems():
                owner = self.address_of_constant(routine.function)
                parts = self._parts(node, routine.args)
            case routines.NewBuiltinText():
                owner, parts = self.address(node.arguments[0]), self._parts(node, routine.args[1:])
            case routines.NewChoice():
                parts = self._parts(node, list(routine.args))
            case routines.NewInstance():
                cls, *flat = node.arguments
                count, first, *rest = self._parts(node, routine.args)
                parts = [count, first]
                for k, is_slot in enumerate(routine.slots):
                    cell = self.word_of(self._cell_of(cls, flat[2 * k]))
                    parts += [("0", cell), ("0", str(+is_slot)), *rest[2 * k : 2 * k + 2]]
            case _:
                parts = self._parts(node, routine.args)[isinstance(routine, routines.NewBlank) :]
        made = self._call(node, owner, parts)
        if node.results:
            self._references.hold(node.result, self.pointer(made), is_new=True)

    def _operate(self, node: ir.Extern, op: routines.ObjectOp) -> None:
        """See `csrc/bridge/object_ops.h`."""
        code, (holds, is_true, *objects) = self.code, node.results
        frames = (len(op.args) - 1 - op.argument_count) // 3
        facts = op.act, op.reach, op.gives_truth, op.argument_count, frames, len(objects)
        listed = ", ".join(f"i64 {int(fact)}" for fact in facts)
        known = code.module.define("op", "", f" = private constant [{len(facts)} x i64] [{listed}]")
        parts = [part for arg in op.args for part in self._parts(node, arg)]
        for position, arg in enumerate(op.args[: 1 + op.argument_count]):
            if type(arg) is Operand and isinstance(fixed := node.args[arg.position], ir.Const):
                parts[position] = "0", self.word_of(self.address(fixed))  # not boxed each time
        place = self._written(parts, len(objects))
        slot = self.buffers.new_slot() if frames else "null"
        pointers = (
            known,
            place,
            self.address_of_constant(op.keywords),
            self.address_of_constant(op.modules),
            slot,
        )
        status = self.runtime.call("i64", "fj_operate", *(f"ptr {each}" for each in pointers))
        code.go_on_if(self.test(f"ne i64 {status}, -1"), self.exits.block(node.snapshot))
        for flag, bit in ((holds, 1), (is_true, 2)):
            masked = code.value(f"and i64 {status}, {bit}")
            self.values[flag] = Register(BOOL, self.test(f"ne i64 {masked}, 0"))
        for position, result in enumerate(objects):
            self._references.hold(result, code.load("ptr", place, 2 * position + 1), is_new=True)

    # Places

    def _access_element(self, node: ir.Extern, routine: routines.ElementAccess, owner: str) -> None:
        code, leave, kind = self.code, self.exits.block(node.snapshot), routine.container.__name__
        _, typecode, index, *new = node.arguments
        assert isinstance(typecode, ir.Const)
        position, dtype = self.get(index).text, np.dtype(typecode.value)
        tests = [
            f"ult i64 {position}, {self.load('i64', owner, 'size')}",
            f"eq i64 {self.load('i64', owner, f'{kind}_exports')}, 0",
        ]
        if routine.container is array.array:
            alike = owner, self.address_of_constant(_EMPTY_ARRAYS[typecode.value])
            tests.append("eq ptr " + ", ".join(self.load("ptr", x, "array_format") for x in alike))
        for test in tests:
            code.go_on_if(self.test(test), leave)
        place = code.element(self.load("ptr", owner, f"{kind}_items"), position, dtype.itemsize)
        if new:
            store_scalar(code, place, self.get(new[0]))
        else:
            self.values[node.result] = load_scalar(code, place, dtype)

    def _offset_cell(self, node: ir.Extern) -> str:
        """For an object of one of several classes, the cell of that class."""
        _, classes, name, *_ = node.routine.args
        name = node.args[name.position]
        if type(classes) is Operand:
            return self._cell_of(node.args[classes.position], name)
        tag, *options = (node.args[operand.position] for operand in classes)
        known = [(k, x) for k, x in enumerate(options) if getattr(x, "value", x) is not None]
        cell = self._cell_of(known.pop()[1], name)
        for position, cls in known:
            is_it = self.code.pure(f"icmp eq i64 {self.get(tag).text}, {position}")
            cell = self.code.pure(f"select i1 {is_it}, ptr {self._cell_of(cls, name)}, ptr {cell}")
        return cell

    def _cell_of(self, cls: Value, name: Value) -> str:
        self._has_fields = True
        return self.code.offset("%offsets", self.fields.setdefault((cls, name), len(self.fields)))

    def finish(self) -> None:
        """The graph's own function has the cells, so that they outlast each call of another."""
        place = f"%offsets_place = getelementptr i8, ptr %context, i64 {LAYOUTS['field_offsets']}"
        lines, cells = [], f"[{len(self.fields)} x i64]"
        if self._is_called and self._has_fields:
            lines = [place, "%offsets = load ptr, ptr %offsets_place"]
        elif self.fields and not self._is_called:
            lines = [place, f"%offsets = alloca {cells}"]
            self.code.at_entry(f"store {cells} zeroinitializer, ptr %offsets")
            self.code.at_entry("store ptr %offsets, ptr %offsets_place")
        for line in reversed(lines):
            self.code.at_top(line)

    def _values_of(self, owner: str, otherwise: str) -> str:
        """What the offsets of an instance's fields count from, unless they have moved to a dict."""
        word = self.load("i64", owner, "values_word")
        bits = self.code.value(f"and i64 {word}, {LAYOUTS['values_mask']}")
        self.code.go_on_if(self.test(f"ne i64 {bits}, 0"), otherwise)
        return owner if LAYOUTS["values_are_inline"] else self.pointer(word)

    def _place(self, node: ir.Extern, owner: str, otherwise: str) -> str:
        """Of an item or a field. A field's may hold null."""
        code, routine = self.code, node.routine
        if isinstance(routine, routines.FieldAccess):
            offset = code.load("i64", self._offset_cell(node))
            code.go_on_if(self.test(f"sgt i64 {offset}, 0"), otherwise)
            owner = owner if routine.is_slot else self._values_of(owner, otherwise)
            return code.offset(code.offset(owner, offset, "i8"), -LAYOUTS["offset_bias"], "i8")
        assert isinstance(routine, routines.ContainerAccess)
        index = self.get(node.arguments[1]).text
        code.go_on_if(self.test(f"ult i64 {index}, {self.load('i64', owner, 'size')}"), otherwise)
        if routine.container is tuple:
            return code.offset(code.offset(owner, LAYOUTS["tuple_items"], "i8"), index)
        return code.offset(self.load("ptr", owner, "list_items"), index)

    def _read(self, node: ir.Extern, owner: str) -> str:
        """A borrowed reference, or null."""
        code, routine = self.code, node.routine
        if isinstance(routine, routines.GetItem) and routine.container in (list, tuple):
            return code.load("ptr", self._place(node, owner, self.exits.block(node.snapshot)))
        if not isinstance(routine, routines.GetField):
            return self.pointer(self._call(node, owner, self._operands(node)))
        found = code.stack("ptr")

        def in_place(slow: str) -> None:
            code.do(f"store ptr {code.load('ptr', self._place(node, owner, slow))}, ptr {found}")

        def absent(slow: str) -> None:
            """As when nothing overrides a method: see `offset_among`."""
            offset = code.load("i64", self._offset_cell(node))
            code.go_on_if(self.test(f"slt i64 {offset}, 0"), slow)
            keys = self.load("ptr", self.load("ptr", owner, "class"), "shared_keys")
            total = code.value(f"add i64 {offset}, {self.load('i64', keys, 'key_count')}")
            code.go_on_if(self.test(f"eq i64 {total}, -1"), slow)
            self._values_of(owner, slow)
            code.do(f"store ptr null, ptr {found}")

        pattern = getattr(ir.routine_of(self._holding.unpacking.get(node)), "pattern", None)
        with self.unless(absent if pattern == [Sole.ABSENT] and not routine.is_slot else in_place):
            item = self.pointer(self._call_directly(node, owner))
            code.do(f"store ptr {item}, ptr {found}")
        return code.load("ptr", found)

    def _write(self, node: ir.Extern, owner: str) -> None:
        code, new = self.code, node.routine.args[-1]

        def overwrite(slow: str) -> None:
            ((cls, word),) = self._parts(node, new)
            old = code.load("ptr", self._place(node, owner, slow))
            code.go_on_if(self.test(f"ne ptr {old}, null"), slow)
            code.go_on_if(self.is_of(old, self.pointer(cls)), slow)
            code.go_on_if(self.test(f"eq i32 {code.load('i32', old)}, 1"), slow)
            code.do(f"store i64 {word}, ptr {code.offset(old, LAYOUTS['value'], 'i8')}")

        has_place = isinstance(node.routine, routines.SetField | routines.SetItem)
        members = (node.args[x.position] for x in (new[1:] if type(new) is list else [new]))
        is_float = has_place and all(x.is_scalar and x.dtype == np.float64 for x in members)
        with self.unless(overwrite) if is_float else code.scope():
            if has_place and (type(node.routine) is routines.SetField or _is_of_list(node)):
                self._call_directly(node, owner)
            else:
                self._call(node, owner, self._operands(node))
