/* The kernel for 8-bit operands and 32-bit sums on one instruction set.
 *
 * A lane holds GROUP successive terms, and DOT(a, b, sum) adds their products to it. So once both
 * operands are packed into such lanes, the tiles are those of a product of floats.
 *
 * With 2 terms in a lane, each is widened to 16 bits. With 4, the instruction wants a signed a, and
 * a b that is signed only if SIGNED_B. An operand of the other kind is moved by 128, which flips its
 * top bit, and the sums of a's rows and b's columns make up for that. All is exact modulo 2^32.
 *
 * byte_products.c also sets LANES, VECTORS, TARGET, NAME, and WIDENED(address), which gives a lane
 * to each of LANES bytes. They are all undefined at the end.
 */
#define FUSED(x, y, sum) ((Vector)DOT(x, y, sum))
#include "product_tiles.h"

#define BITS (32 / GROUP)
#define EACH_TERM (GROUP == 4 ? 0x01010101u : 0x00010001u)

/* The lanes that hold these bytes, each in the low bits of its term, as the instruction wants. */
INLINE Vector NAME(converted)(Vector terms, int flips) {
    if (!flips) return terms;
    return GROUP == 4 ? terms ^ 0x80808080u : terms | (terms & 0x00800080u) * 0x1FEu;
}

/* One lane from up to GROUP terms. The rest are zeros. */
INLINE T NAME(lane)(const uint8_t *from, int64_t step, int64_t terms, int flips) {
    T lane = 0;
    for (int t = 0; t < GROUP && t < terms; t++) {
        T byte = from[t * step];
        lane |= (!flips ? byte : GROUP == 4 ? byte ^ 0x80 : (uint16_t)(int8_t)byte) << t * BITS;
    }
    return lane;
}

/* One vector of lanes from up to LANES * GROUP terms of a line. */
INLINE Vector NAME(along)(const uint8_t *from, int64_t step, int64_t terms, int flips) {
    if (FJ_UNLIKELY(step != 1 || terms < LANES * GROUP)) {
        Vector lanes = {0};
        for (int j = 0; j < LANES && j * GROUP < terms; j++)
            lanes[j] = NAME(lane)(from + j * GROUP * step, step, terms - j * GROUP, flips);
        return lanes;
    }
    if (GROUP == 4) return NAME(converted)(*(const Vector *)from, flips);
    typedef uint16_t Pairs __attribute__((vector_size(2 * LANES), aligned(1), may_alias));
    Vector pairs = __builtin_convertvector(*(const Pairs *)from, Vector);
    return NAME(converted)((pairs | pairs << 8) & 0x00FF00FFu, flips);
}

/* One vector of lanes from up to GROUP rows and LANES columns of b. */
INLINE Vector NAME(across)(const Product *p, const uint8_t *b, int64_t terms, int64_t columns,
                           int flips) {
    Vector lanes = {0};
    if (FJ_UNLIKELY(p->b_column != 1 || terms < GROUP || columns < LANES)) {
        for (int j = 0; j < LANES && j < columns; j++)
            lanes[j] = NAME(lane)(b + j * p->b_column, p->b_row, terms, flips);
        return lanes;
    }
    UNROLLED for (int t = 0; t < GROUP; t++) lanes |= (Vector)WIDENED(b + t * p->b_row) << t * BITS;
    return NAME(converted)(lanes, flips);
}

INLINE void NAME(pack_lanes)(const Product *p, const uint8_t *b, int64_t terms, int64_t columns,
                             int flips, Vector *to, int vectors) {
    int64_t depth = parts_of(terms, GROUP);
    if (p->b_column == 1) {
        for (int64_t k = 0; k < depth; k++)
            to[k * vectors] =
                NAME(across)(p, b + k * GROUP * p->b_row, terms - k * GROUP, columns, flips);
        return;
    }
    for (int64_t k = 0; k < depth; k += LANES) {
        Vector square[LANES];
        for (int j = 0; j < LANES; j++)
            square[j] = NAME(along)(b + j * p->b_column + k * GROUP * p->b_row, p->b_row,
                                    j < columns ? terms - k * GROUP : 0, flips);
        NAME(transpose)(square);
        for (int j = 0; j < LANES && k + j < depth; j++) to[(k + j) * vectors] = square[j];
    }
}

