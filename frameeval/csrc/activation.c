/* One call of a compiled function: a loop that runs a graph, then CPython, then the next graph.
 *
 * Going back and forth costs a few hundred nanoseconds, which a graph with little work in it does
 * not repay. So the activation keeps accounts: each exit has an estimated saving
 * (`frameeval/tiering/profit.py`). A loop that keeps losing is left to CPython, and so, for a
 * while, is a whole function. That can change a result's last bits, so no clock has a say in the
 * accounts.
 *
 * A graph that leaves from within its functions hands over a *level* of frames for each call in the
 * chain. Continuations and graphs know only the innermost level, whose return value goes to the
 * next.
 */
#include "frames.h"

#define LOSS_LIMIT 50000 /* nanoseconds lost before a loop is left to CPython */
#define CREDIT_LIMIT 5000000
#define PAUSE_COST 200   /* of a pause that found no graph to run */
#define FRAMES_COST 300  /* of running a call in frames that can pause */
#define REFUSAL_COST 150 /* of a graph whose prologue refuses */
#define LONGEST_WAIT 100 /* instructions */
#define LOSING_CALLS 8
#define LONGEST_REST 128 /* calls, or entries into a loop */

PyObject *exit_observer, *handle_miss;
ATOMIC_WITHOUT_GIL long long side_exits;

typedef struct {
    PyThreadState *thread;
    const Invocation *invocation;
    Frame *frames; /* outermost first */
    int frame_count;
    int64_t balance; /* since a loop was last left to CPython */
    int64_t total;
    int64_t unproven; /* of that: what rests on a guess of trips, beyond what the counters saw */
    int waited;                            /* instructions stepped through while a frame was held */
    bool shuns_hook;                       /* since it has been to a continuation that does */
    enum { UNCOUNTED, COLD, DUE } arrival; /* at the present pause */
    PyObject *patch; /* owned: the last that the innermost frame ran */
    Tally *tally;
    Profile profile;
} Activation;

/* The frames that were waiting at one of a graph's `call` nodes. */
typedef struct {
    const Route *route;
    PyObject **slots; /* and then the objects that its callee was given */
} Caller;

/* Where a graph left off. */
typedef struct {
    Entry *entry; /* owned */
    const Route *route;
    PyObject *value;  /* the result, or the exception to raise */
    PyObject **slots; /* of the route's continuation */
    Caller *callers;  /* outermost first, if it left from a function */
    Py_ssize_t caller_count;
} Departure;

/* How the innermost frame goes on. */
typedef struct {
    Mode mode;
    /* Before or after its continuation's instruction; or with an exception from it, or from
     * elsewhere. */
    enum { BEFORE, AFTER, RAISING, INTERRUPTED } start;
} Course;

typedef enum { FAILED = -1, DECLINED, RESTING, DEPARTED } Attempt;

static void earn(Activation *activation, int64_t amount)
{
    activation->balance = Py_MIN(activation->balance + amount, CREDIT_LIMIT);
    activation->total += amount;
}

static bool is_losing(Activation *activation)
{
    if (activation->balance > -LOSS_LIMIT)
        return false;
    activation->balance = 0;
    return true;
}

static Tally *tally_of(Activation *activation)
{
    if (!activation->tally->is_begun)
        tally_begin(activation->tally);
    return activation->tally;
}

/* Counts an arrival for which there is no graph, and gives whether to ask for one. */
static bool is_due(Activation *activation, Continuation *at)
{
    if (activation->invocation->is_tuning)
        return false;
    if (activation->arrival == UNCOUNTED) {
        bool is_hot = tally_arrive(tally_of(activation), at);
        bool waits = at->heat.was_put_off || activation->tally->budget->waits_for_heat;
        bool is_first = !waits || !environment_warms_up();
        activation->arrival =
            is_hot || (is_first && activation->invocation->is_invited) ? DUE : COLD;
    }
    return activation->arrival == DUE && !at->closed;
}

/* Running a graph */

static Py_ssize_t results_of(const Route *route)
{
    return route->continuation->slot_count + route->given_count;
}

