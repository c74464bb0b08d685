"""How long a compile takes, in nanoseconds.

What is not compiled runs in CPython, which may round differently. So the time is estimated from
counts and never measured: a slow machine with an empty cache compiles what any other does.
`tools/fit_compile_time.py` fits the rates. On a 2.6 GHz Xeon, nine compiles in ten take between
0.65 and 1.8 times what they give.
"""

from __future__ import annotations

from collections import Counter

from framejit import ir
from framejit.ir import Graph, routines
from framejit.ir.functions import is_primitive
from framejit.options import config

SECOND = 10**9
PER_TRACE, PER_EFFORT = 2_000_000, 45_000
RATES = {
    "graphs": 7_000_000,
    "nodes": 200_000,
    "maps": 1_000_000,
    "functions": 1_100_000,
    "kernels": 2_800_000,
    "unsized": 2_000_000,
    "masks": 20_000_000,
    "loops": 7_000_000,
    "externs": 2_700_000,
    "accesses": 1_500_000,
}
_ACCESSES = routines.HeapAccess, routines.Length, routines.Unpack, routines.IsSame
_KERNELS = ir.NewArray, ir.Store, ir.Scatter


class OutOfTime(Exception):
    def __str__(self) -> str:
        return (
            f"compiling it would take over {config.compile_time_limit} s. Split the function with "
            "`framejit.graph_break()`, or raise FRAMEJIT_COMPILE_TIME_LIMIT."
        )


def limit() -> int:
    return config.compile_time_limit * SECOND


def of_tracing(effort: int) -> int:
    """The effort is the number of values that the tracer has made."""
    return PER_TRACE + PER_EFFORT * effort


def of_lowering(graph: Graph) -> int:
    """From the captured graph to machine code."""
    return sum(RATES[name] * count for name, count in counts(graph).items())


def counts(graph: Graph) -> Counter[str]:
    found = Counter(graphs=1, loops=len(graph.functions))
    for node in graph.walk_with_functions():
        found["nodes"] += 1
        if isinstance(node, ir.Elementwise):
            operands = [operand.dtype for operand in node.args]
            found["functions"] += not is_primitive(node.fn, operands, node.result.dtype)
        found["maps"] += isinstance(node, ir.Map)  # it usually joins another's kernel
        found["kernels"] += isinstance(node, _KERNELS) and not isinstance(node, ir.Map)
        found["masks"] += isinstance(node, ir.Nonzero)
        if isinstance(node, _KERNELS):  # Its kernel has to serve for any length.
            arrays = (value.array for value in (*node.args, *node.results) if value.is_array)
            found["unsized"] += any(array.symbols for array in arrays)
        found["loops"] += isinstance(node, ir.AnyLoop)
        if isinstance(node, ir.Extern) and not isinstance(node, ir.Call):
            found["accesses" if isinstance(node.routine, _ACCESSES) else "externs"] += 1
    return found
