"""A graph as plain data, and back: for exported files, the disk cache, and that cache's keys.

Nothing here knows any one op. A node is its op's name, its operands and the attributes that the op
declares, so a new op or attribute is stored, and is part of a key, with no change here.

`Writer` and `Reader` hold what every use shares. `ExactWriter` adds all that is known of each
value, which `ExactReader` takes on trust. An exported file leaves that out, since its reader has to
derive it again: see `exporting/loading/validation.py`.
"""

from __future__ import annotations

import abc
import dataclasses
import functools
import importlib
from collections.abc import Iterable, Sequence
from types import NoneType
from typing import Any, NamedTuple, TypeAlias

from framejit.ir import literals
from framejit.ir.graph import Graph
from framejit.ir.literals import integer, one_of, text, typed
from framejit.ir.native import NativeFunction
from framejit.ir.nodes import Const, Node, Origin, Region, Value, renumber
from framejit.ir.routines import Routine
from framejit.ir.types import OBJECT, ArrayType, ObjectType, ScalarType, Type
from framejit.ir.verifier import declaration
from framejit.shapes import Size, SizeExpr

Entry: TypeAlias = dict[str, Any]
_BARE = frozenset({NoneType, bool, int, str})
_NOTHING = ()
_NOT_NUMBERED = frozenset({ArrayType, NativeFunction, Origin, Region, ScalarType})


class Writer:
    def __init__(self, first: Iterable[object] = ()) -> None:
        """What is given is numbered first, in its order."""
        self.numbered = list(first)
        self.origins: list[Any] = []
        self._numbers = {id(item): number for number, item in enumerate(self.numbered)}
        self._origins: dict[Origin, int] = {}

    def number(self, item: object) -> int:
        number = self._numbers.setdefault(id(item), len(self.numbered))
        if number == len(self.numbered):
            self.numbered.append(item)
        return number

    def operand(self, value: Value) -> Any:
        return self.number(value)

    def size(self, size: Size) -> Any:
        if not isinstance(size, SizeExpr):
            return int(size)
        return [[c, *map(self.number, monomial)] for monomial, c in size.sorted_terms()]

    def type(self, type_: Type) -> Any:
        if isinstance(type_, ScalarType):
            return literals.scalar_name(type_)
        if isinstance(type_, ObjectType):
            return "object"
        return {
            "dtype": literals.dtype_name(type_.dtype),
            "shape": list(map(self.size, type_.shape)),
            "strides": list(map(self.size, type_.strides)),
            "writeable": type_.writeable,
        } | ({} if type_.offset == 0 else {"offset": self.size(type_.offset)})

    def origin(self, origin: Origin) -> int | None:
        if (number := self._origins.get(origin)) is None:
            caller = origin.caller and self.origin(origin.caller)
            number = self._origins[origin] = len(self.origins)
            line = origin.line or 0
            self.origins.append([origin.filename, line, origin.function, caller, origin.call])
        return number

    def attribute(self, item: Any) -> Any:
        if type(item) in _BARE:
            return item
        return list(map(self.attribute, item)) if type(item) is tuple else self.constant(item)

    def constant(self, item: Any) -> Any:
        return literals.encode(item)

    def attributes(self, node: Node) -> Entry:
        return {name: self.attribute(item) for name, item in node.attrs.items()}

    def node(self, node: Node) -> Entry:
        entry = {"op": node.op, "args": list(map(self.operand, node.args)), **self.attributes(node)}
        if node.origin is not None:
            entry["origin"] = self.origin(node.origin)
        if node.results:
            entry["results"] = list(map(self.number, node.results))
        if node.regions:
            entry["regions"] = list(map(self.region, node.regions))
        return entry

    def region(self, region: Region) -> Entry:
        return {"params": list(map(self.number, region.params)), "nodes": self.nodes(region)}

    def nodes(self, region: Region) -> list[Entry]:
        return list(map(self.node, region.nodes))


