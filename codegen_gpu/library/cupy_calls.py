"""NumPy's routines for which there is no kernel, done on CuPy's arrays by CuPy's own functions.

The program would have made the same calls, so it is never much slower for being compiled. Copying
to the host and back would cost a hundred times as much.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from framejit import ir
from framejit.interop.device_arrays import cupy_twin
from framejit.ir import Node, Routine, routines

_SORT_KINDS = None, "quicksort", "mergesort", "heapsort", "stable"


def on_cupy(node: Node) -> Routine | None:
    """The routine that does a node's work on CuPy's arrays, if there is one."""
    routine = ir.routine_of(node)
    if not isinstance(routine, routines.LibraryCall | routines.Ufunc):
        return None
    values = node.args + node.results
    if not any(x.is_array for x in values) or not all(x.is_array or x.is_scalar for x in values):
        return None
    function: Callable[..., Any] | None = cupy_twin(routine.function)
    options = routine.kwargs
    if routine.function is np.linalg.svdvals and (svd := cupy_twin(np.linalg.svd)):
        function = functools.partial(svd, compute_uv=False)
    if isinstance(routine, routines.Sort) and routine.kind in _SORT_KINDS:
        options = {"axis": routine.axis}  # CuPy has one sort, which is stable.
    return function and Routine(routine.name, function, routine.args, options)
