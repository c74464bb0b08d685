/* All that our C code asks of the operating system. `posix.c` and `windows.c` each implement it.
 *
 * It knows nothing of Python, since exported libraries link it too. No other file may call the
 * system: `tools/lint.py` checks that. The header keeps <windows.h> out, whose macros take many of
 * our names.
 */
#ifndef FRAMEJIT_SYSTEM_H
#define FRAMEJIT_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
typedef struct {
    void *state;
} Lock, Condition;
typedef void *Thread;
#define FJ_NEW_LOCK {NULL}
#define FJ_NEW_CONDITION {NULL}
#define FJ_EXPORT __declspec(dllexport)
#else
#include <pthread.h>
typedef pthread_mutex_t Lock;
typedef pthread_cond_t Condition;
typedef pthread_t Thread;
#define FJ_NEW_LOCK PTHREAD_MUTEX_INITIALIZER
#define FJ_NEW_CONDITION PTHREAD_COND_INITIALIZER
#define FJ_EXPORT __attribute__((visibility("default")))
#endif

/* Defines a function that runs when the library is loaded. */
#define FJ_ON_LOAD(name) __attribute__((constructor)) static void name(void)

/* Clocks and waits */

/* Since some fixed moment. It never goes back. */
int64_t fj_nanoseconds(void);
void fj_sleep(int64_t nanoseconds);
/* Offers this core to other threads. */
void fj_yield(void);

void fj_lock(Lock *);
void fj_unlock(Lock *);
/* Either wait may also end for no reason. */
void fj_wait(Condition *, Lock *);
void fj_wait_at_most(Condition *, Lock *, int64_t nanoseconds);
void fj_wake_all(Condition *);

/* Threads */

/* The thread gets none of the program's signals. It must be joined or detached. */
bool fj_start_thread(Thread *, void *(*run)(void *), void *argument, size_t stack_bytes);
void fj_join_thread(Thread);
void fj_detach_thread(Thread);

/* The lowest address that this thread's stack may reach, or 1 if that is unknown. */
uintptr_t fj_stack_floor(void);

/* Has this thread make the call as it ends, while its `_Thread_local` variables are still there.
 * A library may use only one such function. */
void fj_at_thread_exit(void (*call)(void *), void *argument);
/* Makes the call. Should that end the thread, the thread stays for ever instead, with its stack.
 * The call must not end the process. */
void fj_call_or_stay(void (*call)(void *), void *argument);

/* Cores */

#define FJ_MAX_CORES 1024

int fj_core_count(void);
#ifdef __aarch64__
bool fj_has_arm_dot_product(void);
#endif
/* The next three only help, and do nothing where threads cannot be placed. The core is then -1. */
int fj_current_core(void);
void fj_leave_cores(const bool is_taken[FJ_MAX_CORES]);
void fj_run_on_cores(const bool is_allowed[FJ_MAX_CORES]);

/* The process */

/* Any of the three may be NULL. Where there is no fork, none is ever called. */
void fj_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

/* Whether other threads still run while exit destroys the libraries' static objects. */
#ifdef _WIN32
#define FJ_THREADS_OUTLIVE_EXIT false
#else
#define FJ_THREADS_OUTLIVE_EXIT true
#endif
/* If this is the main thread, and the C library allows it, has `exit` make the call before any of
 * its handlers, however late those were added. */
void fj_first_at_exit(void (*call)(void));

/* While a handler is set, `fj_interrupt` makes a thread of ours call it at once, with the address
 * that the thread had reached, or NULL if that is unknown. Only for FJ_THREADS_OUTLIVE_EXIT. */
void fj_handle_interrupts(void (*handler)(Thread interrupted, const void *address));
void fj_interrupt(Thread);

/* Memory */

#define FJ_HUGE_PAGE ((size_t)2 << 20)

size_t fj_page_bytes(void);
size_t fj_memory_bytes(void);
/* Fresh pages of zeros, huge ones if it can, or NULL. `bytes` is a whole number of pages. */
void *fj_map(size_t bytes);
void fj_unmap(void *start, size_t bytes);
bool fj_could_map(size_t bytes);

void *fj_aligned_malloc(size_t alignment, size_t bytes);
void fj_aligned_free(void *);

/* Libraries */

/* The path is in the encoding of `os.fsencode`. After a NULL, `fj_library_error` says why. */
void *fj_open_library(const char *path);
void *fj_find_symbol(void *library, const char *name);
const char *fj_library_error(void);
/* The same value for all the addresses in one library, and NULL for those in none. */
const void *fj_library_at(const void *address);

#endif
