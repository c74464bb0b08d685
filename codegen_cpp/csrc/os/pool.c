/* The thread pool.
 *
 * A loop is cut into chunks by its count and work alone, so reductions do not depend on the number
 * of threads. Each thread is dealt the same run of chunks on every launch, which keeps a time
 * loop's data in its cache, and takes chunks from the back of the others' runs when it is done.
 * The caller waits for chunks, never for threads: a worker that is asleep or descheduled simply
 * loses its share. A second caller finds the pool busy and runs its chunks itself.
 *
 * Two edges order everything, on Arm as on x86. Dealing a share releases the job and its inputs to
 * whoever claims a chunk of it, and adding to `finished` releases the results to the caller.
 *
 * A worker takes on its caller's floating-point mode, or an element's value would depend on which
 * thread computed it. The status flags that it raises become the caller's.
 */
#include "../runtime.h"

#define THREADING_CYCLES 10000.0 /* the least work that a spinning pool speeds up */
#define WAKING_CYCLES 150000.0   /* the same for a parked one */
#define TUNED_CYCLES 1e6         /* with more, all the threads certainly pay */
#define SERIAL_CHUNK_CYCLES 4e6  /* between polls, in a loop that is not threaded */
/* After this, a spinning thread offers its core to others, who may keep it for milliseconds. */
#define BUSY_NANOSECONDS 300000
#define PARK_NANOSECONDS 1000000
#define LINE 128
#define STACK_BYTES (8 << 20)

typedef struct {
    Context *context;
    Kernel kernel;
    void *arguments;
    char *partials;
    int64_t count;
    uint16_t record, grain, chunks, threads;
    uint8_t is_long; /* enough for a stop to be worth noticing between chunks */
    uint32_t float_mode;
} Job;

/* One thread's chunks. All that it needs to start is in the one cache line that it watches. */
typedef struct {
    _Alignas(LINE) _Atomic uint32_t range; /* unclaimed: next in the low half, end in the high */
    Job job;                               /* valid for whoever holds one of these chunks */
} Share;
_Static_assert(offsetof(Share, job) + sizeof(Job) <= 64, "a share is one cache line");

static struct {
    _Alignas(LINE) _Atomic uint32_t finished; /* chunks, over all jobs */
    _Atomic uint32_t float_errors;            /* that workers have had in this job */
    _Alignas(LINE) _Atomic int busy;
    int workers, cannot_grow;
    uint32_t dealt;
    int64_t last_unserved;
    _Alignas(LINE) _Atomic int parked;
    _Atomic int caller_core;
    _Atomic int wanted; /* the threads of the newest job; the others may sleep on */
    unsigned wake_count;
    Lock lock;
    Condition wake;
    _Atomic char asleep[FJ_MAX_THREADS];
    Share shares[FJ_MAX_THREADS];
} pool = {.lock = FJ_NEW_LOCK, .wake = FJ_NEW_CONDITION};

static _Thread_local int is_worker;
void (*fj_prepare_worker)(void);

static inline int stopped(Context *context) {
    return atomic_load_explicit(&context->stop, memory_order_relaxed);
}

static int poll_host(Context *context, int long_work) {
    if (!is_worker && context->poll && !stopped(context)) {
        uint32_t errors = fj_float_errors(); /* which a signal handler's NumPy would clear */
        context->poll(context, long_work);
        fj_set_float_errors(errors);
    }
    return stopped(context);
}

int fj_pool_is_busy(void) {
    return is_worker || atomic_load_explicit(&pool.busy, memory_order_relaxed);
}

int fj_poll(Context *context) { return poll_host(context, 0); }

int fj_charge(Context *context, double cycles) {
    if (is_worker) return stopped(context);
    if (FJ_LIKELY(cycles < (double)context->fuel)) {
        context->fuel -= (int64_t)cycles;
        return 0;
    }
    context->fuel = FJ_FUEL;
    return poll_host(context, cycles > 8.0 * FJ_FUEL);
}

static void run_chunk(const Job *job, int chunk) {
    if (job->is_long && stopped(job->context)) return;
    int64_t units = job->count / job->grain, each = units / job->chunks;
    int spare = (int)(units % job->chunks), next = chunk + 1;
    int64_t begin = (chunk * each + chunk * spare / job->chunks) * job->grain;
    int64_t end = (next * each + next * spare / job->chunks) * job->grain;
    job->kernel(job->context, job->arguments, begin, next == job->chunks ? job->count : end,
                job->record ? job->partials + chunk * job->record : NULL);
    if (job->is_long) fj_poll(job->context);
}

static inline int has_chunks(uint32_t range) { return (range & 0xFFFF) < range >> 16; }