static PyObject **rebuild_slots(Run *run, const Route *route)
{
    PyObject **slots = PyMem_New(PyObject *, results_of(route));
    if (!slots)
        return (PyObject **)PyErr_NoMemory();
    if (dispatch->rebuild(run, slots, results_of(route)) == 0)
        return slots;
    PyMem_Free(slots);
    return NULL;
}

static void release_callers(Departure *departure)
{
    while (departure->caller_count > 0) {
        Caller *caller = &departure->callers[--departure->caller_count];
        release_all(caller->slots, results_of(caller->route));
        PyMem_Free(caller->slots);
    }
    PyMem_Free(departure->callers);
}

static int refuse_chain(void)
{
    PyErr_SetString(PyExc_TypeError, "a back end's callable returned a broken chain of calls");
    return -1;
}

/* Rebuilds the callers, and leaves the run and the departure at the innermost function's exit. */
static int collect_callers(Entry *entry, Run *run, Departure *departure, PyObject *chain)
{
    if (!PyList_Check(chain) || !(departure->callers = PyMem_New(Caller, Py_SIZE(chain))))
        return refuse_chain();
    for (Py_ssize_t i = Py_SIZE(chain) - 1; i >= 0; i--) {
        const Route *route = departure->route;
        PyObject *inner = PyList_GET_ITEM(chain, i);
        if (route->kind != EXIT_CALL || !PyTuple_Check(inner) || !Py_SIZE(inner))
            return refuse_chain();
        PyObject **slots = rebuild_slots(run, route);
        if (!slots)
            return -1;
        departure->callers[departure->caller_count++] = (Caller){route, slots};
        run->given = slots + route->continuation->slot_count;
        Py_SETREF(run->outcome, Py_NewRef(inner));
        run->exit = PyLong_AsSsize_t(PyTuple_GET_ITEM(inner, 0));
        if (run->exit < 0 || run->exit >= entry->route_count ||
            !entry->routes[run->exit].continuation)
            return refuse_chain();
        departure->route = &entry->routes[run->exit];
    }
    return departure->route->kind == EXIT_CALL ? refuse_chain() : 0;
}

static int collect_innermost(Run *run, Departure *departure)
{
    const Route *route = departure->route;
    departure->value = NULL;
    departure->slots = NULL;
    if (route->kind == EXIT_RETURN) {
        int status = dispatch->rebuild(run, &departure->value, 1);
        if (status < 0 || !run->interrupt)
            return status;
        Py_DECREF(departure->value);
        return restore_exception(Py_NewRef(run->interrupt));
    }
    PyObject *error = NULL;
    /* An extern's exception follows the values, and so may a signal handler's at a failed check. */
    if (run->outcome && Py_SIZE(run->outcome) > 1 + route->value_count) {
        error = PyTuple_GET_ITEM(run->outcome, Py_SIZE(run->outcome) - 1);
        if (!PyExceptionInstance_Check(error)) {
            PyErr_SetString(PyExc_TypeError, "a back end's callable returned too many values");
            return -1;
        }
    }
    if (!(departure->slots = rebuild_slots(run, route)))
        return -1;
    departure->value = Py_XNewRef(run->interrupt ? run->interrupt : error);
    if (route->kind == EXIT_REPLAY || route->kind == EXIT_RAISE)
        side_exits++;
    return 0;
}

static int collect(Entry *entry, Run *run, Departure *departure)
{
    departure->callers = NULL;
    departure->caller_count = 0;
    if (departure->route->kind != EXIT_CALL)
        return collect_innermost(run, departure);
    PyObject *chain = Py_NewRef(PyTuple_GET_ITEM(run->outcome, Py_SIZE(run->outcome) - 1));
    bool failed = collect_callers(entry, run, departure, chain) < 0 ||
                  collect_innermost(run, departure) < 0;
    Py_DECREF(chain);
    if (failed)
        release_callers(departure);
    return -failed;
}

static int observe_exit(Entry *entry, Py_ssize_t exit, int64_t duration)
{
    PyObject *observer = load_shared(dispatch->empty, &exit_observer);
    if (!observer)
        return 0;
    PyObject *answer = PyObject_CallFunction(observer, "OnL", entry, exit, (long long)duration);
    Py_DECREF(observer);
    Py_XDECREF(answer);
    return answer ? 0 : -1;
}

