/* What CPython would have done on entering an `except` block. See `tracer/handlers.py`. */
#include "frames.h"

/* Raises it as this instruction would have, and catches it. */
static PyObject *caught(PyObject *error, PyObject *function, PyObject *code, int offset)
{
    PyObject *holder = stand_in_new(function, code, offset);
    PyObject *stand_ins = holder ? PyTuple_Pack(1, holder) : NULL;
    Py_XDECREF(holder);
    if (!stand_ins)
        return NULL;
    stand_ins_link(stand_ins);
    PyFrameObject *frame = PyThreadState_GetFrame(PyThreadState_Get());
    PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    if (frame)
        PyTraceBack_Here(frame);
    stand_ins_unlink(stand_ins);
    Py_XDECREF(frame);
    PyObject *raised = take_exception();
    Py_DECREF(stand_ins);
    return raised;
}

/* Gives what was being handled until now, which the block keeps on its stack and puts back. */
PyObject *begin_handler(PyObject *module, PyObject *args)
{
    PyObject *cls, *arguments, *function, *code;
    int offset;
    if (!PyArg_ParseTuple(args, "OO!O!O!i", &cls, &PyTuple_Type, &arguments, &PyFunction_Type,
                          &function, &PyCode_Type, &code, &offset))
        return NULL;
    PyObject *error = PyObject_Call(cls, arguments, NULL);
    PyObject *handled = error ? caught(error, function, code, offset) : NULL;
    Py_XDECREF(error);
    if (!handled)
        return NULL;
    PyThreadState *thread = PyThreadState_Get();
    PyObject *before = thread->exc_info->exc_value;
    thread->exc_info->exc_value = handled;
    return before ? before : Py_NewRef(Py_None);
}

/* An exception that a graph has raised did not see the handlers that its exit has just begun. Its
 * context is what was being handled before them. */
void chain_to_handled(PyObject *error)
{
    PyObject *handled = PyErr_GetHandledException(), *context = PyException_GetContext(error);
    PyObject *older = handled && handled != context ? Py_NewRef(handled) : NULL;
    for (int left = Py_GetRecursionLimit(); older && older != error && left > 0; left--) {
        Py_SETREF(older, PyException_GetContext(older));
        if (older == context) {
            PyException_SetContext(error, Py_NewRef(handled));
            break;
        }
    }
    release_all((PyObject *[]){handled, context, older}, 3);
}