static int claim(Share *share, int from_back) {
    uint32_t range = atomic_load_explicit(&share->range, memory_order_relaxed);
    while (has_chunks(range)) {
        if (atomic_compare_exchange_weak(&share->range, &range,
                                         range + (from_back ? -0x10000u : 1)))
            return from_back ? (int)(range >> 16) - 1 : (int)(range & 0xFFFF);
    }
    return -1;
}

/* Runs what is unclaimed of a share, and returns the job's threads, or 0 if there was nothing. */
static int drain(Share *share, int from_back) {
    int threads = 0;
    uint32_t done = 0;
    for (int chunk; (chunk = claim(share, from_back)) >= 0; done++) {
        threads = share->job.threads;
        if (!done && is_worker && share->job.float_mode != fj_float_mode())
            fj_set_float_mode(share->job.float_mode);
        run_chunk(&share->job, chunk);
    }
    uint32_t errors = done && is_worker ? fj_float_errors() : 0;
    if (errors) {
        atomic_fetch_or(&pool.float_errors, errors);
        fj_set_float_errors(0);
    }
    /* Only now may the job end. Until then a claim could not belong to the next one. */
    if (done) atomic_fetch_add(&pool.finished, done);
    return threads;
}

static void steal(int self, int threads) {
    for (int step = 1; step < threads; step++) drain(&pool.shares[(self + step) % threads], 1);
}

/* The kernel tends to wake a thread on its waker's core, where the two can only take turns. */
static void note_caller_core(void) {
    int core = fj_current_core();
    if (core != atomic_load_explicit(&pool.caller_core, memory_order_relaxed))
        pool.caller_core = core;
}

static void leave_caller_core(void) {
    int core = fj_current_core();
    if (core >= 0 && core == atomic_load_explicit(&pool.caller_core, memory_order_relaxed))
        fj_leave_core(core);
}

static void park(int self) {
    fj_lock(&pool.lock);
    atomic_store(&pool.asleep[self], 1);
    atomic_fetch_add(&pool.parked, 1);
    if (!has_chunks(atomic_load(&pool.shares[self].range))) {
        unsigned seen = pool.wake_count;
        while (pool.wake_count == seen || self >= atomic_load(&pool.wanted))
            fj_wait(&pool.wake, &pool.lock);
    }
    atomic_store(&pool.asleep[self], 0);
    atomic_fetch_sub(&pool.parked, 1);
    fj_unlock(&pool.lock);
}

static void *worker(void *argument) {
    int self = (int)(intptr_t)argument;
    is_worker = 1;
    if (fj_prepare_worker) fj_prepare_worker();
    fj_set_float_errors(0); /* a new thread has its maker's */
    for (;;) {
        int64_t idle_since = 0;
        for (unsigned spins = 1;
             !has_chunks(atomic_load_explicit(&pool.shares[self].range, memory_order_relaxed));
             spins++) {
            fj_relax();
            if (spins % 32) continue;
            leave_caller_core();
            int64_t now = fj_nanoseconds();
            if (!idle_since) idle_since = now;
            if (now - idle_since > PARK_NANOSECONDS) {
                park(self);
                idle_since = 0;
            } else if (now - idle_since > BUSY_NANOSECONDS) {
                fj_yield();
            }
        }
        leave_caller_core();
        steal(self, drain(&pool.shares[self], 0));
    }
    return NULL;
}

/* A forked child has none of the workers, and perhaps a lock that one of them held. */
static void forget_workers(void) {
    pool.workers = pool.cannot_grow = 0;
    pool.busy = pool.parked = 0;
    pool.finished = pool.dealt = 0;
    pool.lock = (Lock)FJ_NEW_LOCK;
    pool.wake = (Condition)FJ_NEW_CONDITION;
    for (int thread = 0; thread < FJ_MAX_THREADS; thread++) {
        pool.shares[thread].range = 0;
        pool.asleep[thread] = 0;
    }
}

FJ_ON_LOAD(handle_forks) { fj_at_fork(NULL, NULL, forget_workers); }

static void grow(int workers) {
    while (pool.workers < workers && !pool.cannot_grow) {
        Thread thread;
        if (fj_start_thread(&thread, worker, (void *)(intptr_t)(pool.workers + 1), STACK_BYTES)) {
            fj_detach_thread(thread);
            pool.workers++;
        } else {
            pool.cannot_grow = 1;
        }
    }
}

/* Waking costs the caller more than a lone short loop gains, but a run of them repays it. */
static int worth_waking(double cycles) {
    if (cycles >= WAKING_CYCLES) return 1;
    int64_t now = fj_nanoseconds(), previous = pool.last_unserved;
    pool.last_unserved = now;
    return now - previous < PARK_NANOSECONDS / 2;
}

static void wake(int threads, double cycles) {
    int sleepers = 0;
    for (int thread = 1; thread < threads; thread++) sleepers |= atomic_load(&pool.asleep[thread]);
    if (!sleepers || !worth_waking(cycles)) return;
    fj_lock(&pool.lock);
    atomic_store(&pool.wanted, threads);
    pool.wake_count++;
    fj_unlock(&pool.lock);
    fj_wake_all(&pool.wake);
}

