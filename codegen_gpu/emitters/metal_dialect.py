"""The Metal Shading Language, for Apple's GPUs. It has no float64."""

from __future__ import annotations

from framejit.codegen_gpu.emitters.cpp_expressions import FLOAT_FUNCTIONS, type_of
from framejit.codegen_gpu.hardware import CELL_BYTES
from framejit.codegen_gpu.kernels.kernel import Kernel
from framejit.ir import Value

BUFFER_SLOTS = 31

_PRELUDE = """\
#include <metal_stdlib>
#pragma METAL fp contract(off)
using namespace metal;
#define FUNCTION static inline __attribute__((always_inline))
typedef int8_t i8; typedef int16_t i16; typedef int32_t i32; typedef int64_t i64;
typedef uint8_t u8; typedef uint16_t u16; typedef uint32_t u32; typedef uint64_t u64;
typedef float f32;
FUNCTION int leading_zeros(u64 x) { return int(x >> 32 ? clz(u32(x >> 32)) : 32 + clz(u32(x))); }
FUNCTION int count_ones(u64 x) { return int(popcount(u32(x >> 32)) + popcount(u32(x))); }
FUNCTION u32 shuffle(u32 x, int lane) { return simd_shuffle(x, u16(lane)); }
FUNCTION u64 lanes_where(bool x) { return u64(simd_vote::vote_t(simd_ballot(x))); }
FUNCTION u32 atomic_add_at(device u32* at, u32 x) {
    return atomic_fetch_add_explicit((device atomic_uint*)at, x, memory_order_relaxed);
}
FUNCTION u32 atomic_shared_add_at(threadgroup u32* at, u32 x) {
    return atomic_fetch_add_explicit((threadgroup atomic_uint*)at, x, memory_order_relaxed);
}
FUNCTION u32 atomic_maximum_at(device u32* at, u32 x) {
    return atomic_fetch_max_explicit((device atomic_uint*)at, x, memory_order_relaxed);
}
FUNCTION u32 atomic_exchange_at(device u32* at, u32 x, u32 expected) {
    u32 found = expected;
    while (!atomic_compare_exchange_weak_explicit((device atomic_uint*)at, &found, x,
                                                  memory_order_relaxed, memory_order_relaxed)
           && found == expected) {}
    return found;
}
"""
_FENCES = "mem_flags::mem_device | mem_flags::mem_threadgroup"


def own_slots(kernel: Kernel) -> int:
    """How many scalars are arguments of their own. The rest share the last slot, a cell each."""
    room = BUFFER_SLOTS - len(kernel.arrays)
    return len(kernel.scalars) if len(kernel.scalars) <= room else room - 1


class Metal:
    prelude = _PRELUDE + "".join(
        f"#define {name}_f32 {'precise::' * (name == 'sqrt')}{name}\n"
        for name in FLOAT_FUNCTIONS.values()
    )
    table = "constant"
    shared = "threadgroup "
    spaces = {"global": "device ", "shared": "threadgroup ", "private": "thread "}
    thread_id, group_id = "thread_number", "group_number"
    barrier, wave_barrier = f"threadgroup_barrier({_FENCES});", f"simdgroup_barrier({_FENCES});"

    def head(self, kernel: Kernel, names: dict[Value, str]) -> list[str]:
        own, rest = kernel.scalars[: own_slots(kernel)], kernel.scalars[own_slots(kernel) :]
        buffers = [f"device char* {names[array]}" for array in kernel.arrays]
        buffers += [f"constant {type_of(scalar.dtype)}& {names[scalar]}" for scalar in own]
        buffers += ["constant char* cells"] * bool(rest)
        parameters = [f"{text} [[buffer({slot})]]" for slot, text in enumerate(buffers)]
        parameters.append("uint thread_number [[thread_position_in_threadgroup]]")
        parameters.append("uint group_number [[threadgroup_position_in_grid]]")
        lines = [f"[[max_total_threads_per_threadgroup({kernel.threads})]]"]
        lines.append(f"kernel void {kernel.name}(\n    " + ",\n    ".join(parameters) + ") {")
        for k, scalar in enumerate(rest):
            type_ = type_of(scalar.dtype)
            place = f"*(constant {type_}*)(cells + {k * CELL_BYTES})"
            lines.append(f"    const {type_} {names[scalar]} = {place};")
        return lines
