/* Batched matrix products, spread over our pool.
 *
 * BLAS keeps threads of its own that spin after each call, and two spinning pools halve each
 * other's speed. So BLAS is held to one thread while we call it, and the batch or the result is
 * split here. An element's bits depend on the size of the piece that BLAS is given, so its pieces
 * depend only on the shapes and the machine. Our own kernels give the same bits however cut.
 */
#include <string.h>

#include "products.h"

#define MIRRORED_ROWS 8
#define LEAST_CUT_CYCLES 1e4
#define LONG_TILE_CYCLES 2e6

static const int64_t item_sizes[FJ_DTYPES] = {4, 8, 8, 16, 2, 1, 1, 2, 4, 8};

typedef struct {
    Product whole; /* of the first item of the batch */
    int dtype, batch_axes, by_columns;
    int64_t items, operand_size, result_size;
    const int64_t *batch, *a_strides, *b_strides, *out_strides;
    /* Each product is cut into pieces by rows or by columns, and the other way into bands. */
    int64_t pieces, bands;
    ProductKernel own;
} Plan;

static void call_numpy(const Product *p, int dtype) {
    intptr_t size = item_sizes[dtype];
    char *operands[] = {p->a, p->b, p->out};
    intptr_t dimensions[] = {1, p->m, p->k, p->n};
    intptr_t steps[] = {0,
                        0,
                        0,
                        p->a_row * size,
                        p->a_column * size,
                        p->b_row * size,
                        p->b_column * size,
                        p->out_row * size,
                        p->out_column * size};
    fj_blas.loops[dtype](operands, dimensions, steps, fj_blas.data[dtype]);
}

/* Where a part of a side begins. Kernels take whole vectors of columns, and 6 or 12 rows. */
static int64_t edge(int64_t length, int64_t part, int64_t parts, int of_columns) {
    int64_t unit = of_columns ? 16 : 12;
    return part == parts ? length : (length * part / parts + unit / 2) / unit * unit;
}

static void keep_parts(const Plan *plan, Product *p, int of_columns, int64_t first, int64_t last,
                       int64_t parts) {
    if (parts == 1) return;
    int64_t size = plan->operand_size;
    int64_t *length = of_columns ? &p->n : &p->m, start = edge(*length, first, parts, of_columns);
    *length = edge(*length, last, parts, of_columns) - start;
    if (of_columns) p->b += start * p->b_column * size;
    else p->a += start * p->a_row * size;
    p->out += start * (of_columns ? p->out_column : p->out_row) * plan->result_size;
}

static void run_pieces(Context *context, void *arguments, int64_t begin, int64_t end,
                       void *unused) {
    (void)context, (void)unused;
    const Plan *plan = arguments;
    while (begin < end) {
        Product p = plan->whole;
        int64_t item = begin / plan->pieces, first = begin % plan->pieces;
        int64_t last = first + end - begin < plan->pieces ? first + end - begin : plan->pieces;
        begin += last - first;
        keep_parts(plan, &p, plan->by_columns, first, last, plan->pieces);
        if (plan->bands > 1) {
            int64_t band = item % plan->bands;
            keep_parts(plan, &p, !plan->by_columns, band, band + 1, plan->bands);
            item /= plan->bands;
        }
        for (int axis = plan->batch_axes - 1; axis >= 0; axis--) {
            int64_t index = item % plan->batch[axis];
            item /= plan->batch[axis];
            p.a += index * plan->a_strides[axis] * plan->operand_size;
            p.b += index * plan->b_strides[axis] * plan->operand_size;
            p.out += index * plan->out_strides[axis] * plan->result_size;
        }
        if (plan->own) plan->own(&p);
        else call_numpy(&p, plan->dtype);
    }
}

static inline void copy_item(char *to, const char *from, int64_t size) {
    if (size == 4) memcpy(to, from, 4);
    else if (size == 8) memcpy(to, from, 8);
    else memcpy(to, from, 16);
}

/* A matrix times its own transpose takes half the work, and NumPy's result is exactly symmetric.
 * It is cut into `pieces` by `pieces` blocks. A task is one block above the diagonal with its mirror
 * image, or two on the diagonal, for which NumPy's loop uses `syrk`. */
static void run_block(const Plan *plan, int64_t i, int64_t j) {
    Product p = plan->whole;
    int64_t size = item_sizes[plan->dtype], order = p.m;
    int64_t top = order * i / plan->pieces, left = order * j / plan->pieces;
    p.m = order * (i + 1) / plan->pieces - top;
    p.n = order * (j + 1) / plan->pieces - left;
    p.a += top * p.a_row * size;
    p.b += left * p.b_column * size;
    char *mirror = p.out + (left * p.out_row + top * p.out_column) * size;
    p.out += (top * p.out_row + left * p.out_column) * size;
    call_numpy(&p, plan->dtype);
    for (int64_t band = 0; i != j && band < p.m; band += MIRRORED_ROWS)
        for (int64_t column = 0; column < p.n; column++)
            for (int64_t row = band; row < p.m && row < band + MIRRORED_ROWS; row++)
                copy_item(mirror + (column * p.out_row + row * p.out_column) * size,
                          p.out + (row * p.out_row + column * p.out_column) * size, size);
}

