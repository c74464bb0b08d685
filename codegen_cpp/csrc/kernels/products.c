/* Our own kernels for one matrix product.
 *
 * BLAS spends as long preparing a small product as computing it, packs both operands again for each
 * thread's tile, and has nothing for integers. These kernels also serve a program that is linked
 * without NumPy.
 */
#include <complex.h>
#include <string.h>

#include "product_blocks.h"

#define LINES 4                /* of a matrix that meet a vector together */
#define DOT_DEPTH 128          /* terms that one lane adds up in order */
#define VECTOR_TERMS (1 << 18) /* from which such a product is long beside a call of BLAS */

/* A product with a vector, whichever side that is on. Strides are in elements. */
typedef struct {
    const void *matrix, *vector;
    void *out;
    int64_t results, terms, by_result, by_term, vector_step, out_step;
} VectorProduct;

static inline VectorProduct with_vector(const Product *p) {
    if (p->n == 1)
        return (VectorProduct){p->a,     p->b,        p->out,   p->m,      p->k,
                               p->a_row, p->a_column, p->b_row, p->out_row};
    return (VectorProduct){p->b,        p->a,     p->out,      p->n,         p->k,
                           p->b_column, p->b_row, p->a_column, p->out_column};
}

typedef struct {
    ProductKernel matrices;
    ProductKernel dots;      /* with a vector, if its terms and the matrix's are contiguous */
    ProductKernel multiples; /* the same, if the results and their elements of the matrix are */
    ProductKernel complex_matrices; /* for small ones: see `is_small_complex` */
    ProductKernel few_rows;         /* see `has_few_rows` */
} FloatKernels;

/* The compiler may not contract, so the kernels fuse by name where the instruction set can. */
#define BY_TYPE(vector, single, twice) _Generic((vector)[0], float: single, double: twice)
#if defined(__aarch64__)
#define FUSED(x, y, sum) BY_TYPE(sum, vfmaq_f32, vfmaq_f64)(sum, x, y)
#define VECTORS 4
#else
#define FUSED(x, y, sum) ((sum) + (x) * (y))
#define VECTORS 2
#endif

#define TARGET
#define T float
#define LANES 4
#define NAME(name) name##_float_baseline
#include "float_kernel.h"
#define T double
#define LANES 2
#define NAME(name) name##_double_baseline
#include "float_kernel.h"

#if defined(__x86_64__)
#undef TARGET
#undef FUSED
#define TARGET __attribute__((target("avx2,fma")))
#define FUSED(x, y, sum) BY_TYPE(sum, _mm256_fmadd_ps, _mm256_fmadd_pd)(x, y, sum)
#define T float
#define LANES 8
#define NAME(name) name##_float_avx2
#include "float_kernel.h"
#define T double
#define LANES 4
#define NAME(name) name##_double_avx2
#include "float_kernel.h"

#undef TARGET
#undef FUSED
#undef VECTORS
#define TARGET __attribute__((target("avx512f")))
#define FUSED(x, y, sum) BY_TYPE(sum, _mm512_fmadd_ps, _mm512_fmadd_pd)(x, y, sum)
#define VECTORS 4
#define T float
#define LANES 16
#define NAME(name) name##_float_avx512
#include "float_kernel.h"
#define T double
#define LANES 8
#define NAME(name) name##_double_avx512
#include "float_kernel.h"
#endif

/* Row by row, so that the inner loop runs along b and out. */
#define PLAIN_KERNEL(name, type, plus_product)                                                     \
    static void name(const Product *whole) {                                                       \
        typedef type Input __attribute__((aligned(1)));                                            \
        const Product p = *whole;                                                                  \
        for (int64_t i = 0; i < p.m; i++) {                                                        \
            type *out = (type *)p.out + i * p.out_row;                                             \
            for (int64_t j = 0; j < p.n; j++) out[j * p.out_column] = 0;                           \
            for (int64_t k = 0; k < p.k; k++) {                                                    \
                const type x = ((Input *)p.a)[i * p.a_row + k * p.a_column];                       \
                const Input *b = (Input *)p.b + k * p.b_row;                                       \
                for (int64_t j = 0; j < p.n; j++) {                                                \
                    const type y = b[j * p.b_column], sum = out[j * p.out_column];                 \
                    out[j * p.out_column] = (type)(plus_product);                                  \
                }                                                                                  \
            }                                                                                      \
        }                                                                                          \
    }

