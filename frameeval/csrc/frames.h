/* Everything between a user's call and a compiled graph, and the way back to CPython.
 *
 *   function.c      the decorated function: binds arguments to slots
 *   hook.c          the PEP 523 hook: catches frames called from parts that run in CPython
 *   environment.c   whether compiled code may run at all just now
 *   observers.c     debuggers, profilers and other tools that follow frames
 *   activation.c    one call: graphs, and CPython between them, and whether that pays
 *   attempts.c      finds the graph whose guards hold, and runs it
 *   departures.c    rebuilds the values with which a graph has left
 *   levels.c        the paused frames of one call
 *   counters.c      the work that CPython does, and how much more is to come
 *   autotuning.c    whether a short function is quicker compiled or as it was written
 *   continuations.c the types that hold the caches
 *   frame.c         real CPython frames that start and pause anywhere
 *   handlers.c      the rest of an `except` block that a graph has begun
 *   memos.c         the rest of a call under `lru_cache` that a graph has begun
 */
#ifndef FRAMEJIT_FRAMES_H
#define FRAMEJIT_FRAMES_H

#include "../../guards/csrc/dispatch.h"
#include "../../guards/csrc/recursion.h"
#include "system.h"

#define FRAMES_MODULE "framejit.frameeval._frames"

/* The room that our small Python helpers get, so that they work at the limit of recursion. */
#define HELPER_FRAMES 50

extern const DispatchApi *dispatch;

static inline void release_all(PyObject **values, Py_ssize_t count)
{
    while (count > 0)
        Py_XDECREF(values[--count]);
}

/* autotuning.c */

#define SIZE_CLASSES 32

typedef enum { GUARDED, PLAIN, TIMED_GUARDED, TIMED_PLAIN } Way;

typedef struct {
    int64_t best, total;
} Timing;

/* All zeros at first. */
typedef struct {
    uint64_t calls; /* the one count here that the clock has no part in */
    int rest, interval, trials;
    bool plain_leads;
    Timing timings[2]; /* compiled, then plain */
} Autotuner;

Way tuner_choose(Autotuner *tuner);
void tuner_record(Autotuner *tuner, Way way, int64_t nanoseconds);

/* continuations.c */

/* Skips something that has kept failing to pay, for twice as long after each further failure. */
typedef struct {
    int failures, rest;
} Backoff;

/* How CPython runs a frame: which patched copy of its code, and so where it pauses again. */
#define MODES(X) X(STEP) X(RUN) X(LEAVE_LOOP) X(FINISH) X(DISPATCH)
#define EXIT_KINDS(X) \
    X(EXIT_RETURN) X(EXIT_BREAK) X(EXIT_REPLAY) X(EXIT_RAISE) X(EXIT_CALL) X(EXIT_LOOP_END)
/* See `frameeval/tiering/autotuning.py`. */
#define GAINS(X) X(NO_GAIN) X(UNSURE_GAIN) X(SURE_GAIN)
#define ENUMERATOR(name) name,
typedef enum { MODES(ENUMERATOR) } Mode;
typedef enum { EXIT_KINDS(ENUMERATOR) } ExitKind;
typedef enum { GAINS(ENUMERATOR) } Gain;

/* A decorated function's means for counting, in nanoseconds. Python adds those for compiling. */
typedef struct {
    PyObject_HEAD
    PyObject *options; /* for the frames that the hook catches, or NULL to catch none */
    int64_t credit, spent;
    long long reserve;    /* keeps the hook in without counting, for the frames that have graphs */
    long long calls;      /* those that CPython had a part in */
    long long long_calls; /* those that have ended, and outlasted the counting */
    bool has_callees;     /* whose own graphs have paid */
    int fruitless;        /* later calls with much work, since the last compile */
    long long long_work;  /* what was seen of the last long one */
    int64_t fruitless_work; /* of the longest fruitless call */
    int renewals;
    int compiles; /* each makes what was counted before it out of date */
    int long_compiles; /* those up to the end of the last long call */
    int lapses;   /* how often `is_counting` has changed */
    bool is_counting;
    char waits_for_heat; /* nothing was decorated, so nothing is looked at for being met */
} Budget;

