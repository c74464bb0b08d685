"""A graph as an object file or a shared library with a C header, for programs without Python.

The graph's function is the one that the JIT would load. A generated C function takes the place of
the Python bridge, and the parts of the run time that know no Python are linked in, under names of
their own so that several such objects can share a program.
"""

from __future__ import annotations

import re
import subprocess
import tempfile
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from framejit import ir
from framejit.codegen_cpp.host.sites import CELL_WORDS, ENTRY, ItemKind, Site, SiteItem, Tables
from framejit.codegen_cpp.llvm.entry import print_graph
from framejit.errors import UsageError
from framejit.ir import ArrayType, DType, Graph, Value
from framejit.llvm import toolchain
from framejit.llvm.targets import Target
from framejit.llvm.writer import ModuleText
from framejit.shapes import Size, SizeExpr
from framejit.signals import reraise_interrupt
from framejit.system import building

_SOURCES = Path(__file__).parents[1] / "csrc"
_OWN_ERRORS = ("no error", "an argument breaks a constraint of the program", "out of memory")
_BAD_ARGUMENT, _OUT_OF_MEMORY = 1, 2

_SUPPORT = r"""
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

static inline int thread_count(void) {
    const char *asked = getenv("FRAMEJIT_NUM_THREADS");
    int64_t count = asked ? atoll(asked) : 0;
    if (count < 1) count = fj_core_count();
    return count > FJ_MAX_THREADS ? FJ_MAX_THREADS : (int)count;
}

static inline int overlap(const void *a, int64_t a_bytes, const void *b, int64_t b_bytes) {
    return (uintptr_t)a < (uintptr_t)b + b_bytes && (uintptr_t)b < (uintptr_t)a + a_bytes;
}

static inline char *copy_axes(char *to, const char *from, int ndim, const int64_t *shape,
                              const int64_t *strides, int64_t item) {
    if (ndim == 0 || (ndim == 1 && *strides == 1)) {
        size_t bytes = (size_t)((ndim ? *shape : 1) * item);
        return (char *)memcpy(to, from, bytes) + bytes;
    }
    for (int64_t k = 0; k < *shape; k++)
        to = copy_axes(to, from + k * *strides * item, ndim - 1, shape + 1, strides + 1, item);
    return to;
}

/* `words` holds an array's buffer, its data, its shape and its strides. */
static inline void *new_copy(const int64_t *words, int ndim, int64_t item, int64_t *shape) {
    int64_t bytes = item;
    for (int axis = 0; axis < ndim; axis++) bytes *= shape[axis] = words[2 + axis];
    char *copy = malloc(bytes ? (size_t)bytes : 1);
    if (copy && bytes)
        copy_axes(copy, (char *)(intptr_t)words[1], ndim, shape, words + 2 + ndim, item);
    return copy;
}
"""


@dataclass(frozen=True)
class Argument:
    name: str  # in C
    value: Value
    position: int = 0  # among the function's parameters
    written: bool = False
    frozen: bytes | None = None  # the memory of a constant array, which the caller does not pass
    start: int = 0  # of its first element in there


@dataclass(frozen=True)
class Interface:
    name: str
    arguments: Sequence[Argument]  # one per input of the graph
    results: Sequence[tuple[str, DType, int | None]]  # name, dtype, and rank unless a scalar
    errors: dict[int, str]  # by exit number; any other exit returns the results
    notes: Sequence[str]


def _c_type(dtype: DType) -> str:
    if dtype.kind in "iu":
        return f"{dtype.name}_t"
    named = {"bool": "bool", "float32": "float", "float64": "double"}
    named |= {"complex64": "framejit_complex64", "complex128": "framejit_complex128"}
    return named.get(dtype.name, f"uint{8 * dtype.itemsize}_t")  # a narrow float's bits


def _c_string(data: bytes) -> str:
    escaped = [
        chr(c) if (chr(c).isalnum() and c < 128) or c == 32 else f"\\{c:03o}" for c in range(256)
    ]
    lines = ("".join(map(escaped.__getitem__, data[k : k + 256])) for k in range(0, len(data), 256))
    return "\n".join(f'"{line}"' for line in lines) or '""'


