/* The module's table of contents. `frames.h` has the overview. */
#include "frames.h"

const DispatchApi *dispatch;

static PyObject *set_classifier(PyObject *module, PyObject *classifier)
{
    Py_XSETREF(hook_classifier, Py_NewRef(classifier));
    Py_RETURN_NONE;
}

static PyObject *set_driver(PyObject *module, PyObject *args)
{
    if (!PyArg_ParseTuple(args, "OO:set_driver", &start_of, &handle_miss))
        return NULL;
    Py_INCREF(args); /* keeps them for good */
    Py_RETURN_NONE;
}

static PyObject *get_notes(PyObject *module, PyObject *code)
{
    if (!PyCode_Check(code))
        return PyErr_Format(PyExc_TypeError, "expected a code object");
    return Py_XNewRef(notes_on((PyCodeObject *)code));
}

static PyObject *set_exit_observer(PyObject *module, PyObject *observer)
{
    store_shared(dispatch->empty, &exit_observer, observer == Py_None ? NULL : Py_NewRef(observer));
    Py_RETURN_NONE;
}

static PyObject *count_side_exits(PyObject *module, PyObject *unused)
{
    return PyLong_FromLongLong(side_exits);
}

static PyObject *is_installed(PyObject *module, PyObject *unused)
{
    return PyBool_FromLong(hook_is_installed());
}

static PyObject *after_fork(PyObject *module, PyObject *unused)
{
    hook_after_fork();
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"configure_environment", environment_configure, METH_VARARGS, "See `runtime/environment.py`."},
    {"strictness", environment_strictness, METH_O, "Of floating-point errors, just now."},
    {"raise_flags", watch_raise_flags, METH_NOARGS, "Raise the floating-point status flags."},
    {"set_classifier", set_classifier, METH_O,
     "Set the function that writes a code object's notes."},
    {"set_driver", set_driver, METH_VARARGS, "Set the functions that make and fill caches."},
    {"notes_on", get_notes, METH_O, "The notes that live on a code object."},
    {"set_exit_observer", set_exit_observer, METH_O, "Report each (entry, exit, nanoseconds)."},
    {"count_side_exits", count_side_exits, METH_NOARGS, "How often a check has failed so far."},
    {"hook_is_installed", is_installed, METH_NOARGS, "Whether frames pass through our hook now."},
    {"call_unobserved", (PyCFunction)(void (*)(void))call_unobserved, METH_FASTCALL | METH_KEYWORDS,
     "Call a function out of the sight of debuggers, profilers and TorchDynamo."},
    {"call_without_dynamo", (PyCFunction)(void (*)(void))call_without_dynamo,
     METH_FASTCALL | METH_KEYWORDS, "Call a function out of the sight of TorchDynamo."},
    {"begin_handler", begin_handler, METH_VARARGS, "See `tracer/handlers.py`."},
    {"after_fork", after_fork, METH_NOARGS, "Forget the threads that a child does not have."},
    {NULL},
};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    FRAMES_MODULE,
    "Compiled calls, the frame hook and resumption.",
    -1,
    functions,
};

static int fill(PyObject *module)
{
#define ADD(name)                                                                                  \
    if (PyModule_AddIntConstant(module, #name, name) < 0)                                          \
        return -1;
    MODES(ADD)
    GAINS(ADD)
    TREATMENTS(ADD)
    ADD(HOT)
    ADD(HAS_GIL)
    EXIT_KINDS(ADD)
    bool failed =
        PyModule_AddType(module, &ContinuationType) < 0 ||
        PyModule_AddType(module, &EntryType) < 0 || PyModule_AddType(module, &FunctionType) < 0 ||
        PyModule_AddType(module, &WatchType) < 0 ||
        PyModule_AddType(module, &BudgetType) < 0 ||
        PyModule_AddFunctions(module, memo_functions) < 0;
    return failed ? -1 : 0;
}

PyMODINIT_FUNC PyInit__frames(void)
{
    PyObject *evaluator = PyImport_ImportModule(DISPATCH_MODULE);
    PyObject *capsule = evaluator ? PyObject_GetAttrString(evaluator, "api") : NULL;
    dispatch = capsule ? PyCapsule_GetPointer(capsule, DISPATCH_MODULE) : NULL;
    Py_XSETREF(capsule, dispatch ? PyObject_GetAttrString(evaluator, "polling") : NULL);
    PollingApi *polling = capsule ? PyCapsule_GetPointer(capsule, DISPATCH_MODULE) : NULL;
    Py_XDECREF(capsule);
    Py_XDECREF(evaluator);
    if (!polling)
        return NULL;
    polling->stand_in = stand_in_new;
    polling->link_stand_ins = stand_ins_link;
    polling->unlink_stand_ins = stand_ins_unlink;
    PyObject *module = dispatch && frame_setup() == 0 && observers_setup() == 0 && counters_setup() == 0
                           ? free_threaded(PyModule_Create(&definition))
                           : NULL;
    if (module && fill(module) < 0)
        Py_CLEAR(module);
    return module;
}