/* What is known of the times that CPython went on from a continuation. See `counters.c`. */
typedef struct {
    long long arrivals, reviewed; /* in all, and at the last review */
    int64_t work;                 /* since then */
    int64_t trip_work;            /* to be added to that, unless a graph takes the next */
    long long rate;               /* work per arrival */
    double foreseen, guessed;     /* arrivals to come: known from iterators, and likely */
    long long least_rate;         /* from the policy, which has seen the graph */
    long long trips, runs;        /* of its loop, in graphs too */
    long long last_trip;          /* of a `while` loop's first run, if the policy foresees it */
    int lapses, compiles;         /* the budget's, at the last review */
    long long long_calls;         /* likewise */
    char was_put_off;
    char saw_all; /* or else the rate is only a lower bound */
    long long began, ended; /* the thread's work around its last call, or its last run of trips */
    /* While an interval from it is open: */
    const void *opener;   /* stands for the thread */
    int64_t opened, mark; /* that thread's work then, and as far as it has been counted */
    long long recursions; /* the arrivals within it */
    char has_recursed;
    bool has_renewed, has_renewed_at_end;
} Heat;

typedef struct Continuation {
    PyObject_HEAD
    struct Continuation *outer;
    PyObject *code;       /* a weak reference */
    PyObject *neighbours; /* the continuations in the same frame, by offset */
    Budget *budget;       /* for calls that begin in this tree */
    PyObject *entries;    /* a tuple, replaced whole so that other threads may be reading it */
    PyObject *patches[FINISH];
    int offset, stack_depth;
    int instruction, following; /* where the instruction proper is, and the next one starts */
    int frame_count;
    Py_ssize_t own_slots, slot_count;
    int weight;   /* the work of its own instructions, up to the end of its loop or its frame */
    int loop_end; /* if it is a loop's header */
    int is_for_loop, may_leave_early;
    bool has_entries;
    char closed;
    char shuns_hook; /* see `frameeval/resume/entries.py` */
    /* Its frame is a polyfill's, in the place of a built-in, and is in no traceback or depth. */
    char is_stand_in;
    /* When an inner frame returns to it: whether to drop the value, and to run its instruction. */
    char drops_result, repeats;
    char has_loop;   /* this and the next are of a function's start */
    char has_later_entries;
    Heat heat;
    int gain;
    uint64_t idle_calls; /* while there is no gain */
    Autotuner *tuners;   /* one for each size class, once its gain has been unsure */
    Backoff pausing;
} Continuation;

typedef struct {
    ExitKind kind;
    int value_count;
    int given_count; /* of a call: the objects for its callee, which are rebuilt after the slots */
    Continuation *continuation; /* borrowed from the entry's description */
    int64_t saving;             /* nanoseconds, estimated, against CPython; negative for a loss */
    int per_trip; /* and this much more for each trip of a loop, which the last value counts */
} Route;

typedef struct {
    PyObject_HEAD
    PyObject *description;
    GuardProgram *program; /* borrowed from the description */
    Route *routes;
    Py_ssize_t route_count;
    int matching; /* the negative saving of evaluating its guards */
    int calls;
    char needs_solitude; /* see `frameeval/tracer/atomic_updates.py` */
    long long saving; /* of a run to its end, by the counters, which have seen its loops run */
    long long delay; /* arrivals that CPython still takes, while LLVM works */
    Backoff backoff;
} Entry;

extern PyTypeObject BudgetType, ContinuationType, EntryType;

Continuation *continuation_neighbour(Continuation *continuation, PyObject *offset, int stack_depth);
PyObject *continuation_patch(Continuation *continuation, Mode mode);

static inline bool is_resting(Backoff *backoff)
{
    return backoff->rest > 0 && backoff->rest--;
}

