"""Values, nodes and regions. `ir/ops` says what each op means.

A graph is in SSA form, and its regions see the values around them. Arrays are mutable memory, so
the order of nodes is part of the meaning.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import field
from typing import Any, ClassVar, TypeVar, cast

import numpy as np

from framejit.ir.types import ArrayType, DType, ObjectType, ScalarType, Type
from framejit.shapes import Size, SizeExpr, Symbol
from framejit.structs import Struct, slotted

_serials = itertools.count()
# A number above every existing value's serial, and below every later one's.
next_serial = _serials.__next__
_BOUNDS = {"?": (0, 1)} | {
    code: (np.iinfo(code).min, np.iinfo(code).max) for code in np.typecodes["AllInteger"]
}
AnyNode = TypeVar("AnyNode", bound="Node")


class Value(Symbol):
    """An input, a region's parameter or a node's result."""

    __slots__ = ("hint", "name", "node", "type")

    def __init__(self, type_: Type, name: str | None = None) -> None:
        super().__init__(next(_serials))
        self.type = type_
        self.name = name
        self.node: Node | None = None
        # A scalar that depends on the inputs alone is "backed": this is its value in the call that
        # is being compiled. Otherwise None.
        self.hint: Any = None
        if type(type_) is ScalarType and type_.dtype.kind in "biu":
            self.low, self.high = _BOUNDS[type_.dtype.char]

    @property
    def is_array(self) -> bool:
        return isinstance(self.type, ArrayType)

    @property
    def is_scalar(self) -> bool:
        return isinstance(self.type, ScalarType)

    @property
    def array(self) -> ArrayType:
        assert isinstance(self.type, ArrayType), f"{self!r} is not an array"
        return self.type

    @property
    def dtype(self) -> DType:
        assert not isinstance(self.type, ObjectType), f"{self!r} has no dtype"
        return self.type.dtype

    @property
    def shape(self) -> tuple[Size, ...]:
        return self.type.shape if isinstance(self.type, ArrayType) else ()

    @property
    def root(self) -> Value:
        """The array that this one is a view of, or itself."""
        value = self
        while value.node is not None and value.node.is_view:
            value = value.node.args[0]
        return value

    def options(self) -> tuple[Size, ...]:
        return self.node.options() if self.node else ()

    def __repr__(self) -> str:
        return f"%{self.name or self.serial}"


class Const(Value):
    """A scalar, or a Python object, that is fixed at compile time. It belongs to no region."""

    __slots__ = ("value",)

    def __init__(self, type_: Type, value: Any) -> None:
        super().__init__(type_)
        self.value = value
        if isinstance(type_, ScalarType):
            self.hint = value
            if type_.dtype.kind in "biu":
                self.low = self.high = int(value)

    def __repr__(self) -> str:
        return repr(self.value)


class Origin(Struct, eq=True):
    """The user's line that a node came from, and the inlined call that it ran in."""

    filename: str
    line: int
    function: str
    caller: Origin | None = None
    call: int = 0  # tells apart two inlined calls from one line

    def __str__(self) -> str:
        return f"{self.filename}:{self.line}"


@slotted
class Snapshot:
    """A way out of the graph: the run ends with `(exit, *values)`.

    What the exit number stands for (a return, a graph break, a place for CPython to resume) is the
    front end's business. Several nodes may share one snapshot.
    """

    exit: int
    values: list[Value]


class Stage(enum.Flag):
    """How far a graph has been lowered, which decides the ops that it may hold."""

    ARRAYS = enum.auto()  # as captured, and through the passes
    CPU_NESTS = enum.auto()  # scheduled
    GPU_NESTS = enum.auto()
    LAUNCHES = enum.auto()  # with a GPU's kernels in place of its nests
    LOWERED = CPU_NESTS | GPU_NESTS | LAUNCHES
    ANY = ARRAYS | LOWERED
    NONE = 0  # of an op that lives and dies within one pass


