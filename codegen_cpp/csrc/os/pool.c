/* The thread pool.
 *
 * Each thread has the same share of a job's chunks on every launch, which keeps a time loop's rows
 * in its cache. The caller waits for chunks, never for threads: a worker that is asleep or
 * descheduled simply loses its share. Threads that ran a whole time loop together, with barriers,
 * would all wait for it. A second caller finds the pool busy and runs its chunks itself.
 *
 * A short job takes as long as its cache lines do to travel, so only two kinds move: one signal
 * goes out to all, and a report comes back from each. A job that has been seen before is still in
 * the workers' caches, and a worker keeps the line by which it claims chunks unless it is late.
 *
 * Two edges order everything, on Arm as on x86. The signal releases the job and its inputs to
 * whoever claims a chunk of it, and adding to `finished` releases the results to the caller.
 *
 * A worker takes on its caller's floating-point mode, or an element's value would depend on which
 * thread computed it. The status flags that it raises become the caller's.
 */
#include "../runtime.h"

#include <string.h>

#define WAKING_CYCLES 150000.0 /* the least work that repays waking the workers */
#define GRACE_NANOSECONDS 2000 /* for a spinning worker to claim its share */
/* After this, a spinning thread offers its core to others, who may keep it for milliseconds. */
#define BUSY_NANOSECONDS 300000
#define OFFER_NANOSECONDS 20000     /* between two such offers */
#define ACCEPTED_NANOSECONDS 100000 /* an offer that lasts so long has been taken up */
#define PARK_NANOSECONDS 1000000
#define FORK_PATIENCE_NANOSECONDS 2000000000
#define LINE 128
#define STACK_BYTES (8 << 20)

/* A signal has the job's number above these, and a share's claims have it above two counts. */
enum { NOTICE_BITS = 6, THREAD_BITS = 8, CHUNK_BITS = 10, COUNT_BITS = 12, NUMBER_SHIFT = 24 };
_Static_assert(FJ_MAX_THREADS <= 1 << THREAD_BITS && FJ_MAX_CHUNKS <= 1 << CHUNK_BITS, "they fit");

/* A job as the workers read it. It is valid for whoever holds one of its chunks. */
typedef struct {
    _Alignas(LINE) PoolJob job;
    uint64_t arguments[(2 * LINE - sizeof(PoolJob)) / 8];
} Notice;

typedef struct {
    _Alignas(LINE) _Atomic uint64_t claims; /* the chunks taken from its back, and from its front */
    _Atomic int is_working;                 /* its thread, on any share */
    _Alignas(LINE) _Atomic uint32_t finished; /* chunks, over all jobs */
    _Alignas(8) char records[56]; /* those chunks' reductions, if they fit in the same line */
} Share;

/* Each worker sleeps apart, so that only those who are wanted wake, and none queues for a lock. */
typedef struct {
    Lock lock;
    Condition wake;
} Bed;

enum { AWAKE, ASLEEP, WAKING };

static struct {
    _Alignas(LINE) _Atomic uint64_t signal;
    _Alignas(LINE) _Atomic uint32_t float_errors; /* that workers have had in this job */
    _Atomic unsigned forks;                       /* odd during one */
    _Atomic int16_t cores[FJ_MAX_THREADS]; /* where each was last seen awake, plus 1, or 0 */
    _Atomic int workers;
    _Alignas(LINE) _Atomic int busy;
    int cannot_grow, has_lost_chunks;
    uint64_t jobs;
    int64_t last_unserved;
    uint32_t dealt[FJ_MAX_THREADS]; /* what each share's `finished` has to reach */
    _Alignas(LINE) _Atomic int parked;
    _Atomic char states[FJ_MAX_THREADS];
    Bed beds[FJ_MAX_THREADS];
    Notice notices[1 << NOTICE_BITS];
    Share shares[FJ_MAX_THREADS];
} pool;

static _Thread_local enum { BYSTANDER, CALLER, WORKER } role;
void (*fj_prepare_worker)(void);

int fj_is_worker(void) { return role == WORKER; }
int fj_pool_is_busy(void) {
    return role == WORKER || atomic_load_explicit(&pool.busy, memory_order_relaxed);
}
unsigned fj_fork_count(void) { return atomic_load(&pool.forks); }

static inline uint64_t low_bits(uint64_t word, int count) { return word & ((1u << count) - 1); }
static inline int threads_in(uint64_t signal) {
    return 1 + (int)low_bits(signal >> NOTICE_BITS, THREAD_BITS);
}
static inline int chunks_in(uint64_t signal) {
    return 1 + (int)low_bits(signal >> (NOTICE_BITS + THREAD_BITS), CHUNK_BITS);
}
static inline int first_chunk(uint64_t signal, int thread) {
    int chunks = chunks_in(signal), threads = threads_in(signal);
    return chunks == threads ? thread : chunks * thread / threads;
}

