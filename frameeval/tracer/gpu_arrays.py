"""What a graph on a GPU's arrays may hold, which is known only once it has been traced.

The methods and operators of PyTorch, JAX and the like look like NumPy's and mean other things:
`x.std()` has another divisor, and `x.max(1)` gives a pair. So code that runs on their arrays as it
stands is left to its library. They are taken where the graph hands them to NumPy, where they have
no arithmetic of their own, and where the user has asked for a GPU.

Every array that leaves such a graph is on the GPU. So it cannot look into the host's objects that
are built around arrays, such as a Series, a sparse matrix or an array of dates.
"""

from __future__ import annotations

import sys
from collections import defaultdict

import numpy as np

from framejit import ir
from framejit.frameeval.guesses.classes import class_entry
from framejit.frameeval.tracer.path_state import Retrace
from framejit.frameeval.tracer.trace import Trace
from framejit.guards.sources import EMPTY
from framejit.interop.array_libraries import Resident, behind
from framejit.ir import Value, dataflow

_CONVERSIONS = np.asarray, np.array, np.asanyarray, np.ascontiguousarray
_QUERIES = np.shape, np.ndim, np.size, np.isscalar, np.iscomplexobj, np.isrealobj, np.result_type


def _residents(t: Trace) -> dict[Value, Resident]:
    found = {x: behind(t.inputs.example_of(x)) for x in t.inputs.stand_ins}
    return {value: resident for value, resident in found.items() if resident is not None}


def class_of(t: Trace, array: Value) -> type:
    """Of an array that is on the GPU."""
    residents, library = _residents(t), t.b.graph.array_library
    if array in residents:
        return type(residents[array].array)
    if library in ("cupy", "torch"):
        return getattr(sys.modules[library], "ndarray" if library == "cupy" else "Tensor")
    return type(next(iter(residents.values())).array)


def review(t: Trace) -> None:
    """Start again if the graph holds what it may not."""
    if t.options.device == "cpu" and _is_left_to_its_library(t):
        t.feedback.takes_foreign_arrays = False
        raise Retrace
    if t.b.graph.on_device and t.inputs.has_host_objects:
        t.feedback.models_host_objects = False
        raise Retrace


def _is_left_to_its_library(t: Trace) -> bool:
    foreign = {x: each for x, each in _residents(t).items() if each.library.name != "cupy"}
    if all(class_entry(type(each.array), "__add__") is EMPTY for each in foreign.values()):
        return False
    derived = _derived_from(t, list(foreign))
    functions = [
        function
        for function, operands in t.numpy_calls
        if _is_numpys(function) and function not in _QUERIES and not derived.isdisjoint(operands)
    ]
    # That is how a program asks for JAX's array on the host. PyTorch refuses.
    wants_host = t.b.graph.array_library != "torch" and any(f in _CONVERSIONS for f in functions)
    return wants_host or not functions


def _is_numpys(function: object) -> bool:
    owner = getattr(function, "__self__", None)
    if isinstance(function, np.ufunc) or isinstance(owner, np.ufunc):
        return True
    return str(getattr(function, "__module__", "")).partition(".")[0] == "numpy"


def _derived_from(t: Trace, arrays: list[Value]) -> set[Value]:
    """What would be the library's arrays too. A size, or a Python number, would not."""
    users: dict[Value, list[Value]] = defaultdict(list)
    for node in t.b.graph.body.walk():
        for arg in node.args:
            users[arg] += node.results + [array.root for array in node.writes]
    for receiver, edges in dataflow.incoming_values(t.b.graph.body.walk()).items():
        for value in edges.values():
            users[value].append(receiver)

    def onwards(value: Value) -> list[Value]:
        return [x for x in users[value] if not (type(x.type) is ir.ScalarType and x.type.python)]

    return dataflow.reachable(arrays, onwards)