static inline void back_off(Backoff *backoff, int tolerated, int longest_rest)
{
    if (backoff->failures < 24)
        backoff->failures++;
    if (backoff->failures > tolerated)
        backoff->rest = Py_MIN(4 << (backoff->failures - tolerated), longest_rest);
}

/* frame.c */

typedef struct _PyInterpreterFrame RawFrame;
typedef enum { FRAME_RETURNED, FRAME_RAISED, FRAME_PAUSED } Ending;

typedef struct {
    PyObject *holder;
    PyCodeObject *code;         /* the original, owned */
    Continuation *continuation; /* owned */
    int stand_ins;              /* among this frame and those around it */
} Frame;

int frame_setup(void);
int frame_create(Frame *frame, Continuation *continuation, PyObject *const *slots);
void frame_destroy(Frame *frame);
void frame_aim(Frame *frame, PyCodeObject *code, int offset);
void frame_aim_at_failure(Frame *frame, PyCodeObject *code, bool begun);
void frame_push(Frame *frame, PyObject *value);
void frame_link(PyThreadState *thread, Frame *frame);
void frame_unlink(PyThreadState *thread, Frame *frame);
Ending frame_run(PyThreadState *thread, Frame *frames, int count, bool raising, PyObject **value);
int frame_trap_offset(Frame *frame);
void frame_leave_trap(Frame *frame, PyObject *yielded, bool borrowed);
int frame_stack_depth(Frame *frame);
int frame_read(Frame *frame, PyObject **slots);
PyObject *frame_iterator(const Frame *frame);
PyObject *generator_iterator(PyObject *generator);
PyObject *stand_in_new(PyObject *function, PyObject *code_or_none, int offset);
void stand_ins_link(PyObject *tuple);
void stand_ins_unlink(PyObject *tuple);

PyCodeObject *raw_frame_code(RawFrame *frame);
PyObject *raw_frame_function(RawFrame *frame);
PyObject *raw_frame_local(RawFrame *frame, int index);
void raw_frame_clear(RawFrame *frame);
void raw_frame_skip(PyThreadState *thread, RawFrame *frame);
void *code_extra(PyCodeObject *code);
int code_set_default_extra(PyCodeObject *code, PyObject *value);
void thread_extend_recursion(PyThreadState *thread, int python_frames, int c_entries);

/* counters.c */

#define DEEPEST_LOOP 6
#define HOT 40000000 /* less work to come repays no compile */

/* The arrivals to come for each that has been seen. */
typedef struct {
    double foreseen, guessed;
} Outlook;

typedef struct {
    Continuation *header; /* owned */
    int64_t mark;         /* the work done at its last pause */
    Py_ssize_t left, pauses;
    int lapses;           /* the budget's, at that pause */
    Outlook own, outlook; /* by itself, and with the loops around it */
} Loop;

/* The counting within one call. The first three are set before `tally_begin`. */
typedef struct {
    Budget *budget;
    bool is_outermost, is_begun;
    bool counts_arrays;
    int depth;
    int64_t started, settled, spent_before;
    Outlook inherited;
    int compiles_before;
    Outlook base; /* outside its loops */
    /* Owned, or NULL. Where the intervals began that end with the function, and at the next pause. */
    Continuation *call, *part;
    Loop loops[DEEPEST_LOOP];
} Tally;

int counters_setup(void);
int64_t work_done(void);
void work_add(int64_t amount);
void work_rewind(int64_t work);
void budget_earn(Budget *budget, int64_t amount);
void budget_spend(Budget *budget, int64_t cost);
void budget_repay(Budget *budget, int64_t saving);
void tally_begin(Tally *tally);
void tally_count_arrays(Tally *tally);
void tally_pause(Tally *tally, const Frame *frame);
bool tally_arrive(Tally *tally, Continuation *at);
int64_t tally_charge(Tally *tally, const Continuation *at, int cost);
void tally_leave_loop(Tally *tally);
void tally_end(Tally *tally);

/* environment.c */

