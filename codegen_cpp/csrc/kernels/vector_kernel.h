/* The product of a matrix and a vector, for one type of float and one instruction set.
 *
 * BLAS takes a process-wide lock in each call, at which the threads of a loop over small products
 * would queue. The matrix is read where it lies, four lines at a time. An element's bits depend
 * only on the number of terms, so the result may be cut anywhere. It follows product_tiles.h.
 */

/* Each of `count` lines, times the vector. */
INLINE void NAME(dot_lines)(const VectorProduct *v, int64_t first, int count) {
    const Scalar *lines = (const Scalar *)v->matrix + first * v->by_result, *factors = v->vector;
    T totals[LINES] = {0};
    int64_t whole = v->terms / LANES * LANES;
    for (int64_t k = 0; k < whole;) {
        Vector sums[LINES] = {{0}};
        for (int64_t end = least(whole, k + DOT_DEPTH * LANES); k < end; k += LANES) {
            Vector factor = *(const Vector *)(factors + k);
            UNROLLED for (int i = 0; i < count; i++)
                sums[i] = FUSED(*(const Vector *)(lines + i * v->by_result + k), factor, sums[i]);
        }
        UNROLLED for (int i = 0; i < count; i++) {
            Vector sum = sums[i];
            UNROLLED for (int half = LANES / 2; half; half /= 2)
                UNROLLED for (int lane = 0; lane < half; lane++) sum[lane] += sum[lane + half];
            totals[i] += sum[0];
        }
    }
    UNROLLED for (int i = 0; i < count; i++) {
        T rest = 0;
        for (int64_t k = whole; k < v->terms; k++) rest += lines[i * v->by_result + k] * factors[k];
        ((T *)v->out)[(first + i) * v->out_step] = totals[i] + rest;
    }
}

static TARGET void NAME(dots)(const Product *p) {
    VectorProduct v = with_vector(p);
    int64_t line = 0;
    for (; line + LINES <= v.results; line += LINES) NAME(dot_lines)(&v, line, LINES);
    for (; line < v.results; line++) NAME(dot_lines)(&v, line, 1);
}

/* Adds the multiples of `count` lines to the result. Nothing is fused, so that the last elements,
 * which fill no vector, are rounded as the others are. */
INLINE void NAME(add_lines)(const VectorProduct *v, int64_t first, int count) {
    const Scalar *lines = (const Scalar *)v->matrix + first * v->by_term;
    Scalar *out = v->out;
    T factors[LINES];
    UNROLLED for (int i = 0; i < count; i++)
        factors[i] = ((const Scalar *)v->vector)[(first + i) * v->vector_step];
    int64_t j = 0, results = v->results, pitch = v->by_term;
    for (; j + LANES <= results; j += LANES) {
        Vector sum = *(const Vector *)(lines + j) * factors[0];
        UNROLLED for (int i = 1; i < count; i++)
            sum += *(const Vector *)(lines + i * pitch + j) * factors[i];
        *(Vector *)(out + j) += sum;
    }
    for (; j < results; j++) {
        T sum = lines[j] * factors[0];
        UNROLLED for (int i = 1; i < count; i++) sum += lines[i * pitch + j] * factors[i];
        out[j] += sum;
    }
}

static TARGET void NAME(multiples)(const Product *p) {
    VectorProduct v = with_vector(p);
    memset(v.out, 0, (size_t)v.results * sizeof(T));
    int64_t line = 0;
    for (; line + LINES <= v.terms; line += LINES) NAME(add_lines)(&v, line, LINES);
    for (; line < v.terms; line++) NAME(add_lines)(&v, line, 1);
}

static const FloatKernels NAME(kernels) = {NAME(matrices), NAME(dots), NAME(multiples),
                                           NAME(complex_matrices), NAME(few_rows)};
