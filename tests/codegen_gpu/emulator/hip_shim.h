// The names that hiprtc supplies, for g++.
#include "fibers.h"

#define __device__
#define __global__
#define __shared__ static
#define __launch_bounds__(threads)
struct Index { unsigned x; };
#define threadIdx Index{emulated_thread()}
#define blockIdx Index{emulated_group()}
#define __syncthreads() emulated_barrier(0)
#define __builtin_amdgcn_wave_barrier() emulated_wave_barrier(0)
#define __builtin_amdgcn_fence(order, scope)
#define __shfl(value, lane, width) emulated_shuffle(0, value, lane, 0)
#define __ballot(condition) emulated_ballot(0, condition)
#define __clzll __builtin_clzll
#define __popcll __builtin_popcountll
template <typename T> T atomicAdd(T* at, T x) { return fetch_and_store(at, *at + x); }
template <typename T> T atomicMax(T* at, T x) { return fetch_and_store(at, *at > x ? *at : x); }
template <typename T> T atomicCAS(T* at, T expected, T x) { return fetch_and_store(at, *at == expected ? x : *at); }

#define DECLARE(name, ...) \
    namespace single { using T = float; extern "C" T name##f(__VA_ARGS__); } using single::name##f; \
    namespace twice { using T = double; extern "C" T name(__VA_ARGS__); } using twice::name;
DECLARE(sqrt, T) DECLARE(fabs, T) DECLARE(floor, T) DECLARE(ceil, T) DECLARE(trunc, T)
DECLARE(rint, T) DECLARE(copysign, T, T) DECLARE(fma, T, T, T)

#define ENTER(name, count) \
    extern "C" void enter_##name(void** cells) { call(name, cells); } \
    extern "C" const int enter_##name##_count = count;