static int64_t saving_of(const Route *route, PyObject *outcome)
{
    if (!route->per_trip || Py_SIZE(outcome) <= route->value_count)
        return route->saving;
    PyObject *trips = PyTuple_GET_ITEM(outcome, route->value_count);
    int overflow;
    int64_t count = PyLong_Check(trips) ? PyLong_AsLongLongAndOverflow(trips, &overflow) : 0;
    return route->saving + route->per_trip * Py_MIN(Py_MAX(count, 0), CREDIT_LIMIT);
}

static Attempt run_graph(Activation *activation, Entry *entry, Run *run, Departure *departure,
                         PyObject **search)
{
    int64_t started = exit_observer ? fj_nanoseconds() : 0;
    int launched = dispatch->launch(run);
    *search = pending_search, pending_search = NULL;
    if (launched != 1)
        return launched;
    if (run->exit >= entry->route_count) {
        PyErr_SetString(PyExc_SystemError, "an exit has no route");
        return FAILED;
    }
    departure->route = &entry->routes[run->exit];
    int64_t saving = saving_of(departure->route, run->outcome);
    ExitKind kind = departure->route->kind;
    bool is_counted = entry->saving > 0 && (kind == EXIT_RETURN || kind == EXIT_LOOP_END);
    earn(activation, is_counted ? Py_MAX(saving, entry->saving) : saving);
    activation->unproven += is_counted ? Py_MAX(saving - entry->saving, 0) : 0;
    if (started && observe_exit(entry, run->exit, fj_nanoseconds() - started) < 0)
        return FAILED;
    return collect(entry, run, departure) < 0 ? FAILED : DEPARTED;
}

/* An exception from the search for warnings comes as an interrupt would, where the graph left. */
static Attempt warn(Activation *activation, PyObject *search, Departure *departure)
{
    if (watch_search(activation->thread, search) == 0)
        return DEPARTED;
    if (departure->route->kind == EXIT_RETURN) {
        Py_CLEAR(departure->value);
        return FAILED;
    }
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    Py_XSETREF(departure->value, error);
    release_all((PyObject *[]){type, traceback ? traceback : Py_NewRef(Py_None)}, 2);
    return DEPARTED;
}

/* The graph takes over at a set arrival, whether LLVM ended long before or has to be waited for. */
static Attempt count_down(Activation *activation, Entry *entry)
{
    bool is_early;
    BEGIN_LOCKED(entry)
    is_early = entry->delay > 1;
    entry->delay -= is_early;
    END_LOCKED
    if (is_early)
        return RESTING;
    int64_t work = work_done();
    thread_extend_recursion(activation->thread, COMPILER_FRAMES, 0);
    PyObject *is_ready = PyObject_CallMethod((PyObject *)entry, "end_delay", "O", entry);
    thread_extend_recursion(activation->thread, -COMPILER_FRAMES, 0);
    work_rewind(work);
    Attempt outcome = !is_ready ? FAILED : is_ready == Py_True ? DEPARTED : RESTING;
    Py_XDECREF(is_ready);
    BEGIN_LOCKED(entry)
    if (outcome == DEPARTED)
        entry->delay = 0;
    END_LOCKED
    return outcome;
}

static Attempt run_entry(Activation *activation, Entry *entry, Run *run, Departure *departure)
{
    if (RECURSION_REMAINING(activation->thread) <= (entry->calls ? RECURSION_MARGIN : 0))
        return RESTING;
    if (!HAS_GIL && entry->needs_solitude && has_other_threads(activation->thread))
        return RESTING;
    Attempt readiness = entry->delay ? count_down(activation, entry) : DEPARTED;
    if (readiness != DEPARTED)
        return readiness;
    if (activation->invocation->is_tuning ? entry->backoff.rest > 0 : is_resting(&entry->backoff))
        return RESTING;
    /* Neither the graph's arrays nor those of a search, which the clock starts, are CPython's work.
     */
    bool is_counted = activation->tally->is_begun || activation->invocation->catcher;
    int64_t work = is_counted ? work_done() : 0;
    PyObject *search;
    Attempt outcome = run_graph(activation, entry, run, departure, &search);
    if (search && outcome == DEPARTED)
        outcome = warn(activation, search, departure);
    Py_XDECREF(search);
    if (is_counted)
        work_rewind(work);
    return outcome;
}

