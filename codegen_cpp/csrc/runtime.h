/* The part of the run time that knows nothing of Python: buffers, threads and matrix products.
 *
 * Generated code calls the functions marked "generated" by name, so an object file holds no
 * address. Whoever runs a graph supplies a Context, whose hooks stand for the interpreter.
 */
#ifndef FRAMEJIT_RUNTIME_H
#define FRAMEJIT_RUNTIME_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include "processor.h"
#include "system.h"

#define FJ_LIKELY(x) __builtin_expect(!!(x), 1)
#define FJ_UNLIKELY(x) __builtin_expect(!!(x), 0)

/* What a graph's function returns, unless it is the index of the site that it left by. */
enum { FJ_GUARD_FAILED = -1, FJ_STOPPED = -2, FJ_INVALID = -3 };
/* Why a run is being stopped. */
enum { FJ_RUNNING = 0, FJ_RAISED, FJ_OUT_OF_MEMORY, FJ_LEAVING, FJ_ABANDONED, FJ_LOST_WORKERS };
/* Whether a poll is due, and whether someone is waiting for it, so that it is worth a pause. */
enum { FJ_NOT_DUE = 0, FJ_DUE, FJ_AWAITED };

typedef struct Context Context;
typedef void (*Kernel)(Context *, void *arguments, int64_t begin, int64_t end, void *partial);

#define FJ_LONE_LOOPS 16 /* after so many short loops, a run is taken to be in a time loop */

/* What has been learnt of how many threads pay (thread_tuner.c). It starts as zeros. */
typedef struct {
    Kernel marker;
    double cycles, rates[2];
    int64_t nanoseconds, stalled;
    int threads, windows, rest, calm;
    int8_t phase, level, rival, turn, has_won; /* each level halves the threads */
    int8_t has_absentees, retreats;
    int8_t weights[FJ_LONE_LOOPS];
} ThreadTuner;

struct Context {
    /* Generated code knows where these five are. */
    _Atomic int32_t due;
    int32_t window;   /* 0, or twice its checkpoint's site plus 2, plus 1 if it is exact */
    int64_t progress; /* where the paused loop is to go on, or 0 */
    int64_t fuel;     /* estimated cycles until the next call of `poll` */
    uintptr_t stack_floor; /* a function that finds itself below it leaves */
    int paused;       /* whether a loop has paused for the poll that is due */
    _Atomic int stop;
    int threads;          /* how many may work on this run, the caller included */
    int64_t failed_bytes; /* the request behind FJ_OUT_OF_MEMORY */
    /* Both hooks are optional, and run only on the calling thread. `poll` may set `stop`; its
     * second argument says that long work comes next. */
    void (*poll)(Context *, int);
    void (*drop_object)(Context *, void *);
    ThreadTuner tuner;
    /* Of this run's short loops: when the clock was last read, or 0, and the work since then. */
    int64_t timed_until;
    double untimed_cycles;
    int short_loops, widest, is_tuning;
};

#define FJ_FUEL (1 << 17)

/* Buffers (memory.c) */

/* The header of a block of memory, which follows it, or a reference to memory owned elsewhere.
 * Counts are not atomic, because a buffer that threads share is never passed along a jump. */
typedef struct Buffer Buffer;
struct Buffer {
    int64_t references; /* negative for inputs and constants, which outlive the run */
    void *object;       /* the Python object that this is, if there is one yet */
    Buffer *parent;     /* what a view looks into; in a cache, the next block */
    void *start;        /* what the system gave us */
    size_t capacity;
    size_t mapped; /* the length of the mapping, or 0 for a block from malloc */
    int32_t size_class;
    uint8_t lent;      /* `object` owns this block now, and will recycle it */
    uint8_t read_only; /* of a view */
};

/* A Python object that is no array of the graph needs no buffer. Its handle is its address plus 1. */
static inline int fj_is_object(const Buffer *handle) { return (uintptr_t)handle & 1; }
static inline Buffer *fj_handle_of(void *object) { return (Buffer *)((char *)object + 1); }
static inline void *fj_object_in(const Buffer *handle) {
    return fj_is_object(handle) ? (char *)handle - 1 : handle->object;
}

#define FJ_HEADER 64
static inline char *fj_data(Buffer *buffer) { return (char *)buffer + FJ_HEADER; }
static inline Buffer *fj_buffer_of(void *data) { return (Buffer *)((char *)data - FJ_HEADER); }

