"""The verifier's rules for a graph with launches: what may be in a kernel, and the ops' types."""

from __future__ import annotations

import functools
import types
import typing
from collections.abc import Iterable

from framejit import ir
from framejit.codegen_gpu.hardware import GROUP_THREADS, VECTOR_BYTES
from framejit.codegen_gpu.kernels import gpu_ops, tensor_ops, tensor_verifier
from framejit.ir import Graph, Node, ScalarType, Stage, Value
from framejit.ir.dataflow import contains, ways_out
from framejit.ir.verifier import Verifier

_CONTROL = ir.Block, ir.If, ir.SerialLoop, ir.Jump, ir.Unreachable
_types_of = functools.cache(typing.get_type_hints)


class LaunchVerifier(Verifier):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, Stage.LAUNCHES)

    def check_declared(self, node: Node) -> None:
        super().check_declared(node)
        if any(isinstance(outer, gpu_ops.Launch) for outer in self.enclosing):
            allowed = isinstance(node, (gpu_ops.InKernel, *gpu_ops.ARITHMETIC, *_CONTROL))
            self.require(allowed, "the op has no place in a kernel")
        else:
            self.require(not isinstance(node, gpu_ops.InKernel), "the op is outside a kernel")
        for name, value in node.attrs.items() if node.stages is Stage.LAUNCHES else ():
            type_ = _types_of(type(node))[name]  # type: ignore[arg-type]
            cls, choices = typing.get_origin(type_) or type_, typing.get_args(type_)
            cls = choices if cls in (typing.Union, types.UnionType) else cls
            fits = value in choices if cls is typing.Literal else isinstance(value, cls)
            self.require(fits, f"`{name}` is not a {type_}")
        if isinstance(node, tensor_ops.TensorOp):
            (launch,) = (outer for outer in self.enclosing if isinstance(outer, gpu_ops.Launch))
            for demand in tensor_verifier.demands(node, launch):
                self.require(*demand)

    def scalars(self, values: Iterable[Value], dtype: object) -> None:
        fit = all(isinstance(v.type, ScalarType) and v.dtype == dtype for v in values)
        self.require(fit, f"a value is not a scalar of {dtype}")

    def roots(self, *arrays: Value) -> None:
        self.require(all(x.is_array and x.root is x for x in arrays), "an array is not a root")

    def check_launch(self, node: gpu_ops.Launch) -> None:
        self.scalars([node.groups, node.misaligned, *node.described], "int64")
        most = 4 * tensor_ops.WARPGROUP if contains(node, tensor_ops.SharedArena) else GROUP_THREADS
        self.require(0 < node.threads <= most, "bad number of threads")
        self.require(not node.results and not ways_out(node), "something leaves a kernel")

    def check_gemm(self, node: gpu_ops.Gemm) -> None:
        self.roots(node.array, node.left, node.right)
        self.scalars((x for x in node.args if x not in (*node.reads, node.array)), "int64")
        self.require(len(node.reads) == 2, "a size is an array")

    def check_misalignment(self, node: gpu_ops.Misalignment) -> None:
        self.roots(node.array)
        self.scalars([node.result], "int64")

    def check_either_array(self, node: gpu_ops.EitherArray) -> None:
        self.roots(node.then, node.otherwise)
        self.scalars([node.condition], "bool")

    def check_vendor_call(self, node: gpu_ops.VendorCall) -> None:
        self.roots(*node.reads)
        self.scalars([*node.args[len(node.reads) :], *node.results], "int64")

    def check_ballot(self, node: gpu_ops.Ballot) -> None:
        self.scalars([node.condition], "bool")
        self.require(node.result.dtype in ("uint32", "uint64"), "not a bit for each lane")

    def check_thread_id(self, node: gpu_ops.ThreadId | gpu_ops.GroupId) -> None:
        self.scalars([node.result], "int64")

    check_group_id = check_group_count = check_thread_id

    def check_grid_barrier(self, node: gpu_ops.GridBarrier) -> None:
        self.roots(node.array)
        launches = (outer for outer in self.enclosing if isinstance(outer, gpu_ops.Launch))
        self.require(next(launches).sharing, "the groups may not all be running")

    def check_choose_array(self, node: gpu_ops.ChooseArray) -> None:
        self.scalars([node.condition], "bool")
        self.roots(node.chosen, node.otherwise, node.result)

    def check_local_buffer(self, node: gpu_ops.LocalBuffer) -> None:
        size = node.result.array.size if node.result.dtype == "uint8" else None
        self.require(isinstance(size, int) and size % VECTOR_BYTES == 0, "not whole vectors")

    def check_kernel_load(self, node: gpu_ops.KernelAccess) -> None:
        self.roots(node.array)
        self.scalars([node.offset], "int64")
        self.require(len(node.elements).bit_count() == 1, "the width is not a power of two")
        dtype = node.elements[0].dtype
        self.scalars(node.elements, dtype)
        self.require(len(node.elements) * dtype.itemsize <= VECTOR_BYTES, "wider than a vector")

    check_kernel_store = check_kernel_load

    def check_atomic_update(self, node: gpu_ops.Atomic) -> None:
        self.check_kernel_load(node)
        self.scalars([node.value], dtype := node.result.dtype)
        kinds = "iuf" if isinstance(node, gpu_ops.AtomicUpdate) and node.fn == "add" else "iu"
        self.require(dtype.kind in kinds and dtype.itemsize >= 4, f"no such atomic on {dtype}")

    def check_compare_and_swap(self, node: gpu_ops.CompareAndSwap) -> None:
        self.check_atomic_update(node)
        self.scalars([node.expected], node.value.dtype)

    def check_shuffle(self, node: gpu_ops.Shuffle) -> None:
        self.scalars([node.value, node.result], "uint32")
        self.scalars([node.lane], "int64")