static int run_threaded(Job *job, int threads, double cycles) {
    if (is_worker || atomic_exchange(&pool.busy, 1)) return 0;
    if (pool.workers < threads - 1 && !pool.cannot_grow && worth_waking(cycles)) grow(threads - 1);
    if (threads > pool.workers + 1) threads = pool.workers + 1;
    job->threads = (uint16_t)threads;
    job->float_mode = fj_float_mode();
    note_caller_core();
    uint32_t target = pool.dealt += job->chunks;
    for (int thread = threads - 1; thread >= 0; thread--) {
        uint32_t next = job->chunks * thread / threads, end = job->chunks * (thread + 1) / threads;
        pool.shares[thread].job = *job;
        atomic_store_explicit(&pool.shares[thread].range, end << 16 | next, memory_order_release);
    }
    /* No fence: a worker that parks at this very moment only loses its share. */
    if (atomic_load_explicit(&pool.parked, memory_order_relaxed)) wake(threads, cycles);
    drain(&pool.shares[0], 0);
    if (atomic_load(&pool.finished) != target) steal(0, threads);
    int64_t since = 0;
    for (unsigned spins = 1; atomic_load(&pool.finished) != target; spins++) {
        fj_relax();
        if (spins % 64) continue;
        int64_t now = fj_nanoseconds();
        if (!since) since = now;
        if (now - since > 20 * PARK_NANOSECONDS) {
            fj_sleep(200000);
            fj_poll(job->context);
        } else if (now - since > BUSY_NANOSECONDS) {
            fj_yield();
        }
    }
    if (atomic_load_explicit(&pool.float_errors, memory_order_relaxed))
        fj_set_float_errors(fj_float_errors() | atomic_exchange(&pool.float_errors, 0));
    atomic_store_explicit(&pool.busy, 0, memory_order_release);
    return 1;
}

static void run_job(Job *job, int threads, double cycles) {
    if (threads < 2 || !run_threaded(job, threads, cycles))
        for (int chunk = 0; chunk < job->chunks; chunk++) run_chunk(job, chunk);
}

static void run_tuned(Job *job, int threads, double cycles) {
    Context *context = job->context;
    int limit = fj_tuner_limit(&context->tuner, context->threads);
    int64_t since = context->timed_until ? context->timed_until : fj_nanoseconds();
    context->is_tuning = 1;
    run_job(job, threads < limit ? threads : limit, cycles);
    context->is_tuning = 0;
    context->timed_until = fj_nanoseconds();
    fj_tuner_note(&context->tuner, job->kernel, cycles, context->timed_until - since,
                  context->threads);
}

/* Powers of two share out evenly. Beyond 16, more chunks only serve balance, so they are longer. */
static int64_t chunks_for(double cycles, int parallel) {
    int64_t chunks = 1;
    while (chunks < FJ_MAX_CHUNKS && cycles >= 2.0 * chunks *
                                                   (!parallel     ? SERIAL_CHUNK_CYCLES
                                                    : chunks < 16 ? 2500
                                                                  : 12000))
        chunks *= 2;
    return chunks;
}

int64_t fj_launch(Context *context, Kernel kernel, void *arguments, int64_t count, int64_t work,
                  int64_t grain, int64_t parallel, char *partials, int64_t record) {
    if (count < 0) count = 0;
    double cycles = (double)count * (double)(work > 0 ? work : 1) / 16;
    if (fj_charge(context, cycles)) return -1;
    int64_t chunks = cycles < THREADING_CYCLES ? 1 : chunks_for(cycles, (int)parallel);
    if (chunks > 1 && chunks > count / grain) chunks = count / grain;
    if (chunks * record > FJ_PARTIALS_BYTES / 2) chunks = FJ_PARTIALS_BYTES / 2 / record;
    if (chunks <= 1) {
        kernel(context, arguments, 0, count, partials);
        return stopped(context) ? -1 : 1;
    }
    Job job = {context,          kernel,          arguments,        partials, count,
               (uint16_t)record, (uint16_t)grain, (uint16_t)chunks, 1,        cycles > 1e7};
    int threads = !parallel ? 1 : context->threads < chunks ? context->threads : (int)chunks;
    /* Each further thread costs a cache line's trip there and back, so it needs work to repay it.
     * Chunks come in powers of two, which other numbers of threads would share unevenly. */
    if (threads > 1 + cycles / THREADING_CYCLES)
        threads = 1 << (31 - __builtin_clz(1 + (unsigned)(cycles / THREADING_CYCLES)));
    if (threads > 1 && cycles < TUNED_CYCLES && !is_worker && !context->is_tuning)
        run_tuned(&job, threads, cycles);
    else run_job(&job, threads, cycles);
    return stopped(context) ? -1 : chunks;
}
