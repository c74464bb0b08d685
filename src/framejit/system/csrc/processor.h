/* What differs between x86-64 and Arm, outside the kernels that are written for each.
 *
 * <fenv.h> is not enough for the floating-point state. It has no name for flushing to zero, its
 * whole environment is slow to copy, and on x86-64 it visits the x87 unit, which no graph uses.
 */
#ifndef FRAMEJIT_PROCESSOR_H
#define FRAMEJIT_PROCESSOR_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* GCC and Clang have it on every 64-bit target, Windows included. Dividing one calls a library. */
typedef unsigned __int128 Wide;

#if defined(__x86_64__)
#include <cpuid.h>

enum { FJ_INVALID_FLAG = 1, FJ_DIVIDE_FLAG = 4, FJ_OVERFLOW_FLAG = 8 };
#define MXCSR_STATUS 0x3Fu

static inline uint32_t fj_float_status(void) { return __builtin_ia32_stmxcsr(); }
static inline void fj_set_float_status(uint32_t status) { __builtin_ia32_ldmxcsr(status); }

/* The x87 unit has a control word of its own, from which the C library reads the direction. */
static inline uint32_t fj_float_mode(void) {
    uint16_t x87;
    __asm__ volatile("fnstcw %0" : "=m"(x87));
    return (uint32_t)x87 << 16 | (fj_float_status() & 0xFFFF & ~MXCSR_STATUS);
}

static inline void fj_set_float_mode(uint32_t mode) {
    uint16_t x87 = (uint16_t)(mode >> 16);
    __asm__ volatile("fldcw %0" : : "m"(x87));
    fj_set_float_status((mode & 0xFFFF) | (fj_float_status() & MXCSR_STATUS));
}

static inline void fj_relax(void) { __builtin_ia32_pause(); }

/* Not `__builtin_cpu_supports`, which needs a library that not every compiler has everywhere. */
static inline int fj_find_vector_bytes(void) {
    enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xE6, NEEDED = bit_OSXSAVE | bit_AVX | bit_FMA };
    unsigned a, b, c, d, saved;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & NEEDED) != NEEDED) return 16;
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if ((saved & SAVES_YMM) != SAVES_YMM || !__get_cpuid_count(7, 0, &a, &b, &c, &d)) return 16;
    return !(b & bit_AVX2) ? 16 : b & bit_AVX512F && (saved & SAVES_ZMM) == SAVES_ZMM ? 64 : 32;
}

/* Intel's processors list their caches in leaf 4. Some have the wrong size in AMD's leaf. */
static inline int fj_find_level2_bytes(void) {
    unsigned a, b, c, d;
    for (unsigned cache = 0; cache < 8 && __get_cpuid_count(4, cache, &a, &b, &c, &d); cache++) {
        unsigned ways = (b >> 22) + 1, line = (b & 0xFFF) + 1, sets = c + 1;
        if (a & 0x1F && (a >> 5 & 7) == 2) return (int)(ways * line * sets);
    }
    return __get_cpuid(0x80000006, &a, &b, &c, &d) ? (int)(c >> 16 << 10) : 0;
}

#elif defined(__aarch64__)
enum { FJ_INVALID_FLAG = 1, FJ_DIVIDE_FLAG = 2, FJ_OVERFLOW_FLAG = 4 };

static inline uint32_t fj_float_status(void) {
    uint64_t status;
    __asm__ volatile("mrs %0, fpsr" : "=r"(status));
    return (uint32_t)status;
}

static inline void fj_set_float_status(uint32_t status) {
    __asm__ volatile("msr fpsr, %0" : : "r"((uint64_t)status));
}

static inline uint32_t fj_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return (uint32_t)mode;
}

static inline void fj_set_float_mode(uint32_t mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)mode));
}

/* `yield` takes no time on a core that runs one thread. */
static inline void fj_relax(void) { __asm__ volatile("isb"); }

static inline int fj_find_vector_bytes(void) { return 16; }
/* Only the system may read it. */
static inline int fj_find_level2_bytes(void) { return 512 << 10; }

#else
#error "framejit's native part is for x86-64 and 64-bit Arm"
#endif

/* The widest vectors that can be used. On x86-64, 32 stands for AVX2 with FMA. */
static inline int fj_vector_bytes(void) {
    static _Atomic int known;
    int bytes = atomic_load_explicit(&known, memory_order_relaxed);
    return bytes ? bytes : (known = fj_find_vector_bytes());
}

/* The size of a core's level-2 cache, within what is likely. It may steer only speed. */
static inline int fj_level2_bytes(void) {
    enum { LEAST = 256 << 10, MOST = 2 << 20 };
    static _Atomic int known;
    int bytes = atomic_load_explicit(&known, memory_order_relaxed);
    if (bytes) return bytes;
    bytes = fj_find_level2_bytes();
    return known = bytes < LEAST ? LEAST : bytes > MOST ? MOST : bytes;
}

/* The status flags that `framejit.float_errors` looks at after a run. */
enum { FJ_ERROR_FLAGS = FJ_INVALID_FLAG | FJ_DIVIDE_FLAG | FJ_OVERFLOW_FLAG };

static inline uint32_t fj_float_errors(void) { return fj_float_status() & FJ_ERROR_FLAGS; }

/* Gives those that were raised before. */
static inline uint32_t fj_set_float_errors(uint32_t errors) {
    uint32_t status = fj_float_status(), before = status & FJ_ERROR_FLAGS;
    if (before != errors) fj_set_float_status(status - before + errors);
    return before;
}

#endif
