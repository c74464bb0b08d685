/* Trying a continuation's graphs in turn, and asking for another if none fits and one is due. */
#include "activation.h"

#define REFUSAL_COST 150 /* of a graph whose prologue refuses */

PyObject *exit_observer, *handle_miss;

/* Counts an arrival for which there is no graph, and gives whether to ask for one. */
bool is_due(Activation *activation, Continuation *at)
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
    return collect_departure(entry, run, departure) < 0 ? FAILED : DEPARTED;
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

/* Before a graph or a copy of the code runs, in place of these functions. DEPARTED lets it. */
Attempt consult_observers(Activation *activation, PyObject *const *functions, Py_ssize_t count,
                          bool will_rest)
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

/* Never inlined, so that its registers are off the C stack while CPython runs and recurses. */
Py_NO_INLINE Attempt attempt(Activation *activation, Continuation *continuation,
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