class _CWrapper:
    def __init__(self, interface: Interface, graph: Graph) -> None:
        self.interface, self.name = interface, interface.name
        passed = (each for each in interface.arguments if each.frozen is None)
        self.passed = sorted(passed, key=lambda each: each.position)
        names = {each.value: each.name for each in interface.arguments}
        self.sizes: dict[Value, str] = {}
        # A size that has to equal others is computed from them.
        self.implied: list[tuple[str, Size]] = []
        self.extents: dict[Value, list[Value]] = {value: [] for value in names}
        for node in graph.prologue.nodes:
            if isinstance(node, ir.Extent):
                (array,), symbol = node.args, node.result
                self.sizes[symbol] = f"{names[array]}_shape{node.axis}"
                size = graph.equalities.get(symbol)
                terms = size.terms if isinstance(size, SizeExpr) else {}
                if size is not None and all(s in self.sizes for each in terms for s in each):
                    self.implied.append((self.sizes[symbol], size))
                else:
                    self.extents[array].append(symbol)

    def size(self, size: Size) -> str:
        return size.format(self.sizes.__getitem__) if isinstance(size, SizeExpr) else str(size)

    def prototype(self) -> str:
        parameters = []
        for each in self.passed:
            c_type = _c_type(each.value.dtype)
            if each.value.is_scalar:
                parameters.append(f"{c_type} {each.name}")
            else:
                parameters.append(f"{'' if each.written else 'const '}{c_type} *{each.name}")
                parameters += [f"int64_t {self.sizes[s]}" for s in self.extents[each.value]]
        parameters += [f"{self.name}_results *results"] * bool(self.interface.results)
        return f"int {self.name}({', '.join(parameters) or 'void'})"

    def _describe(self, argument: Argument) -> str:
        type_ = argument.value.array
        implied = dict(self.implied)
        sizes = (self.size(implied.get(self.size(n), n)) for n in type_.shape)
        layout = "C order"
        if not type_.is_dense():
            layout = f"strides of ({', '.join(map(self.size, type_.strides))}) elements"
        written = "; it is written, and may overlap no other argument" * argument.written
        return f"{argument.name}: {type_.dtype}[{', '.join(sizes)}], in {layout}{written}"

    def header(self) -> str:
        name, results = self.name, self.interface.results
        notes = [self._describe(each) for each in self.passed if each.value.is_array]
        notes += [
            f"{self.sizes[s]}: at least {s.low}" for each in self.extents.values() for s in each
        ]
        members = [
            f"    {_c_type(dtype)} {member};"
            if rank is None
            else f"    struct {{ {_c_type(dtype)} *data; int64_t shape[{rank or 1}]; }} {member};"
            for member, dtype, rank in results
        ]
        lines = [
            "/* Generated by framejit. Link with -lm -pthread. */",
            f"#ifndef {name.upper()}_FRAMEJIT_H\n#define {name.upper()}_FRAMEJIT_H\n",
            "#include <stdbool.h>\n#include <stdint.h>\n",
            '#ifdef __cplusplus\nextern "C" {\n#endif\n',
            "#ifndef FRAMEJIT_COMPLEX\n#define FRAMEJIT_COMPLEX",
            "typedef struct { float real, imag; } framejit_complex64;",
            "typedef struct { double real, imag; } framejit_complex128;\n#endif\n",
        ]
        if results:
            lines += [
                "/* Each array is new memory in C order. */",
                "\n".join(["typedef struct {", *members, f"}} {name}_results;\n"]),
                "/* Frees the arrays of a call that returned 0. */",
                f"void {name}_free({name}_results *results);\n",
            ]
        comment = "".join(
            f" * {note.replace('*/', '* /')}\n" for note in (*notes, *self.interface.notes)
        )
        lines += [
            f"/* Returns 0, or a status that {name}_error describes. It is thread-safe.",
            f" *\n{comment} */",
            f"{self.prototype()};\n",
            f"const char *{name}_error(int status);\n",
            "#ifdef __cplusplus\n}\n#endif\n#endif\n",
        ]
        return "\n".join(lines)

    def _bytes(self, type_: ArrayType) -> str:
        return f"({self.size(type_.size * type_.dtype.itemsize)})"

    def _checks(self) -> list[str]:
        lines = []
        bounded = dict(self.sizes)
        bounded |= {
            x.value: x.name for x in self.passed if x.value.is_scalar and x.value.dtype == np.int64
        }
        for symbol, text in bounded.items():
            lines += [f"int64_t {n} = {self.size(size)};" for n, size in self.implied if n == text]
            if symbol.low > -(2**63):
                lines.append(
                    f"if ({text} < {symbol.low} || {text} > {symbol.high}) return {_BAD_ARGUMENT};"
                )
        arrays = [each for each in self.passed if each.value.is_array]
        for k, a in enumerate(arrays):
            lines.append(f"if (!{a.name} && {self._bytes(a.value.array)}) return {_BAD_ARGUMENT};")
            for b in arrays[:k]:
                if a.written or b.written:
                    both = ", ".join(f"{x.name}, {self._bytes(x.value.array)}" for x in (a, b))
                    lines.append(f"if (overlap({both})) return {_BAD_ARGUMENT};")
        return lines

    def _cell(self, position: int, argument: Argument) -> list[str]:
        at, name = CELL_WORDS * position, argument.name
        if argument.value.is_scalar:
            return [f"memcpy(fj_cells + {at}, &{name}, sizeof {name});"]
        type_, lines = argument.value.array, []
        if argument.frozen is not None:
            data = _c_string(argument.frozen)
            lines.append(f"static _Alignas(64) const char {name}[] =\n{data};")
        sizes = [*type_.shape, *(stride * type_.dtype.itemsize for stride in type_.strides), 0]
        return [
            *lines,
            f"const int64_t fj_sizes{position}[] = {{{', '.join(map(self.size, sizes))}}};",
            f"Buffer fj_buffer{position} = {{.references = -1}};",
            f"fj_cells[{at}] = (intptr_t)&fj_buffer{position};",
            f"fj_cells[{at + 1}] = (intptr_t){name} + {argument.start};",
            f"fj_cells[{at + 2}] = (intptr_t)fj_sizes{position};",
            f"fj_cells[{at + 3}] = (intptr_t)(fj_sizes{position} + {type_.ndim});",
        ]

    def _result(self, member: str, dtype: DType, item: SiteItem) -> list[str]:
        target = f"results->{member}"
        if item.kind is ItemKind.CONSTANT:
            data = _c_string(np.asarray(item.detail, dtype).tobytes())
            return [f"memcpy(&{target}, {data}, sizeof {target});"]
        if item.kind < ItemKind.OBJECT:
            return [f"memcpy(&{target}, fj_site + {item.at}, sizeof {target});"]
        copy = f"new_copy(fj_site + {item.at}, {item.ndim}, {dtype.itemsize}, {target}.shape)"
        return [f"if (!({target}.data = {copy})) fj_status = {_OUT_OF_MEMORY};"]

    def _exit(self, index: int, site: Site, codes: dict[int, int]) -> list[str]:
        if site.target in codes:
            return [f"case {index}: fj_status = {codes[site.target]}; break;"]
        words = [f"{word}" for word in site.words]
        for position, at in enumerate(site.dynamic):
            words[at] = f"fj_words[{position}]"
        lines = [f"const int64_t fj_site[] = {{{', '.join([*words, '0'])}}};", "(void)fj_site;"]
        for (member, dtype, _), output in zip(self.interface.results, site.outputs, strict=True):
            lines += self._result(member, dtype, site.items[output])
        return [f"case {index}: {{", *(f"    {line}" for line in (*lines, "break;")), "}"]

    def source(self, tables: Tables, header: str, entry: str) -> str:
        name, interface = self.name, self.interface
        codes = {number: code for code, number in enumerate(interface.errors, len(_OWN_ERRORS))}
        threads = "thread_count()" if tables.is_threaded else "1"
        body = [
            *["memset(results, 0, sizeof *results);"] * bool(interface.results),
            *self._checks(),
            f"int64_t fj_cells[{CELL_WORDS * len(interface.arguments) + 1}] = {{0}};",
            f"int64_t fj_words[{tables.word_count + 1}];",
            f"Buffer *fj_slots[{tables.slot_count + 1}] = {{0}};",
            *(line for pair in enumerate(interface.arguments) for line in self._cell(*pair)),
            f"Context fj_context = {{.threads = {threads}, .fuel = FJ_FUEL}};",
            "int fj_status = 0;",
            f"switch ({entry}(&fj_context, fj_cells, fj_words, fj_slots, NULL)) {{",
            *(
                line
                for index, site in enumerate(tables.sites)
                for line in self._exit(index, site, codes)
            ),
            f"case FJ_STOPPED: fj_status = {_OUT_OF_MEMORY}; break;",
            f"default: fj_status = {_BAD_ARGUMENT};",
            "}",
            f"fj_release_all(&fj_context, fj_slots, {tables.slot_count});",
            *[f"if (fj_status) {name}_free(results);"] * bool(interface.results),
            "return fj_status;",
        ]
        messages = [*_OWN_ERRORS, *interface.errors.values()]
        texts = ", ".join(_c_string(message.encode()) for message in messages)
        functions = {
            self.prototype(): body,
            f"const char *{name}_error(int status)": [
                f"static const char *const texts[] = {{{texts}}};",
                f'return status >= 0 && status < {len(messages)} ? texts[status] : "unknown";',
            ],
        }
        if interface.results:
            frees = [
                f"free(results->{m}.data);" for m, _, rank in interface.results if rank is not None
            ]
            functions[f"void {name}_free({name}_results *results)"] = [
                *frees,
                "memset(results, 0, sizeof *results);",
            ]
        definitions = (
            f"FJ_EXPORT {head} {{\n" + textwrap.indent("\n".join(lines), "    ") + "\n}\n"
            for head, lines in functions.items()
        )
        declaration = (
            f"int32_t {entry}(Context *, const int64_t *, int64_t *, Buffer **, void *);\n"
        )
        return "\n".join([header, _SUPPORT, declaration, *definitions])