class Reader(abc.ABC):
    def __init__(self, origins: Any) -> None:
        self.origins: list[Origin] = []
        for filename, line, function, caller, call in typed(origins, list):
            outer = None if caller is None else one_of(caller, self.origins)
            self.origins.append(
                Origin(text(filename), integer(line), text(function), outer, integer(call))
            )

    @abc.abstractmethod
    def value(self, item: Any) -> Value: ...

    def size(self, item: Any) -> Size:
        if type(item) is int:
            return item
        return SizeExpr({tuple(map(self.value, numbers)): c for c, *numbers in item})

    def sizes(self, items: Any) -> tuple[Size, ...]:
        return tuple(map(self.size, items))

    def type(self, item: Any) -> Type:
        if type(item) is str:
            return OBJECT if item == "object" else literals.scalar_named(item)
        return ArrayType(
            literals.dtype_named(item["dtype"]),
            self.sizes(item["shape"]),
            self.sizes(item["strides"]),
            self.size(item.get("offset", 0)),
            typed(item["writeable"], bool),
        )

    def attribute(self, item: Any) -> Any:
        if type(item) in _BARE:
            return item
        return tuple(map(self.attribute, item)) if type(item) is list else self.constant(item)

    def constant(self, item: Any) -> Any:
        return literals.decode(item)

    def fill(self, node: Node, entry: Entry, names: frozenset[str] | None = None) -> None:
        """Give a node its operands, its origin, and its op's attributes, or only those named."""
        node.args = list(map(self.value, entry["args"]))
        node.origin = self.origins[entry["origin"]] if "origin" in entry else None
        declared = declaration(node.op).attributes
        for name in filter(declared.__contains__, entry):
            if names is None or name in names:
                setattr(node, name, self.attribute(entry[name]))


def is_record(cls: type) -> bool:
    """Whether its instances are numbered, so that they can be shared and refer to each other."""
    if issubclass(cls, (Value, Node, Routine, Graph)):
        return True
    is_inside = str(cls.__module__).startswith("framejit.ir.") and cls not in _NOT_NUMBERED
    return is_inside and dataclasses.is_dataclass(cls)


@functools.cache
def _slots(cls: type) -> list[str]:
    names = (name for base in cls.__mro__ for name in vars(base).get("__slots__", ()))
    return [name for name in names if name != "serial"]


class ExactWriter(Writer):
    """Writes a row for each record that has a number, and so for all that those lead to.

    It is for `marshal`, and a warm start waits for it, so it is terse. `(n,)` stands for record n,
    and `(~n,)` for type n. Python objects are left out, and stand by their positions in `objects`.
    """

    def __init__(self, first: Iterable[object] = ()) -> None:
        super().__init__(first)
        self.rows: list[Any] = []  # None for a node that is inside another row
        self.types: list[Any] = []
        self.objects: list[Any] = []
        self.holder: object = None  # the record that is being written
        self._written: set[Node] = set()
        # By identity, which the graph keeps alive.
        self._references: dict[int, tuple[int, ...]] = {}
        self._type_numbers: dict[tuple[Type, type], int] = {}

    def write_rows(self) -> None:
        while len(self.rows) < len(self.numbered):
            self.holder = record = self.numbered[len(self.rows)]
            if isinstance(record, Node):
                self.rows.append(None if record in self._written else self.node(record))
                continue
            row, known = self.fields(record), self._references.get
            for name, item in row.items():
                if type(item) not in _BARE and item is not _NOTHING:
                    row[name] = known(id(item)) or self.attribute(item)
            self.rows.append(row)

    def class_names(self) -> list[str]:
        classes = list(map(type, self.numbered))
        names = {cls: f"{cls.__module__}:{cls.__qualname__}" for cls in set(classes)}
        return [names[cls] for cls in classes]

    def document(self) -> tuple[Any, ...]:
        """What `ExactReader` takes, once the rows are written."""
        ages = [(x.serial, k) for k, x in enumerate(self.numbered) if isinstance(x, Value)]
        return self.class_names(), self.rows, self.types, self.origins, [k for _, k in sorted(ages)]

    def fields(self, record: Any) -> Entry:
        cls: type = type(record)
        row = {name: getattr(record, name) for name in _slots(cls) or vars(record)}
        if cls is Const and isinstance(record.type, ObjectType):
            row["value"] = _Shared(record.value)
        return row

    def node(self, node: Node) -> Entry:
        self._written.add(node)
        entry = super().node(node)
        entry["number"] = self.number(node)
        if node.snapshot or node.target:
            entry["leaves"] = self.attribute((node.snapshot, node.target))
        return entry

    def attribute(self, item: Any) -> Any:
        cls = type(item)
        if cls in _BARE or cls is float or item is _NOTHING:
            return item
        if known := self._references.get(id(item)):
            return known
        if cls is tuple:
            return list(map(self.attribute, item))
        if cls is ScalarType or cls is ArrayType:
            # Some dtypes are equal although their scalars differ in class.
            number = self._type_numbers.setdefault((item, item.dtype.type), len(self.types))
            if number == len(self.types):
                self.types.append(self.type(item))
            return self._references.setdefault(id(item), (~number,))
        if is_record(cls):
            return self._references.setdefault(id(item), (self.number(item),))
        return self.constant(item)

    def constant(self, item: Any) -> Any:
        cls = type(item)
        if cls is SizeExpr:
            return {"size": self.size(item)}
        if cls is Origin:
            return {"origin": self.origin(item)}
        if cls is Region:
            return {"region": self.region(item)}
        if cls in (set, frozenset) and isinstance(self.holder, Graph):
            return {cls.__name__: sorted(map(self.attribute, item), key=repr)}
        try:
            return literals.encode(item, self.attribute)
        except literals.NotLiteral:
            return self.object(item.value if cls is _Shared else item)

    def object(self, item: Any) -> Entry:
        self.objects.append(item)
        return {"object": len(self.objects) - 1}


