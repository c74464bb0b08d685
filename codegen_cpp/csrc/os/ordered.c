/* Running a threaded Python loop so that it can stop between iterations.
 *
 * The pool deals each thread a run of chunks, so at any moment the finished iterations have gaps.
 * Here threads take chunks from one queue instead, in order and sized by the clock. Once they stop
 * taking them, what is done is a prefix. The loop's only reductions are of integers, so the size of
 * a chunk cannot change a result.
 */
#include "../runtime.h"

#define ORDERED_CYCLES 2e7 /* a shorter loop is over before anyone could want to stop it */
#define SHORT_CHUNK_NANOSECONDS 200000
#define LONG_CHUNK_NANOSECONDS 2000000

typedef struct {
    _Alignas(128) _Atomic int64_t next;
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

static void take_chunks(Context *context, void *data, int64_t first, int64_t last, void *unused) {
    (void)first, (void)last, (void)unused;
    Queue *queue = data;
    int64_t size = queue->grain, started = fj_nanoseconds(), partial[queue->words + 1];
    int64_t begin = atomic_load(&queue->next);
    while (begin < queue->count && !fj_poll(context) && fj_fork_count() == queue->forks) {
        /* Towards the end chunks shrink, so that the threads finish together. */
        while (size > queue->grain && size > (queue->count - begin) / (2 * queue->threads)) size /= 2;
        int64_t end = queue->count - begin > size ? begin + size : queue->count;
        if (!atomic_compare_exchange_weak(&queue->next, &begin, end)) continue;
        for (int64_t k = 0; k < queue->words; k++) partial[k] = 0;
        queue->kernel(context, queue->arguments, begin, end, partial);
        for (int64_t k = 0; k < queue->words; k++)
            if (partial[k]) atomic_fetch_add(&queue->totals[k], partial[k]);
        if (queue->flags & FJ_MAY_FAIL && partial[queue->words - 1]) fj_abandon(context);
        if (queue->flags & FJ_MAY_PAUSE && context->due == FJ_AWAITED) return;
        int64_t now = fj_nanoseconds();
        if (now - started < SHORT_CHUNK_NANOSECONDS) size *= 2;
        else if (now - started > LONG_CHUNK_NANOSECONDS) size = queue->grain;
        started = now;
        begin = atomic_load(&queue->next);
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
    context->progress = has_failed || queue.next >= count ? 0 : queue.next;
    context->paused = context->progress != 0;
    return 1;
}
