/* How our kernels cut a product for the caches, whatever its type and the instruction set.
 *
 * The terms are taken in slices. A block of b's columns, one slice deep, is packed into panels of a
 * few vectors' width, and stays in the level-2 cache. Each few rows of a then pass over all its
 * panels, so a is read where it lies, however few columns there are to repay a copy.
 *
 * An element is the sum of its slices, each summed in order. The slices depend only on the number
 * of terms, so a product has the same bits however its rows and columns are cut.
 */
#ifndef FRAMEJIT_PRODUCT_BLOCKS_H
#define FRAMEJIT_PRODUCT_BLOCKS_H

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "products.h"

#define ROWS 6    /* of a tile */
#define DEPTH 384 /* the most rows of a panel */
#define COMPLEX_ROWS 4   /* of a tile of complex numbers, which have two sums each */
#define COMPLEX_DEPTH 64 /* the most terms of such a sum */
#define STREAMED_DEPTH 32  /* rows of b that are read side by side, where it is not packed */
#define STREAMED_BAND 2048 /* columns of out that stay in cache meanwhile */
#define CACHE_LINE 64
#define PACKED_ROWS 8 /* of b, across all the panels, so that its memory is read in order */

#define INLINE static inline __attribute__((always_inline)) TARGET
#define UNROLLED _Pragma("GCC unroll 16")

/* Left alone, GCC loads every row's factor first, and then has too few registers for the sums. */
#if defined(__x86_64__)
#define IN_ORDER(vector) __asm__ volatile("" : "+v"(vector))
#else
#define IN_ORDER(vector)
#endif

/* Some rows of a times a block of b. Strides are in the kernel's elements. */
typedef struct {
    const void *a, *b;
    void *out;
    int64_t a_row, a_column, out_row, out_column, depth, columns;
    int64_t b_row; /* or 0 if b is packed */
    int adds;      /* to what an earlier slice left */
    const uint32_t *row_terms, *column_terms; /* which integer kernels add to each sum */
} Strip;

static inline int64_t least(int64_t x, int64_t y) { return x < y ? x : y; }
static inline int64_t parts_of(int64_t total, int64_t most) { return (total + most - 1) / most; }

/* The least length that takes no more parts, so that the last is not much shorter. */
static inline int64_t evened(int64_t total, int64_t most) {
    return total <= most ? total : parts_of(total, parts_of(total, most));
}

/* Tiles of 4 rows nearly keep up with those of 6, and shorter ones do not. */
static inline int tile_rows(int64_t left) {
    return left >= ROWS && left != 8 ? ROWS : left >= 4 ? 4 : left >= 2 ? 2 : 1;
}

static inline int panel_vectors(int64_t left, int most) {
    return left <= most ? (int)left : left <= most + 2 && most > 2 ? most - 1 : most;
}

/* Room for a block of b. One that is a single vector wide fits here, so no product ever fails. */
typedef struct {
    _Alignas(CACHE_LINE) char small[(DEPTH + 1) * CACHE_LINE];
    char *data;
    Buffer *buffer;
    int64_t vectors;
} BlockRoom;

static inline int64_t block_vectors(int64_t vectors, int64_t bytes_each) {
    int64_t most = fj_level2_bytes() / 2 / (bytes_each ? bytes_each : 1);
    return vectors <= most ? vectors : (evened(vectors, most / 4 * 4) + 3) / 4 * 4;
}

static inline void find_room(BlockRoom *room, int64_t vectors, int64_t bytes_each) {
    room->vectors = block_vectors(vectors, bytes_each);
    int64_t bytes = room->vectors * bytes_each, small = sizeof room->small;
    room->buffer = bytes > small ? fj_allocate((size_t)bytes) : NULL;
    room->data = room->buffer ? fj_data(room->buffer) : room->small;
    if (!room->buffer && bytes > small) room->vectors = small / bytes_each;
}

static inline void leave_room(BlockRoom *room) {
    if (room->buffer) fj_recycle(room->buffer);
}

#endif