class _Shared(NamedTuple):
    """A constant that is never copied: it may be a list that the program goes on to change."""

    value: Any


@functools.cache
def _class_named(name: str) -> Any:
    module, _, qualified = name.partition(":")
    return functools.reduce(getattr, qualified.split("."), importlib.import_module(module))


class ExactReader(Reader):
    """Its records exist at once, but blank until `read_rows`. Values become the newest here."""

    def __init__(self, classes: Any, rows: Any, types: Any, origins: Any, ages: Any) -> None:
        super().__init__(origins)
        self.records = list(map(object.__new__, map(_class_named, classes)))
        renumber(map(self.records.__getitem__, ages))
        self._rows = rows
        self._referred = [*self.records, *map(self.type, reversed(types))]
        self._objects: Sequence[Any] = ()

    def read_rows(self, objects: Sequence[Any]) -> None:
        self._objects, assign, referred = objects, object.__setattr__, self._referred
        for record, row in zip(self.records, self._rows, strict=True):
            if not isinstance(record, Node):
                for name, item in row.items():
                    if type(item) is tuple:
                        assign(record, name, item and referred[item[0]])
                    else:
                        assign(record, name, item if type(item) in _BARE else self.attribute(item))
            elif row is not None:
                self._node(row)

    def value(self, item: int) -> Value:
        return self.records[item]

    def _node(self, entry: Entry) -> Node:
        node = self.records[entry["number"]]
        self.fill(node, entry)
        node.results = list(map(self.records.__getitem__, entry.get("results", ())))
        node.regions = list(map(self._region, entry["regions"])) if "regions" in entry else []
        leaves = self.attribute(entry["leaves"]) if "leaves" in entry else (None, None)
        node.snapshot, node.target = leaves
        return node

    def _region(self, entry: Entry) -> Region:
        return Region(list(map(self.value, entry["params"])), list(map(self._node, entry["nodes"])))

    def attribute(self, item: Any) -> Any:
        cls = type(item)
        if cls is tuple:
            return item and self._referred[item[0]]
        if cls is list:
            return tuple(map(self.attribute, item))
        return self.constant(item) if cls is dict else item

    def constant(self, item: Entry) -> Any:
        ((tag, content),) = item.items()
        match tag:
            case "size":
                return self.size(content)
            case "origin":
                return self.origins[content]
            case "region":
                return self._region(content)
            case "object":
                return self._objects[content]
            case "set" | "frozenset":
                return (set if tag == "set" else frozenset)(map(self.attribute, content))
        return literals.decode(item, self.attribute)
