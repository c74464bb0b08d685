/* Batched matrix products, spread over our pool.
 *
 * BLAS keeps threads of its own that spin after each call, and two spinning pools halve each
 * other's speed. So BLAS is held to one thread while we call it, and the batch or the rows are
 * split here.
 */
#include "runtime.h"

#include <pthread.h>
#include <string.h>

#include "products.h"

#define MIRRORED_ROWS 8

Blas fj_blas;

static struct {
    pthread_mutex_t lock;
    int users, saved, fork_handled;
} serial = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void restore_after_fork(void) {
    serial.lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    if (serial.users && serial.saved > 1) fj_blas.set_threads(serial.saved);
    serial.users = 0;
}

void fj_blas_serial_begin(void) {
    if (!fj_blas.set_threads) return;
    pthread_mutex_lock(&serial.lock);
    if (!serial.fork_handled) serial.fork_handled = !pthread_atfork(NULL, NULL, restore_after_fork);
    if (!serial.users++ && (serial.saved = fj_blas.get_threads()) > 1) fj_blas.set_threads(1);
    pthread_mutex_unlock(&serial.lock);
}

void fj_blas_serial_end(void) {
    if (!fj_blas.set_threads) return;
    pthread_mutex_lock(&serial.lock);
    if (serial.users && !--serial.users && serial.saved > 1) fj_blas.set_threads(serial.saved);
    pthread_mutex_unlock(&serial.lock);
}

int fj_blas_threads(void) {
    int threads = fj_blas.get_threads ? fj_blas.get_threads() : 0;
    if (threads != 1) return threads;
    pthread_mutex_lock(&serial.lock);
    threads = serial.users ? serial.saved : fj_blas.get_threads();
    pthread_mutex_unlock(&serial.lock);
    return threads;
}

static const int64_t item_sizes[FJ_DTYPES] = {4, 8, 8, 16, 2, 1, 1, 2, 4, 8};