/* Gives 1 if the continuation has entries that were not among those tried. */
static int compile_entry(Activation *activation, Continuation *continuation, PyObject *const *slots,
                         PyObject *tried)
{
    PyObject *values = PyTuple_New(continuation->slot_count);
    if (!values)
        return -1;
    for (Py_ssize_t i = 0; i < continuation->slot_count; i++)
        PyTuple_SET_ITEM(values, i, Py_NewRef(slots[i]));
    int64_t work = work_done();
    thread_extend_recursion(activation->thread, COMPILER_FRAMES, 0);
    PyObject *answer = PyObject_CallFunction(handle_miss, "OOOO", continuation, values, tried,
                                             activation->tally->budget);
    thread_extend_recursion(activation->thread, -COMPILER_FRAMES, 0);
    work_rewind(work);
    Py_DECREF(values);
    Py_XDECREF(answer);
    return answer ? continuation->entries != tried : -1;
}

static bool is_observed(PyThreadState *thread)
{
    return monitoring_tools || thread->c_profilefunc;
}

/* Before a graph or a copy of the code runs, in place of these functions. DEPARTED lets it. */
static Attempt consult_observers(Activation *activation, PyObject *const *functions,
                                 Py_ssize_t count, bool will_rest)
{
    if (are_monitored(activation->thread, functions, count))
        return RESTING;
    if (activation->frames || activation->profile.frame.holder || will_rest)
        return DEPARTED;
    const Invocation *call = activation->invocation;
    int status =
        profile_begin(activation->thread, &activation->profile, call->continuation, call->slots);
    return status < 0 ? FAILED : DEPARTED;
}

/* Not inlined, so that its registers are off the C stack while CPython runs and perhaps recurses.
 */
Py_NO_INLINE static Attempt attempt(Activation *activation, Continuation *continuation,
                                    PyObject *const *slots, Departure *departure)
{
    int again = 1;
    while (again == 1) {
        PyObject *entries = load_shared(continuation, &continuation->entries);
        int refusals = 0; /* their cost */
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(entries); i++) {
            Entry *entry = (Entry *)PyTuple_GET_ITEM(entries, i);
            Run run;
            int matched = dispatch->match(entry->program, slots, continuation->slot_count, &run);
            Attempt outcome = matched == 1 ? DEPARTED : matched;
            /* The guards have fetched each function that the graph inlines. */
            if (outcome == DEPARTED && is_observed(activation->thread))
                outcome = consult_observers(activation, run.registers, run.filled,
                                            entry->backoff.rest > 0 || entry->delay > 1);
            if (outcome == DEPARTED)
                outcome = run_entry(activation, entry, &run, departure);
            dispatch->release(&run);
            if (outcome != DECLINED) {
                earn(activation, -refusals);
                departure->entry = outcome == FAILED ? NULL : (Entry *)Py_NewRef(entry);
                Py_DECREF(entries);
                return outcome;
            }
            refusals -= matched ? entry->matching - REFUSAL_COST : entry->matching / 2;
        }
        /* A loop that has met new types must not be given up before it has been counted again. */
        bool is_counted = refusals && continuation->loop_end && !continuation->closed;
        earn(activation,
             is_counted ? tally_charge(tally_of(activation), continuation, refusals) : -refusals);
        bool may_compile = is_due(activation, continuation);
        again = may_compile ? compile_entry(activation, continuation, slots, entries) : 0;
        Py_DECREF(entries);
    }
    departure->entry = NULL;
    return again;
}

/* Running CPython */

static void drop_frames(Activation *activation)
{
    while (activation->frame_count > 0)
        frame_destroy(&activation->frames[--activation->frame_count]);
    PyMem_Free(activation->frames);
    activation->frames = NULL;
    Py_CLEAR(activation->patch);
}

/* How many frames are outside the innermost level. */
static int outer_frames(const Activation *activation)
{
    int count = activation->frame_count;
    return count ? count - activation->frames[count - 1].continuation->frame_count : 0;
}