PLAIN_KERNEL(booleans, uint8_t, sum || (x && y))
PLAIN_KERNEL(bytes, uint8_t, sum + x * y)
PLAIN_KERNEL(shorts, uint16_t, sum + (uint32_t)x * y)
PLAIN_KERNEL(ints, uint32_t, sum + x * y)
PLAIN_KERNEL(longs, uint64_t, sum + x * y)
PLAIN_KERNEL(complex_floats, float complex, sum + x * y)
PLAIN_KERNEL(complex_doubles, double complex, sum + x * y)

static const FloatKernels *float_kernels(int is_double) {
#if defined(__x86_64__)
    if (fj_vector_bytes() == 64) return is_double ? &kernels_double_avx512 : &kernels_float_avx512;
    if (fj_vector_bytes() == 32) return is_double ? &kernels_double_avx2 : &kernels_float_avx2;
#endif
    return is_double ? &kernels_double_baseline : &kernels_float_baseline;
}

static ProductKernel vector_kernel(const FloatKernels *kernels, const Product *p) {
    if (p->m > 1 && p->n > 1) return NULL;
    VectorProduct v = with_vector(p);
    if (v.by_term == 1 && v.vector_step == 1) return kernels->dots;
    return v.by_result == 1 && v.out_step == 1 && v.results >= 16 ? kernels->multiples : NULL;
}

static ProductKernel complex_kernel(int is_double, int64_t columns) {
#if defined(__x86_64__)
    if (fj_vector_bytes() == 64 && columns < (is_double ? 4 : 8))
        return (is_double ? kernels_double_avx2 : kernels_float_avx2).complex_matrices;
#endif
    (void)columns;
    return float_kernels(is_double)->complex_matrices;
}

/* Whether b stays in the level-1 cache as it lies. */
static int is_small_complex(int dtype, const Product *p) {
    if (dtype != FJ_COMPLEX64 && dtype != FJ_COMPLEX128) return 0;
    if (p->b_column != 1 || p->out_column != 1 || p->n < 2) return 0;
    return p->k <= COMPLEX_DEPTH && p->n <= 1024 && p->k * p->n <= 1024;
}

/* Whether it takes as long as fetching b from beyond the level-2 cache does. */
static int has_few_rows(const Product *p, int64_t size) {
    if (p->m > 16 || p->n < 256 || p->b_column != 1 || p->b_row <= 0 || p->out_column != 1) return 0;
    return (double)p->k * (double)p->n * (double)size >= 4e6;
}

/* We never pack a, so its rows have to be contiguous. */
static int beats_blas(const Product *p, double terms) {
    if (p->a_column != 1) return 0;
    /* BLAS would copy all of a to use each element only a few times. */
    if (p->n <= 32 && p->k >= 16 && p->m >= 32) return 1;
    if ((p->b_column != 1 && p->b_row != 1) || is_symmetric(p)) return 0;
    /* With narrower vectors we only draw level, and that while the operands stay in cache. */
    int is_cached = p->m >= 32 && terms <= 2e7 && (double)p->k * (double)p->n <= 2e5;
    return fj_vector_bytes() == 64 || (fj_vector_bytes() == 32 && is_cached);
}

ProductKernel fj_product_kernel(int dtype, const Product *p, int has_numpy) {
    static const ProductKernel plain[FJ_DTYPES] = {
        [FJ_COMPLEX64] = complex_floats,
        [FJ_COMPLEX128] = complex_doubles,
        [FJ_BOOL] = booleans,
        [FJ_INT8] = bytes,
        [FJ_INT16] = shorts,
        [FJ_INT32] = ints,
        [FJ_INT64] = longs,
    };
    double terms = (double)p->m * (double)p->n * (double)p->k;
    if (is_small_complex(dtype, p)) return complex_kernel(dtype == FJ_COMPLEX128, p->n);
    if (dtype > FJ_FLOAT64) {
        int is_better = dtype > FJ_BOOL ? p->n >= 4 && p->b_column == 1 : terms <= 64;
        return !has_numpy || is_better ? plain[dtype] : NULL;
    }
    const FloatKernels *kernels = float_kernels(dtype == FJ_FLOAT64);
    ProductKernel streaming = vector_kernel(kernels, p);
    if (streaming && terms > 512 && terms < VECTOR_TERMS) return streaming;
    int is_better = terms <= 512 || (p->m > 1 && p->n > 1 && (terms <= 2e5 || beats_blas(p, terms)));
    if (has_numpy && !is_better) return NULL;
    return has_few_rows(p, dtype == FJ_FLOAT64 ? 8 : 4) ? kernels->few_rows : kernels->matrices;
}