static inline int share_size(uint64_t signal, int thread) {
    return first_chunk(signal, thread + 1) - first_chunk(signal, thread);
}

/* Otherwise all the threads would write their reductions to one line, in turn. */
static inline int reports_records(const PoolJob *job, int threads) {
    int most = (int)sizeof pool.shares->records;
    return job->record && (job->chunks + threads - 1) / threads * job->record <= most;
}

/* Taking chunks */

/* Nobody deals the chunks: a share is whole again if its claims are another job's. A thread that
 * comes after its job has ended finds the share used up, or else finds a new signal. */
static int claim(Share *share, uint64_t signal, int size, int from_back) {
    uint64_t claims = atomic_load_explicit(&share->claims, memory_order_acquire);
    for (;;) {
        uint64_t before = claims;
        if ((claims ^ signal) >> NUMBER_SHIFT) {
            if (atomic_load_explicit(&pool.signal, memory_order_relaxed) != signal) return -1;
            before = signal >> NUMBER_SHIFT << NUMBER_SHIFT;
        }
        int front = (int)low_bits(before, COUNT_BITS);
        int back = (int)low_bits(before >> COUNT_BITS, COUNT_BITS);
        if (front + back == size) return -1;
        uint64_t after = before + (from_back ? 1u << COUNT_BITS : 1);
        if (atomic_compare_exchange_weak(&share->claims, &claims, after))
            return from_back ? size - 1 - back : front;
    }
}

/* Runs what is unclaimed of a share, and returns whether to go on to the others'. */
static int drain(uint64_t signal, int thread, int from_back, int is_worker) {
    Share *share = &pool.shares[thread];
    const PoolJob *job = &pool.notices[low_bits(signal, NOTICE_BITS)].job;
    int first = first_chunk(signal, thread), size = share_size(signal, thread);
    int done = 0, taken;
    for (; !(fj_fork_count() & 1) && (taken = claim(share, signal, size, from_back)) >= 0; done++) {
        if (!done && is_worker && job->float_mode != fj_float_mode())
            fj_set_float_mode(job->float_mode);
        fj_run_chunk(job, first + taken,
                     reports_records(job, threads_in(signal)) ? share->records + taken * job->record
                                                              : NULL);
    }
    if (!done) return 0;
    int is_shared_out = job->is_shared_out;
    uint32_t errors = is_worker ? fj_set_float_errors(0) : 0;
    if (errors) atomic_fetch_or(&pool.float_errors, errors);
    /* Only now may the job end, and its notice be written over. */
    if (done < size) {
        atomic_fetch_add(&share->finished, (uint32_t)done);
    } else { /* A plain store fetches its line while the results' stores still fetch theirs. */
        uint32_t before = atomic_load_explicit(&share->finished, memory_order_relaxed);
        atomic_store_explicit(&share->finished, before + (uint32_t)done, memory_order_release);
    }
    return is_shared_out;
}

/* The workers */

static int note_core(int thread) {
    int core = fj_current_core() + 1;
    if (core > FJ_MAX_CORES) core = 0;
    if (core != atomic_load_explicit(&pool.cores[thread], memory_order_relaxed))
        pool.cores[thread] = (int16_t)core;
    return core;
}

/* The kernel tends to wake a thread on its waker's core, or beside another, where the two can only
 * take turns. It needs milliseconds to part them. */
static void find_own_core(int self) {
    int core = note_core(self), threads = pool.workers + 1, sharers = 0;
    for (int thread = 0; core && thread < threads; thread++)
        sharers += thread != self && pool.cores[thread] == core;
    if (!sharers) return;
    pool.cores[self] = 0;
    bool is_taken[1 + FJ_MAX_CORES] = {false};
    for (int thread = 0; thread < threads; thread++)
        is_taken[atomic_load(&pool.cores[thread])] = true;
    fj_leave_cores(is_taken + 1);
    note_core(self);
}

static void park(int self, uint64_t seen) {
    Bed *bed = &pool.beds[self];
    pool.cores[self] = 0;
    fj_lock(&bed->lock);
    atomic_store(&pool.states[self], ASLEEP);
    atomic_fetch_add(&pool.parked, 1);
    uint64_t signal = atomic_load(&pool.signal);
    if (signal == seen || self >= threads_in(signal))
        while (atomic_load(&pool.states[self]) == ASLEEP) fj_wait(&bed->wake, &bed->lock);
    atomic_store(&pool.states[self], AWAKE);
    atomic_fetch_sub(&pool.parked, 1);
    fj_unlock(&bed->lock);
}

/* Returns whether another thread had work for this core. */
static bool offer_core(int64_t now) {
    fj_yield();
    return fj_nanoseconds() - now > ACCEPTED_NANOSECONDS;
}

