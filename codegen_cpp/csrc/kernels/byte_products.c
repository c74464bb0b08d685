/* Products of 8-bit integers with 32-bit sums, by the best instruction that the processor has.
 *
 * Every kernel gives the same, exact result. `pmaddubsw` is not used, since it saturates. Nor is
 * AMX, for which a process has to enlarge the signal frames of all its threads.
 */
#include <string.h>

#include "product_blocks.h"

#define T uint32_t
#define HAS_TERMS

/* An operand is what is packed plus its move. It `flips` if its top bits have to be changed. */
typedef struct {
    T a, b;
    int flips_a, flips_b;
} Moves;

static inline Moves moves_for(int signs, int group, int wants_signed_b) {
    int a = !!(signs & FJ_A_IS_SIGNED), b = !!(signs & FJ_B_IS_SIGNED);
    if (group == 2) return (Moves){0, 0, a, b};
    return (Moves){128u * (T)!a, 128u * (T)(wants_signed_b - b), !a, b != wants_signed_b};
}

static inline uint32_t four_bytes(const uint8_t *from) {
    uint32_t bytes;
    memcpy(&bytes, from, 4);
    return bytes;
}

#if defined(__x86_64__)
#define SIGNED_B 0
#define WIDENED_8(from) _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)(from)))
#define WIDENED_16(from) _mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)(from)))

#define NAME(name) name##_baseline
#define TARGET
#define LANES 4
#define VECTORS 2
#define GROUP 2
#define DOT(x, y, sum) (sum + (Vector)_mm_madd_epi16((__m128i)(x), (__m128i)(y)))
#define WIDENED(from)                                                                              \
    _mm_unpacklo_epi16(_mm_unpacklo_epi8(_mm_cvtsi32_si128((int)four_bytes(from)), (__m128i){0}),  \
                       (__m128i){0})
#include "byte_kernel.h"

#define NAME(name) name##_avx2
#define TARGET __attribute__((target("avx2")))
#define LANES 8
#define VECTORS 2
#define GROUP 2
#define DOT(x, y, sum) (sum + (Vector)_mm256_madd_epi16((__m256i)(x), (__m256i)(y)))
#define WIDENED WIDENED_8
#include "byte_kernel.h"

#define NAME(name) name##_avx512
#define TARGET __attribute__((target("avx512f,avx512bw")))
#define LANES 16
#define VECTORS 4
#define GROUP 2
#define DOT(x, y, sum) (sum + (Vector)_mm512_madd_epi16((__m512i)(x), (__m512i)(y)))
#define WIDENED WIDENED_16
#include "byte_kernel.h"

/* Given the intrinsics, GCC copies each sum to another register and back. */
#define IN_PLACE(instruction, registers, x, y, sum)                                                \
    __extension__({                                                                                \
        Vector total = sum;                                                                        \
        __asm__(instruction " %1, %2, %0" : "+" registers(total) : registers(x), registers(y));    \
        total;                                                                                     \
    })

#if defined(__clang__) ? __clang_major__ >= 14 : __GNUC__ >= 11
#define HAS_AVX_VNNI
#define NAME(name) name##_avx_vnni
#define TARGET __attribute__((target("avx2,avxvnni")))
#define LANES 8
#define VECTORS 2
#define GROUP 4
#define DOT(x, y, sum) IN_PLACE("%{vex%} vpdpbusd", "x", x, y, sum)
#define WIDENED WIDENED_8
#include "byte_kernel.h"
#endif

#define NAME(name) name##_avx512_vnni
#define TARGET __attribute__((target("avx512f,avx512bw,avx512vnni")))
#define LANES 16
#define VECTORS 4
#define GROUP 4
#define DOT(x, y, sum) IN_PLACE("vpdpbusd", "v", x, y, sum)
#define WIDENED WIDENED_16
#include "byte_kernel.h"

/* The kernels that this processor can run, from the slowest. Gives their number. */
static int usable_kernels(ProductKernel *kernels) {
    enum { AVX512_BW = 1 << 30, AVX512_VNNI = 1 << 11, AVX_VNNI = 1 << 4 };
    unsigned more = 0, b = 0, c = 0, later = 0, unused;
    int count = 0, bytes = fj_vector_bytes();
    __get_cpuid_count(7, 0, &more, &b, &c, &unused);
    if (more) __get_cpuid_count(7, 1, &later, &unused, &unused, &unused);
    kernels[count++] = matrices_baseline;
    if (bytes >= 32) kernels[count++] = matrices_avx2;
    if (bytes == 64 && b & AVX512_BW) kernels[count++] = matrices_avx512;
#ifdef HAS_AVX_VNNI
    if (bytes >= 32 && later & AVX_VNNI) kernels[count++] = matrices_avx_vnni;
#endif
    if (bytes == 64 && b & AVX512_BW && c & AVX512_VNNI) kernels[count++] = matrices_avx512_vnni;
    return count;
}

#else
#define SIGNED_B 1
#define WIDENED_4(from) vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(four_bytes(from)))))

static inline uint32x4_t products_of_pairs(int16x8_t x, int16x8_t y) {
    return (uint32x4_t)vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
}

#define NAME(name) name##_baseline
#define TARGET
#define LANES 4
#define VECTORS 4
#define GROUP 2
#define DOT(x, y, sum) (sum + (Vector)products_of_pairs((int16x8_t)(x), (int16x8_t)(y)))
#define WIDENED WIDENED_4
#include "byte_kernel.h"

#define NAME(name) name##_dot
#if defined(__ARM_FEATURE_DOTPROD)
#define TARGET
#elif defined(__clang__)
#define TARGET __attribute__((target("dotprod")))
#else
#define TARGET __attribute__((target("arch=armv8.2-a+dotprod")))
#endif
#define LANES 4
#define VECTORS 4
#define GROUP 4
/* Older headers have the intrinsic only if the whole file may use it. */
#define DOT(x, y, sum)                                                                             \
    __extension__({                                                                                \
        Vector total = sum;                                                                        \
        __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(total) : "w"(x), "w"(y));                      \
        total;                                                                                     \
    })
#define WIDENED WIDENED_4
#include "byte_kernel.h"

static int usable_kernels(ProductKernel *kernels) {
    kernels[0] = matrices_baseline, kernels[1] = matrices_dot;
    return 1 + fj_has_arm_dot_product();
}
#endif

#define MOST_KERNELS 5

static ProductKernel best_kernel(void) {
    static _Atomic(ProductKernel) known;
    ProductKernel kernels[MOST_KERNELS], best = atomic_load_explicit(&known, memory_order_relaxed);
    return best ? best : (known = kernels[usable_kernels(kernels) - 1]);
}

int fj_matmul_bytes(Context *context, int64_t signs, int64_t ndim, const int64_t *layout, char *a,
                    char *b, char *out) {
    return fj_multiply_bytes(context, best_kernel(), (int)signs, ndim, layout, a, b, out);
}
