"""HIP's dialect of C++, for AMD's GPUs. hiprtc supplies the built-in names without a header."""

from __future__ import annotations

from framejit.codegen_gpu.emitters.cpp_expressions import FLOAT_FUNCTIONS, type_of
from framejit.codegen_gpu.kernels.kernel import Kernel
from framejit.ir import Value

_PRELUDE = """\
#pragma clang fp contract(off)
#define FUNCTION static __device__ inline __attribute__((always_inline))
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;
typedef unsigned long long u64; typedef float f32; typedef double f64;
template <typename To, typename From> FUNCTION To as_type(From x) {
    union { From from; To to; } both = {x};
    return both.to;
}
FUNCTION int leading_zeros(u64 x) { return x ? __clzll(i64(x)) : 64; }
FUNCTION int count_ones(u64 x) { return __popcll(x); }
FUNCTION u32 shuffle(u32 x, int lane) { return __shfl(x, lane, WAVE); }
FUNCTION u64 lanes_where(bool x) { return __ballot(x); }
FUNCTION void wave_barrier() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}
template <typename T> FUNCTION T atomic_add_at(T* at, T x) { return atomicAdd(at, x); }
FUNCTION u32 atomic_shared_add_at(u32* at, u32 x) { return atomicAdd(at, x); }
template <typename T> FUNCTION T atomic_maximum_at(T* at, T x) { return atomicMax(at, x); }
template <typename T> FUNCTION T atomic_exchange_at(T* at, T x, T expected) {
    return atomicCAS(at, expected, x);
}
"""


class Hip:
    table = "static __device__ const"
    shared = "__shared__ "
    spaces = {"global": "", "shared": "", "private": ""}
    thread_id, group_id = "threadIdx.x", "blockIdx.x"
    barrier, wave_barrier = "__syncthreads();", "wave_barrier();"

    def __init__(self, wave: int) -> None:
        names = [
            f"#define {name}_{type_} {name}{suffix}\n"
            for name in FLOAT_FUNCTIONS.values()
            for type_, suffix in (("f32", "f"), ("f64", ""))
        ]
        self.prelude = f"#define WAVE {wave}\n{_PRELUDE}{''.join(names)}"

    def head(self, kernel: Kernel, names: dict[Value, str]) -> list[str]:
        parameters = [
            f"char* {'__restrict__ ' * (array in kernel.unaliased)}{names[array]}"
            for array in kernel.arrays
        ]
        parameters += [f"{type_of(scalar.dtype)} {names[scalar]}" for scalar in kernel.scalars]
        bounds = f"__launch_bounds__({kernel.threads})"
        return [f'extern "C" __global__ void {bounds} {kernel.name}({", ".join(parameters)}) {{']
