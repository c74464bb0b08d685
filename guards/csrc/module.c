/* The `GuardProgram` type: reads the tuples that `guards/program.py` writes into flat C arrays. */
#define DISPATCH_IMPORTS_NUMPY
#include "program.h"

#include "cpython.h"

#include <structmember.h>

PyObject *dispatch_empty;

static void *allocate(Py_ssize_t count, size_t size)
{
    void *memory = PyMem_Calloc(count ? count : 1, size);
    return memory ? memory : PyErr_NoMemory();
}

static int read_numbers(PyObject *tuple, Numbers *numbers)
{
    Py_ssize_t count = PyTuple_Size(tuple);
    if (count < 0 || !(numbers->items = allocate(count, sizeof(int64_t))))
        return -1;
    numbers->count = count;
    for (Py_ssize_t i = 0; i < count; i++) {
        numbers->items[i] = PyLong_AsLongLong(PyTuple_GET_ITEM(tuple, i));
        if (numbers->items[i] == -1 && PyErr_Occurred())
            return -1;
    }
    return 0;
}

static int read_steps(PyObject *tuple, Steps *steps)
{
    Py_ssize_t count = PyTuple_Size(tuple);
    if (count < 0 || !(steps->items = allocate(count, sizeof(Step))))
        return -1;
    steps->count = count;
    for (Py_ssize_t i = 0; i < count; i++) {
        Step *step = &steps->items[i];
        PyObject *numbers;
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(tuple, i), "inOO", &step->op, &step->subject,
                              &step->object, &numbers) ||
            read_numbers(numbers, &step->numbers) < 0)
            return -1;
    }
    return 0;
}

static int read_exits(PyObject *tuple, GuardProgram *program)
{
    Py_ssize_t count = PyTuple_Size(tuple);
    if (count < 0 || !(program->exits = allocate(count, sizeof(ExitPlan))))
        return -1;
    program->exit_count = count;
    for (Py_ssize_t i = 0; i < count; i++) {
        ExitPlan *plan = &program->exits[i];
        PyObject *item = PyTuple_GET_ITEM(tuple, i), *recipes, *effects, *results;
        plan->exists = item != Py_None;
        if (plan->exists &&
            (!PyArg_ParseTuple(item, "OOOn", &recipes, &effects, &results, &plan->published) ||
             read_steps(recipes, &plan->recipes) < 0 || read_numbers(effects, &plan->effects) < 0 ||
             read_numbers(results, &plan->results) < 0))
            return -1;
    }
    return 0;
}

static void free_steps(Steps *steps)
{
    for (Py_ssize_t i = 0; i < steps->count; i++)
        PyMem_Free(steps->items[i].numbers.items);
    PyMem_Free(steps->items);
}

static PyObject *program_new(PyTypeObject *type, PyObject *args, PyObject *kwargs)
{
    GuardProgram *program = (GuardProgram *)type->tp_alloc(type, 0);
    if (!program)
        return NULL;
    program->description = Py_NewRef(args);
    program->function = Py_NewRef(Py_None);
    PyObject *steps, *inputs, *exits;
    if (!PyArg_ParseTuple(args, "nOOO!O:GuardProgram", &program->slot_count, &steps, &inputs,
                          &PyTuple_Type, &program->constants, &exits) ||
        read_steps(steps, &program->steps) < 0 || read_numbers(inputs, &program->inputs) < 0 ||
        read_exits(exits, program) < 0) {
        Py_DECREF(program);
        return NULL;
    }
    program->register_count = program->slot_count;
    for (Py_ssize_t i = 0; i < program->steps.count; i++)
        program->register_count += program->steps.items[i].op <= LOAD_COMPUTED;
    return (PyObject *)program;
}

static int program_traverse(GuardProgram *program, visitproc visit, void *arg)
{
    Py_VISIT(program->description);
    Py_VISIT(program->function);
    return 0;
}

/* The description stays, as a tuple's items do: the steps borrow from it. */
static int program_clear(GuardProgram *program)
{
    Py_XSETREF(program->function, Py_NewRef(Py_None));
    return 0;
}

static void program_dealloc(GuardProgram *program)
{
    PyObject_GC_UnTrack(program);
    for (Py_ssize_t i = 0; i < program->exit_count; i++) {
        free_steps(&program->exits[i].recipes);
        PyMem_Free(program->exits[i].effects.items);
        PyMem_Free(program->exits[i].results.items);
    }
    PyMem_Free(program->exits);
    free_steps(&program->steps);
    PyMem_Free(program->inputs.items);
    Py_XDECREF(program->description);
    Py_XDECREF(program->function);
    Py_TYPE(program)->tp_free(program);
}

