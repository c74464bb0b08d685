/* The parts of a continuation and of a cache entry that a call reads. See
 * `frameeval/resume/continuations.py`. */
#include "frames.h"

#include <structmember.h>

static int continuation_init(Continuation *continuation, PyObject *args, PyObject *kwargs)
{
    PyObject *outer, *neighbours, *budget;
    PyCodeObject *code;
    if (!PyArg_ParseTuple(args, "OO!O!O!iiii(iipp):Continuation", &outer, &PyCode_Type, &code,
                          &PyDict_Type, &neighbours, &BudgetType, &budget, &continuation->offset,
                          &continuation->stack_depth, &continuation->instruction,
                          &continuation->following, &continuation->weight, &continuation->loop_end,
                          &continuation->is_for_loop, &continuation->may_leave_early))
        return -1;
    if (continuation->code || (outer != Py_None && !PyObject_TypeCheck(outer, &ContinuationType)) ||
        continuation->stack_depth < 0 || continuation->stack_depth > code->co_stacksize ||
        continuation->offset < 0 || continuation->following > 2 * Py_SIZE(code)) {
        PyErr_SetString(PyExc_ValueError, "no frame of this code can be at such a continuation");
        return -1;
    }
    if (!(continuation->code = PyWeakref_NewRef((PyObject *)code, NULL)) ||
        !(continuation->entries = PyTuple_New(0)))
        return -1;
    continuation->outer = outer == Py_None ? NULL : (Continuation *)Py_NewRef(outer);
    continuation->gain = SURE_GAIN;
    continuation->neighbours = Py_NewRef(neighbours);
    continuation->budget = (Budget *)Py_NewRef(budget);
    continuation->own_slots = 1 + code->co_nlocalsplus + continuation->stack_depth;
    continuation->slot_count =
        continuation->own_slots + (continuation->outer ? continuation->outer->slot_count : 0);
    continuation->frame_count = 1 + (continuation->outer ? continuation->outer->frame_count : 0);
    return 0;
}

static int continuation_traverse(Continuation *continuation, visitproc visit, void *arg)
{
    Py_VISIT(continuation->outer);
    Py_VISIT(continuation->neighbours);
    Py_VISIT(continuation->budget);
    Py_VISIT(continuation->entries);
    return 0;
}

static int continuation_clear(Continuation *continuation)
{
    Py_CLEAR(continuation->outer);
    Py_CLEAR(continuation->neighbours);
    Py_CLEAR(continuation->budget);
    Py_CLEAR(continuation->entries);
    return 0;
}

static void continuation_dealloc(Continuation *continuation)
{
    PyObject_GC_UnTrack(continuation);
    continuation_clear(continuation);
    Py_XDECREF(continuation->code);
    PyMem_Free(continuation->tuners);
    release_all(continuation->patches, FINISH);
    Py_TYPE(continuation)->tp_free(continuation);
}

static PyObject *continuation_add(Continuation *continuation, PyObject *entry)
{
    if (!PyObject_TypeCheck(entry, &EntryType))
        return PyErr_Format(PyExc_TypeError, "expected an Entry");
    PyObject *last = PyTuple_Pack(1, entry);
    PyObject *others = load_shared(continuation, &continuation->entries);
    PyObject *entries = last ? PySequence_Concat(others, last) : NULL;
    release_all((PyObject *[]){last, others}, 2);
    if (!entries)
        return NULL;
    continuation->has_entries = true;
    store_shared(continuation, &continuation->entries, entries);
    Py_RETURN_NONE;
}

static PyObject *continuation_forget(Continuation *continuation, PyObject *unused)
{
    BEGIN_LOCKED(continuation)
    continuation->closed = continuation->has_entries = false;
    continuation->gain = SURE_GAIN;
    continuation->idle_calls = 0;
    if (continuation->tuners)
        memset(continuation->tuners, 0, SIZE_CLASSES * sizeof(Autotuner));
    continuation->pausing = (Backoff){0};
    /* A call in progress has yet to close its interval. */
    Heat *heat = &continuation->heat;
    *heat = (Heat){.opener = heat->opener, .mark = heat->mark};
    END_LOCKED
    store_shared(continuation, &continuation->entries, PyTuple_New(0));
    Py_RETURN_NONE;
}

