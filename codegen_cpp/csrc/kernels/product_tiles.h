/* The part of a product kernel that works in registers, for one type and one instruction set.
 *
 * The includer sets T, LANES, VECTORS (across a tile), TARGET, NAME and FUSED(a, b, sum), and
 * HAS_TERMS for integers. This file undefines nothing.
 */
#define Vector NAME(Vector)
#define Scalar NAME(Scalar)

/* Inputs need not be aligned. */
typedef T Scalar __attribute__((aligned(1), may_alias));
typedef T Vector __attribute__((vector_size(LANES * sizeof(T)), aligned(1), may_alias));

#undef LOW_HALVES
#undef HIGH_HALVES
#if LANES == 16
#define LOW_HALVES 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define HIGH_HALVES 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#elif LANES == 8
#define LOW_HALVES 0, 8, 1, 9, 2, 10, 3, 11
#define HIGH_HALVES 4, 12, 5, 13, 6, 14, 7, 15
#elif LANES == 4
#define LOW_HALVES 0, 4, 1, 5
#define HIGH_HALVES 2, 6, 3, 7
#else
#define LOW_HALVES 0, 2
#define HIGH_HALVES 1, 3
#endif
#if defined(__clang__)
#define INTERLEAVED(x, y, picks) __builtin_shufflevector(x, y, picks)
#else
typedef __typeof__(_Generic((T)0, double: (int64_t)0, default: 0)) NAME(Picks)
    __attribute__((vector_size(sizeof(Vector))));
#define INTERLEAVED(x, y, picks) __builtin_shuffle(x, y, (NAME(Picks)){picks})
#endif

/* Each perfect shuffle moves one bit of an element's row number to its column number. */
INLINE void NAME(transpose)(Vector square[LANES]) {
    UNROLLED for (int stage = 1; stage < LANES; stage *= 2) {
        Vector shuffled[LANES];
        UNROLLED for (int i = 0; i < LANES / 2; i++) {
            shuffled[2 * i] = INTERLEAVED(square[i], square[i + LANES / 2], LOW_HALVES);
            shuffled[2 * i + 1] = INTERLEAVED(square[i], square[i + LANES / 2], HIGH_HALVES);
        }
        UNROLLED for (int i = 0; i < LANES; i++) square[i] = shuffled[i];
    }
}

/* For a tile at the edge of out, or one whose rows are not contiguous. */
static TARGET __attribute__((noinline)) void NAME(put)(const Strip *s, Vector sums[ROWS][VECTORS],
                                                       int rows, int64_t columns, T *out) {
    int64_t step = s->out_column, whole = step == 1 ? columns / LANES : 0;
    for (int i = 0; i < rows; i++, out += s->out_row) {
        for (int64_t j = 0; j < whole; j++) {
            if (s->adds) ((Vector *)out)[j] += sums[i][j];
            else ((Vector *)out)[j] = sums[i][j];
        }
        const Scalar *line = (const Scalar *)sums[i];
        for (int64_t j = whole * LANES; j < columns; j++)
            out[j * step] = s->adds ? out[j * step] + line[j] : line[j];
    }
}

/* `rows` by `vectors` of out, from this column of the strip on. */
INLINE void NAME(tile)(const Strip *s, const int rows, const int vectors, int64_t column) {
    const Scalar *a = s->a, *b = (const Scalar *)s->b + (s->b_row ? column : column * s->depth);
    int64_t a_row = s->a_row, a_column = s->a_column, out_row = s->out_row;
    int64_t b_row = s->b_row ? s->b_row : vectors * LANES;
    T *out = (T *)s->out + column * s->out_column;
    /* Each tile fetches one of the next strip's rows. */
    int64_t ahead = (rows + column / (VECTORS * LANES) % ROWS) * a_row;
    Vector sums[ROWS][VECTORS];
    UNROLLED for (int i = 0; i < rows; i++) {
        UNROLLED for (int j = 0; j < vectors; j++) {
#ifdef HAS_TERMS
            sums[i][j] = ((const Vector *)(s->column_terms + column))[j] + s->row_terms[i];
#else
            sums[i][j] = (Vector){0};
#endif
            if (j * sizeof(Vector) % CACHE_LINE == 0)
                __builtin_prefetch(out + i * out_row + j * LANES, 0, 2);
        }
    }
    _Pragma("GCC unroll 2") for (int64_t k = s->depth; k > 0; k--, a += a_column, b += b_row) {
        Vector line[VECTORS];
        UNROLLED for (int j = 0; j < vectors; j++) line[j] = ((const Vector *)b)[j];
        __builtin_prefetch(a + ahead, 0, 2);
        UNROLLED for (int i = 0; i < rows; i++) {
            Vector factor = a[i * a_row] - (Vector){0};
            UNROLLED for (int j = 0; j < vectors; j++) {
                Vector sum = FUSED(factor, line[j], sums[i][j]);
                IN_ORDER(sum);
                sums[i][j] = sum;
            }
        }
    }
    if (s->columns - column >= vectors * LANES && s->out_column == 1) {
        int adds = s->adds;
        UNROLLED for (int i = 0; i < rows; i++) {
            Vector *line = (Vector *)(out + i * out_row);
            UNROLLED for (int j = 0; j < vectors; j++) {
                if (adds) line[j] += sums[i][j];
                else line[j] = sums[i][j];
            }
        }
        return;
    }
    Vector spilled[ROWS][VECTORS];
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < vectors; j++) spilled[i][j] = sums[i][j];
    NAME(put)(s, spilled, rows, least(s->columns - column, vectors * LANES), out);
}

INLINE void NAME(tiles)(const Strip *s, const int rows) {
    for (int64_t left = parts_of(s->columns, LANES), column = 0; left > 0;) {
        int vectors = panel_vectors(left, VECTORS);
        switch (vectors) {
#if VECTORS == 4
        case 4: NAME(tile)(s, rows, 4, column); break;
        case 3: NAME(tile)(s, rows, 3, column); break;
#endif
        case 2: NAME(tile)(s, rows, 2, column); break;
        default: NAME(tile)(s, rows, 1, column);
        }
        left -= vectors, column += vectors * LANES;
    }
}

static TARGET __attribute__((noinline)) void NAME(strip)(const Strip *s, int rows) {
    switch (rows) {
    case ROWS: NAME(tiles)(s, ROWS); break;
    case 4: NAME(tiles)(s, 4); break;
    case 2: NAME(tiles)(s, 2); break;
    default: NAME(tiles)(s, 1);
    }
}
