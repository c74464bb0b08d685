"""`Program.build`: a program's arguments, results and errors in C's terms."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from framejit import ir
from framejit.codegen_cpp.host import standalone
from framejit.errors import ExportError
from framejit.exporting import layouts
from framejit.exporting.loading.contents import Contents
from framejit.exporting.paths import ArgumentPath
from framejit.exporting.results import Return
from framejit.exporting.signature import Input
from framejit.ir import Const, Graph, Value, literals
from framejit.ir.rewrite import copy_graph
from framejit.ir.types import scalar_type_of
from framejit.llvm import toolchain
from framejit.llvm.targets import named_target
from framejit.locks import compile_lock
from framejit.runtime import backends

# The keywords of C and C++ that Python allows as names, and the names that the entry uses itself.
_RESERVED = frozenset(
    """
    alignas alignof asm auto bool case catch char concept const constexpr default delete do double
    enum explicit export extern false float friend goto inline int long main mutable namespace new
    operator private protected public register requires restrict short signed sizeof static struct
    switch template this throw true typedef typename typeof union unsigned using virtual void
    volatile xor linux unix results overlap new_copy thread_count memcpy memset free Buffer Context
    """.split()  # noqa: SIM905
)
_LEVELS = ("x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4")


def _identifier(text: str, taken: set[str]) -> str:
    name = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_") or "value"
    name = f"x{name}" if name[0].isdigit() or name.startswith("fj_") else name
    while name in taken or name in _RESERVED:
        name += "_"
    taken.add(name)
    return name


def _refuse_python(graph: Graph) -> None:
    for node in graph.walk():
        if isinstance(node, ir.Extern | ir.Unbox):
            op = node.routine.name if isinstance(node, ir.Extern) else "unbox"
        elif isinstance(node, ir.Matmul) and node.result.dtype == np.float16:
            op = "matmul of float16"
        else:
            continue
        raise ExportError(f"A library runs without Python, but `{op}` at {node.origin} needs it.")


def _leaves(
    program: Contents, graph: Graph, way: Return, values: list[Value]
) -> Iterator[tuple[str, Value]]:
    """The numbers and arrays that one return gives, with their places in what it returns."""
    steps, names = list(map(literals.tagged, way.entries)), program.signature.names
    inputs = dict(zip((each.path for each in program.signature.inputs), graph.inputs, strict=True))

    def visit(step: int, name: str) -> Iterator[tuple[str, Value]]:
        kind, content = steps[step]
        children: Any = None
        if kind in ("tuple", "list"):
            children = [(f"item{k}", part) for k, part in enumerate(content)]
        elif kind == "dict" and all(steps[key][0] == "constant" for key in content[::2]):
            children = zip((steps[key][1] for key in content[::2]), content[1::2], strict=True)
        elif kind == "named_tuple":
            children = zip(content[1], content[2], strict=True)
        elif kind == "instance":
            children = [(c[0], c[2]) for k, c in steps if k == "set_attribute" and c[1] == step]
        if children is not None:
            for key, part in children:
                yield from visit(part, f"{name}_{key}")
        elif kind == "output":
            yield name, values[content]
        elif kind == "argument" and (path := ArgumentPath.decode(content, names)) in inputs:
            yield name, inputs[path]
        elif kind == "constant" and (type_ := scalar_type_of(number := literals.decode(content))):
            yield name, Const(type_, number)
        elif not (kind == "constant" and content is None):
            raise ExportError(
                f"A library returns only numbers and arrays of fixed types, not this `{kind}`."
            )

    for kind, content in steps:
        is_store = kind.startswith(("set_", "extend"))
        if is_store and steps[content[kind == "set_attribute"]][0] != "instance":
            raise ExportError(
                "A library cannot change its arguments' containers, only their arrays."
            )
    return visit(way.result, "")


def _flatten_results(program: Contents, graph: Graph) -> list[tuple[str, Any, int | None]]:
    """Make each return give just the leaves of its result, and describe those."""
    forms = []
    for snapshot in {node.snapshot: None for node in graph.walk() if node.snapshot}:
        if snapshot.exit not in program.failures:
            leaves = list(_leaves(program, graph, program.returns[snapshot.exit], snapshot.values))
            snapshot.values = [value for _, value in leaves]
            taken: set[str] = set()
            named = [(_identifier(name, taken), value) for name, value in leaves]
            forms.append([(n, x.dtype, x.array.ndim if x.is_array else None) for n, x in named])
    if any(form != forms[0] for form in forms):
        raise ExportError("A library needs every `return` of the function to give the same types.")
    return forms[0]


def _argument(each: Input, is_written: bool, taken: set[str]) -> standalone.Argument:
    value, path = each.value, each.path
    if not (value.is_array or value.is_scalar):
        raise ExportError(f"A library runs without Python, but {path} is a Python object.")
    if path is None:
        strides = layouts.element_strides(each.frozen)
        memory = layouts.memory_holding(each.frozen, strides).tobytes()
        start = layouts.span_of(each.frozen.shape, strides)[0] * each.frozen.itemsize
        return standalone.Argument(_identifier("frozen", taken), value, frozen=memory, start=start)
    if value.is_array and layouts.dense_order(value.array) is None:
        raise ExportError(f"The example of {path} has gaps in memory. Export with a copy of it.")
    return standalone.Argument(_identifier(str(path), taken), value, path.position, is_written)


def build(program: Contents, path: Path, name: str | None, cpu: str | None) -> Path:
    name = name or _identifier(program.name, set())
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or name in _RESERVED:
        raise ExportError(f"`{name}` cannot be the name of a C function.")
    target = toolchain.host_target().for_linking()
    if cpu is not None:
        if cpu not in (choices := ("generic", *_LEVELS * target.is_x86)):
            raise ExportError(f"`cpu` must be one of {choices}, not {cpu!r}.")
        target = named_target(f"{target.triple}:{cpu}")
    _refuse_python(program.graph)
    graph, signature, taken = copy_graph(program.graph), program.signature, {name}
    interface = standalone.Interface(
        name,
        [_argument(each, each.value in signature.written, taken) for each in signature.inputs],
        _flatten_results(program, graph),
        {number: f"{failure.error}: {failure}" for number, failure in program.failures.items()},
        [f"{x}, which is fixed" for x in signature.constraints if x.kind in ("equals", "named")],
    )
    with compile_lock:
        lowered = backends.lower(graph, "cpu", program.fastmath, standalone=True)
        return standalone.build(lowered, interface, program.graph, path, target, program.fastmath)
