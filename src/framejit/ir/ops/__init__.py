"""The ops of the graph IR. Each is declared once: its operands, its attributes and its traits.

A trait is a base class, and passes ask for those rather than for ops, so that a new op needs no
change in them. An attribute is a typed field, which may have a default. The verifier holds every
node to its declaration, and `ir/interpreter.py` defines the meaning.

Operands already have the right dtype and shape: promotion and broadcasting are explicit `convert`
and `view` nodes. Indices are non-negative and in range, because a `check` or a proof came first.
So no op but `check`, `unbox` and `extern` can fail. Sizes and scalar indices are int64 values.
"""

from framejit.ir.ops.arrays import *
from framejit.ir.ops.calls import *
from framejit.ir.ops.control import *
from framejit.ir.ops.nests import *
from framejit.ir.ops.predicates import *
from framejit.ir.ops.scalars import *
from framejit.ir.ops.traits import *