Buffer *fj_allocate(size_t bytes);
void fj_recycle(Buffer *);
void fj_trim(void);
size_t fj_cached_bytes(void);
void fj_out_of_memory(Context *, int64_t bytes);
/* Whether this much more could be allocated now. */
int fj_has_room(int64_t bytes);

/* Generated. A slot holds one reference, or NULL. */
char *fj_empty(Context *, Buffer **slot, int64_t bytes);
char *fj_zeros(Context *, Buffer **slot, int64_t bytes);
void fj_retain(Buffer *);
int fj_is_boxed(Buffer *);
void fj_replace(Context *, Buffer **slot, Buffer *retained);
void fj_release_all(Context *, Buffer **slots, int64_t count);

/* Loops (launches.c) */

#define FJ_MAX_CHUNKS 1024
#define FJ_MAX_THREADS 256
#define FJ_PARTIALS_BYTES 16384

/* Runs [0, count) in chunks that start at multiples of `grain`, and returns their
 * number, or -1 if the run was stopped. Chunk c leaves its reductions at `partials + c * record`;
 * at most half of FJ_PARTIALS_BYTES is used. `work` is one iteration's, in 1/16 cycles. */
int64_t fj_launch(Context *, Kernel, void *arguments, int64_t count, int64_t work, int64_t grain,
                  int64_t parallel, char *partials, int64_t record);
/* Generated. The same for a kernel that only reads its arguments, which are so many words. */
int64_t fj_launch_generated(Context *, Kernel, void *arguments, int64_t count, int64_t work,
                            int64_t grain, int64_t parallel, char *partials, int64_t record,
                            int64_t argument_words);
/* Generated. Returns whether to stop. */
int fj_poll(Context *);
/* Accounts for work that is about to be done, and returns whether to stop instead. */
int fj_charge(Context *, double cycles);
/* Whether the pool is at work, so that a loop launched by this thread would get no help. */
int fj_pool_is_busy(void);

/* It has no padding, so that two can be compared as bytes. */
typedef struct {
    Context *context;
    Kernel kernel;
    void *arguments;
    char *partials;
    int64_t count;
    uint32_t argument_words, float_mode;
    uint16_t record, grain, chunks;
    uint8_t is_long;       /* enough for a stop to be worth noticing between chunks */
    uint8_t is_shared_out; /* whether a thread that is done takes chunks from the others */
} PoolJob;
_Static_assert(sizeof(PoolJob) == 56, "a job has no padding");

/* Its reductions go to `record`, or if that is NULL to their place among the partials. */
void fj_run_chunk(const PoolJob *, int chunk, char *record);

/* Threads (pool.c, thread_tuner.c) */

/* What held up a job. It starts as zeros. */
typedef struct {
    int64_t waited;     /* nanoseconds, for chunks that others had begun */
    bool has_absentees; /* workers that were awake, but never came for their shares */
} PoolDelay;

/* Returns false if the pool is busy, and nothing has run. */
bool fj_run_on_pool(const PoolJob *, int threads, double cycles, PoolDelay *);
int fj_is_worker(void);
/* It changes when a fork begins to wait for the chunks that are under way. */
unsigned fj_fork_count(void);
/* If set, each worker calls it first. */
extern void (*fj_prepare_worker)(void);
/* How many threads a short loop may have now; and that one ran, with the time since the last. */
int fj_tuner_limit(ThreadTuner *, int threads);
void fj_tuner_note(ThreadTuner *, Kernel, double cycles, int64_t nanoseconds, int threads);
void fj_tuner_note_delay(ThreadTuner *, int64_t waited, bool has_absentees);
/* Whether a run's `loop`th short loop has proved long; and that it took so long. */
bool fj_tuner_is_heavy(const ThreadTuner *, int loop);
void fj_tuner_weigh(ThreadTuner *, int loop, int64_t nanoseconds);

/* Ends the step that is being timed, and begins another unless `next` is 0 (step_timer.c). */
struct StepTimes;
void fj_mark_step(struct StepTimes *, int64_t next);

/* Python loops (ordered.c) */

enum { FJ_MAY_PAUSE = 1, FJ_MAY_FAIL = 2, FJ_IS_IRREGULAR = 4 };
/* Generated. The same as a launch, from `progress` on. The last reduction may tell of a failure. */
int64_t fj_launch_in_order(Context *, Kernel, void *arguments, int64_t count, int64_t work,
                           int64_t grain, int64_t parallel, char *partials, int64_t record,
                           int64_t argument_words, int64_t flags);
/* Generated. An iteration has failed, so the others are to stop. */
void fj_abandon(Context *);

