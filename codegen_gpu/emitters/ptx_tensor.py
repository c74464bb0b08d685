"""The ops of `tensor_ops.py` as inline PTX, since LLVM has no intrinsic for `wgmma`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from framejit.codegen_gpu.kernels import tensor_ops as ops
from framejit.codegen_gpu.kernels.kernel import Kernel
from framejit.ir import DType, Value
from framejit.llvm.function_printer import FunctionPrinter, PrinterPart, rule
from framejit.llvm.registers import INT32, INT64, Register, llvm_type

MAP_BYTES = 128
_ARENA = "ptr addrspace(3) @arena"
_CONSTRAINTS = {"i16": "h", "i32": "r", "i64": "l", "float": "f"}
_SWIZZLE_CODES = {128: 1, 64: 2, 32: 3}


def _listed(first: int, count: int) -> str:
    return ", ".join(f"${k}" for k in range(first, first + count))


def _types(left: DType, right: DType) -> tuple[str, str]:
    """The names of a product's sums, and of its operands."""
    names = ".".join(ops.OPERAND_TYPES[dtype.name] for dtype in (left, right))
    return "s32" if left.kind in "iu" else "f32", names


class TensorOps(PrinterPart):
    def __init__(
        self, printer: FunctionPrinter, kernel: Kernel, pointers: dict[Value, str]
    ) -> None:
        super().__init__(printer)
        self.kernel, self.pointers = kernel, pointers
        self.is_hopper = any(isinstance(node, ops.OfHopper) for node in kernel.body.walk())

    def parameters(self) -> list[str]:
        """All the tensor maps are one parameter, whose own address the copies take."""
        size = MAP_BYTES * len(self.kernel.maps)
        return [f'ptr byval([{size} x i8]) align 64 "nvvm.grid_constant" %maps'] if size else []

    def attributes(self) -> str:
        cluster = self.kernel.cluster
        return f' "nvvm.cluster_dim"="{cluster},1,1"' * (cluster > 1)

    def assemble(
        self,
        text: str,
        operands: Sequence[Register] = (),
        results: Sequence[DType] = (),
        tied: Sequence[Value] = (),
        is_pure: bool = False,
    ) -> list[Register]:
        """The text numbers the results, and then the operands. The results start as the `tied`."""
        types = list(map(llvm_type, results))
        constraints = [f"={_CONSTRAINTS[type_]}" for type_ in types]
        constraints += [_CONSTRAINTS[operand.type] for operand in operands]
        constraints += [*map(str, range(len(tied))), *["~{memory}"] * (not is_pure)]
        whole = f"{{{', '.join(types)}}}" if len(types) > 1 else "".join(types) or "void"
        passed = ", ".join(operand.typed for operand in (*operands, *map(self.get, tied)))
        effect, traits = ("", "memory(none)") if is_pure else ("sideeffect ", "convergent")
        call = f'call {whole} asm {effect}"{text}", "{",".join(constraints)}"({passed})'
        call += f" {traits} nounwind"
        if not types:
            self.code.do(call)
            return []
        names = [name := self.code.value(call)]
        if len(types) > 1:
            names = [
                self.code.value(f"extractvalue {whole} {name}, {k}") for k in range(len(types))
            ]
        return list(map(Register, results, names))

    def define(
        self,
        node: ops.TensorOp,
        text: str,
        operands: Sequence[Register],
        tied: Sequence[Value] = (),
    ) -> None:
        dtypes = [result.dtype for result in node.results]
        is_pure = isinstance(node, (ops.PackPair, ops.FastExp2, ops.FastMaximum, ops.FastDivide))
        found = self.assemble(text, operands, dtypes, tied, is_pure)
        self.values.update(zip(node.results, found, strict=True))

    def word(self, value: Value) -> Register:
        return self.ops.convert(self.get(value), INT32)

    def shared(self, offset: Value) -> Register:
        start = Register(INT32, self.code.pure(f"ptrtoint {_ARENA} to i32"))
        return self.ops.binary("add", start, self.word(offset))

    def address(self, pointer: str, offset: object) -> Register:
        moved = self.code.element(pointer, offset, 1)
        return Register(INT64, self.code.pure(f"ptrtoint ptr {moved} to i64"))

    @rule(ops.SharedArena)
    def arena(self, node: ops.SharedArena) -> None:
        text = f" = external addrspace(3) global [0 x i8], align {ops.ARENA_ALIGNMENT}"
        self.code.module.define("arena", "", text, exact_name=True)
        self.pointers[node.result] = self.code.value(f"addrspacecast {_ARENA} to ptr")

    # Barriers

    @rule(ops.MbarrierInit)
    def mbarrier_init(self, node: ops.MbarrierInit) -> None:
        self.assemble(
            f"mbarrier.init.shared.b64 [$0], {node.arrivals};", [self.shared(node.offset)]
        )

    @rule(ops.MbarrierArrive)
    def mbarrier_arrive(self, node: ops.MbarrierArrive) -> None:
        self.assemble("mbarrier.arrive.shared.b64 _, [$0];", [self.shared(node.offset)])

    @rule(ops.MbarrierArriveAt)
    def mbarrier_arrive_at(self, node: ops.MbarrierArriveAt) -> None:
        operands = [self.shared(node.offset), self.word(node.member)]
        theirs = self.assemble("mapa.shared::cluster.u32 $0, $1, $2;", operands, [INT32])
        self.assemble("mbarrier.arrive.shared::cluster.b64 _, [$0];", theirs)

    @rule(ops.MbarrierExpect)
    def mbarrier_expect(self, node: ops.MbarrierExpect) -> None:
        text = f"mbarrier.expect_tx.relaxed.cta.shared.b64 [$0], {node.size};"
        self.assemble(text, [self.shared(node.offset)])

    @rule(ops.MbarrierArriveAfterCopies)
    def mbarrier_arrive_after_copies(self, node: ops.MbarrierArriveAfterCopies) -> None:
        self.assemble("cp.async.mbarrier.arrive.noinc.shared.b64 [$0];", [self.shared(node.offset)])

    @rule(ops.MbarrierWait)
    def mbarrier_wait(self, node: ops.MbarrierWait) -> None:
        test = f"mbarrier.{'try' if self.is_hopper else 'test'}_wait.parity.shared.b64"
        text = f"{{ .reg .pred ended; again: {test} ended, [$0], $1; @!ended bra again; }}"
        self.assemble(text, [self.shared(node.offset), self.word(node.parity)])

    @rule(ops.NamedBarrier)
    def named_barrier(self, node: ops.NamedBarrier) -> None:
        text = f"bar.{'sync' if node.waits else 'arrive'} $0, {node.threads};"
        self.assemble(text, [self.word(node.number)])

    @rule(ops.ClusterBarrier)
    def cluster_barrier(self, node: ops.ClusterBarrier) -> None:
        self.assemble("barrier.cluster.arrive;")
        self.assemble("barrier.cluster.wait;")

    @rule(ops.ProxyFence)
    def proxy_fence(self, node: ops.ProxyFence) -> None:
        self.assemble("fence.proxy.async.shared::cta;")

    @rule(ops.SetRegisters)
    def set_registers(self, node: ops.SetRegisters) -> None:
        self.assemble(f"setmaxnreg.{'inc' if node.grows else 'dec'}.sync.aligned.u32 {node.count};")

    # Copies

    @rule(ops.AsyncCopy)
    def async_copy(self, node: ops.AsyncCopy) -> None:
        source = self.address(self.pointers[node.source], self.get(node.start).text)
        operands = [self.shared(node.offset), source, self.word(node.size)]
        self.assemble("cp.async.cg.shared.global [$0], [$1], 16, $2;", operands)

    def box_of(self, node: ops.TensorLoad | ops.TensorStore) -> list[Register]:
        """Its map's address, and its corner with the fastest axis first."""
        place = MAP_BYTES * self.kernel.maps.index((node.array, node.map))
        return [self.address("%maps", place), *map(self.word, reversed(node.corner))]

    @rule(ops.TensorLoad)
    def tensor_load(self, node: ops.TensorLoad) -> None:
        rank = len(node.corner)
        name = f"cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes"
        operands = [self.shared(node.offset), self.shared(node.mbarrier), *self.box_of(node)]
        places = f"[$0], [$2, {{{_listed(3, rank)}}}], [$1]"
        if node.members > 1:
            name, places = f"{name}.multicast::cluster", f"{places}, ${len(operands)}"
            operands.append(Register(np.dtype(np.uint16), str(2**node.members - 1)))
        self.assemble(f"{name} {places};", operands)

    @rule(ops.TensorStore)
    def tensor_store(self, node: ops.TensorStore) -> None:
        rank = len(node.corner)
        name = f"cp.async.bulk.tensor.{rank}d.global.shared::cta.bulk_group"
        operands = [self.shared(node.offset), *self.box_of(node)]
        self.assemble(f"{name} [$1, {{{_listed(2, rank)}}}], [$0];", operands)

    @rule(ops.StoresCommit)
    def stores_commit(self, node: ops.StoresCommit) -> None:
        self.assemble("cp.async.bulk.commit_group;")

    @rule(ops.StoresWait)
    def stores_wait(self, node: ops.StoresWait) -> None:
        self.assemble(f"cp.async.bulk.wait_group.read {node.pending};")

    # Products

    @rule(ops.LoadMatrices)
    def load_matrices(self, node: ops.LoadMatrices) -> None:
        name = f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * node.transposed}.shared.b16"
        self.define(node, f"{name} {{{_listed(0, 4)}}}, [$4];", [self.shared(node.offset)])

    @rule(ops.WarpMma)
    def warp_mma(self, node: ops.WarpMma) -> None:
        (total, names), terms = _types(node.left, node.right), ops.STEP_BYTES // node.left.itemsize
        lists = ", ".join(f"{{{_listed(*run)}}}" for run in ((0, 4), (4, 4), (8, 2), (10, 4)))
        text = f"mma.sync.aligned.m16n8k{terms}.row.col.{total}.{names}.{total} {lists};"
        self.define(node, text, list(map(self.get, node.registers)))

    def descriptor(self, offset: Value, place: ops.Descriptor) -> Register:
        """Addresses count 16 bytes, and leave out the bits that tell a cluster's groups apart."""
        binary = self.ops.binary
        start = binary("and", binary("lshr", self.shared(offset), 4), 0x3FFF)
        leading = place.panel_bytes // 16 if place.lines_are_terms else 1
        low = binary("add", start, place.start // 16 + (leading << 16))
        high = 8 * place.swizzle // 16 | _SWIZZLE_CODES[place.swizzle] << 30
        return binary("or", self.ops.cast("zext", low, INT64), high << 32)

    @rule(ops.WarpgroupMma)
    def warpgroup_mma(self, node: ops.WarpgroupMma) -> None:
        count, size = len(node.results), node.left.itemsize
        operands = [self.descriptor(node.right_offset, node.right_at)]
        if node.left_at:
            operands.append(self.descriptor(node.left_operands[0], node.left_at))
            left = f"${count + 1}"
        else:
            operands += map(self.get, node.left_operands)
            left = f"{{{_listed(count + 1, 4)}}}"
        options = [int(bool(node.sums))]
        options += [1, 1] * (node.left.kind not in "iu")  # the operands' signs
        options += [
            int(x.lines_are_terms) for x in (node.left_at, node.right_at) if x and size == 2
        ]
        shape = f"m64n{2 * count}k{ops.STEP_BYTES // size}"
        name = ".".join(["wgmma.mma_async.sync.aligned", shape, *_types(node.left, node.right)])
        listed = ", ".join([f"{{{_listed(0, count)}}}", left, f"${count}", *map(str, options)])
        self.define(node, f"{name} {listed};", operands, node.sums)

    @rule(ops.WarpgroupFence)
    def warpgroup_fence(self, node: ops.WarpgroupFence) -> None:
        self.define(node, "wgmma.fence.sync.aligned;", [], node.registers)

    @rule(ops.WarpgroupCommit)
    def warpgroup_commit(self, node: ops.WarpgroupCommit) -> None:
        self.assemble("wgmma.commit_group.sync.aligned;")

    @rule(ops.WarpgroupWait)
    def warpgroup_wait(self, node: ops.WarpgroupWait) -> None:
        self.define(node, f"wgmma.wait_group.sync.aligned {node.pending};", [], node.registers)

    @rule(ops.PackPair)
    def pack_pair(self, node: ops.PackPair) -> None:
        text = f"cvt.rn.{ops.OPERAND_TYPES[node.dtype.name]}x2.f32 $0, $1, $2;"
        self.define(node, text, [self.get(node.high), self.get(node.low)])

    @rule(ops.FastExp2)
    def fast_exp2(self, node: ops.FastExp2) -> None:
        self.define(node, "ex2.approx.ftz.f32 $0, $1;", [self.get(node.power)])

    @rule(ops.FastMaximum)
    def fast_maximum(self, node: ops.FastMaximum) -> None:
        self.define(node, "max.f32 $0, $1, $2;", [self.get(node.left), self.get(node.right)])

    @rule(ops.FastDivide)
    def fast_divide(self, node: ops.FastDivide) -> None:
        name = "div.approx.ftz.f32" if node.flushes else "div.full.f32"
        self.define(node, f"{name} $0, $1, $2;", [self.get(node.left), self.get(node.right)])
