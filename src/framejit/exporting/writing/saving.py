"""What a file says of each node beyond `ir/serialiser.py`: the types that its operands leave open,
the meaning of its exit, and the name of its routine.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from framejit import ir
from framejit.errors import ExportError
from framejit.exporting.allowed_routines import saved_form
from framejit.exporting.container import ATTRIBUTES
from framejit.exporting.layouts import dense_order
from framejit.ir import Const, Node, Operand, Origin, Region, Value, literals
from framejit.ir.serialiser import Entry, Writer
from framejit.shapes import Size, SizeExpr


class FileWriter(Writer):
    def __init__(
        self, inputs: Sequence[Value], leaving: Callable[[ir.Exit | ir.Check], Entry]
    ) -> None:
        """`leaving` says what it means to leave by an `exit` or a `check`."""
        super().__init__(inputs)
        self._enclosing: list[Node] = []
        self._leaving = leaving

    def operand(self, value: Value) -> Any:
        if isinstance(value, Const):
            return {"const": literals.encode(value.value)}
        return self.number(value)

    def origin(self, origin: Origin) -> int | None:
        # Only the file's own name, since a path says where its author keeps things.
        name = origin.filename.replace("\\", "/").rpartition("/")[2]
        return super().origin(dataclasses.replace(origin, filename=name))

    def attributes(self, node: Node) -> Entry:
        return {name: self.attribute(x) for name, x in node.attrs.items() if name in ATTRIBUTES}

    def region(self, region: Region) -> Entry:
        return super().region(region) | {"types": [self.type(x.type) for x in region.params]}

    def nodes(self, region: Region) -> list[Entry]:
        written = []
        for node in region.nodes:
            try:
                written += [] if isinstance(node, ir.Checkpoint) else [self.node(node)]
            except literals.NotLiteral as what:
                raise ExportError(f"{node.origin}: a saved program cannot hold {what}.") from None
        return written

    def node(self, node: Node) -> Entry:
        call = self._call(node) if isinstance(node, ir.Extern) else {}
        self._enclosing.append(node)
        entry = super().node(node) | call | self._types(node)
        self._enclosing.pop()
        if isinstance(node, ir.Exit | ir.Check):
            entry |= self._leaving(node)
            if "returns" in entry:
                entry["args"] = list(map(self.operand, node.snapshot.values))
        elif isinstance(node, ir.Jump):
            entry["target"] = self._enclosing[::-1].index(node.target)
        return entry

    def _types(self, node: Node) -> Entry:
        if isinstance(node, ir.NewArray | ir.AnyView) and node.result.is_array:
            type_ = node.result.array
            if isinstance(node, ir.AnyView):
                return {"dtype": type_.dtype.name, "writeable": type_.writeable}
            return {"dtype": type_.dtype.name, "order": dense_order(type_)}
        if isinstance(node, ir.Extern | ir.Unbox):
            return {"types": list(map(self._type_from_python, node.results))}
        if isinstance(node, ir.Scalar | ir.Table | ir.Undef | ir.Structured):
            return {"types": [self.type(result.type) for result in node.results]}
        return {}

    def _type_from_python(self, value: Value) -> Any:
        """A size that is measured of the value itself is null."""
        if not value.is_array:
            return self.type(value.type)

        def size(extent: Size) -> Any:
            source = extent.symbol.node if isinstance(extent, SizeExpr) and extent.symbol else None
            is_measured = isinstance(source, ir.Extent) and source.array is value
            return None if is_measured else self.size(extent)

        order = dense_order(value.array)
        if order is None:
            raise literals.NotLiteral("an array with gaps that comes out of a list")
        return {"dtype": value.dtype.name, "shape": list(map(size, value.shape)), "order": order}

    def _call(self, node: ir.Extern) -> Entry:
        if (form := saved_form(node)) is None:
            raise ExportError(
                f"{node.origin}: a file cannot name the op `{node.routine.name}`. "
                "Move the call out of the function, or wrap it in a `framejit.custom_op`."
            )
        name, routine, node.arguments = form
        return {"routine": name, "call": _template((routine.args, routine.kwargs))}


def _template(item: Any) -> Any:
    return {"operand": item.position} if type(item) is Operand else literals.encode(item, _template)
