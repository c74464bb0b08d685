"""The graph IR. Start with `ops.py`, which lists the ops."""

from framejit.ir.builder import Builder, Unsized, can_hold
from framejit.ir.errors import InvalidGraph, Unsupported
from framejit.ir.graph import Const, Graph, Node, Origin, Region, Snapshot, Value, captures, size_of
from framejit.ir.ops import Operand, Routine, ViewMap
from framejit.ir.types import (
    OBJECT,
    PY_BOOL,
    PY_COMPLEX,
    PY_FLOAT,
    PY_INT,
    ArrayType,
    DType,
    ObjectType,
    ScalarType,
    Type,
)
from framejit.ir.verifier import verify

__all__ = [
    "OBJECT",
    "PY_BOOL",
    "PY_COMPLEX",
    "PY_FLOAT",
    "PY_INT",
    "ArrayType",
    "Builder",
    "Const",
    "DType",
    "Graph",
    "InvalidGraph",
    "Node",
    "ObjectType",
    "Operand",
    "Origin",
    "Region",
    "Routine",
    "ScalarType",
    "Snapshot",
    "Type",
    "Unsized",
    "Unsupported",
    "Value",
    "ViewMap",
    "can_hold",
    "captures",
    "size_of",
    "verify",
]