/* Arrays of equal shape, whose items are themselves worked on whole. Strides are in bytes. */
#define FJ_MAX_OPERANDS 8
typedef struct {
    int ndim, operands;
    char *data[FJ_MAX_OPERANDS];
    int64_t shape[64], strides[64][FJ_MAX_OPERANDS];
} Batch;

static inline int64_t fj_batch_size(const Batch *batch) {
    int64_t size = 1;
    for (int axis = 0; axis < batch->ndim; axis++) size *= batch->shape[axis];
    return size;
}

static inline void fj_batch_item(const Batch *batch, int64_t item, char **places) {
    for (int k = 0; k < batch->operands; k++) places[k] = batch->data[k];
    for (int axis = batch->ndim - 1; axis >= 0; item /= batch->shape[axis--])
        for (int k = 0; k < batch->operands; k++)
            places[k] += item % batch->shape[axis] * batch->strides[axis][k];
}

/* Defines `name()`, which gives a Kernel that is the inline function `body` compiled for the best
 * instruction set of this machine. */
#define FJ_KERNEL_WITH(name, body, attributes)                                                     \
    static attributes void name(Context *context, void *data, int64_t begin, int64_t end,          \
                                void *unused) {                                                    \
        (void)unused;                                                                              \
        body(context, data, begin, end);                                                           \
    }
#if defined(__x86_64__)
#define FJ_KERNEL_FOR_EACH_TARGET(name, body)                                                      \
    FJ_KERNEL_WITH(name##_baseline, body, )                                                        \
    FJ_KERNEL_WITH(name##_avx2, body, __attribute__((target("avx2"))))                             \
    static Kernel name(void) { return fj_vector_bytes() > 16 ? name##_avx2 : name##_baseline; }
#else
#define FJ_KERNEL_FOR_EACH_TARGET(name, body)                                                      \
    FJ_KERNEL_WITH(name##_baseline, body, )                                                        \
    static Kernel name(void) { return name##_baseline; }
#endif

/* BLAS and its threads (blas.c) */

enum {
    FJ_FLOAT32,
    FJ_FLOAT64,
    FJ_COMPLEX64,
    FJ_COMPLEX128,
    FJ_FLOAT16,
    FJ_BOOL,
    FJ_INT8,
    FJ_INT16,
    FJ_INT32,
    FJ_INT64,
    FJ_DTYPES
};

/* The signature of a NumPy generalised ufunc's inner loop. */
typedef void (*InnerLoop)(char **, const intptr_t *, const intptr_t *, void *);

typedef struct {
    InnerLoop loops[FJ_DTYPES]; /* NumPy's, which call its BLAS; without them we use our own */
    void *data[FJ_DTYPES];
    /* Its thread count for the process, and if there is a flag, whether that count applies. */
    int (*get_shared)(void);
    void (*set_shared)(int);
    const volatile int *shared_applies;
    /* Its count for the calling thread. `swap_own` returns the previous one, or 0 for none. */
    int (*get_own)(void);
    void (*set_own)(int);
    int (*swap_own)(int);
    int usual;      /* the count that stands for no limit */
    int processors; /* of the machine, however many we may use: work is cut for these */
} Blas;
extern Blas fj_blas;

void fj_blas_initialise(void);
void fj_blas_prepare_worker(void);
int fj_blas_can_hold(void);
/* Between these two, BLAS uses no threads of its own for the caller or for the pool's workers. */
int fj_blas_hold(void);
void fj_blas_release(int hold);
/* The limit that the user has put on BLAS's threads, or 0. */
int fj_blas_limit(void);

/* Matrix products (matmul.c) */

/* Generated. `layout` holds the shape (batch..., m, n, k) and then the strides of a, b and out, in
 * elements. Returns whether to stop. */
int fj_matmul(Context *, int64_t dtype, int64_t ndim, const int64_t *layout, char *a, char *b,
              char *out);
/* Generated. The same for 8-bit operands and a 32-bit result. Bits 0 and 1 of `signs` say whether a
 * and b are signed (byte_products.c). */
int fj_matmul_bytes(Context *, int64_t signs, int64_t ndim, const int64_t *layout, char *a, char *b,
                    char *out);
/* Generated. The same for real or complex floats, but a zero in operand `absorbing`, 0 or 1, gives
 * a zero term even where the other is infinite or NaN (absorbing.c). */
int fj_matmul_absorbing(Context *, int64_t dtype, int64_t ndim, const int64_t *layout, char *a,
                        char *b, char *out, int64_t absorbing);

#endif
