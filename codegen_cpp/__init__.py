"""The CPU back end: loop nests to vectorised, threaded LLVM code. See `docs/cpu.md`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from framejit.codegen_cpp import _runtime, cache, host, jit, process
from framejit.codegen_cpp.targets import Target, named_target
from framejit.ir import Graph
from framejit.options import config

__all__ = ["assembly", "compile_graph", "llvm_source"]


def compile_graph(
    lowered: Graph, *, fastmath: bool = False, observe: Callable[[str, str], None] | None = None
) -> Any:
    """A callable that takes the graph's inputs and returns `(exit, *values)`, or None.

    The caller's guards must already hold. `observe` is given the "llvm" and the "asm" text.
    The callable's `disk_hit` says whether its code came from the disk cache.
    """
    process.configure()
    target = jit.host_target()
    program = host.emit_program(lowered, target, fastmath)
    if observe is not None:
        observe("llvm", program.source)
        observe("asm", jit.assembly(program.source, target))
    key = cache.key_of(jit.version(), repr(target), program.source)
    code = stored = cache.read(key) if config.cache else None
    if code is None:
        code = jit.object_code(program.source, target)
        if config.cache:
            cache.write(key, code)
    addresses = {name: function.address for name, function in program.imports.items()}
    address, library = jit.load(code, host.ENTRY, addresses)
    compiled = _runtime.CompiledGraph(
        address,
        (library, program.imports),
        program.inputs.packed(),
        tuple(site.packed() for site in program.sites),
        tuple(program.constants),
        program.word_count,
        program.slot_count,
        program.is_threaded,
    )
    compiled.disk_hit = stored is not None
    return compiled


def _target(triple: str | None) -> Target:
    return jit.host_target() if triple is None else named_target(triple)


def llvm_source(lowered: Graph, triple: str | None = None, *, fastmath: bool = False) -> str:
    """The LLVM IR that we emit, before LLVM's passes."""
    return host.emit_program(lowered, _target(triple), fastmath).source


def assembly(lowered: Graph, triple: str | None = None, *, fastmath: bool = False) -> str:
    """The code for this machine, or for another: see `targets.named_target`."""
    return jit.assembly(llvm_source(lowered, triple, fastmath=fastmath), _target(triple))
