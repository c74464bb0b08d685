/* Runs a matched program's graph, and rebuilds Python values from the exit that it leaves by. */
#include "program.h"

#define SMALL 16

static PyObject **reserve(PyObject **small, Py_ssize_t count)
{
    PyObject **items = count <= SMALL ? small : PyMem_Malloc(count * sizeof(PyObject *));
    return items ? items : (PyObject **)PyErr_NoMemory();
}

static void unreserve(PyObject **items, PyObject **small)
{
    if (items != small)
        PyMem_Free(items);
}

static int read_exit(Run *run)
{
    PyObject *outcome = run->outcome;
    if (PyTuple_Check(outcome) && PyTuple_GET_SIZE(outcome) > 0 &&
        PyLong_Check(PyTuple_GET_ITEM(outcome, 0))) {
        run->exit = PyLong_AsSsize_t(PyTuple_GET_ITEM(outcome, 0));
        if (run->exit >= 0 && run->exit < run->program->exit_count &&
            run->program->exits[run->exit].exists)
            return 1;
        PyErr_Clear();
    }
    PyErr_Format(PyExc_TypeError,
                 "a back end's callable must return what the graph does, which is a tuple "
                 "(exit, *values) or None, but it returned %.200R", outcome);
    return -1;
}

int program_launch(Run *run)
{
    Program *program = run->program;
    if (program->function == Py_None) {
        run->exit = program->exit_count - 1;
        return 1;
    }
    PyObject *small[SMALL], **inputs = reserve(small, program->inputs.count);
    if (!inputs)
        return -1;
    for (Py_ssize_t i = 0; i < program->inputs.count; i++)
        inputs[i] = run->registers[program->inputs.items[i]];
    PyObject *function = Py_NewRef(program->function);
    run->outcome = PyObject_Vectorcall(function, inputs, program->inputs.count, NULL);
    Py_DECREF(function);
    unreserve(inputs, small);
    return !run->outcome ? -1 : run->outcome == Py_None ? 0 : read_exit(run);
}

typedef struct {
    Run *run;
    const Steps *recipes;
    PyObject **made; /* owned; a recipe is evaluated once, so that sharing keeps identity */
} Kitchen;

static PyObject *evaluate(Kitchen *kitchen, int64_t operand);

static PyObject *combine(const Step *step, PyObject *const *items, Py_ssize_t count)
{
    if (step->op == MAKE_CALL)
        return PyObject_Vectorcall(step->object, items, count, NULL);
    if (step->op == MAKE_DICT) {
        PyObject *dict = PyDict_New();
        for (Py_ssize_t i = 0; dict && i + 1 < count; i += 2) {
            if (PyDict_SetItem(dict, items[i], items[i + 1]) < 0)
                Py_CLEAR(dict);
        }
        return dict;
    }
    PyObject *sequence = step->op == MAKE_TUPLE ? PyTuple_New(count) : PyList_New(count);
    for (Py_ssize_t i = 0; sequence && i < count; i++)
        PySequence_Fast_ITEMS(sequence)[i] = Py_NewRef(items[i]);
    return sequence;
}

static PyObject *choose(Kitchen *kitchen, const Numbers *operands)
{
    PyObject *tag = evaluate(kitchen, operands->items[0]);
    if (!tag)
        return NULL;
    Py_ssize_t option =
        PyArray_IsScalar(tag, Bool) ? PyObject_IsTrue(tag) : PyNumber_AsSsize_t(tag, NULL);
    if (option >= 0 && option < operands->count - 1)
        return Py_XNewRef(evaluate(kitchen, operands->items[1 + option]));
    return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_SystemError, "no option %zd", option);
}

static PyObject *make(Kitchen *kitchen, const Step *step)
{
    if (step->op == MAKE_CHOICE)
        return choose(kitchen, &step->numbers);
    Py_ssize_t count = step->numbers.count, done = 0;
    PyObject *small[SMALL], **items = reserve(small, count);
    if (!items)
        return NULL;
    while (done < count && (items[done] = evaluate(kitchen, step->numbers.items[done])))
        done++;
    PyObject *value = done == count ? combine(step, items, count) : NULL;
    unreserve(items, small);
    return value;
}

/* A borrowed reference. */
static PyObject *evaluate(Kitchen *kitchen, int64_t operand)
{
    Run *run = kitchen->run;
    Py_ssize_t index = operand / OPERAND_KINDS;
    switch (operand % OPERAND_KINDS) {
    case FROM_OUTPUT:
        if (run->outcome && index + 1 < PyTuple_GET_SIZE(run->outcome))
            return PyTuple_GET_ITEM(run->outcome, index + 1);
        return PyErr_Format(PyExc_TypeError, "a back end's callable returned too few values");
    case FROM_REGISTER:
        return run->registers[index];
    case FROM_CONSTANT:
        return PyTuple_GET_ITEM(run->program->constants, index);
    default:
        if (!kitchen->made[index])
            kitchen->made[index] = make(kitchen, &kitchen->recipes->items[index]);
        return kitchen->made[index];
    }
}

int program_rebuild(Run *run, PyObject **results, Py_ssize_t count)
{
    const ExitPlan *plan = &run->program->exits[run->exit];
    if (count != plan->results.count) {
        PyErr_SetString(PyExc_SystemError, "an exit has the wrong number of results");
        return -1;
    }
    PyObject *small[SMALL];
    Kitchen kitchen = {run, &plan->recipes, reserve(small, plan->recipes.count)};
    if (!kitchen.made)
        return -1;
    for (Py_ssize_t i = 0; i < plan->recipes.count; i++)
        kitchen.made[i] = NULL;

    bool failed = false;
    for (Py_ssize_t i = 0; !failed && i < plan->effects.count; i++)
        failed = !evaluate(&kitchen, plan->effects.items[i]);
    Py_ssize_t done = 0;
    while (!failed && done < count) {
        PyObject *value = evaluate(&kitchen, plan->results.items[done]);
        if (value)
            results[done++] = Py_NewRef(value);
        failed = !value;
    }
    while (failed && done > 0)
        Py_DECREF(results[--done]);

    for (Py_ssize_t i = 0; i < plan->recipes.count; i++)
        Py_XDECREF(kitchen.made[i]);
    unreserve(kitchen.made, small);
    return failed ? -1 : 0;
}