def _run_compiler(command: list[str]) -> None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    except OSError as error:
        reraise_interrupt(error)
        raise UsageError(
            f"Building a library needs a C compiler; set CC to one. ({error})"
        ) from None
    if done.returncode:
        raise UsageError(f"`{command[0]}` failed to build the library:\n{done.stderr[-2000:]}")


def build(
    lowered: Graph, interface: Interface, graph: Graph, path: Path, target: Target, fastmath: bool
) -> Path:
    """Write an object file, if the path ends in `.o`, or else a shared library, and its header.

    `graph` is the one before lowering, which the interface's values belong to.
    """
    if target.is_windows and path.suffix == ".o":
        raise UsageError("No linker for Windows merges object files. Build a `.dll` instead.")
    module, writer = ModuleText(), _CWrapper(interface, graph)
    tables = print_graph(lowered, module, target, fastmath)
    source, prefix = str(module), f"{interface.name}_"
    sources = [
        "os/memory.c",
        "os/thread_tuner.c",
        "os/pool.c",
        "os/launches.c",
        *["os/ordered.c"] * ("@fj_launch_in_order" in source),
        *["os/blas.c", "kernels/matmul.c", "kernels/products.c"] * ("@fj_matmul" in source),
        *["kernels/absorbing.c"] * ("@fj_matmul_absorbing" in source),
        *["kernels/byte_products.c"] * ("@fj_matmul_bytes" in source),
    ]
    headers = _SOURCES / "runtime.h", _SOURCES / "kernels/products.h", building.SOURCES / "system.h"
    declared = {name for each in headers for name in re.findall(r"\bfj_\w+", each.read_text())}
    renamed = [f"-D{name}={prefix}{name}" for name in sorted(declared)]
    code = re.sub(rf"@(fj_\w+|{ENTRY})\b", rf"@{prefix}\1", source)
    header = writer.header()
    with tempfile.TemporaryDirectory(prefix="framejit-") as name:
        folder = Path(name)
        (folder / "graph.o").write_bytes(toolchain.object_code(code, target))
        (folder / "entry.c").write_text(writer.source(tables, header, prefix + ENTRY), "utf-8")
        files = folder / "entry.c", folder / "graph.o", *(_SOURCES / each for each in sources)
        _run_compiler(
            building.command(
                files, path.absolute(), [f"-I{_SOURCES}", *renamed], path.suffix != ".o"
            )
        )
    header_path = path.with_name(f"{interface.name}.h")
    header_path.write_text(header, "utf-8")
    return header_path
