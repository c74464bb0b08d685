"""What the printers of accesses to Python's objects share: layouts, and reads of their words."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from framejit.codegen_cpp import _runtime
from framejit.codegen_cpp.llvm.exits import Exits
from framejit.ir import Value
from framejit.llvm.function_printer import PrinterPart

LAYOUTS = _runtime.layouts()


class ObjectPrinter(PrinterPart):
    def __init__(self, exits: Exits) -> None:
        super().__init__(exits.printer)
        self.exits, self.buffers = exits, exits.outgoing.buffers
        self.runtime = exits.outgoing.runtime

    def load(self, type_: str, pointer: str, offset: int | str) -> str:
        at = LAYOUTS[offset] if isinstance(offset, str) else offset
        return self.code.load(type_, self.code.offset(pointer, at, "i8"))

    def test(self, comparison: str) -> str:
        return self.code.value(f"icmp {comparison}")

    def address(self, value: Value) -> str:
        return self.code.offset(self.buffers.handle(value), -1, "i8")

    def address_of_constant(self, item: object) -> str:
        return self.code.offset(self.buffers.constant(item), -1, "i8")

    def is_of(self, item: str, cls: str) -> str:
        return self.test(f"eq ptr {self.load('ptr', item, 'class')}, {cls}")

    def word_of(self, pointer: str) -> str:
        return self.code.pure(f"ptrtoint ptr {pointer} to i64")

    def pointer(self, word: str) -> str:
        return self.code.value(f"inttoptr i64 {word} to ptr")

    @contextlib.contextmanager
    def unless(self, quickly: Callable[[str], None]) -> Iterator[None]:
        """The slow way. The quick one is given the label to go to where it does not apply."""
        code, slow, done = self.code, self.code.label("slow"), self.code.label()
        with code.scope():
            quickly(slow)
        code.jump(done)
        code.start(slow)
        with code.scope():
            yield
        code.start(done)