static void run_blocks(Context *context, void *arguments, int64_t begin, int64_t end, void *unused) {
    (void)context, (void)unused;
    const Plan *plan = arguments;
    int64_t task = 0;
    for (int64_t i = 0; i < plan->pieces; i++) {
        for (int64_t j = i + i % 2; j < plan->pieces; j++, task++) {
            if (task < begin || task >= end) continue;
            run_block(plan, i, j);
            if (i == j) run_block(plan, i + 1, i + 1);
        }
    }
}

static int launch(Context *context, Kernel kernel, Plan *plan, int64_t tasks, double cycles,
                  int parallel, int holds_blas) {
    double work = 16 * cycles / (double)tasks;
    int hold = holds_blas ? fj_blas_hold() : 0;
    int64_t chunks = fj_launch(context, kernel, plan, tasks,
                               work < 1e18 ? (int64_t)work : (int64_t)1e18, 1, parallel, NULL, 0);
    if (holds_blas) fj_blas_release(hold);
    return chunks < 0;
}

static int shares_out(int64_t tasks, int64_t threads) {
    return tasks % threads == 0 || tasks >= 4 * threads;
}

/* BLAS packs a tile's rows of a and columns of b anew, which adds about 12 / side to its work. We
 * may have few of the machine's processors, so the more tiles there are the larger they must be. */
static int64_t least_side(int64_t tiles) { return tiles <= 4 ? 24 : tiles <= 32 ? 96 : 256; }

static int multiply_symmetric(Context *context, Plan *plan, double cycles) {
    int64_t tasks = 2;
    for (plan->pieces = 2; !shares_out(tasks, fj_blas.processors); plan->pieces += 2) {
        int64_t finer = plan->pieces + 2;
        if (plan->whole.m / finer < least_side(tasks)) break;
        tasks = finer * finer / 2;
    }
    return launch(context, run_blocks, plan, tasks, cycles / 2, 1, 1);
}

/* Halves the longer side for as long as that is cheap. */
static void cut_for_blas(Plan *plan, double cycles) {
    const Product *p = &plan->whole;
    plan->by_columns = p->n > p->m;
    int64_t along = plan->by_columns ? p->n : p->m, across = plan->by_columns ? p->m : p->n;
    /* Nothing is packed for a vector, and the matrix's lines stay whole. */
    int is_free = across == 1 && (plan->by_columns ? p->b_row : p->a_column) == 1;
    for (int64_t tiles = plan->items;
         !shares_out(tiles, fj_blas.processors) && cycles >= LEAST_CUT_CYCLES;
         tiles *= 2, cycles /= 2) {
        int64_t piece = along / plan->pieces, band = across / plan->bands;
        if ((piece >= band ? piece : band) / 2 < least_side(is_free ? 1 : 2 * tiles)) return;
        *(piece >= band ? &plan->pieces : &plan->bands) *= 2;
    }
}

/* The time of the largest tile. Packing b costs as much as some more rows would, and fetching a as
 * much as some more columns. */
static double tile_time(const Product *p, int64_t pieces, int64_t bands) {
    int64_t rows = ((p->m + 11) / 12 + pieces - 1) / pieces * 12;
    int64_t columns = ((p->n + 15) / 16 + bands - 1) / bands * 16;
    return (double)((rows < p->m ? rows : p->m) + 24) * (double)(columns + 16);
}

/* The best grid of up to this many tiles for our own kernels. Gives its `tile_time`. */
static double best_grid(const Product *p, int64_t tiles, int64_t *pieces, int64_t *bands) {
    int64_t most_pieces = p->m < 12 ? 1 : p->m / 12;
    double best = 0;
    for (int64_t across = 1; across <= tiles && (across == 1 || across <= p->n / 16); across++) {
        int64_t down = tiles / across < most_pieces ? tiles / across : most_pieces;
        double time = tile_time(p, down, across);
        if (across == 1 || time < best) best = time, *pieces = down, *bands = across;
    }
    return best;
}

/* A tile for each thread; and more where that is nearly free, so that a slow core holds up less. */
static void cut_freely(Plan *plan, int64_t threads, double cycles) {
    while (threads > 1 && (double)threads > 1 + cycles * (double)plan->items / LEAST_CUT_CYCLES)
        threads /= 2;
    int64_t tiles = 1;
    while (!shares_out(tiles * plan->items, threads)) tiles++;
    double coarse = best_grid(&plan->whole, tiles, &plan->pieces, &plan->bands);
    for (int64_t each = 2; threads > 1 && each <= 8; each *= 2) {
        int64_t pieces = 1, bands = 1;
        if (cycles / (double)(each * tiles) < LONG_TILE_CYCLES) return;
        if ((double)each * best_grid(&plan->whole, each * tiles, &pieces, &bands) <= 1.06 * coarse)
            plan->pieces = pieces, plan->bands = bands;
    }
}