/* The signal of the next job in which this thread has a share. */
static uint64_t next_signal(int self, uint64_t seen) {
    int64_t idle_since = 0, next_offer = 0;
    for (unsigned spins = 1;; spins++) {
        uint64_t signal = atomic_load_explicit(&pool.signal, memory_order_acquire);
        if (signal != seen && self < threads_in(signal)) return signal;
        fj_relax();
        if (spins % 128) continue;
        int64_t now = fj_nanoseconds();
        if (!idle_since) idle_since = now, next_offer = now + BUSY_NANOSECONDS;
        if (now - idle_since > PARK_NANOSECONDS || (now > next_offer && offer_core(now))) {
            park(self, seen);
            idle_since = 0;
        }
        if (now > next_offer) next_offer = now + OFFER_NANOSECONDS;
        find_own_core(self);
    }
}

static void *worker(void *argument) {
    int self = (int)(intptr_t)argument;
    role = WORKER;
    if (fj_prepare_worker) fj_prepare_worker();
    fj_set_float_errors(0); /* a new thread has its maker's */
    find_own_core(self);
    for (uint64_t seen = 0;;) {
        uint64_t signal = next_signal(self, seen);
        atomic_store(&pool.shares[self].is_working, 1);
        if (drain(signal, self, 0, 1))
            for (int step = 1, threads = threads_in(signal); step < threads; step++)
                drain(signal, (self + step) % threads, 1, 1);
        unsigned forks = fj_fork_count();
        atomic_store_explicit(&pool.shares[self].is_working, 0, memory_order_release);
        if (!(forks & 1)) seen = signal;
        while (forks & 1 && fj_fork_count() == forks) fj_sleep(100000);
    }
    return NULL;
}

/* Forks. A signal handler may fork at a poll, in the midst of a job. A chunk cannot be run twice,
 * so the workers first finish those that they have begun, and the child runs the rest alone. */

static int has_busy_workers(void) {
    for (int thread = 1; thread <= pool.workers; thread++)
        if (atomic_load(&pool.shares[thread].is_working)) return 1;
    return 0;
}

static void pause_workers(void) {
    if (role != CALLER) return;
    atomic_fetch_add(&pool.forks, 1);
    int64_t deadline = fj_nanoseconds() + FORK_PATIENCE_NANOSECONDS;
    while ((pool.has_lost_chunks = has_busy_workers()) && fj_nanoseconds() < deadline)
        fj_sleep(100000);
}

static void resume_workers(void) {
    if (role != CALLER) return;
    pool.has_lost_chunks = 0;
    atomic_fetch_add(&pool.forks, 1);
}

static void forget_job(void) {
    for (int thread = 0; thread < FJ_MAX_THREADS; thread++)
        if (pool.shares[thread].finished != pool.dealt[thread])
            pool.shares[thread].finished = pool.dealt[thread];
    pool.float_errors = pool.has_lost_chunks = 0;
    pool.signal = 0;
}

/* A forked child has none of the workers, and perhaps a lock that one of them held. */
static void forget_workers(void) {
    for (int thread = 1; thread <= pool.workers; thread++)
        pool.shares[thread].is_working = pool.cores[thread] = pool.states[thread] = 0;
    pool.workers = pool.cannot_grow = pool.parked = 0;
    pool.forks += pool.forks & 1;
    if (role == CALLER || !pool.busy) return;
    forget_job();
    pool.busy = 0;
}

FJ_ON_LOAD(handle_forks) { fj_at_fork(NULL, NULL, forget_workers); }

/* The caller */