/* A new reference to the continuation at another offset of the same frame. */
Continuation *continuation_neighbour(Continuation *continuation, PyObject *offset, int stack_depth)
{
    PyObject *found = dict_item(continuation->neighbours, offset);
    if (!found && !PyErr_Occurred())
        found =
            PyObject_CallMethod((PyObject *)continuation, "neighbour", "Oi", offset, stack_depth);
    if (found && (!PyObject_TypeCheck(found, &ContinuationType) ||
                  ((Continuation *)found)->stack_depth != stack_depth)) {
        PyErr_SetString(PyExc_SystemError, "a frame paused with an unexpected depth of stack");
        Py_CLEAR(found);
    }
    return (Continuation *)found;
}

/* A new reference to `(code, traps)`, or to None. */
PyObject *continuation_patch(Continuation *continuation, Mode mode)
{
    PyObject *patch = load_shared(continuation, &continuation->patches[mode]);
    if (!patch && (patch = PyObject_CallMethod((PyObject *)continuation, "patch", "i", mode)))
        store_shared(continuation, &continuation->patches[mode], Py_NewRef(patch));
    return patch;
}

static PyObject *continuation_is_running(Continuation *continuation, PyObject *unused)
{
    return PyBool_FromLong(continuation->heat.opener != NULL);
}

static PyMethodDef continuation_methods[] = {
    {"is_running", (PyCFunction)continuation_is_running, METH_NOARGS,
     "Whether a call that began here is being counted."},
    {"add", (PyCFunction)continuation_add, METH_O, "Add an entry, to be tried after the others."},
    {"forget", (PyCFunction)continuation_forget, METH_NOARGS,
     "Drop the entries and all experience."},
    {NULL},
};

static PyMemberDef continuation_members[] = {
    {"shuns_hook", T_BOOL, offsetof(Continuation, shuns_hook)},
    {"is_stand_in", T_BOOL, offsetof(Continuation, is_stand_in)},
    {"drops_result", T_BOOL, offsetof(Continuation, drops_result)},
    {"repeats", T_BOOL, offsetof(Continuation, repeats)},
    {"has_loop", T_BOOL, offsetof(Continuation, has_loop)},
    {"has_later_entries", T_BOOL, offsetof(Continuation, has_later_entries)},
    {"loop_end", T_INT, offsetof(Continuation, loop_end), READONLY},
    {"arrivals", T_LONGLONG, offsetof(Continuation, heat.arrivals), READONLY},
    {"trips", T_LONGLONG, offsetof(Continuation, heat.trips), READONLY},
    {"last_trip", T_LONGLONG, offsetof(Continuation, heat.last_trip)},
    {"may_leave_early", T_INT, offsetof(Continuation, may_leave_early), READONLY},
    {"is_for_loop", T_INT, offsetof(Continuation, is_for_loop), READONLY},
    {"runs", T_LONGLONG, offsetof(Continuation, heat.runs), READONLY},
    {"foreseen", T_DOUBLE, offsetof(Continuation, heat.foreseen), READONLY},
    {"guessed", T_DOUBLE, offsetof(Continuation, heat.guessed), READONLY},
    {"began", T_LONGLONG, offsetof(Continuation, heat.began), READONLY},
    {"ended", T_LONGLONG, offsetof(Continuation, heat.ended), READONLY},
    {"rate", T_LONGLONG, offsetof(Continuation, heat.rate)},
    {"least_rate", T_LONGLONG, offsetof(Continuation, heat.least_rate)},
    {"has_recursed", T_BOOL, offsetof(Continuation, heat.has_recursed), READONLY},
    {"saw_all", T_BOOL, offsetof(Continuation, heat.saw_all), READONLY},
    {"was_put_off", T_BOOL, offsetof(Continuation, heat.was_put_off)},
    {"outer", T_OBJECT, offsetof(Continuation, outer), READONLY},
    {"neighbours", T_OBJECT, offsetof(Continuation, neighbours), READONLY},
    {"entries", T_OBJECT_EX, offsetof(Continuation, entries), READONLY},
    {"offset", T_INT, offsetof(Continuation, offset), READONLY},
    {"stack_depth", T_INT, offsetof(Continuation, stack_depth), READONLY},
    {"slot_count", T_PYSSIZET, offsetof(Continuation, slot_count), READONLY},
    {"closed", T_BOOL, offsetof(Continuation, closed), 0, "Whether a miss compiles nothing more."},
    {"gain", T_INT, offsetof(Continuation, gain), 0, "The most that any entry stands to gain."},
    {NULL},
};

