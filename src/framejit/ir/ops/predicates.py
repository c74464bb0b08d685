"""Questions about a node or a root that no one trait answers."""

from __future__ import annotations

from framejit.ir.nodes import Node, Value
from framejit.ir.ops.arrays import AnyView, Empty, Load
from framejit.ir.ops.calls import Call, Extern, Unbox
from framejit.ir.ops.control import Checkpoint
from framejit.ir.ops.traits import NewArray, PureScalar
from framejit.ir.routines import Append, Routine

Ops = tuple[type[Node], ...]  # for `isinstance`


def is_pure(node: Node) -> bool:
    """Whether its result follows from its operands and their elements, and it does nothing else."""
    return isinstance(node, (PureScalar, AnyView, Load, NewArray)) and not isinstance(node, Empty)


def is_poll(node: Node) -> bool:
    return isinstance(node, Checkpoint) and node.polled


def is_fresh(root: Value) -> bool:
    """Whether this root is new memory, which nothing older can overlap."""
    return isinstance(root.node, (NewArray, Extern)) and not isinstance(root.node, Call)


def is_foreign(root: Value) -> bool:
    """Whether this root comes from where the graph cannot look, and so may be any shared array."""
    return isinstance(root.node, (Unbox, Call))


def may_poll(node: Node) -> bool:
    """Whether others may change what they can reach while it, or a node inside it, runs."""
    return any(is_poll(child) or isinstance(child, Call) for child in node.walk())


def routine_of(node: Node | None) -> Routine | None:
    return node.routine if isinstance(node, Extern) else None


def only_appends(node: Node) -> bool:
    return isinstance(routine_of(node), Append)
