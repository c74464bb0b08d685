/* Running a loop: its chunks, its threads, and the polls between chunks.
 *
 * A loop with reductions is cut by its count and work alone, so they do not depend on the number of
 * threads. So is one of our C kernels, which may call a library whose bits depend on the cut.
 *
 * The short loops of one run all get the same number of threads, since each thread finds its rows
 * in its cache only if it had them in the loop before.
 */
#include "../runtime.h"

#define THREADING_CYCLES 10000.0 /* the least work that a spinning pool speeds up */
#define TUNED_CYCLES 1e6         /* with more, all the threads certainly pay */
#define FEWEST_CHUNKS 16
#define CHUNK_CYCLES 12000.0    /* of a loop that has more chunks than that, for balance */
#define SERIAL_CHUNK_CYCLES 4e6 /* between polls, in a loop that is not threaded */
#define STOLEN_CYCLES 20000.0   /* of a share whose last chunks are worth moving to another cache */
#define UNTIMED_CYCLES 1e5      /* between two looks at the clock in a time loop */
#define FOLLOWING_CYCLES 4000.0 /* the least there that repays following the rows */

static inline int stopped(Context *context) {
    return atomic_load_explicit(&context->stop, memory_order_relaxed);
}

static inline bool is_in_time_loop(const Context *context) {
    return context->short_loops == FJ_LONE_LOOPS;
}

static int poll_host(Context *context, int long_work) {
    if (!fj_is_worker() && context->poll && !stopped(context)) {
        uint32_t errors = fj_float_errors(); /* which a signal handler's NumPy would clear */
        context->poll(context, long_work);
        fj_set_float_errors(errors);
    }
    return stopped(context);
}

int fj_poll(Context *context) { return poll_host(context, 0); }

int fj_charge(Context *context, double cycles) {
    if (fj_is_worker()) return stopped(context);
    if (FJ_LIKELY(cycles < (double)context->fuel)) {
        context->fuel -= (int64_t)cycles;
        return 0;
    }
    context->fuel = FJ_FUEL;
    return poll_host(context, cycles > 8.0 * FJ_FUEL);
}

void fj_run_chunk(const PoolJob *job, int chunk, char *record) {
    if (job->is_long && stopped(job->context)) return;
    int64_t units = job->count / job->grain, each = units / job->chunks;
    int spare = (int)(units % job->chunks), next = chunk + 1;
    int64_t begin = (chunk * each + chunk * spare / job->chunks) * job->grain;
    int64_t end = (next * each + next * spare / job->chunks) * job->grain;
    if (!record && job->record) record = job->partials + chunk * job->record;
    if (next == job->chunks) end = job->count;
    job->kernel(job->context, job->arguments, begin, end, record);
    if (job->is_long) fj_poll(job->context);
}

static PoolDelay run_job(PoolJob *job, int threads, double cycles, int may_move) {
    /* Generated code gives the same bits wherever it is cut, and short chunks would only cost. */
    if (job->argument_words && !job->record && cycles < 2 * CHUNK_CYCLES * threads)
        job->chunks = (uint16_t)threads;
    job->is_shared_out = may_move && job->chunks > threads && cycles >= STOLEN_CYCLES * threads;
    PoolDelay delay = {0};
    if (threads == 1 || !fj_run_on_pool(job, threads, cycles, &delay))
        for (int chunk = 0; chunk < job->chunks; chunk++) fj_run_chunk(job, chunk, NULL);
    return delay;
}

/* A lone loop finds its data in the caller's cache, so each further thread needs work to repay it.
 * Chunks come in powers of two, which other numbers of threads would share unevenly. */
static PoolDelay run_lone(PoolJob *job, int threads, double cycles) {
    Context *context = job->context;
    int loop = context->short_loops++;
    if (fj_tuner_is_heavy(&context->tuner, loop)) cycles = TUNED_CYCLES;
    int useful = 1 << (31 - __builtin_clz(1 + (unsigned)(cycles / THREADING_CYCLES)));
    if (useful > context->widest) context->widest = useful;
    if (threads > context->widest) threads = context->widest;
    int64_t started = fj_nanoseconds();
    if (!context->timed_until) context->timed_until = started;
    PoolDelay delay = run_job(job, threads, cycles, 1);
    fj_tuner_weigh(&context->tuner, loop, fj_nanoseconds() - started);
    return delay;
}

