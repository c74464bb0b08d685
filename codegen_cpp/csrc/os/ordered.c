/* Running a threaded Python loop so that it can stop between iterations.
 *
 * The pool deals each thread a run of chunks, so at any moment the finished iterations have gaps.
 * Here threads take chunks from one queue instead, in order and sized by the clock. Once they stop
 * taking them, what is done is a prefix. The loop's only reductions are of integers, so the size of
 * a chunk cannot change a result.
 */
#include "../runtime.h"

#define ORDERED_CYCLES 2e7 /* a shorter loop is over before anyone could want to stop it */
#define LEAST_CHUNK_NANOSECONDS 5000 /* beside which a turn at the queue is little */
#define MOST_GROWTH 32               /* from one chunk to the next, to reach that */
#define SHORT_CHUNK_NANOSECONDS 200000
#define LONG_CHUNK_NANOSECONDS 2000000

typedef struct {
    _Alignas(128) _Atomic uint64_t next; /* which may pass the count, by a chunk for each thread */
    _Alignas(128) Kernel kernel;
    void *arguments;
    int64_t count, grain, words, flags, threads;
    _Atomic int64_t *totals;
    unsigned forks; /* a fork waits for the threads, so they leave, and are launched again */
} Queue;

void fj_abandon(Context *context) {
    int running = FJ_RUNNING;
    atomic_compare_exchange_strong(&context->stop, &running, FJ_ABANDONED);
}

static int64_t untaken(const Queue *queue) {
    uint64_t next = atomic_load(&queue->next);
    return next < (uint64_t)queue->count ? queue->count - (int64_t)next : 0;
}

/* The size of a thread's next chunk, from that of its last and how long that took. */
static int64_t next_size(const Queue *queue, int64_t size, int64_t nanoseconds, int64_t left) {
    if (nanoseconds > LONG_CHUNK_NANOSECONDS) return queue->grain;
    double least = (double)size * LEAST_CHUNK_NANOSECONDS / (double)(nanoseconds + 1);
    if (least > (double)size * MOST_GROWTH) least = (double)size * MOST_GROWTH;
    if (nanoseconds < SHORT_CHUNK_NANOSECONDS && size <= left / 2) size *= 2;
    /* Towards the end chunks shrink, so that the threads finish together. */
    while (size > queue->grain && size > left / (2 * queue->threads)) size /= 2;
    while ((double)size < least && size <= left / 2) size *= 2;
    return size;
}

static void take_chunks(Context *context, void *data, int64_t first, int64_t last, void *unused) {
    (void)first, (void)last, (void)unused;
    Queue *queue = data;
    int64_t size = queue->grain, started = fj_nanoseconds(), partial[queue->words + 1];
    while (!fj_poll(context) && fj_fork_count() == queue->forks) {
        uint64_t begin = atomic_fetch_add(&queue->next, (uint64_t)size);
        if (begin >= (uint64_t)queue->count) return;
        int64_t left = queue->count - (int64_t)begin;
        int64_t end = queue->count - (left > size ? left - size : 0);
        for (int64_t k = 0; k < queue->words; k++) partial[k] = 0;
        queue->kernel(context, queue->arguments, (int64_t)begin, end, partial);
        for (int64_t k = 0; k < queue->words; k++)
            if (partial[k]) atomic_fetch_add(&queue->totals[k], partial[k]);
        if (queue->flags & FJ_MAY_FAIL && partial[queue->words - 1]) fj_abandon(context);
        if (queue->flags & FJ_MAY_PAUSE && context->due == FJ_AWAITED) return;
        int64_t now = fj_nanoseconds(), left_to_all = untaken(queue);
        if (!left_to_all) return;
        size = next_size(queue, size, now - started, left_to_all);
        started = now;
    }
}

int64_t fj_launch_in_order(Context *context, Kernel kernel, void *arguments, int64_t count,
                           int64_t work, int64_t grain, int64_t parallel, char *partials,
                           int64_t record, int64_t argument_words, int64_t flags) {
    int64_t begin = context->progress, words = record / 8;
    double all_work = (double)(count - begin) * (double)work;
    if (!begin && work > 0 && all_work < 16 * ORDERED_CYCLES && !(flags & FJ_IS_IRREGULAR))
        return fj_launch_generated(context, kernel, arguments, count, work, grain, parallel,
                                   partials, record, argument_words);

    int64_t threads = parallel ? context->threads : 1;
    _Atomic int64_t totals[words + 1];
    for (int64_t k = 0; k < words; k++) atomic_init(&totals[k], 0);
    Queue queue = {begin, kernel, arguments, count, grain, words, flags, threads, totals, 0};
    int64_t share = (int64_t)(all_work < 1e18 ? all_work : 1e18) / threads;
    do queue.forks = fj_fork_count();
    while (fj_launch(context, take_chunks, &queue, threads, share, 1, parallel, NULL, 0) >= 0 &&
           fj_fork_count() != queue.forks);

    int abandoned = FJ_ABANDONED;
    int has_failed = atomic_compare_exchange_strong(&context->stop, &abandoned, FJ_RUNNING);
    if (atomic_load(&context->stop)) return -1;
    for (int64_t k = 0; k < words; k++) ((int64_t *)partials)[k] = totals[k];
    if (has_failed) ((int64_t *)partials)[words - 1] = 1;
    context->progress = has_failed || !untaken(&queue) ? 0 : (int64_t)queue.next;
    context->paused = context->progress != 0;
    return 1;
}