/* The panels are followed by what each column adds to its sums, for a's having been moved. */
static TARGET void NAME(pack)(const Product *whole, const uint8_t *b, int64_t terms, int64_t columns,
                              Moves moves, Vector *block) {
    const Product p = *whole;
    int64_t total = parts_of(columns, LANES), depth = parts_of(terms, GROUP);
    int64_t step = p.b_column == 1 ? PACKED_ROWS : depth;
    Vector *column_terms = block + total * depth, ones = EACH_TERM - (Vector){0};
    for (int64_t j = 0; j < total; j++) column_terms[j] = (Vector){0};
    for (int64_t k = 0; k < depth; k += step) {
        for (int64_t first = 0, vectors; first < total; first += vectors) {
            vectors = panel_vectors(total - first, VECTORS);
            for (int64_t j = first; j < first + vectors; j++) {
                Vector *to = block + first * depth + k * vectors + j - first;
                NAME(pack_lanes)(&p, b + k * GROUP * p.b_row + j * LANES * p.b_column,
                                 least(step * GROUP, terms - k * GROUP), columns - j * LANES,
                                 moves.flips_b, to, (int)vectors);
                for (int64_t row = 0; moves.a && row < least(step, depth - k); row++)
                    column_terms[j] = FUSED(ones, to[row * vectors], column_terms[j]);
            }
        }
    }
    for (int64_t j = 0; j < total; j++)
        column_terms[j] = (column_terms[j] + moves.b * (T)terms) * moves.a;
}

/* Gives what the row adds to its sums, for b's having been moved. */
INLINE T NAME(pack_row)(const uint8_t *a, int64_t step, int64_t terms, Moves moves, Vector *to) {
    Vector sums = {0}, ones = EACH_TERM - (Vector){0};
    for (int64_t k = 0; k < terms; k += LANES * GROUP, to++) {
        *to = NAME(along)(a + k * step, step, terms - k, moves.flips_a);
        if (moves.b) sums = FUSED(*to, ones, sums);
    }
    T sum = 0;
    for (int j = 0; moves.b && j < LANES; j++) sum += sums[j];
    return sum * moves.b;
}

static TARGET void NAME(matrices)(const Product *p) {
    /* Whole vectors of a's terms, for all but the last slice. */
    int64_t unit = LANES * GROUP, slice = evened(parts_of(p->k, unit), DEPTH / LANES) * unit;
    Moves moves = moves_for(p->signs, GROUP, SIGNED_B);
    BlockRoom room;
    find_room(&room, parts_of(p->n, LANES), (slice / GROUP + 1) * (int64_t)sizeof(Vector));
    _Alignas(CACHE_LINE) Vector rows_of_a[ROWS][DEPTH / LANES];
    T row_terms[ROWS];
    Strip s = {.a = rows_of_a, .b = room.data, .a_row = DEPTH, .a_column = 1,
               .out_row = p->out_row, .out_column = p->out_column, .row_terms = row_terms};
    for (int64_t j = 0; j < p->n; j += s.columns) {
        s.columns = least(room.vectors * LANES, p->n - j);
        for (int64_t k = 0; k < p->k || !k; k += slice + !slice) {
            int64_t terms = least(slice, p->k - k);
            s.depth = parts_of(terms, GROUP), s.adds = k > 0;
            s.column_terms = (T *)room.data + parts_of(s.columns, LANES) * LANES * s.depth;
            NAME(pack)(p, (uint8_t *)p->b + k * p->b_row + j * p->b_column, terms, s.columns, moves,
                       (Vector *)room.data);
            for (int64_t i = 0, rows; i < p->m; i += rows) {
                const uint8_t *a = (uint8_t *)p->a + i * p->a_row + k * p->a_column;
                rows = tile_rows(p->m - i);
                for (int row = 0; row < rows; row++, a += p->a_row)
                    row_terms[row] = NAME(pack_row)(a, p->a_column, terms, moves, rows_of_a[row]);
                s.out = (T *)p->out + i * p->out_row + j * p->out_column;
                NAME(strip)(&s, (int)rows);
            }
        }
    }
    leave_room(&room);
}

#undef LANES
#undef VECTORS
#undef TARGET
#undef NAME
#undef GROUP
#undef DOT
#undef WIDENED
