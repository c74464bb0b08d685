/* Keeping BLAS's threads out of the way of ours, and reading the limit that the user put on them.
 *
 * MKL and OpenMP builds of OpenBLAS have a thread count for each calling thread, so nobody else
 * notices a hold. The other builds of OpenBLAS have one count for the whole process, which goes
 * back when the last hold ends.
 */
#include "../runtime.h"

Blas fj_blas;

enum { PROCESS_WIDE = -1 };

static struct {
    Lock lock;
    _Atomic int holds; /* only its changes from 0 and to 0 need the lock */
    int saved;
} shared = {.lock = FJ_NEW_LOCK};

/* A count other than ours was set meanwhile by the user, and stands. */
static void restore_shared(void) {
    if (shared.saved > 1 && fj_blas.get_shared() == 1) fj_blas.set_shared(shared.saved);
}

static void lock_shared(void) { fj_lock(&shared.lock); }
static void unlock_shared(void) { fj_unlock(&shared.lock); }

static void forget_holds(void) {
    if (shared.holds) restore_shared();
    shared.holds = 0;
    unlock_shared();
}

/* From 0.3.34, an OpenMP build whose shared count has ever been set goes by that count, and waits
 * for ever if OpenMP gives it fewer threads. So we never set it first, and use it once it is set. */
static int is_shared(void) {
    return fj_blas.set_shared && (!fj_blas.shared_applies || *fj_blas.shared_applies);
}

/* Returns what undoes it. */
static int set_own(int threads) {
    if (fj_blas.swap_own) return fj_blas.swap_own(threads);
    int previous = fj_blas.get_own();
    if (previous != threads) fj_blas.set_own(threads);
    return previous;
}

/* After BLAS has registered its own handler, which is then run later before a fork than ours. */
void fj_blas_initialise(void) { fj_at_fork(lock_shared, unlock_shared, forget_holds); }

int fj_blas_can_hold(void) { return fj_blas.set_shared || fj_blas.get_own; }

void fj_blas_prepare_worker(void) {
    if (fj_blas.get_own) set_own(1);
}

/* The products within a threaded loop come and go all the time, and would sleep at the lock. */
static bool change_holds(int change) {
    int holds = atomic_load(&shared.holds);
    while (holds && holds + change)
        if (atomic_compare_exchange_weak(&shared.holds, &holds, holds + change)) return true;
    return false;
}

int fj_blas_hold(void) {
    if (!is_shared()) return fj_blas.get_own ? set_own(1) : 0;
    if (change_holds(1)) return PROCESS_WIDE;
    lock_shared();
    if (!shared.holds && (shared.saved = fj_blas.get_shared()) > 1) fj_blas.set_shared(1);
    shared.holds++;
    unlock_shared();
    return PROCESS_WIDE;
}

void fj_blas_release(int hold) {
    if (hold != PROCESS_WIDE) {
        if (fj_blas.get_own) set_own(hold);
        return;
    }
    if (change_holds(-1)) return;
    lock_shared();
    if (shared.holds && !--shared.holds) restore_shared();
    unlock_shared();
}

static int shared_count(void) {
    int threads = fj_blas.get_shared();
    if (threads != 1) return threads;
    lock_shared();
    threads = shared.holds ? shared.saved : fj_blas.get_shared();
    unlock_shared();
    return threads;
}

int fj_blas_limit(void) {
    int threads = fj_blas.get_own ? fj_blas.get_own() : 0;
    if (is_shared()) {
        int count = shared_count();
        if (!threads || count < threads) threads = count;
    }
    return threads == fj_blas.usual ? 0 : threads;
}
