"""The graph IR. Start with `ops/`, which declares the ops. Elsewhere they are `ir.Load` etc."""

from framejit.ir.builder import Builder, Unsized
from framejit.ir.errors import InvalidGraph, Unsupported
from framejit.ir.graph import Graph
from framejit.ir.nodes import Const, Node, Origin, Region, Snapshot, Stage, Value, captures, size_of
from framejit.ir.ops import *
from framejit.ir.routines import Operand, Routine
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
    can_hold,
)
from framejit.ir.verifier import verify
from framejit.ir.views import ViewMap