static void drop_level(Activation *activation)
{
    for (int kept = outer_frames(activation); activation->frame_count > kept;)
        frame_destroy(&activation->frames[--activation->frame_count]);
}

static int create_frames(Activation *activation, Continuation *continuation, PyObject *const *slots)
{
    if (continuation->outer && create_frames(activation, continuation->outer, slots) < 0)
        return -1;
    slots += continuation->slot_count - continuation->own_slots;
    Frame *frame = &activation->frames[activation->frame_count];
    if (frame_create(frame, continuation, slots) < 0)
        return -1;
    frame->stand_ins = continuation->is_stand_in + (activation->frame_count++ ? frame[-1].stand_ins : 0);
    return 0;
}

/* Replaces the innermost level by those of the callers, and then that of this continuation. */
static int replace_frames(Activation *activation, const Caller *callers, Py_ssize_t caller_count,
                          Continuation *at, PyObject *const *slots)
{
    drop_level(activation);
    size_t count = activation->frame_count + at->frame_count;
    for (Py_ssize_t i = 0; i < caller_count; i++)
        count += callers[i].route->continuation->frame_count;
    Frame *frames = PyMem_Realloc(activation->frames, count * sizeof(Frame));
    if (!frames)
        return PyErr_NoMemory(), -1;
    activation->frames = frames;
    for (Py_ssize_t i = 0; i < caller_count; i++) {
        if (create_frames(activation, callers[i].route->continuation, callers[i].slots) < 0)
            return -1;
    }
    return create_frames(activation, at, slots);
}

static bool is_ours(PyFrameObject *frame)
{
    PyObject *globals = PyFrame_GetGlobals(frame);
    PyCodeObject *code = PyFrame_GetCode(frame);
    PyObject *module = PyDict_GetItemString(globals, "__name__");
    const char *name = module && PyUnicode_Check(module) ? PyUnicode_AsUTF8(module) : "";
    const char *file = name ? PyUnicode_AsUTF8(code->co_filename) : NULL;
    bool ours = file && (!strncmp(name, "framejit.", 9) || !strncmp(file, "<framejit", 9));
    PyErr_Clear();
    Py_DECREF(code);
    Py_DECREF(globals);
    return ours;
}

/* Raises an extern's exception, without the frames through which the back end called it. */
static void raise_again(PyObject *error)
{
    PyObject *traceback = PyException_GetTraceback(error);
    while (traceback && is_ours(((PyTracebackObject *)traceback)->tb_frame))
        Py_SETREF(traceback, Py_XNewRef((PyObject *)((PyTracebackObject *)traceback)->tb_next));
    PyException_SetTraceback(error, traceback ? traceback : Py_None);
    PyErr_Restore(Py_NewRef(Py_TYPE(error)), error, traceback);
}

static void hide_our_frames(void)
{
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    PyException_SetTraceback(error, traceback ? traceback : Py_None);
    Py_XDECREF(traceback);
    Py_DECREF(type);
    raise_again(error);
}

/* Replaces the frames by those of the departure, which it consumes. */
static int take_departure(Activation *activation, Departure *departure, Course *course)
{
    Continuation *continuation = departure->route->continuation;
    int status = replace_frames(activation, departure->callers, departure->caller_count,
                                continuation, departure->slots);
    release_callers(departure);
    release_all(departure->slots, continuation->slot_count);
    PyMem_Free(departure->slots);
    ExitKind kind = departure->route->kind;
    course->mode = kind == EXIT_BREAK || departure->value ? STEP : RUN;
    course->start = !departure->value ? BEFORE : kind == EXIT_RAISE ? RAISING : INTERRUPTED;
    Py_DECREF(departure->entry);
    if (departure->value) {
        chain_to_handled(departure->value);
        raise_again(departure->value);
    }
    return status;
}