/* An axis of length 1 may have any stride, and BLAS accepts only some. */
static void tidy_strides(int64_t rows, int64_t columns, int64_t *row, int64_t *column) {
    if (columns == 1) *column = 1;
    if (rows == 1) *row = *column == 1 ? columns : 1;
}

/* Gives whether there is anything to compute. */
static int read_layout(Plan *plan, int64_t ndim, const int64_t *layout, char *a, char *b,
                       char *out) {
    int axes = (int)ndim - 2;
    const int64_t *sa = layout + ndim + 1, *sb = sa + ndim, *so = sb + ndim;
    *plan = (Plan){
        .whole = {a, b, out, layout[axes], layout[axes + 1], layout[axes + 2], sa[axes],
                  sa[axes + 1], sb[axes], sb[axes + 1], so[axes], so[axes + 1], 0},
        .items = 1,
        .pieces = 1,
        .bands = 1,
        .batch = layout,
        .a_strides = sa,
        .b_strides = sb,
        .out_strides = so,
    };
    Product *p = &plan->whole;
    /* A stack of matrices times one matrix is one tall product. */
    for (; axes && (layout[axes - 1] == 1 || (!sb[axes - 1] && sa[axes - 1] == p->m * p->a_row &&
                                              so[axes - 1] == p->m * p->out_row));
         axes--)
        p->m *= layout[axes - 1];
    plan->batch_axes = axes;
    for (int axis = 0; axis < axes; axis++) plan->items *= layout[axis];
    tidy_strides(p->m, p->k, &p->a_row, &p->a_column);
    tidy_strides(p->k, p->n, &p->b_row, &p->b_column);
    tidy_strides(p->m, p->n, &p->out_row, &p->out_column);
    return plan->items && p->m && p->n;
}

static double terms_in(const Product *p) { return (double)p->m * (double)p->n * (double)p->k; }

static double cycles_for(const Plan *plan, double per_term) {
    const Product *p = &plan->whole;
    double read = (double)p->k * (double)(p->m + p->n) * (double)plan->operand_size;
    double written = (double)p->m * (double)p->n * (double)plan->result_size;
    return 60 + (read + written) / 32 + terms_in(p) * per_term;
}

static int launch_pieces(Context *context, Plan *plan, double cycles, int parallel, int holds_blas) {
    return launch(context, run_pieces, plan, plan->items * plan->bands * plan->pieces,
                  cycles * (double)plan->items, parallel, holds_blas);
}

/* Within a threaded loop a product stays whole, since each piece would pack b again. */
static int multiply_freely(Context *context, Plan *plan, double cycles) {
    if (cycles >= LEAST_CUT_CYCLES && !fj_pool_is_busy()) cut_freely(plan, context->threads, cycles);
    return launch_pieces(context, plan, cycles, 1, 0);
}

static int multiply_by_blas(Context *context, Plan *plan, double cycles) {
    const Product *p = &plan->whole;
    /* A BLAS whose threads we cannot stop is left to use them. */
    int ours = fj_blas_can_hold() || cycles < 3e4;
    if (ours && cycles >= LEAST_CUT_CYCLES) {
        if (!is_symmetric(p)) cut_for_blas(plan, cycles);
        else if (plan->items == 1 && p->m >= 16) return multiply_symmetric(context, plan, cycles);
    }
    return launch_pieces(context, plan, cycles, ours, ours && terms_in(p) > 2000);
}

int fj_matmul(Context *context, int64_t dtype, int64_t ndim, const int64_t *layout, char *a,
              char *b, char *out) {
    Plan plan;
    if (!read_layout(&plan, ndim, layout, a, b, out)) return 0;
    int64_t size = plan.operand_size = plan.result_size = item_sizes[dtype];
    int64_t alignment = size / (dtype == FJ_COMPLEX64 || dtype == FJ_COMPLEX128 ? 2 : 1);
    int is_aligned = !(((intptr_t)a | (intptr_t)b) & (alignment - 1));
    plan.dtype = (int)dtype;
    plan.own = fj_product_kernel((int)dtype, &plan.whole, fj_blas.loops[dtype] && is_aligned);
    double cycles = cycles_for(&plan, dtype > FJ_COMPLEX128 ? 1.0 : (double)size / 64);
    if (dtype <= FJ_COMPLEX128 && !plan.own) return multiply_by_blas(context, &plan, cycles);
    return multiply_freely(context, &plan, cycles);
}

int fj_multiply_bytes(Context *context, ProductKernel kernel, int signs, int64_t ndim,
                      const int64_t *layout, char *a, char *b, char *out) {
    Plan plan;
    if (!read_layout(&plan, ndim, layout, a, b, out)) return 0;
    plan.own = kernel, plan.whole.signs = signs, plan.operand_size = 1, plan.result_size = 4;
    return multiply_freely(context, &plan, cycles_for(&plan, 1.0 / 64));
}
