"""PTX from LLVM's own back end, so that no CUDA toolkit is needed.

Scalars and control flow are printed by the rules that the CPU's are, so both give the same bits.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from framejit import ir
from framejit.cache import files
from framejit.codegen_gpu.emitters.ptx_tensor import TensorOps
from framejit.codegen_gpu.hardware import VECTOR_BYTES, GpuTarget
from framejit.codegen_gpu.kernels import gpu_ops
from framejit.codegen_gpu.kernels.kernel import Kernel
from framejit.ir import DType, Value
from framejit.llvm import targets, toolchain
from framejit.llvm.branches import Branches, Receivers
from framejit.llvm.function_printer import FunctionPrinter, PrinterPart, rule
from framejit.llvm.registers import (
    INT32,
    INT64,
    Register,
    constant,
    from_memory,
    joined,
    memory_type,
    part_dtype,
    to_memory,
)
from framejit.llvm.scalars import Scalars
from framejit.llvm.writer import ModuleText

_TRIPLE = "nvptx64-nvidia-cuda"
_UINT32 = np.dtype(np.uint32)
_ORDER = 'syncscope("device") monotonic'
# One thread of each group adds to a counter, in amounts that total 2**31. So its top bit turns
# when the last has come, and the other bits are 0 again. A lone group needs no counter, and
# the last to come need not look at it again.
_GRID_BARRIER = """{
.reg .b32 grid_count, grid_step, grid_old, grid_new;
.reg .b64 grid_counter;
.reg .pred grid_skips, grid_first;
bar.sync 0;
mov.u32 grid_count, %nctaid.x;
mov.u32 grid_new, %tid.x;
setp.eq.u32 grid_skips, grid_count, 1;
setp.ne.or.u32 grid_skips, grid_new, 0, grid_skips;
@grid_skips bra grid_done;
mov.u32 grid_new, %ctaid.x;
setp.eq.u32 grid_first, grid_new, 0;
sub.u32 grid_step, 0x80000001, grid_count;
selp.u32 grid_step, grid_step, 1, grid_first;
cvta.to.global.u64 grid_counter, $0;
atom.add.acq_rel.gpu.global.u32 grid_old, [grid_counter], grid_step;
add.u32 grid_new, grid_old, grid_step;
xor.b32 grid_new, grid_new, grid_old;
setp.lt.s32 grid_skips, grid_new, 0;
@grid_skips bra grid_done;
grid_again: ld.relaxed.gpu.global.u32 grid_new, [grid_counter];
xor.b32 grid_new, grid_new, grid_old;
setp.lt.s32 grid_skips, grid_new, 0;
@!grid_skips bra grid_again;
ld.acquire.gpu.global.u32 grid_new, [grid_counter];
grid_done: barrier.sync 0;
}""".replace("\n", " ")


class _Nvptx(targets.Target):
    @property
    def converts_float16(self) -> bool:
        return True


def llvm_module(kernels: Sequence[Kernel], aligned: bool, fastmath: bool) -> str:
    module = ModuleText()
    for kernel in kernels:
        printer = FunctionPrinter(module, _Nvptx(_TRIPLE), fastmath)
        _GpuScalars(printer)
        _KernelOps(printer, kernel, aligned).define(Branches(printer, Receivers(printer)))
    return str(module)


def to_ptx(module: str, target: GpuTarget) -> str:
    version = "+ptx84" if target.has_wgmma else "+ptx78"
    machine = targets.Target(_TRIPLE, target.architecture or "sm_75", version)
    key = files.key_of(toolchain.version(), repr(machine), module)
    if (stored := files.read(key)) is not None:
        return stored.decode()
    text = toolchain.assembly(module, machine)
    files.write(key, text.encode())
    return text


class _GpuScalars(Scalars):
    def scalar(self, node: ir.Scalar) -> None:
        x, result = node.arguments[0], node.result
        if node.fn == "convert" and x.dtype.char in "fd" and result.dtype.kind in "iu":
            self.values[result] = self.to_integer(self.get(x), result.dtype)
        else:
            super().scalar(node)

    def to_integer(self, x: Register, dtype: DType) -> Register:
        """The GPU would saturate, but out of range NumPy on x86 gives the lowest int or long."""
        ops, bits = self.ops, 32 if dtype.itemsize < 4 or dtype == INT32 else 64
        limit = 2.0 ** (bits - (dtype != np.uint64))
        fits = ops.binary("fcmp olt", ops.apply("absolute", [x], x.dtype), limit)
        return ops.select(fits, ops.convert(x, dtype), constant(-(2 ** (bits - 1)), dtype))


class _KernelOps(PrinterPart):
    def __init__(self, printer: FunctionPrinter, kernel: Kernel, aligned: bool) -> None:
        super().__init__(printer)
        self.kernel, self.aligned = kernel, aligned
        self.pointers: dict[Value, str] = {}
        self.tensor_ops = TensorOps(printer, kernel, self.pointers)

    def define(self, branches: Branches) -> None:
        kernel, code, parameters = self.kernel, self.code, []
        for array in kernel.arrays:
            self.pointers[array] = code.name("array")
            promises = ["noalias"] * (array in kernel.unaliased)
            promises += ["readonly"] * (array not in kernel.written)
            parameters.append(" ".join(["ptr", *promises, self.pointers[array]]))
        for scalar in kernel.scalars:
            name, dtype, type_ = code.name("scalar"), scalar.dtype, memory_type(scalar.dtype)
            if dtype.kind == "c":
                type_ = f"[2 x {type_}]"
                parts = [code.value(f"extractvalue {type_} {name}, {k}") for k in range(2)]
                self.values[scalar] = joined(dtype, [Register(part_dtype(dtype), p) for p in parts])
            else:
                self.values[scalar] = from_memory(code, name, dtype)
            parameters.append(f"{type_} {name}")
        parameters += self.tensor_ops.parameters()
        after = branches.new_label(ir.Break, kernel.launch, [])
        self.printer.run(kernel.body.nodes)
        code.start(after.block)
        code.end("ret void")
        head = f'({", ".join(parameters)}) convergent nounwind "nvvm.maxntid"="{kernel.threads}"'
        head += self.tensor_ops.attributes()
        groups = kernel.sharing or kernel.occupancy or int(kernel.arena_bytes > 0)
        head += f' "nvvm.minctasm"="{groups}"' if groups else ""
        # The name is part of the text, or else two equal kernels would be defined once.
        body = f"{head}{code.body()} ; {kernel.name}"
        self.code.module.define(kernel.name, "define ptx_kernel void ", body, exact_name=True)

    def _special(self, register: str) -> Register:
        text = self.code.call("i32", f"llvm.nvvm.read.ptx.sreg.{register}.x", [])
        return self.ops.convert(Register(_UINT32, text), INT64)

    @rule(gpu_ops.ThreadId)
    def thread(self, node: gpu_ops.ThreadId) -> None:
        self.values[node.result] = self._special("tid")

    @rule(gpu_ops.GroupId)
    def group(self, node: gpu_ops.GroupId) -> None:
        self.values[node.result] = self._special("ctaid")

    @rule(gpu_ops.GroupCount)
    def group_count(self, node: gpu_ops.GroupCount) -> None:
        self.values[node.result] = self._special("nctaid")

    # Memory

    @rule(gpu_ops.ChooseArray)
    def choose_array(self, node: gpu_ops.ChooseArray) -> None:
        arms = ", ".join(f"ptr {self.pointers[x]}" for x in (node.chosen, node.otherwise))
        text = f"select {self.get(node.condition).typed}, {arms}"
        self.pointers[node.result] = self.code.value(text)

    @rule(gpu_ops.LocalBuffer)
    def local(self, node: gpu_ops.LocalBuffer) -> None:
        type_ = f"[{node.size} x i8]"
        if not node.shared:
            self.pointers[node.result] = self.code.stack(type_, VECTOR_BYTES)
            return
        name = f"{self.kernel.name}_shared_{len(self.pointers)}"
        text = f" = internal addrspace(3) global {type_} undef, align {VECTOR_BYTES} ; {name}"
        self.code.module.define(name, "", text, exact_name=True)
        self.pointers[node.result] = f"addrspacecast (ptr addrspace(3) @{name} to ptr)"

    def address(self, node: gpu_ops.KernelAccess) -> str:
        size = node.elements[0].dtype.itemsize
        return self.code.element(self.pointers[node.array], self.get(node.offset).text, size)

    def vector(self, node: gpu_ops.KernelAccess) -> tuple[str, str]:
        """The type of all the parts that an access moves, and its address with its alignment."""
        width, dtype = len(node.elements), node.elements[0].dtype
        part = part_dtype(dtype).itemsize
        count, alignment = width * dtype.itemsize // part, part * (width if self.aligned else 1)
        type_ = memory_type(dtype) if count == 1 else f"<{count} x {memory_type(dtype)}>"
        return type_, f"ptr {self.address(node)}, align {alignment}"

    @rule(gpu_ops.KernelLoad)
    def load(self, node: gpu_ops.KernelLoad) -> None:
        code, dtype, (type_, place) = self.code, node.results[0].dtype, self.vector(node)
        texts = [whole := code.value(f"load {type_}, {place}")]
        each = dtype.itemsize // part_dtype(dtype).itemsize
        if (count := each * len(node.results)) > 1:
            texts = [code.value(f"extractelement {type_} {whole}, i32 {k}") for k in range(count)]
        parts = [from_memory(code, text, part_dtype(dtype)) for text in texts]
        for k, result in enumerate(node.results):
            self.values[result] = joined(dtype, parts[k * each : (k + 1) * each])

    @rule(gpu_ops.KernelStore)
    def store(self, node: gpu_ops.KernelStore) -> None:
        code, (type_, place) = self.code, self.vector(node)
        parts = [to_memory(code, part) for arg in node.values for part in self.get(arg).parts]
        whole = parts[0] if len(parts) == 1 else f"{type_} poison"
        for k, part in enumerate(parts if len(parts) > 1 else ()):
            whole = f"{type_} {code.value(f'insertelement {whole}, {part}, i32 {k}')}"
        code.do(f"store {whole}, {place}")

    @rule(gpu_ops.AtomicUpdate)
    def atomic_update(self, node: gpu_ops.AtomicUpdate) -> None:
        x = self.get(node.value)
        operation = "max" if node.fn == "maximum" else "fadd" if x.dtype.kind == "f" else "add"
        text = f"atomicrmw {operation} ptr {self.address(node)}, {x.typed} {_ORDER}"
        self.values[node.result] = Register(x.dtype, self.code.value(text))

    @rule(gpu_ops.CompareAndSwap)
    def compare_and_swap(self, node: gpu_ops.CompareAndSwap) -> None:
        x = self.get(node.value)
        operands = f"ptr {self.address(node)}, {self.get(node.expected).typed}, {x.typed}"
        pair = self.code.value(f"cmpxchg {operands} {_ORDER} monotonic")
        old = self.code.value(f"extractvalue {{{x.type}, i1}} {pair}, 0")
        self.values[node.result] = Register(x.dtype, old)

    # Teamwork

    @rule(gpu_ops.Shuffle)
    def shuffle(self, node: gpu_ops.Shuffle) -> None:
        lane = self.ops.convert(self.get(node.lane), INT32)
        arguments = ["i32 -1", self.get(node.value).typed, lane.typed, "i32 31"]
        text = self.code.call("i32", "llvm.nvvm.shfl.sync.idx.i32", arguments, "convergent")
        self.values[node.result] = Register(_UINT32, text)

    @rule(gpu_ops.Ballot)
    def ballot(self, node: gpu_ops.Ballot) -> None:
        arguments = ["i32 -1", self.get(node.condition).typed]
        text = self.code.call("i32", "llvm.nvvm.vote.ballot.sync", arguments, "convergent")
        self.values[node.result] = Register(_UINT32, text)

    @rule(gpu_ops.Barrier)
    def barrier(self, node: gpu_ops.Barrier) -> None:
        name, operand = ("bar.warp.sync", -1) if node.wave else ("barrier.cta.sync.aligned.all", 0)
        self.code.call("void", f"llvm.nvvm.{name}", [f"i32 {operand}"], "convergent")

    @rule(gpu_ops.GridBarrier)
    def grid_barrier(self, node: gpu_ops.GridBarrier) -> None:
        text = f'asm sideeffect "{_GRID_BARRIER}", "l,~{{memory}}"(ptr {self.pointers[node.array]})'
        self.code.do(f"call void {text} convergent nounwind")