/* Picks the version of the innermost frame's code for this mode, and gives its traps, or NULL. */
static int choose_code(Activation *activation, Frame *frame, Mode *mode, PyCodeObject **code,
                       PyObject **traps)
{
    *code = frame->code;
    *traps = NULL;
    if (*mode == FINISH)
        return 0;
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyObject *patch = continuation_patch(frame->continuation, *mode);
    if (!patch) {
        release_all((PyObject *[]){type, error, traceback}, 3);
        return -1;
    }
    PyErr_Restore(type, error, traceback);
    Py_XSETREF(activation->patch, patch);
    if (patch != Py_None && PyTuple_GET_ITEM(patch, 0) != Py_None) {
        *code = (PyCodeObject *)PyTuple_GET_ITEM(patch, 0);
        *traps = PyTuple_GET_ITEM(patch, 1);
    }
    /* The loop to leave may be in an outer frame. */
    if (*mode != LEAVE_LOOP || patch != Py_None)
        *mode = RUN;
    return 0;
}

/* Moves a frame that has hit a trap to the continuation that the trap stands for. */
static int pass_trap(Activation *activation, Frame *frame, PyObject *traps, PyObject *yielded,
                     Mode *mode)
{
    PyObject *key = PyLong_FromLong(frame_trap_offset(frame));
    PyObject *trap = key && traps ? PyDict_GetItem(traps, key) : NULL;
    Py_XDECREF(key);
    if (!trap) {
        PyErr_SetString(PyExc_SystemError, "a frame paused where it has no trap");
        return -1;
    }
    frame_leave_trap(frame, yielded, PyTuple_GET_ITEM(trap, 2) == Py_True);
    *mode = (Mode)PyLong_AsLong(PyTuple_GET_ITEM(trap, 0));
    thread_extend_recursion(activation->thread, HELPER_FRAMES, HELPER_FRAMES);
    Continuation *continuation = continuation_neighbour(
        frame->continuation, PyTuple_GET_ITEM(trap, 1), frame_stack_depth(frame));
    thread_extend_recursion(activation->thread, -HELPER_FRAMES, -HELPER_FRAMES);
    if (!continuation)
        return -1;
    Py_SETREF(frame->continuation, continuation);
    return 0;
}

/* Stores new references to the slots of the innermost level and gives 1, as `frame_read` does. */
static int read_frames(Activation *activation, PyObject **slots)
{
    Py_ssize_t filled = 0;
    for (int i = outer_frames(activation); i < activation->frame_count; i++) {
        int status = frame_read(&activation->frames[i], slots + filled);
        if (status != 1) {
            release_all(slots, filled);
            return status;
        }
        filled += activation->frames[i].continuation->own_slots;
    }
    return 1;
}

static Attempt attempt_from_frames(Activation *activation, Continuation *continuation,
                                   Departure *departure, Mode *mode)
{
    PyObject **slots = PyMem_New(PyObject *, continuation->slot_count);
    if (!slots) {
        PyErr_NoMemory();
        return FAILED;
    }
    int status = read_frames(activation, slots);
    /* Usually a traceback holds the frame, and lets go of it at the end of a short handler. */
    if (status == 0 && activation->waited < LONGEST_WAIT) {
        activation->waited++;
        *mode = STEP;
    }
    int outer = outer_frames(activation);
    thread_extend_recursion(activation->thread, -outer, 0);
    Attempt outcome = status == 1 ? attempt(activation, continuation, slots, departure) : status;
    thread_extend_recursion(activation->thread, outer, 0);
    if (status == 1)
        release_all(slots, continuation->slot_count);
    PyMem_Free(slots);
    return outcome;
}

/* Whether its newest graph is still counting arrivals, which leaving the loop would stop. */
static bool awaits_graph(const Continuation *at)
{
    Py_ssize_t count = PyTuple_GET_SIZE(at->entries);
    const Entry *newest = count ? (Entry *)PyTuple_GET_ITEM(at->entries, count - 1) : NULL;
    return newest && newest->delay > 0 && newest->delay < PY_SSIZE_T_MAX;
}

