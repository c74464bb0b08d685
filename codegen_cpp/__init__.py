"""The CPU back end: loop nests to vectorised, threaded LLVM code. See `docs/cpu.md`.

`vectorise/` plans each function, `llvm/` prints it, `framejit.llvm.toolchain` makes object files
of the text, and `host/` loads those. A stored graph needs only the last, so the rest are imported
when they are first used.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from framejit.codegen_cpp.host import loading
from framejit.codegen_cpp.host.loading import PendingGraph
from framejit.codegen_cpp.host.stored_graphs import StoredGraph, stored_graph
from framejit.ir import Graph
from framejit.llvm.targets import Target, named_target

__all__ = ["PendingGraph", "assembly", "compile_graph", "llvm_source", "prepare", "stored_graph"]


def prepare() -> None:
    """Say that a compile is sure to follow, so that LLVM can load on another thread meanwhile."""
    from framejit.llvm import toolchain

    toolchain.warm_up()


def compile_graph(
    lowered: Graph,
    *,
    fastmath: bool = False,
    observe: Callable[[str, str], None] | None = None,
    keep: StoredGraph | None = None,
    in_background: bool = False,
) -> Any:
    """A callable that takes the graph's inputs and returns `(exit, *values)`, or None.

    The caller's guards must already hold. `observe` is given the "llvm" and the "asm" text.
    The callable's `disk_hit` says whether its code came from the disk cache. `keep` stands for the
    graph that this one was lowered from, and will find the code next time.

    With `in_background` this does not wait for LLVM, and gives a `PendingGraph`.
    """
    from framejit.codegen_cpp.host.building import Build
    from framejit.codegen_cpp.llvm import entry
    from framejit.llvm import toolchain
    from framejit.llvm.splitting import SplitModule

    target = toolchain.host_target()
    build = Build(target)
    module = SplitModule(build.add, are_adjacent=target.is_x86 and not target.is_apple)
    tables = entry.print_graph(lowered, module, target, fastmath)
    module.flush()
    if observe is not None:
        observe("llvm", str(module))
        observe("asm", toolchain.assembly(str(module), target))
    if keep is not None:
        keep.save(build.keys, tables)  # It counts for nothing until all of the code is stored too.

    def load() -> Any:
        return loading.load_graph(build.objects(), tables, build.disk_hit)

    if not in_background:
        return load()
    build.leave_in_background()
    return PendingGraph(load, tables.kernel_count, build.disk_hit, build.is_done)


def _target(triple: str | None) -> Target:
    from framejit.llvm import toolchain

    return toolchain.host_target() if triple is None else named_target(triple)


def llvm_source(lowered: Graph, triple: str | None = None, *, fastmath: bool = False) -> str:
    """The LLVM IR that we emit, before LLVM's passes."""
    from framejit.codegen_cpp.llvm import entry
    from framejit.llvm.writer import ModuleText

    entry.print_graph(lowered, module := ModuleText(), _target(triple), fastmath)
    return str(module)


def assembly(lowered: Graph, triple: str | None = None, *, fastmath: bool = False) -> str:
    """The code for this machine, or for another: see `targets.named_target`."""
    from framejit.llvm import toolchain

    return toolchain.assembly(llvm_source(lowered, triple, fastmath=fastmath), _target(triple))
