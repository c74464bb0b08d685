/* Our own kernels for one matrix product. */
#ifndef FRAMEJIT_PRODUCTS_H
#define FRAMEJIT_PRODUCTS_H

#include "../runtime.h"

enum { FJ_A_IS_SIGNED = 1, FJ_B_IS_SIGNED = 2 };

/* out (m, n) = a (m, k) times b (k, n), with strides in elements. */
typedef struct {
    char *a, *b, *out;
    int64_t m, n, k;
    int64_t a_row, a_column, b_row, b_column, out_row, out_column;
    int signs; /* of 8-bit operands with a 32-bit result */
} Product;

typedef void (*ProductKernel)(const Product *);

/* Whether it is a matrix times its own transpose. */
static inline int is_symmetric(const Product *p) {
    return p->a == p->b && p->m == p->n && p->a_row == p->b_column && p->a_column == p->b_row;
}

/* A kernel for this product and its parts, or NULL if NumPy's loop is there and is better. */
ProductKernel fj_product_kernel(int dtype, const Product *, int has_numpy);

/* `fj_matmul_bytes` by this kernel (matmul.c). */
int fj_multiply_bytes(Context *, ProductKernel, int signs, int64_t ndim, const int64_t *layout,
                      char *a, char *b, char *out);

#endif
