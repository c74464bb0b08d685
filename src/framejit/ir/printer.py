"""Graphs as text. Names depend only on the graph's structure, so equal graphs print alike."""

from __future__ import annotations

from typing import Any

from framejit.ir import ops
from framejit.ir.nodes import Const, Node, Region, Value, size_of
from framejit.ir.types import ArrayType, DType, ObjectType, ScalarType, Type
from framejit.shapes import Size, SizeExpr

_HIDDEN_ATTRS = ("fn", "terms", "routine", "why", "values", "header", "callee_size")


def format_dtype(dtype: DType) -> str:
    if dtype.kind in "iufc" and dtype.isbuiltin == 1:
        return f"{dtype.kind}{8 * dtype.itemsize}"
    return dtype.name


class Printer:
    def __init__(self) -> None:
        self._names: dict[Any, str] = {}
        self._labels: dict[Node, str] = {}

    def name(self, value: Value) -> str:
        if isinstance(value, Const):
            if isinstance(value.type, ObjectType):
                return f"<{type(value.value).__name__}>"
            text = str(value.value)
            is_python = isinstance(value.type, ScalarType) and value.type.python
            return text if is_python else f"{format_dtype(value.dtype)}({text})"
        if value not in self._names:
            self._names[value] = f"%{value.name or len(self._names)}"
        return self._names[value]

    def size(self, size: Size) -> str:
        return size.format(self.name) if isinstance(size, SizeExpr) else str(size)

    def type(self, type_: Type) -> str:
        if isinstance(type_, ObjectType):
            return type_.cls.__name__ if type_.cls else "object"
        if not isinstance(type_, ArrayType):
            return type_.cls.__name__ if type_.python else format_dtype(type_.dtype)
        text = f"{format_dtype(type_.dtype)}[{', '.join(map(self.size, type_.shape))}]"
        if not type_.is_dense():
            text += f" strides=[{', '.join(map(self.size, type_.strides))}]"
        if type_.offset != 0:
            text += f" offset={self.size(type_.offset)}"
        return text if type_.writeable else f"{text} readonly"

    def _declared(self, values: list[Value]) -> str:
        return ", ".join(f"{self.name(value)}: {self.type(value.type)}" for value in values)

    def _label(self, node: Node) -> str:
        return self._labels.setdefault(node, f"^{len(self._labels)}")

    def node(self, node: Node) -> str:
        """One node's line, without its regions."""
        words = [f"{self._declared(node.results)} =" if node.results else ""]
        fn = node.attrs.get("fn")
        is_qualified = fn and not isinstance(node, ops.Elementwise)
        words.append(f"{node.op}.{fn}" if is_qualified else node.title)
        if isinstance(node, ops.Extern):
            words.append(node.routine.name)
        if node.regions or node.target:
            words.append(self._label(node.target or node))
        if isinstance(node, ops.Polynomial):
            words.append(self.size(size_of(node.result)))
        else:
            words.append(", ".join(map(self.name, node.args)))
        for key, value in node.attrs.items():
            if key not in _HIDDEN_ATTRS and value is not False and value != ():
                words.append(key if value is True else f"{key}={value}")
        if node.snapshot:
            values = ", ".join(map(self.name, node.snapshot.values))
            is_return = isinstance(node, ops.Return)
            words.append(values if is_return else f"-> #{node.snapshot.exit}({values})")
        if "why" in node.attrs:
            words.append(f" ; {node.attrs['why']}")
        return " ".join(filter(None, words))

    def _region(self, region: Region, indent: str) -> list[str]:
        lines = []
        for node in region.nodes:
            line = indent + self.node(node)
            for position, inner in enumerate(node.regions):
                params = f" ({self._declared(inner.params)})" if inner.params else ""
                lines.append(f"{indent}else:" if position else f"{line}{params}:")
                lines += self._region(inner, indent + "  ")
            if not node.regions:
                lines.append(line)
        return lines

    def graph(self, inputs: list[Value], *regions: Region) -> str:
        header = f"graph({self._declared(inputs)}):"
        return "\n".join([header, *(line for each in regions for line in self._region(each, "  "))])
