/* `system.h` for Linux and macOS. */
#ifndef _WIN32
#define _GNU_SOURCE
#include "system.h"

#include <dlfcn.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <sys/syscall.h>
#endif
#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#define SECOND 1000000000
#define INTERRUPT SIGURG /* which does nothing by default */

/* Clocks and waits */

static int64_t read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * SECOND + now.tv_nsec;
}

static struct timespec as_timespec(int64_t nanoseconds) {
    return (struct timespec){nanoseconds / SECOND, nanoseconds % SECOND};
}

int64_t fj_nanoseconds(void) {
#ifdef __APPLE__
    return read_clock(CLOCK_UPTIME_RAW); /* The monotonic one counts whole microseconds. */
#else
    return read_clock(CLOCK_MONOTONIC);
#endif
}

void fj_sleep(int64_t nanoseconds) {
    struct timespec length = as_timespec(nanoseconds);
    nanosleep(&length, NULL);
}

void fj_yield(void) { sched_yield(); }

void fj_lock(Lock *lock) { pthread_mutex_lock(lock); }
void fj_unlock(Lock *lock) { pthread_mutex_unlock(lock); }
void fj_wait(Condition *condition, Lock *lock) { pthread_cond_wait(condition, lock); }
void fj_wake_all(Condition *condition) { pthread_cond_broadcast(condition); }

void fj_wait_at_most(Condition *condition, Lock *lock, int64_t nanoseconds) {
    struct timespec deadline = as_timespec(read_clock(CLOCK_REALTIME) + nanoseconds);
    pthread_cond_timedwait(condition, lock, &deadline);
}

/* Threads */

bool fj_start_thread(Thread *thread, void *(*run)(void *), void *argument, size_t stack_bytes) {
    /* It inherits the mask. Faults must still reach `faulthandler`. */
    static const int let_in[] = {INTERRUPT, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
    sigset_t blocked, usual;
    sigfillset(&blocked);
    for (size_t k = 0; k < sizeof let_in / sizeof *let_in; k++) sigdelset(&blocked, let_in[k]);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_bytes);
    pthread_sigmask(SIG_SETMASK, &blocked, &usual);
    bool has_started = !pthread_create(thread, &attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    pthread_attr_destroy(&attributes);
    return has_started;
}

void fj_join_thread(Thread thread) { pthread_join(thread, NULL); }
void fj_detach_thread(Thread thread) { pthread_detach(thread); }

uintptr_t fj_stack_floor(void) {
    uintptr_t floor = 1;
#if defined(__linux__)
    pthread_attr_t attributes;
    void *start;
    size_t size;
    if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
        if (pthread_attr_getstack(&attributes, &start, &size) == 0) floor = (uintptr_t)start;
        pthread_attr_destroy(&attributes);
    }
#elif defined(__APPLE__)
    pthread_t self = pthread_self();
    floor = (uintptr_t)pthread_get_stackaddr_np(self) - pthread_get_stacksize_np(self);
#endif
    return floor;
}

#ifdef __APPLE__
/* A key's destructor may come after the one that frees the thread's variables. This is what the
 * compiler calls for the destructor of a C++ `thread_local`. */
extern void _tlv_atexit(void (*)(void *), void *);

void fj_at_thread_exit(void (*call)(void *), void *argument) { _tlv_atexit(call, argument); }
#else
static pthread_key_t exit_key;
static void (*_Atomic exit_call)(void *);
static bool has_exit_key;

static void make_exit_key(void) { has_exit_key = !pthread_key_create(&exit_key, exit_call); }

void fj_at_thread_exit(void (*call)(void *), void *argument) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    exit_call = call;
    pthread_once(&once, make_exit_key);
    if (has_exit_key) pthread_setspecific(exit_key, argument);
}
#endif

static void stay_for_ever(void *unused) {
    (void)unused;
    for (;;) pause();
}

void fj_call_or_stay(void (*call)(void *), void *argument) {
    pthread_cleanup_push(stay_for_ever, NULL);
    call(argument);
    pthread_cleanup_pop(0);
}

/* Cores */

int fj_core_count(void) {
    long count = sysconf(_SC_NPROCESSORS_ONLN);
    return count < 1 ? 1 : (int)count;
}

#if defined(__aarch64__) && defined(__linux__)
bool fj_has_arm_dot_product(void) { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }
#elif defined(__aarch64__)
bool fj_has_arm_dot_product(void) { return true; } /* as all Apple's computers do */
#endif

#ifdef __linux__
int fj_current_core(void) { return sched_getcpu(); }

