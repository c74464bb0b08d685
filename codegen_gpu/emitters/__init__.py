"""Kernels as text: PTX through LLVM, and HIP and Metal through one C++ writer."""

from __future__ import annotations

from collections.abc import Sequence

from framejit.codegen_gpu.kernels.kernel import Kernel
from framejit.codegen_gpu.targets import Target


def emit(
    kernels: Sequence[Kernel], target: Target, aligned: bool = True, fastmath: bool = False
) -> str:
    """One module with all the kernels. Unless `aligned`, it takes arrays at any address."""
    if target.language == "ptx":
        from framejit.codegen_gpu.emitters import ptx

        return ptx.to_ptx(ptx.llvm_module(kernels, aligned, fastmath), target)
    from framejit.codegen_gpu.emitters import cpp, hip, metal

    dialect = hip.Hip(target.wave) if target.language == "hip" else metal.Metal()
    return cpp.module(kernels, dialect, aligned)
