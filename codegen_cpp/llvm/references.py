"""Counting references to Python's objects inline. An immortal one's low half is negative."""

from __future__ import annotations

from framejit import ir
from framejit.codegen_cpp.llvm.exits import Exits
from framejit.codegen_cpp.llvm.holding import Holding, is_object
from framejit.codegen_cpp.llvm.object_words import LAYOUTS, ObjectPrinter
from framejit.ir import Value


class References(ObjectPrinter):
    def __init__(self, holding: Holding, exits: Exits) -> None:
        super().__init__(exits)
        self._holding = holding
        if holding.has_accesses and LAYOUTS["objects_in_place"]:
            self.buffers.counter = self
        self.printer.rules[ir.Free] = self._free

    def hold(self, value: Value, item: str, is_new: bool = False, may_lack: bool = False) -> None:
        """Make this object the value's."""
        code, handle = self.code, self.code.offset(item, 1, "i8")
        if value in self._holding.borrowed:
            if may_lack:
                is_there = self.test(f"ne ptr {item}, null")
                handle = code.value(f"select i1 {is_there}, ptr {handle}, ptr null")
            self.buffers.slots[value] = code.stack("ptr")
            return code.do(f"store ptr {handle}, ptr {self.buffers.slots[value]}")
        slot = self.buffers.slots[value] = self.buffers.new_slot()
        with code.when(self.test(f"ne ptr {code.load('ptr', slot)}, null"), False):
            self.buffers.replace(slot, "null")
        with code.when(self.test(f"ne ptr {item}, null")) if may_lack else code.scope():
            if not is_new:
                self._count_up(item)
            code.do(f"store ptr {handle}, ptr {slot}")

    def _count_up(self, item: str) -> None:
        code, count = self.code, self.code.load("i32", item)
        step = code.value(f"zext i1 {self.test(f'sge i32 {count}, 0')} to i32")
        code.do(f"store i32 {code.value(f'add i32 {count}, {step}')}, ptr {item}")

    def _has_gil(self) -> str:
        return self.test(f"eq ptr {self.load('ptr', '%context', 'released')}, null")

    def require_gil(self) -> None:
        with self.code.when(self.code.value(f"xor i1 {self._has_gil()}, true"), False):
            self.runtime.call("void", "fj_hold_gil", cold=True)

    def retain(self, handle: str) -> None:
        with self.code.when(self.test(f"ne ptr {handle}, null")):
            self.require_gil()
            self._count_up(self.code.offset(handle, -1, "i8"))

    def replace(self, slot: str, handle: str, has_gil: bool = False) -> None:
        code, old = self.code, self.code.load("ptr", slot)
        code.do(f"store ptr {handle}, ptr {slot}")

        def count_down(slow: str) -> None:
            if not has_gil:
                code.go_on_if(self._has_gil(), slow)
            count = code.load("i32", item := code.offset(old, -1, "i8"))
            code.go_on_if(self.test(f"sgt i32 {count}, 1"), slow)
            code.do(f"store i32 {code.value(f'sub i32 {count}, 1')}, ptr {item}")

        with code.when(self.test(f"ne ptr {old}, null")), self.unless(count_down):
            self.runtime.call("void", "fj_drop_object", f"ptr {old}")

    def _free(self, node: ir.Free) -> None:
        slot = self.buffers.slots.get(node.value)
        if self.buffers.counter and is_object(node.value) and slot in self.buffers.owned:
            self.replace(slot, "null", node not in self._holding.may_lack_gil)
        else:
            self.buffers.release(node.value)
