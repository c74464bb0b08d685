/* Where a graph has left off: its result, or the slots of each frame that CPython is to resume. */
#include "activation.h"

ATOMIC_WITHOUT_GIL long long side_exits;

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

void release_callers(Departure *departure)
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

int collect_departure(Entry *entry, Run *run, Departure *departure)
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