PyTypeObject ContinuationType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = FRAMES_MODULE ".Continuation",
    .tp_doc = "Where a stack of frames is paused, with the graphs that start there.",
    .tp_basicsize = sizeof(Continuation),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)continuation_init,
    .tp_dealloc = (destructor)continuation_dealloc,
    .tp_traverse = (traverseproc)continuation_traverse,
    .tp_clear = (inquiry)continuation_clear,
    .tp_methods = continuation_methods,
    .tp_members = continuation_members,
};

static int read_route(PyObject *item, Route *route)
{
    int kind, value_count, given_count, per_trip;
    PyObject *continuation;
    long long saving;
    if (!PyArg_ParseTuple(item, "iiiOLi", &kind, &value_count, &given_count, &continuation, &saving,
                          &per_trip))
        return -1;
    if (kind != EXIT_RETURN && !PyObject_TypeCheck(continuation, &ContinuationType)) {
        PyErr_SetString(PyExc_TypeError, "an exit to CPython needs a continuation");
        return -1;
    }
    Continuation *target = kind == EXIT_RETURN ? NULL : (Continuation *)continuation;
    *route = (Route){kind, value_count, given_count, target, saving, per_trip};
    return 0;
}

static int entry_init(Entry *entry, PyObject *args, PyObject *kwargs)
{
    PyObject *routes;
    if (entry->description) {
        PyErr_SetString(PyExc_TypeError, "an entry cannot be changed");
        return -1;
    }
    entry->description = Py_NewRef(args);
    if (!PyArg_ParseTuple(args, "O!O!i:Entry", dispatch->program_type, &entry->program,
                          &PyTuple_Type, &routes, &entry->matching))
        return -1;
    entry->route_count = PyTuple_GET_SIZE(routes);
    if (!(entry->routes = PyMem_Calloc(entry->route_count + 1, sizeof(Route)))) {
        PyErr_NoMemory();
        return -1;
    }
    for (Py_ssize_t i = 0; i < entry->route_count; i++) {
        PyObject *item = PyTuple_GET_ITEM(routes, i);
        if (item != Py_None && read_route(item, &entry->routes[i]) < 0)
            return -1;
        entry->calls |= entry->routes[i].kind == EXIT_CALL;
    }
    return 0;
}

static int entry_traverse(Entry *entry, visitproc visit, void *arg)
{
    Py_VISIT(entry->description);
    return 0;
}

static void entry_dealloc(Entry *entry)
{
    PyObject_GC_UnTrack(entry);
    PyMem_Free(entry->routes);
    Py_XDECREF(entry->description);
    Py_TYPE(entry)->tp_free(entry);
}

static PyMemberDef entry_members[] = {
    {"saving", T_LONGLONG, offsetof(Entry, saving)},
    {"needs_solitude", T_BOOL, offsetof(Entry, needs_solitude)},
    {"delay", T_LONGLONG, offsetof(Entry, delay)},
    {NULL},
};

PyTypeObject EntryType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = FRAMES_MODULE ".Entry",
    .tp_doc = "Entry(program, routes, matching)",
    .tp_basicsize = sizeof(Entry),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)entry_init,
    .tp_dealloc = (destructor)entry_dealloc,
    .tp_traverse = (traverseproc)entry_traverse,
    .tp_members = entry_members,
};
