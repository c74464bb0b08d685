/* One call of a compiled function: a loop that runs a graph, then CPython, then the next graph.
 *
 * Going back and forth costs a few hundred nanoseconds, which a graph with little work in it does
 * not repay. So the activation keeps accounts: each exit has an estimated saving
 * (`frameeval/tiering/profit.py`). A loop that keeps losing is left to CPython, and so, for a
 * while, is a whole function. That can change a result's last bits, so no clock has a say in the
 * accounts.
 */
#include "activation.h"

#define LOSS_LIMIT 50000 /* nanoseconds lost before a loop is left to CPython */
#define PAUSE_COST 200   /* of a pause that found no graph to run */
#define FRAMES_COST 300  /* of running a call in frames that can pause */
#define LONGEST_WAIT 100 /* instructions */
#define LOSING_CALLS 8
#define LONGEST_REST 128 /* calls, or entries into a loop */

/* How the innermost frame goes on. */
typedef struct {
    Mode mode;
    /* Before or after its continuation's instruction; or with an exception from it, or from
     * elsewhere. */
    enum { BEFORE, AFTER, RAISING, INTERRUPTED } start;
} Course;

static bool is_losing(Activation *activation)
{
    if (activation->balance > -LOSS_LIMIT)
        return false;
    activation->balance = 0;
    return true;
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