static void run_tuned(PoolJob *job, int threads, double cycles) {
    Context *context = job->context;
    ThreadTuner *tuner = &context->tuner;
    int limit = fj_tuner_limit(tuner, context->threads);
    if (threads > limit) threads = limit;
    context->is_tuning = 1;
    /* In a time loop, rows that are taken away have to come back. Among more than two threads that
     * makes another late, who then loses rows in turn. */
    PoolDelay delay = is_in_time_loop(context) ? run_job(job, threads, cycles, threads <= 2)
                                               : run_lone(job, threads, cycles);
    context->is_tuning = 0;
    fj_tuner_note_delay(tuner, delay.waited, delay.has_absentees);
    context->untimed_cycles += cycles;
    double enough = job->kernel == tuner->marker ? UNTIMED_CYCLES : 4 * UNTIMED_CYCLES;
    if (is_in_time_loop(context) && context->untimed_cycles < enough) return;
    int64_t since = context->timed_until;
    context->timed_until = fj_nanoseconds();
    fj_tuner_note(tuner, job->kernel, context->untimed_cycles, context->timed_until - since,
                  context->threads);
    context->untimed_cycles = 0;
}

static int64_t chunks_for(double cycles, int parallel) {
    if (cycles < THREADING_CYCLES) return 1;
    int64_t chunks = parallel ? FEWEST_CHUNKS : 1;
    double least = parallel ? CHUNK_CYCLES : SERIAL_CHUNK_CYCLES;
    while (chunks < FJ_MAX_CHUNKS && cycles >= 2.0 * (double)chunks * least) chunks *= 2;
    return chunks;
}

/* A light loop in a time loop most likely has the rows that its heavier ones have spread. */
static bool follows_rows(const Context *context, double cycles) {
    return cycles >= FOLLOWING_CYCLES && !fj_pool_is_busy() && is_in_time_loop(context);
}

int64_t fj_launch_generated(Context *context, Kernel kernel, void *arguments, int64_t count,
                            int64_t work, int64_t grain, int64_t parallel, char *partials,
                            int64_t record, int64_t argument_words) {
    if (count < 0) count = 0;
    double cycles = (double)count * (double)(work > 0 ? work : 1) / 16;
    if (fj_charge(context, cycles)) return -1;
    int64_t chunks = chunks_for(cycles, (int)parallel);
    if (chunks == 1 && parallel && argument_words && !record && follows_rows(context, cycles))
        chunks = FEWEST_CHUNKS;
    if (chunks > 1 && chunks > count / grain) chunks = count / grain;
    if (chunks * record > FJ_PARTIALS_BYTES / 2) chunks = FJ_PARTIALS_BYTES / 2 / record;
    if (chunks <= 1) {
        kernel(context, arguments, 0, count, partials);
        return stopped(context) ? -1 : 1;
    }
    PoolJob job = {.context = context,
               .kernel = kernel,
               .arguments = arguments,
               .partials = partials,
               .count = count,
               .argument_words = (uint32_t)argument_words,
               .record = (uint16_t)record,
               .grain = (uint16_t)grain,
               .chunks = (uint16_t)chunks,
               .is_long = cycles > 1e7};
    int threads = !parallel ? 1 : context->threads < chunks ? context->threads : (int)chunks;
    if (threads > 1 && cycles < TUNED_CYCLES && !fj_is_worker() && !context->is_tuning)
        run_tuned(&job, threads, cycles);
    else run_job(&job, threads, cycles, 1);
    return stopped(context) ? -1 : chunks;
}

int64_t fj_launch(Context *context, Kernel kernel, void *arguments, int64_t count, int64_t work,
                  int64_t grain, int64_t parallel, char *partials, int64_t record) {
    return fj_launch_generated(context, kernel, arguments, count, work, grain, parallel, partials,
                               record, 0);
}
