/* Compares every product kernel that this processor can run with the definition.
 *
 * It is built twice, with and without BYTES, since the two families of kernels share their macros.
 * Each array is allocated at its exact size, for the sake of a sanitizer. Some allocations fail.
 */
#ifdef BYTES
#include "kernels/byte_products.c"
#else
#include "kernels/products.c"
#endif

#include <stdio.h>
#include <stdlib.h>

static uint64_t state = 1;

static int64_t below(int64_t limit) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (int64_t)(state >> 33) % limit;
}

Buffer *fj_allocate(size_t bytes) {
    return below(4) ? fj_aligned_malloc(FJ_HEADER, FJ_HEADER + bytes) : NULL;
}

void fj_recycle(Buffer *buffer) { fj_aligned_free(buffer); }

int fj_multiply_bytes(Context *context, ProductKernel kernel, int signs, int64_t ndim,
                      const int64_t *layout, char *a, char *b, char *out) {
    abort();
}

/* By rows, by columns, or with gaps in both. */
static char *matrix(int64_t rows, int64_t columns, int64_t *row, int64_t *column, int size) {
    int layout = (int)below(5);
    *row = layout < 3 ? columns : layout == 3 ? 1 : 2 * columns;
    *column = layout < 3 ? 1 : layout == 3 ? rows : 2;
    int64_t count = rows * columns * (layout == 4 ? 2 : 1);
    char *data = fj_aligned_malloc(CACHE_LINE, count ? (size_t)(count * size) : 1);
    for (int64_t i = 0; i < count; i++) {
        if (size == 1) data[i] = (char)(below(2) ? below(256) : 127 + below(2) + 127 * below(2));
        else if (size == 4) ((float *)data)[i] = (float)(below(17) - 8);
        else ((double *)data)[i] = (double)(below(17) - 8);
    }
    return data;
}

static double element(const char *data, int64_t index, int size, int is_signed) {
    if (size == 1) return is_signed ? ((int8_t *)data)[index] : ((uint8_t *)data)[index];
    return size == 4 ? ((float *)data)[index] : ((double *)data)[index];
}

static int is_right(const Product *p, int size) {
    for (int64_t i = 0; i < p->m; i++) {
        for (int64_t j = 0; j < p->n; j++) {
            double sum = 0;
            for (int64_t k = 0; k < p->k; k++)
                sum += element(p->a, i * p->a_row + k * p->a_column, size, p->signs & 1) *
                       element(p->b, k * p->b_row + j * p->b_column, size, p->signs & 2);
            int64_t place = i * p->out_row + j * p->out_column;
            if (sum != (size == 1 ? ((int32_t *)p->out)[place] : element(p->out, place, size, 0)))
                return 0;
        }
    }
    return 1;
}

static void try(ProductKernel kernel, const Product *p, int size) {
    kernel(p);
    if (!is_right(p, size)) {
        printf("wrong: %d by %d by %d\n", (int)p->m, (int)p->k, (int)p->n);
        exit(1);
    }
    fj_aligned_free(p->a), fj_aligned_free(p->b), fj_aligned_free(p->out);
}

static void check(ProductKernel kernel, int size) {
    for (int trial = 0; trial < 120; trial++) {
        Product p = {.m = 1 + below(15), .signs = (int)below(4)};
        p.n = trial % 3 ? 1 + below(trial % 20 == 1 ? 900 : 140) : 16 + 16 * below(8);
        p.k = below(trial % 4 == 1 ? 1800 : 80);
        p.a = matrix(p.m, p.k, &p.a_row, &p.a_column, size);
        p.b = matrix(p.k, p.n, &p.b_row, &p.b_column, size);
        p.out = matrix(p.m, p.n, &p.out_row, &p.out_column, size == 1 ? 4 : size);
        try(kernel, &p, size);
    }
    puts("right");
}

#ifndef BYTES
/* A complex matrix with contiguous rows is a real one of twice the width. */
static char *complex_matrix(int64_t rows, int64_t columns, int size) {
    for (int64_t row, column;;) {
        char *data = matrix(rows, 2 * columns, &row, &column, size);
        if (row == 2 * columns && column == 1) return data;
        fj_aligned_free(data);
    }
}

static double complex number(const char *data, int64_t index, int size) {
    return element(data, 2 * index, size, 0) + I * element(data, 2 * index + 1, size, 0);
}

static void check_complex(ProductKernel kernel, int size) {
    for (int trial = 0; trial < 120; trial++) {
        int64_t m = 1 + below(11), n = 1 + below(21), k = 1 + below(COMPLEX_DEPTH);
        Product p = {complex_matrix(m, k, size), complex_matrix(k, n, size),
                     complex_matrix(m, n, size), m, n, k, k, 1, n, 1, n, 1, 0};
        kernel(&p);
        for (int64_t place = 0; place < m * n; place++) {
            double complex sum = 0;
            for (int64_t term = 0; term < k; term++)
                sum += number(p.a, place / n * k + term, size) *
                       number(p.b, term * n + place % n, size);
            if (sum != number(p.out, place, size)) {
                printf("wrong: complex, %d by %d by %d\n", (int)m, (int)k, (int)n);
                exit(1);
            }
        }
        fj_aligned_free(p.a), fj_aligned_free(p.b), fj_aligned_free(p.out);
    }
    puts("right");
}

static void check_floats(const FloatKernels *kernels, int size) {
    for (int trial = 0; trial < 200; trial++) {
        int64_t results = 1 + below(70);
        Product p = {.m = trial % 2 ? results : 1, .n = trial % 2 ? 1 : results};
        p.k = below(trial % 8 < 2 ? 5000 : 80);
        p.a = matrix(p.m, p.k, &p.a_row, &p.a_column, size);
        p.b = matrix(p.k, p.n, &p.b_row, &p.b_column, size);
        p.out = matrix(p.m, p.n, &p.out_row, &p.out_column, size);
        ProductKernel kernel = vector_kernel(kernels, &p);
        try(kernel ? kernel : kernels->matrices, &p, size);
    }
    check(kernels->matrices, size);
    check_complex(kernels->complex_matrices, size);
}
#endif

int main(void) {
#ifdef BYTES
    ProductKernel kernels[MOST_KERNELS];
    for (int count = usable_kernels(kernels); count--;) check(kernels[count], 1);
#else
    check_floats(&kernels_float_baseline, 4), check_floats(&kernels_double_baseline, 8);
#ifdef __x86_64__
    if (fj_vector_bytes() >= 32)
        check_floats(&kernels_float_avx2, 4), check_floats(&kernels_double_avx2, 8);
    if (fj_vector_bytes() == 64)
        check_floats(&kernels_float_avx512, 4), check_floats(&kernels_double_avx512, 8);
#endif
#endif
    return 0;
}