/* At a pause: runs a graph, or else says how CPython is to go on. */
static Attempt continue_compiled(Activation *activation, Frame *frame, Departure *departure,
                                 Mode *mode)
{
    Continuation *at = frame->continuation;
    /* A trap has taken the place of the jump that would have looked for signals. */
    *mode = RUN;
    if (PyErr_CheckSignals() < 0)
        return FAILED;
    tally_pause(tally_of(activation), frame);
    activation->arrival = UNCOUNTED;
    if (!environment_allows(activation->thread)) {
        *mode = FINISH;
    } else if (is_resting(&at->pausing)) {
        *mode = LEAVE_LOOP;
    } else if (!awaits_graph(at) && is_losing(activation)) {
        back_off(&at->pausing, 0, LONGEST_REST);
        /* Inner loops may have been given up since. */
        store_shared(at, &at->patches[LEAVE_LOOP], NULL);
        *mode = LEAVE_LOOP;
    } else if (at->has_entries || is_due(activation, at)) {
        Attempt outcome = attempt_from_frames(activation, at, departure, mode);
        if (outcome != RESTING && outcome != DECLINED)
            return outcome;
        if (outcome == RESTING)
            Py_DECREF(departure->entry);
    }
    if (*mode == LEAVE_LOOP)
        tally_leave_loop(activation->tally);
    earn(activation, tally_charge(activation->tally, at, PAUSE_COST));
    return DECLINED;
}

/* Runs the innermost frame until it ends or pauses, and gives the traps of the code that it ran. */
static Ending run_innermost(Activation *activation, Course *course, PyObject **traps,
                            PyObject **value)
{
    PyThreadState *thread = activation->thread;
    Frame *frame = &activation->frames[activation->frame_count - 1];
    PyCodeObject *code;
    activation->shuns_hook |= frame->continuation->shuns_hook;
    /* More than one step may lead to that continuation again. */
    bool shuns = course->mode == STEP ? frame->continuation->shuns_hook : activation->shuns_hook;
    Tally *catching = shuns ? NULL : tally_of(activation);
    thread_extend_recursion(thread, HELPER_FRAMES, HELPER_FRAMES);
    if (choose_code(activation, frame, &course->mode, &code, traps) < 0)
        course->start = INTERRUPTED;
    thread_extend_recursion(thread, -HELPER_FRAMES, -HELPER_FRAMES);
    bool raising = course->start == INTERRUPTED || course->start == RAISING;
    if (raising)
        frame_aim_at_failure(frame, code, course->start == RAISING);
    else
        frame_aim(frame, code,
                  course->start == AFTER ? frame->continuation->following
                                         : frame->continuation->offset);

    Stretch stretch;
    *value = NULL;
    if (stretch_begin(thread, &stretch, catching, NULL) < 0)
        return FRAME_RAISED;
    Ending ending = frame_run(thread, activation->frames, activation->frame_count, raising, value);
    stretch_end(thread, &stretch);
    return ending;
}

/* Consumes what an inner frame has returned. */
static void give_result(Frame *frame, PyObject *value)
{
    Continuation *at = frame->continuation;
    if (at->drops_result)
        Py_DECREF(value);
    else
        frame_push(frame, value);
}

/* Runs the rest of the call, from its frames. */
static PyObject *run_frames(Activation *activation, Course course, Departure *departure)
{
    for (;;) {
        Frame *frame = &activation->frames[activation->frame_count - 1];
        PyObject *traps, *value;
        Ending ending = run_innermost(activation, &course, &traps, &value);
        if (ending != FRAME_PAUSED) {
            if (!value && frame->continuation->is_stand_in)
                hide_our_frames();
            frame_destroy(frame);
            if (--activation->frame_count == 0)
                return value;
            course.start = !value ? RAISING : frame[-1].continuation->repeats ? BEFORE : AFTER;
            if (value)
                give_result(frame - 1, value);
            if (!value && course.mode == RUN)
                course.mode = STEP; /* to pause at the handler */
            continue;
        }
        course.start = BEFORE;
        if (pass_trap(activation, frame, traps, value, &course.mode) < 0)
            return NULL;
        if (course.mode != DISPATCH)
            continue;
        Attempt outcome = continue_compiled(activation, frame, departure, &course.mode);
        /* Even if a graph has begun since the pause: the `with` blocks around it must be left. */
        if (outcome == FAILED)
            course.start = INTERRUPTED;
        if (outcome == DEPARTED && departure->route->kind == EXIT_RETURN) {
            Py_DECREF(departure->entry);
            if (!outer_frames(activation))
                return departure->value;
            drop_level(activation);
            frame = &activation->frames[activation->frame_count - 1];
            give_result(frame, departure->value);
            course = (Course){RUN, frame->continuation->repeats ? BEFORE : AFTER};
            continue;
        }
        if (outcome == DEPARTED && take_departure(activation, departure, &course) < 0)
            return NULL;
    }
}