class Node:
    """One use of an op. Its class is the op's declaration, and its `__dict__` the attributes."""

    __slots__ = ("__dict__", "args", "origin", "regions", "results", "snapshot", "target")

    declared: ClassVar[dict[str, type[Node]]] = {}
    op: ClassVar[str]  # the name that it is printed, stored and dispatched by
    stages: ClassVar[Stage] = Stage.ANY
    is_view: ClassVar[bool] = False
    has_effect: ClassVar[bool] = False  # whether it changes anything that existed before it

    def __init_subclass__(cls, op: str | None = None, stages: Stage | None = None) -> None:
        """A subclass without a name is a trait."""
        if op is not None:
            cls.op, cls.declared[op] = op, cls
        if stages is not None:
            cls.stages = stages

    def __init__(
        self,
        args: Sequence[Value] = (),
        results: Sequence[Value] = (),
        *,
        regions: Sequence[Region] = (),
        snapshot: Snapshot | None = None,
        target: Node | None = None,
        origin: Origin | None = None,
        **attrs: Any,
    ) -> None:
        self.args = list(args)
        self.results = list(results)
        self.regions = list(regions)
        self.snapshot = snapshot
        self.target = target
        self.origin = origin
        self.__dict__ = attrs
        for result in self.results:
            result.node = self

    @property
    def attrs(self) -> dict[str, Any]:
        """Those that have been set, for code that copies, compares or prints any node."""
        return self.__dict__

    def become(self, op: type[AnyNode], **attrs: Any) -> AnyNode:
        """Change the op in place, so that jumps and results still refer to this node."""
        self.__class__, self.__dict__ = op, attrs
        return cast(AnyNode, self)

    @property
    def reads(self) -> list[Value]:
        """The arrays whose elements it reads itself, leaving its snapshot aside."""
        return []

    @property
    def writes(self) -> list[Value]:
        """The existing arrays that it writes itself."""
        return []

    @property
    def published_values(self) -> list[Value]:
        """What a poll here may store in objects that others can reach."""
        return []

    @property
    def title(self) -> str:
        """The name of its function, if it applies one, or else of its op."""
        return self.__dict__.get("fn") or self.op

    def applies(self, *names: str) -> bool:
        """Whether it names one of these functions of `ir/functions.py`."""
        return False

    def as_size(self) -> Size | None:
        """Its result as a polynomial in older values, if it is one."""
        return None

    def options(self) -> tuple[Size, ...]:
        """Sizes of which its result is certain to be one."""
        return ()

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    def add_result(self, type_: Type) -> Value:
        value = Value(type_)
        value.node = self
        self.results.append(value)
        return value

    def uses(self) -> list[Value]:
        """Every value that this node itself needs, the symbols in its arrays' types included."""
        used = self.args + self.snapshot.values if self.snapshot else list(self.args)
        typed = used + self.results
        for region in self.regions:
            typed += region.params
        for value in typed:
            if type(value.type) is ArrayType:
                used += value.type.symbols
        return used

    def walk(self) -> Iterator[Node]:
        yield self
        for region in self.regions:
            yield from region.walk()

    def __repr__(self) -> str:
        return f"<{self.results} = {self.title} {self.args}>"


@slotted
class Region:
    """A list of nodes, of which the last and only the last is a terminator."""

    params: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)

    @property
    def passed_on(self) -> list[Value]:
        """The values that its last node jumps with."""
        return self.nodes[-1].args

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            if node.regions:
                for region in node.regions:
                    yield from region.walk()


def renumber(values: Iterable[Value]) -> None:
    """Make the values of a graph from another process the newest here, in this order."""
    for value in values:
        value.serial = next(_serials)


def size_of(value: Value | Size) -> Size:
    """An int64 or Python int value as a polynomial: the inverse of `Builder.size_value`."""
    if not isinstance(value, Value):
        return value
    if isinstance(value, Const):
        return int(value.value)
    size = value.node.as_size() if value.node else None
    return SizeExpr.of(value) if size is None else size


def captures(node: Node) -> list[Value]:
    """The outer values that a node and its regions use, symbols in types included.

    These are the parameters that the node needs when it becomes a kernel or a subgraph.
    """
    inner: set[Value] = set()
    used: dict[Value, None] = {}
    for child in node.walk():
        inner.update(child.results, *(region.params for region in child.regions))
        used.update(dict.fromkeys(child.uses()))
    return [value for value in used if value not in inner and not isinstance(value, Const)]
