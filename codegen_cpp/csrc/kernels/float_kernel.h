/* The product kernel for one type of float and one instruction set.
 *
 * products.c sets what product_tiles.h needs. T, LANES and NAME are undefined at the end.
 */
#include "product_tiles.h"

#include "complex_kernel.h"

/* `depth` rows of one vector of b's columns, of which there may be fewer than its lanes. */
INLINE void NAME(pack_lanes)(const Product *p, const Scalar *b, int64_t depth, int64_t columns,
                             Vector *to, int vectors) {
    int64_t row = p->b_row, column = p->b_column, k = 0;
    if (columns >= LANES && column == 1) {
        for (; k < depth; k++) {
            __builtin_prefetch(b + (k + PACKED_ROWS) * row, 0, 2);
            to[k * vectors] = *(const Vector *)(b + k * row);
        }
    } else if (row == 1) {
        for (; k + LANES <= depth; k += LANES) {
            Vector square[LANES];
            UNROLLED for (int j = 0; j < LANES; j++)
                square[j] = j < columns ? *(const Vector *)(b + j * column + k) : (Vector){0};
            NAME(transpose)(square);
            UNROLLED for (int j = 0; j < LANES; j++) to[(k + j) * vectors] = square[j];
        }
    }
    for (; k < depth; k++) {
        Scalar *line = (Scalar *)(to + k * vectors);
        *(Vector *)line = (Vector){0};
        for (int64_t j = 0; j < columns && j < LANES; j++) line[j] = b[k * row + j * column];
    }
}

static TARGET void NAME(pack)(const Product *p, const Scalar *b, int64_t depth, int64_t columns,
                              Vector *block) {
    int64_t total = parts_of(columns, LANES), step = p->b_column == 1 ? PACKED_ROWS : depth;
    for (int64_t k = 0; k < depth; k += step) {
        for (int64_t first = 0, vectors; first < total; first += vectors) {
            vectors = panel_vectors(total - first, VECTORS);
            for (int64_t j = first; j < first + vectors; j++)
                NAME(pack_lanes)(p, b + k * p->b_row + j * LANES * p->b_column,
                                 least(step, depth - k), columns - j * LANES,
                                 block + first * depth + k * vectors + j - first, (int)vectors);
        }
    }
}

/* Whether b is as good as packed, or is used too little to repay that. */
INLINE int NAME(reads_in_place)(const Product *p) {
    int64_t pitch = p->b_row * (int64_t)sizeof(T);
    if (p->b_column != 1 || p->n % LANES || pitch <= 0 || pitch > 1024) return 0;
    return p->m <= 2 * ROWS || ((intptr_t)p->b | pitch) % sizeof(Vector) == 0;
}

static TARGET void NAME(matrices)(const Product *p) {
    int64_t slice = evened(p->k, DEPTH), bytes_each = slice * (int64_t)sizeof(Vector);
    int in_place = NAME(reads_in_place)(p);
    BlockRoom room;
    find_room(&room, parts_of(p->n, LANES), in_place ? 0 : bytes_each);
    Strip s = {.a_row = p->a_row, .a_column = p->a_column, .b_row = in_place ? p->b_row : 0,
               .out_row = p->out_row, .out_column = p->out_column};
    for (int64_t j = 0; j < p->n; j += s.columns) {
        s.columns = least(room.vectors * LANES, p->n - j);
        for (int64_t k = 0; k < p->k || !k; k += slice + !slice) {
            const Scalar *b = (const Scalar *)p->b + k * p->b_row + j * p->b_column;
            s.depth = least(slice, p->k - k), s.adds = k > 0;
            s.b = in_place ? (const void *)b : room.data;
            if (!in_place) NAME(pack)(p, b, s.depth, s.columns, (Vector *)room.data);
            for (int64_t i = 0, rows; i < p->m; i += rows) {
                const Scalar *a = (const Scalar *)p->a + i * p->a_row + k * p->a_column;
                rows = tile_rows(p->m - i);
                /* The processor follows a row once it has started. */
                for (int next = 0; next < ROWS; next++)
                    __builtin_prefetch(a + (rows + next) * p->a_row, 0, 2);
                s.a = a, s.out = (T *)p->out + i * p->out_row + j * p->out_column;
                NAME(strip)(&s, (int)rows);
            }
        }
    }
    leave_room(&room);
}

/* A few rows take each part of b as it comes from memory. Packing it first would leave the
 * multipliers idle meanwhile, and then the memory. The rows of b and out are contiguous. */
static TARGET void NAME(few_rows)(const Product *p) {
    Strip s = {.a_row = p->a_row, .a_column = p->a_column, .b_row = p->b_row,
               .out_row = p->out_row, .out_column = 1};
    int64_t whole = p->n / LANES * LANES;
    for (int64_t band = 0; band < whole; band += STREAMED_BAND) {
        for (int64_t k = 0; k < p->k; k += STREAMED_DEPTH) {
            s.depth = least(STREAMED_DEPTH, p->k - k), s.adds = k > 0;
            for (int64_t j = band; j < least(band + STREAMED_BAND, whole); j += s.columns) {
                s.columns = least(2 * VECTORS * LANES, whole - j);
                s.b = (const Scalar *)p->b + k * p->b_row + j;
                for (int64_t i = 0, rows; i < p->m; i += rows) {
                    rows = tile_rows(p->m - i);
                    s.a = (const Scalar *)p->a + i * p->a_row + k * p->a_column;
                    s.out = (T *)p->out + i * p->out_row + j;
                    NAME(strip)(&s, (int)rows);
                }
            }
        }
    }
    Product rest = *p;
    rest.b += whole * (int64_t)sizeof(T), rest.out += whole * (int64_t)sizeof(T), rest.n -= whole;
    if (rest.n) NAME(matrices)(&rest);
}

#include "vector_kernel.h"

#undef T
#undef LANES
#undef NAME