/* Runs the function as it was written. If it has no graph of its own, its callees may have. */
static PyObject *run_plain(Activation *activation, Invocation *invocation, PyObject *function,
                           bool catches)
{
    Stretch stretch;
    if (stretch_begin(activation->thread, &stretch, catches ? tally_of(activation) : NULL,
                      invocation->catcher ? NULL : function) < 0)
        return NULL;
    invocation->ran_plain = true;
    PyObject *result = invocation->run_plain(invocation->context);
    stretch_end(activation->thread, &stretch);
    return result;
}

/* For a call with no graph at its start. If its loops have graphs, or are to be counted, it needs a
 * frame that can pause. Gives DEPARTED with that frame. */
static Attempt start_in_frame(Activation *activation)
{
    const Invocation *call = activation->invocation;
    Continuation *start = call->continuation;
    Budget *budget = activation->tally->budget;
    bool counts = start->has_loop && budget->is_counting && budget->options &&
                  !(call->catcher && is_observed(activation->thread));
    if (call->is_tuning || !(counts || start->has_later_entries) || is_resting(&start->pausing))
        return DECLINED;
    if (is_observed(activation->thread)) {
        Attempt consent = consult_observers(activation, call->slots, 1, false);
        if (consent != DEPARTED)
            return consent;
    }
    earn(activation, tally_charge(tally_of(activation), start, FRAMES_COST));
    return replace_frames(activation, NULL, 0, start, call->slots) < 0 ? FAILED : DEPARTED;
}

/* A call pays if its graphs do, or those of the frames that were caught during it. */
static void settle(Activation *activation, Backoff *backoff, bool callees_paid)
{
    if (activation->invocation->is_tuning)
        return;
    if (activation->invocation->catcher && activation->total > 0) {
        budget_repay(activation->invocation->catcher,
                     Py_MAX(activation->total - activation->unproven, 0));
        hook_count_success();
    }
    if (activation->total >= 0 || callees_paid)
        *backoff = (Backoff){0};
    else
        back_off(backoff, LOSING_CALLS, LONGEST_REST);
}

PyObject *activation_run(PyThreadState *thread, Invocation *invocation)
{
    Continuation *start = invocation->continuation;
    Tally tally;
    tally.budget = invocation->catcher ? invocation->catcher : start->budget;
    tally.is_outermost = !invocation->catcher;
    tally.is_begun = false;
    Activation activation = {thread, invocation, .tally = &tally};
    Departure departure;
    PyObject *function = invocation->slots[0], *result = NULL;
    Attempt outcome = attempt(&activation, start, invocation->slots, &departure);
    Entry *entry = departure.entry;
    if (outcome == DECLINED)
        outcome = start_in_frame(&activation);
    release_all(invocation->slots, start->slot_count);
    if (outcome == DEPARTED && entry && departure.route->kind == EXIT_RETURN) {
        result = departure.value;
        if (invocation->catcher)
            settle(&activation, &entry->backoff, false);
    } else if (outcome == DEPARTED) {
        Py_XINCREF(entry);
        if (invocation->catcher)
            raw_frame_clear(invocation->context); /* the frames that resume take its place */
        unsigned long successes = hook_successes();
        Course course = {RUN, BEFORE};
        if (!entry || take_departure(&activation, &departure, &course) == 0)
            result = run_frames(&activation, course, &departure);
        drop_frames(&activation);
        settle(&activation, entry ? &entry->backoff : &start->pausing,
               hook_successes() != successes);
    } else if (outcome != FAILED) {
        result = run_plain(&activation, invocation, function,
                           !entry && !invocation->is_tuning && !start->shuns_hook);
    } else {
        drop_frames(&activation);
    }
    if (tally.is_begun)
        tally_end(&tally);
    Py_XDECREF(entry);
    return activation.profile.frame.holder ? profile_end(thread, &activation.profile, result)
                                           : result;
}