void fj_leave_cores(const bool is_taken[FJ_MAX_CORES]) {
    cpu_set_t allowed, others;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) return;
    others = allowed;
    for (int core = 0; core < FJ_MAX_CORES; core++)
        if (is_taken[core]) CPU_CLR(core, &others);
    if (!CPU_COUNT(&others) || sched_setaffinity(0, sizeof others, &others)) sched_yield();
    else sched_setaffinity(0, sizeof allowed, &allowed);
}

void fj_run_on_cores(const bool is_allowed[FJ_MAX_CORES]) {
    cpu_set_t allowed;
    CPU_ZERO(&allowed);
    for (int core = 0; core < FJ_MAX_CORES; core++)
        if (is_allowed[core]) CPU_SET(core, &allowed);
    if (CPU_COUNT(&allowed)) sched_setaffinity(0, sizeof allowed, &allowed);
}
#else
int fj_current_core(void) { return -1; }
void fj_leave_cores(const bool is_taken[FJ_MAX_CORES]) { (void)is_taken; }
void fj_run_on_cores(const bool is_allowed[FJ_MAX_CORES]) { (void)is_allowed; }
#endif

/* The process */

void fj_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    pthread_atfork(before, in_parent, in_child);
}

#ifdef __GLIBC__
extern int __cxa_thread_atexit_impl(void (*)(void *), void *, void *);
extern void *__dso_handle;

static void call_without_argument(void *call) { ((void (*)(void))call)(); }

/* `exit` first runs the destructors of the thread that calls it. */
void fj_first_at_exit(void (*call)(void)) {
    static _Thread_local bool is_seen_to;
    if (!is_seen_to && syscall(SYS_gettid) == getpid())
        is_seen_to = !__cxa_thread_atexit_impl(call_without_argument, (void *)call, &__dso_handle);
}
#else
void fj_first_at_exit(void (*call)(void)) { (void)call; }
#endif

static void (*_Atomic interrupt_handler)(Thread, const void *);

static void on_interrupt(int signal, siginfo_t *information, void *context) {
    (void)signal, (void)information, (void)context;
    const void *address = NULL;
#if defined(__linux__) && defined(__x86_64__)
    address = (const void *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
#elif defined(__linux__) && defined(__aarch64__)
    address = (const void *)((ucontext_t *)context)->uc_mcontext.pc;
#endif
    interrupt_handler(pthread_self(), address);
}

void fj_handle_interrupts(void (*handler)(Thread, const void *)) {
    static struct sigaction usual;
    struct sigaction ours = {.sa_sigaction = on_interrupt, .sa_flags = SA_SIGINFO | SA_RESTART};
    if (handler) interrupt_handler = handler;
    sigaction(INTERRUPT, handler ? &ours : &usual, handler ? &usual : NULL);
}

void fj_interrupt(Thread thread) { pthread_kill(thread, INTERRUPT); }

/* Memory */

size_t fj_page_bytes(void) { return (size_t)sysconf(_SC_PAGESIZE); }
size_t fj_memory_bytes(void) { return (size_t)sysconf(_SC_PHYS_PAGES) * fj_page_bytes(); }

static char *map_anywhere(size_t bytes) {
    char *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    return start == MAP_FAILED ? NULL : start;
}

void *fj_map(size_t bytes) {
#ifdef MADV_HUGEPAGE
    if (bytes >= FJ_HUGE_PAGE) {
        char *start = map_anywhere(bytes + FJ_HUGE_PAGE);
        if (!start) return NULL;
        size_t before = -(uintptr_t)start % FJ_HUGE_PAGE;
        if (before) munmap(start, before);
        start += before;
        munmap(start + bytes, FJ_HUGE_PAGE - before);
        madvise(start, bytes, MADV_HUGEPAGE);
        return start;
    }
#endif
    return map_anywhere(bytes);
}

void fj_unmap(void *start, size_t bytes) { munmap(start, bytes); }

bool fj_could_map(size_t bytes) {
    char *start = map_anywhere(bytes + FJ_HUGE_PAGE);
    return start && !munmap(start, bytes + FJ_HUGE_PAGE);
}

void *fj_aligned_malloc(size_t alignment, size_t bytes) {
    void *start;
    return posix_memalign(&start, alignment, bytes) ? NULL : start;
}

void fj_aligned_free(void *start) { free(start); }

/* Libraries */

void *fj_open_library(const char *path) { return dlopen(path, RTLD_NOW); }
void *fj_find_symbol(void *library, const char *name) { return dlsym(library, name); }
const char *fj_library_error(void) { return dlerror(); }

const void *fj_library_at(const void *address) {
    Dl_info found;
    return address && dladdr(address, &found) ? found.dli_fbase : NULL;
}

#endif