typedef struct {
    Product whole; /* of the first item of the batch */
    int dtype, batch_axes, by_columns;
    const int64_t *batch, *a_strides, *b_strides, *out_strides;
    int64_t pieces, piece; /* each product is cut into pieces of this many rows or columns */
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

static void run_pieces(Context *context, void *arguments, int64_t begin, int64_t end,
                       void *unused) {
    (void)context, (void)unused;
    const Plan *plan = arguments;
    int64_t size = item_sizes[plan->dtype];
    while (begin < end) {
        Product p = plan->whole;
        int64_t item = begin / plan->pieces, first = begin % plan->pieces;
        int64_t last = first + end - begin < plan->pieces ? first + end - begin : plan->pieces;
        begin += last - first;
        for (int axis = plan->batch_axes - 1; axis >= 0; axis--) {
            int64_t index = item % plan->batch[axis];
            item /= plan->batch[axis];
            p.a += index * plan->a_strides[axis] * size;
            p.b += index * plan->b_strides[axis] * size;
            p.out += index * plan->out_strides[axis] * size;
        }
        int64_t *extent = plan->by_columns ? &p.n : &p.m, start = first * plan->piece;
        *extent = (last == plan->pieces ? *extent : last * plan->piece) - start;
        if (plan->by_columns) {
            p.b += start * p.b_column * size;
            p.out += start * p.out_column * size;
        } else {
            p.a += start * p.a_row * size;
            p.out += start * p.out_row * size;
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

static int multiply_symmetric(Context *context, Plan *plan, double cycles) {
    int64_t tasks = 2;
    for (plan->pieces = 2; tasks % context->threads && tasks < 4 * context->threads &&
                           plan->whole.m >= 24 * (plan->pieces + 2);
         tasks = plan->pieces * plan->pieces / 2)
        plan->pieces += 2;
    double work = 8 * cycles / (double)tasks;
    fj_blas_serial_begin();
    int64_t chunks = fj_launch(context, run_blocks, plan, tasks,
                               work < 1e18 ? (int64_t)work : (int64_t)1e18, 1, 1, NULL, 0);
    fj_blas_serial_end();
    return chunks < 0;
}

/* An axis of length 1 may have any stride, and BLAS accepts only some. */
static void tidy_strides(int64_t rows, int64_t columns, int64_t *row, int64_t *column) {
    if (columns == 1) *column = 1;
    if (rows == 1) *row = *column == 1 ? columns : 1;
}

int fj_matmul(Context *context, int64_t dtype, int64_t ndim, const int64_t *layout, char *a,
              char *b, char *out) {
    int axes = (int)ndim - 2;
    const int64_t *sa = layout + ndim + 1, *sb = sa + ndim, *so = sb + ndim;
    Plan plan = {
        .whole = {a, b, out, layout[axes], layout[axes + 1], layout[axes + 2], sa[axes],
                  sa[axes + 1], sb[axes], sb[axes + 1], so[axes], so[axes + 1]},
        .dtype = (int)dtype,
        .batch = layout,
        .a_strides = sa,
        .b_strides = sb,
        .out_strides = so,
    };
    Product *p = &plan.whole;
    /* A stack of matrices times one matrix is one tall product. */
    for (; axes && (layout[axes - 1] == 1 || (!sb[axes - 1] && sa[axes - 1] == p->m * p->a_row &&
                                              so[axes - 1] == p->m * p->out_row));
         axes--)
        p->m *= layout[axes - 1];
    plan.batch_axes = axes;
    int64_t items = 1;
    for (int axis = 0; axis < axes; axis++) items *= layout[axis];
    if (!items || !p->m || !p->n) return 0;
    tidy_strides(p->m, p->k, &p->a_row, &p->a_column);
    tidy_strides(p->k, p->n, &p->b_row, &p->b_column);
    tidy_strides(p->m, p->n, &p->out_row, &p->out_column);

    int has_blas = dtype <= FJ_COMPLEX128 && fj_blas.loops[dtype];
    int64_t alignment =
        item_sizes[dtype] / (dtype == FJ_COMPLEX64 || dtype == FJ_COMPLEX128 ? 2 : 1);
    int is_aligned = !(((intptr_t)a | (intptr_t)b) & (alignment - 1));
    plan.own = fj_product_kernel((int)dtype, p, fj_blas.loops[dtype] && is_aligned);
    double terms = (double)p->m * (double)p->n * (double)p->k;
    double touched = (double)p->k * (double)(p->m + p->n) + (double)p->m * (double)p->n;
    double cycles = 60 + touched * (double)item_sizes[dtype] / 32 +
                    terms * (dtype > FJ_COMPLEX128 ? 1.0 : (double)item_sizes[dtype] / 64);
    int uses_blas = has_blas && !plan.own;
    /* A BLAS whose threads we cannot stop is left to use them. */
    int ours = !uses_blas || fj_blas.set_threads || cycles < 3e4;

    int is_symmetric = a == b && p->m == p->n && p->a_row == p->b_column && p->a_column == p->b_row;
    if (is_symmetric && uses_blas && ours && items == 1 && context->threads > 1 && p->m >= 16)
        return multiply_symmetric(context, &plan, cycles);

    /* BLAS packs the operand that is not cut once per piece, so it gets as few as can be busy. */
    int64_t wanted = uses_blas ? context->threads : 64;
    plan.by_columns = p->n > p->m;
    int64_t extent = plan.by_columns ? p->n : p->m, unit = plan.by_columns ? 48 : 12;
    plan.pieces = !ours || items >= 4 * wanted || items % wanted == 0 || cycles < 1e4 ? 1 : wanted;
    plan.piece = ((extent + plan.pieces - 1) / plan.pieces + unit - 1) / unit * unit;
    plan.pieces = (extent + plan.piece - 1) / plan.piece;

    double work = 16 * cycles / (double)plan.pieces;
    int hold = uses_blas && ours && terms > 2000;
    if (hold) fj_blas_serial_begin();
    int64_t chunks = fj_launch(context, run_pieces, &plan, items * plan.pieces,
                               work < 1e18 ? (int64_t)work : (int64_t)1e18, 1, ours, NULL, 0);
    if (hold) fj_blas_serial_end();
    return chunks < 0;
}