static PyObject *program_inspect(GuardProgram *program, PyObject *slots)
{
    if (!PyTuple_Check(slots))
        return PyErr_Format(PyExc_TypeError, "the slots must be a tuple");
    Run run;
    int matched = program_match(program, PySequence_Fast_ITEMS(slots), Py_SIZE(slots), &run);
    PyObject *registers = matched < 0 ? NULL : PyTuple_New(run.filled);
    for (Py_ssize_t i = 0; registers && i < run.filled; i++)
        PyTuple_SET_ITEM(registers, i, Py_NewRef(run.registers[i]));
    program_release(&run);
    if (!registers)
        return NULL;
    return matched ? Py_BuildValue("ON", Py_None, registers)
                   : Py_BuildValue("nN", run.step, registers);
}

static PyMethodDef program_methods[] = {
    {"inspect", (PyCFunction)program_inspect, METH_O,
     "The step that refuses these slots, or None, and the registers that were filled."},
    {NULL},
};

static PyMemberDef program_members[] = {
    {"function", T_OBJECT_EX, offsetof(GuardProgram, function), 0, "The graph's callable."},
    {NULL},
};

static PyTypeObject GuardProgramType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = DISPATCH_MODULE ".GuardProgram",
    .tp_doc = "GuardProgram(slot_count, steps, inputs, constants, exits)",
    .tp_basicsize = sizeof(GuardProgram),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = program_new,
    .tp_dealloc = (destructor)program_dealloc,
    .tp_traverse = (traverseproc)program_traverse,
    .tp_clear = (inquiry)program_clear,
    .tp_methods = program_methods,
    .tp_members = program_members,
};

static int size_class(PyObject *const *values, Py_ssize_t count)
{
    uint64_t total = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        uint64_t size = 0;
        if (PyArray_CheckExact(values[i])) {
            PyArrayObject *array = (PyArrayObject *)values[i];
            size = 1;
            for (int axis = 0; axis < PyArray_NDIM(array); axis++)
                size *= PyArray_DIM(array, axis);
        } else if (PyLong_CheckExact(values[i])) {
            int overflow;
            long long number = PyLong_AsLongLongAndOverflow(values[i], &overflow);
            size = Py_MAX(number, 0);
        }
        total += size;
    }
    return 64 - __builtin_clzll(total | 1);
}

static DispatchApi api = {
    &GuardProgramType, NULL,       program_match, program_launch, program_rebuild,
    program_release,   size_class,
};

static PollingApi polling = {
    program_find_ledger,
    program_publish,
    ledger_has_changed,
    program_resume,
};

static int add_capsule(PyObject *module, const char *name, void *pointer)
{
    PyObject *capsule = PyCapsule_New(pointer, DISPATCH_MODULE, NULL);
    int status = PyModule_AddObjectRef(module, name, capsule);
    Py_XDECREF(capsule);
    return status;
}