static void grow(int workers) {
    /* This late, so that it comes before the handlers that take locks which a worker may need. */
    static int can_pause;
    if (!can_pause) fj_at_fork(pause_workers, resume_workers, NULL);
    can_pause = 1;
    note_core(0);
    while (pool.workers < workers && !pool.cannot_grow) {
        Thread thread;
        pool.beds[pool.workers + 1] = (Bed){FJ_NEW_LOCK, FJ_NEW_CONDITION};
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

static void wake_worker(int thread) {
    Bed *bed = &pool.beds[thread];
    fj_lock(&bed->lock);
    if (atomic_load(&pool.states[thread]) == ASLEEP) atomic_store(&pool.states[thread], WAKING);
    fj_unlock(&bed->lock);
    fj_wake_all(&bed->wake);
}

/* Returns whether any of these threads is not yet awake. */
static int wake(int threads, double cycles) {
    int states = AWAKE;
    for (int thread = 1; thread < threads; thread++) states |= atomic_load(&pool.states[thread]);
    if (!(states & ASLEEP) || !worth_waking(cycles)) return states;
    note_core(0);
    for (int thread = 1; thread < threads; thread++)
        if (atomic_load(&pool.states[thread]) == ASLEEP) wake_worker(thread);
    return states;
}

/* Gives the number of the workers' notice. Writing it again would take it from their caches. */
static unsigned post(PoolJob job) {
    uint64_t *arguments = job.arguments, hash = (uintptr_t)job.kernel + (uint64_t)job.count;
    size_t words = job.argument_words;
    if (words * 8 > sizeof pool.notices->arguments) words = 0;
    for (size_t k = 0; k < words; k++) hash = hash * 31 + arguments[k];
    unsigned number = (unsigned)(hash * 0x9E3779B97F4A7C15u >> (64 - NOTICE_BITS));
    Notice *notice = &pool.notices[number];
    if (words) job.arguments = notice->arguments;
    if (memcmp(&notice->job, &job, sizeof job)) notice->job = job;
    for (size_t k = 0; k < words; k++)
        if (notice->arguments[k] != arguments[k]) notice->arguments[k] = arguments[k];
    return number;
}

static inline uint32_t chunks_left(int thread) {
    return pool.dealt[thread] -
           atomic_load_explicit(&pool.shares[thread].finished, memory_order_acquire);
}

/* With no branch on each report, so that the lines travel side by side. */
static int is_finished(int threads) {
    uint32_t left = 0;
    for (int thread = 0; thread < threads; thread++) left |= chunks_left(thread);
    return !left;
}

/* Whether it is awake and yet has not begun, as when another thread has its core. */
static bool is_absent(uint64_t signal, int thread) {
    return chunks_left(thread) == (uint32_t)share_size(signal, thread) &&
           !atomic_load(&pool.shares[thread].is_working) && pool.states[thread] == AWAKE;
}

static void take_over(uint64_t signal, PoolDelay *delay) {
    for (int thread = 1; thread < threads_in(signal); thread++) {
        if (!chunks_left(thread)) continue;
        delay->has_absentees |= is_absent(signal, thread);
        drain(signal, thread, 1, 0);
    }
}

static void wait_for_chunks(Context *context, uint64_t signal, PoolDelay *delay) {
    int64_t since = 0, now = 0;
    for (unsigned spins = 1, has_taken_over = 0; !is_finished(threads_in(signal)); spins++) {
        fj_relax();
        if (spins % 32) continue;
        now = fj_nanoseconds();
        if (!since) since = now;
        if (now - since < GRACE_NANOSECONDS) continue;
        if (pool.has_lost_chunks) {
            atomic_store(&context->stop, FJ_LOST_WORKERS);
            forget_job();
        } else if (!has_taken_over || !pool.workers) {
            take_over(signal, delay);
            has_taken_over = 1;
            since = now = fj_nanoseconds();
        } else if (now - since > 20 * PARK_NANOSECONDS) {
            fj_sleep(200000);
            fj_poll(context);
        } else if (now - since > BUSY_NANOSECONDS) {
            fj_yield();
            now = fj_nanoseconds();
        }
    }
    delay->waited = now - since;
}

bool fj_run_on_pool(const PoolJob *asked, int threads, double cycles, PoolDelay *delay) {
    if (role != BYSTANDER || atomic_exchange(&pool.busy, 1)) return false;
    if (pool.workers < threads - 1 && !pool.cannot_grow && worth_waking(cycles)) grow(threads - 1);
    if (threads > pool.workers + 1) threads = pool.workers + 1;
    role = CALLER;
    PoolJob job = *asked;
    job.float_mode = fj_float_mode();
    uint64_t signal = ++pool.jobs << CHUNK_BITS | (job.chunks - 1u);
    signal = (signal << THREAD_BITS | (threads - 1u)) << NOTICE_BITS | post(job);
    atomic_store_explicit(&pool.signal, signal, memory_order_release);
    for (int thread = 0, first = 0, end; thread < threads; thread++, first = end)
        pool.dealt[thread] += (uint32_t)((end = first_chunk(signal, thread + 1)) - first);
    if (pool.jobs % 16 == 0 || cycles >= WAKING_CYCLES) note_core(0);
    /* No fence: a worker that parks at this very moment only loses its share. */
    int has_sleepers =
        atomic_load_explicit(&pool.parked, memory_order_relaxed) && wake(threads, cycles);
    if (drain(signal, 0, 0, 0) || has_sleepers) take_over(signal, delay);
    wait_for_chunks(job.context, signal, delay);

    if (reports_records(&job, threads))
        for (int thread = 0, first = 0, end; thread < threads; thread++, first = end)
            memcpy(job.partials + first * job.record, pool.shares[thread].records,
                   (size_t)((end = first_chunk(signal, thread + 1)) - first) * job.record);
    if (atomic_load_explicit(&pool.float_errors, memory_order_relaxed))
        fj_set_float_errors(fj_float_errors() | atomic_exchange(&pool.float_errors, 0));
    role = BYSTANDER;
    atomic_store_explicit(&pool.busy, 0, memory_order_release);
    return true;
}