PyObject *environment_configure(PyObject *module, PyObject *args);
bool environment_allows(PyThreadState *thread);
bool environment_warms_up(void);
PyObject *environment_modes(void);
PyObject *environment_strictness(PyObject *module, PyObject *unused);

/* watch.c */

#define COMPILER_FRAMES 3000 /* the compiler's recursion is not charged to the user's */

extern PyTypeObject WatchType;
/* Owned. What a watch that has just returned leaves to be passed to `watch_search`, or NULL. */
extern THREAD_LOCAL_WITHOUT_GIL PyObject *pending_search;

int watch_search(PyThreadState *thread, PyObject *search);
PyObject *watch_raise_flags(PyObject *module, PyObject *unused);

/* hook.c */

/* What it does with a frame: see `frameeval/tiering/libraries.py`. */
#define TREATMENTS(X) X(CATCH) X(PASS) X(IGNORE)
typedef enum { TREATMENTS(ENUMERATOR) } Treatment;

/* What the hook does on this thread. With no budget it lets frames pass. */
typedef struct {
    Budget *budget;    /* owned */
    PyObject *passing; /* the function whose next frame is not to be caught; only compared */
} Catcher;

typedef struct {
    Catcher outer;
    bool was_revealing;
} Stretch;

extern PyObject *hook_classifier, *start_of;
extern ATOMIC_WITHOUT_GIL int hook_users;

Catcher hook_swap(Catcher catcher);
void hook_restore(Catcher catcher);
int stretch_begin(PyThreadState *thread, Stretch *stretch, Tally *tally, PyObject *passing);
void stretch_end(PyThreadState *thread, Stretch *stretch);
void hook_count_success(void);
unsigned long hook_successes(void);
void hook_after_fork(void);
bool hook_is_installed(void);
bool hook_is_foreign(void);
PyObject *notes_on(PyCodeObject *code);
Continuation *entry_continuation(PyCodeObject *code, PyObject *options);

/* activation.c, attempts.c and departures.c */

typedef struct {
    Continuation *continuation;
    PyObject **slots; /* new references, which the activation consumes */
    Budget *catcher;  /* that of the decorated function, if the hook caught this call */
    bool is_invited;  /* it was decorated, or looks like the user's own numerical code */
    bool is_tuning;   /* the clock chose this call, so it must not shape what later calls run */
    PyObject *(*run_plain)(void *context);
    void *context;
    bool ran_plain;
} Invocation;

extern PyObject *exit_observer, *handle_miss;
extern ATOMIC_WITHOUT_GIL long long side_exits;

PyObject *activation_run(PyThreadState *thread, Invocation *invocation);

/* observers.c */

/* A call that a profiler has been told of, if its frame has a holder. */
typedef struct {
    Frame frame;
    bool was_hiding;
} Profile;

/* A bit for each id of `sys.monitoring` that was in use at the last `thread_is_traced`. */
extern THREAD_LOCAL_WITHOUT_GIL int monitoring_tools;

int observers_setup(void);
bool thread_is_traced(PyThreadState *thread);
bool are_monitored(PyThreadState *thread, PyObject *const *values, Py_ssize_t count);
int profile_begin(PyThreadState *thread, Profile *profile, Continuation *continuation,
                  PyObject *const *slots);
PyObject *profile_end(PyThreadState *thread, Profile *profile, PyObject *result);
bool profile_is_hiding(void);
void profile_hide(PyThreadState *thread, bool hiding);
PyObject *call_unobserved(PyObject *module, PyObject *const *args, Py_ssize_t count,
                          PyObject *keywords);
PyObject *call_without_dynamo(PyObject *module, PyObject *const *args, Py_ssize_t count,
                              PyObject *keywords);
PyObject *without_dynamo(vectorcallfunc call, PyObject *callable, PyObject *const *args,
                         size_t count_and_flag, PyObject *keywords);

/* handlers.c */

PyObject *begin_handler(PyObject *module, PyObject *args);
void chain_to_handled(PyObject *error);

/* memos.c */

extern PyMethodDef memo_functions[];

/* function.c */

extern PyTypeObject FunctionType;

#endif