static int add_constants(PyObject *module)
{
#define ADD(name)                                                                                  \
    if (PyModule_AddIntConstant(module, #name, name) < 0)                                          \
        return -1;
    LOADS(ADD) TESTS(ADD) RECIPES(ADD) OPERANDS(ADD) ADD(ANY_STRIDE) ADD(SYMBOLIC_EXTENT) return 0;
}

/* A view with no copy. It has at least two elements, so that one guard fits every length. */
static PyObject *code_points(PyObject *module, PyObject *text)
{
    static const char padding[2];
    bool is_bytes = PyBytes_Check(text);
    npy_intp count = is_bytes ? PyBytes_GET_SIZE(text) : PyUnicode_GetLength(text);
    if (count < 0)
        return NULL;
    int width = is_bytes || !count ? 1 : PyUnicode_KIND(text);
    void *data = !count     ? (void *)padding
                 : is_bytes ? PyBytes_AS_STRING(text)
                            : PyUnicode_DATA(text);
    count = Py_MAX(count, 2); /* both kinds end with a null */
    int type = width == 1 ? NPY_UINT8 : width == 2 ? NPY_UINT16 : NPY_UINT32;
    PyObject *array = PyArray_New(&PyArray_Type, 1, &count, type, NULL, data, 0, 0, NULL);
    if (array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(text)) < 0)
        Py_CLEAR(array);
    return array;
}

#define FEW_VISITS 8
#define MOST_VISITS 24
#define FEW_ITEMS 3

/* An object and the first few inside it, as new references. */
typedef struct {
    PyObject *items[MOST_VISITS + 1];
    int count, end; /* of those that the object which is being visited may add */
} Sample;

static int add_to_sample(PyObject *item, void *argument)
{
    Sample *sample = argument;
    /* Guards refer weakly to these, and they outlast what holds them. */
    if (PyCFunction_Check(item) && !(item = PyCFunction_GET_SELF(item)))
        return 0;
    if (!PyType_Check(item) && !PyModule_Check(item) && !PyFunction_Check(item) &&
        !is_enum_member(item))
        sample->items[sample->count++] = Py_NewRef(item);
    return sample->count >= sample->end;
}

static PyObject *test_sample(PyObject *whole, int visits, int items_per_container)
{
    Sample sample = {.count = 0};
    add_to_sample(whole, &sample);
    bool lacks = true;
    for (int i = 0; lacks && i < sample.count; i++) {
        PyObject *item = sample.items[i];
        lacks = !has_last_rites(item);
        if (lacks && sample.count <= visits && PyObject_IS_GC(item)) {
            int wanted = Py_TYPE(item)->tp_iter ? items_per_container : visits;
            sample.end = Py_MIN(sample.count + wanted, visits + 1);
            BEGIN_LOCKED(item)
            Py_TYPE(item)->tp_traverse(item, add_to_sample, &sample);
            END_LOCKED
        }
    }
    while (sample.count > 0)
        Py_DECREF(sample.items[--sample.count]);
    return PyBool_FromLong(lacks);
}

static PyObject *lacks_finaliser(PyObject *module, PyObject *whole)
{
    return test_sample(whole, FEW_VISITS, FEW_VISITS);
}

static PyObject *items_lack_finalisers(PyObject *module, PyObject *whole)
{
    return test_sample(whole, MOST_VISITS, FEW_ITEMS);
}

static PyObject *shares_keys(PyObject *module, PyObject *item)
{
    return PyBool_FromLong(PyDict_Check(item) && ((PyDictObject *)item)->ma_values);
}

static PyObject *get_namespace(PyObject *module, PyObject *item)
{
    return namespace_of(item) == item ? Py_NewRef(item) : PyObject_GenericGetDict(item, NULL);
}

/* With no room for a frame, a key's `__eq__` or `__hash__` in Python raises before it starts. */
static PyObject *contains_in_c(PyObject *module, PyObject *args)
{
    PyObject *table, *key;
    if (!PyArg_ParseTuple(args, "OO", &table, &key))
        return NULL;
    PyThreadState *thread = PyThreadState_Get();
    int room = RECURSION_REMAINING(thread);
    RECURSION_REMAINING(thread) -= room;
    int found = PyDict_Check(table) ? PyDict_Contains(table, key) : PySet_Contains(table, key);
    RECURSION_REMAINING(thread) += room;
    return found < 0 ? NULL : PyBool_FromLong(found);
}

static PyMethodDef functions[] = {
    {"contains_in_c", contains_in_c, METH_VARARGS, "`in`, which raises if it needs Python code."},
    {"namespace_of", get_namespace, METH_O, "An object's `__dict__` if it has been made, or itself."},
    {"shares_keys", shares_keys, METH_O, "Whether it is a dict that holds an instance's fields."},
    {"lacks_finaliser", lacks_finaliser, METH_O,
     "Whether an object and the first few inside it have no finaliser and no weak reference."},
    {"items_lack_finalisers", items_lack_finalisers, METH_O,
     "The same, but it takes fewer items from each container, and so looks deeper."},
    {"code_points", code_points, METH_O, "A read-only array over the memory of a string or bytes."},
    {"own_memory", dispatch_own_memory, METH_O, "A view of a whole array, made its owner."},
    {"view_within", dispatch_view_within, METH_VARARGS, "A part of an array, in that one's class."},
    {NULL},
};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    DISPATCH_MODULE,
    "The evaluator of sources, guards and recipes.",
    -1,
    functions,
};

PyMODINIT_FUNC PyInit__dispatch(void)
{
    import_array();
    PyObject *sources = PyImport_ImportModule("framejit.guards.sources");
    api.empty = dispatch_empty = sources ? PyObject_GetAttrString(sources, "EMPTY") : NULL;
    Py_XDECREF(sources);
    PyObject *module = dispatch_empty ? free_threaded(PyModule_Create(&definition)) : NULL;
    if (!module || add_capsule(module, "api", &api) < 0 ||
        add_capsule(module, "polling", &polling) < 0 ||
        PyModule_AddType(module, &GuardProgramType) < 0 || add_constants(module) < 0)
        Py_CLEAR(module);
    return module;
}
