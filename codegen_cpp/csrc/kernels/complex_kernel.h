/* The kernel for a small complex product, for one type of float and one instruction set.
 *
 * BLAS takes longer to pack such operands than to multiply them. Here a vector is a few adjacent
 * numbers of a row of b, as they lie. It is multiplied by the real and the imaginary part of a's
 * element in separate sums, which are put together only once. float_kernel.h includes this.
 */
#undef SWAPPED_PAIRS
#if LANES == 16
#define SWAPPED_PAIRS 1, 0, 3, 2, 5, 4, 7, 6, 9, 8, 11, 10, 13, 12, 15, 14
#elif LANES == 8
#define SWAPPED_PAIRS 1, 0, 3, 2, 5, 4, 7, 6
#elif LANES == 4
#define SWAPPED_PAIRS 1, 0, 3, 2
#else
#define SWAPPED_PAIRS 1, 0
#endif

/* `rows` of one vector of out. Strides count parts. */
INLINE void NAME(complex_tile)(const Product *p, const int rows, const Scalar *a, const Scalar *b,
                               int64_t b_row, Scalar *out, int64_t out_row) {
    int64_t a_row = 2 * p->a_row, a_column = 2 * p->a_column;
    Vector by_real[COMPLEX_ROWS], by_imaginary[COMPLEX_ROWS], signs = {0};
    UNROLLED for (int j = 0; j < LANES; j++) signs[j] = j % 2 ? 1 : -1;
    UNROLLED for (int i = 0; i < rows; i++) by_real[i] = by_imaginary[i] = (Vector){0};
    for (int64_t k = p->k; k > 0; k--, a += a_column, b += b_row) {
        Vector line = *(const Vector *)b;
        UNROLLED for (int i = 0; i < rows; i++) {
            Vector real = a[i * a_row] - (Vector){0}, imaginary = a[i * a_row + 1] - (Vector){0};
            by_real[i] = FUSED(real, line, by_real[i]);
            by_imaginary[i] = FUSED(imaginary, line, by_imaginary[i]);
        }
    }
    UNROLLED for (int i = 0; i < rows; i++) {
        Vector turned = INTERLEAVED(by_imaginary[i], by_imaginary[i], SWAPPED_PAIRS);
        *(Vector *)(out + i * out_row) = FUSED(turned, signs, by_real[i]);
    }
}

/* For rows of results that fill no vector. */
static TARGET __attribute__((noinline)) void NAME(complex_narrow)(const Product *p) {
    Vector panel[COMPLEX_DEPTH], line;
    for (int64_t k = 0; k < p->k; k++) {
        panel[k] = (Vector){0};
        memcpy(&panel[k], (const Scalar *)p->b + 2 * k * p->b_row, 2 * (size_t)p->n * sizeof(T));
    }
    for (int64_t i = 0; i < p->m; i++) {
        const Scalar *a = (const Scalar *)p->a + 2 * i * p->a_row;
        NAME(complex_tile)(p, 1, a, (const Scalar *)panel, LANES, (Scalar *)&line, 0);
        memcpy((Scalar *)p->out + 2 * i * p->out_row, &line, 2 * (size_t)p->n * sizeof(T));
    }
}

/* The rows of b and out are contiguous. A last vector or tile moves back, and repeats some work. */
static TARGET void NAME(complex_matrices)(const Product *whole) {
    const Product p = *whole;
    int64_t width = 2 * p.n, b_row = 2 * p.b_row, out_row = 2 * p.out_row;
    if (width < LANES) {
        NAME(complex_narrow)(whole);
        return;
    }
    int64_t rows = p.m < COMPLEX_ROWS ? 1 : COMPLEX_ROWS;
    for (int64_t i = 0; i < p.m; i += rows) {
        int64_t top = least(i, p.m - rows);
        const Scalar *a = (const Scalar *)p.a + 2 * top * p.a_row;
        for (int64_t j = 0; j < width; j += LANES) {
            const Scalar *b = (const Scalar *)p.b + least(j, width - LANES);
            Scalar *out = (Scalar *)p.out + top * out_row + least(j, width - LANES);
            if (rows == 1) NAME(complex_tile)(&p, 1, a, b, b_row, out, out_row);
            else NAME(complex_tile)(&p, COMPLEX_ROWS, a, b, b_row, out, out_row);
        }
    }
}
