/* Evaluates sources and guards. Each step checks the types that it relies on, so that no order of
 * steps can crash: a load from something unsuitable gives EMPTY, and a test of it fails. */
#include "program.h"

#include "cpython.h"

#define IN_MODULE (-1) /* as a slot's offset */

static PyObject *or_empty(PyObject *found)
{
    return found ? found : PyErr_Occurred() ? NULL : Py_NewRef(dispatch_empty);
}

/* Other exceptions, such as a signal handler's, are the caller's to see. */
static bool clear_error_of_absence(void)
{
    PyObject *kinds[] = {PyExc_AttributeError, PyExc_LookupError, PyExc_TypeError,
                         PyExc_ValueError};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(kinds); i++) {
        if (PyErr_ExceptionMatches(kinds[i])) {
            PyErr_Clear();
            return true;
        }
    }
    return false;
}

static PyObject *load_global(PyObject *function, Step *step)
{
    if (!PyFunction_Check(function))
        return or_empty(NULL);
    PyObject *builtins = ((PyFunctionObject *)function)->func_builtins;
    PyObject *value = hinted_item(PyFunction_GET_GLOBALS(function), step->object, &step->hint);
    if (!value && !PyErr_Occurred() && PyDict_Check(builtins))
        value = hinted_item(builtins, step->object, &step->builtins_hint);
    return or_empty(value);
}

/* Notes whether the name is a slot, or is in a module's dictionary. */
static void learn_type(PyTypeObject *type, Step *step)
{
    PyObject *entry = _PyType_Lookup(type, step->object);
    bool is_slot = entry && Py_IS_TYPE(entry, &PyMemberDescr_Type) &&
                   ((PyMemberDescrObject *)entry)->d_member->type == T_OBJECT_EX &&
                   PyType_IsSubtype(type, PyDescr_TYPE(entry));
    step->type_version = type->tp_version_tag;
    if (is_slot)
        step->slot_offset = ((PyMemberDescrObject *)entry)->d_member->offset;
    else
        step->slot_offset = !entry && type == &PyModule_Type ? IN_MODULE : 0;
}

static PyObject *load_attribute(PyObject *base, Step *step)
{
    /* With no GIL nothing is learnt, since threads share the step. */
    if (HAS_GIL && (!step->type_version || step->type_version != Py_TYPE(base)->tp_version_tag))
        learn_type(Py_TYPE(base), step);
    if (step->slot_offset == IN_MODULE)
        return or_empty(hinted_item(PyModule_GetDict(base), step->object, &step->hint));
    if (step->slot_offset)
        return or_empty(Py_XNewRef(*(PyObject **)((char *)base + step->slot_offset)));
    return or_empty(_PyObject_GenericGetAttrWithDict(base, step->object, NULL, 1));
}

static PyObject *load_item(PyObject *base, const Step *step)
{
    if (PyDict_Check(base))
        return or_empty(dict_item(base, step->object));
    if (!step->numbers.count || !(PyList_Check(base) || PyTuple_Check(base)))
        return or_empty(NULL);
    int64_t index = step->numbers.items[0];
    return or_empty(sequence_item(base, index < 0 ? index + Py_SIZE(base) : index));
}

/* An item of `base.__dict__`. Before 3.13, asking for that makes CPython slower with the object for
 * good, so the usual question, whether a method is overridden, is answered without. */
static PyObject *load_own_attribute(PyObject *base, Step *step)
{
    PyObject *entry = class_attribute(Py_TYPE(base), step->object);
    bool is_method = entry && PyFunction_Check(entry);
    Py_XDECREF(entry);
    if (is_method) {
        PyObject *value = PyObject_GenericGetAttr(base, step->object);
        if (value && PyMethod_Check(value) && Py_REFCNT(value) == 1)
            Py_SETREF(value, Py_NewRef(dispatch_empty));
        return value;
    }
    PyObject *dict = PyObject_GenericGetDict(base, NULL);
    PyObject *value = dict ? load_item(dict, step) : NULL;
    Py_XDECREF(dict);
    return value;
}

static PyObject *load(Step *step, PyObject *base)
{
    if (step->op == LOAD_STRONG)
        return Py_NewRef(step->object);
    if (step->op == LOAD_WEAK)
        return or_empty(weak_target(step->object));
    if (base == dispatch_empty)
        return Py_NewRef(base);
    switch (step->op) {
    case LOAD_GLOBAL:
        return load_global(base, step);
    case LOAD_ATTRIBUTE:
        return load_attribute(base, step);
    case LOAD_OWN_ATTRIBUTE:
        return load_own_attribute(base, step);
    case LOAD_CLASS_ATTRIBUTE:
        return or_empty(PyType_Check(base) ? class_attribute((PyTypeObject *)base, step->object)
                                           : NULL);
    case LOAD_CODE:
        return PyFunction_Check(base) ? Py_NewRef(PyFunction_GET_CODE(base))
                                      : load_attribute(base, step);
    case LOAD_TYPE:
        return Py_NewRef(Py_TYPE(base));
    case LOAD_ITEM:
        return load_item(base, step);
    default:
        return PyObject_CallOneArg(step->object, base);
    }
}

/* As `load`, but an error that says that nothing is there gives EMPTY. */
inline PyObject *guard_load(Step *step, PyObject *base)
{
    PyObject *value = load(step, base);
    return value || !clear_error_of_absence() ? value : Py_NewRef(dispatch_empty);
}

static int same_bytes(PyObject *value, PyObject *expected)
{
    Py_buffer left, right;
    if (PyObject_GetBuffer(value, &left, PyBUF_SIMPLE) < 0)
        return -1;
    int same = PyObject_GetBuffer(expected, &right, PyBUF_SIMPLE);
    if (same == 0) {
        same = left.len == right.len && memcmp(left.buf, right.buf, left.len) == 0;
        PyBuffer_Release(&right);
    }
    PyBuffer_Release(&left);
    return same;
}

/* `range(0) == range(5, 5)` and `slice(1) == slice(True)`, yet a program can tell them apart. */
static int same_bounds(PyObject *value, PyObject *expected)
{
    static const char *const names[] = {"start", "stop", "step"};
    int same = 1;
    for (int i = 0; i < 3 && same == 1; i++) {
        PyObject *left = PyObject_GetAttrString(value, names[i]);
        PyObject *right = left ? PyObject_GetAttrString(expected, names[i]) : NULL;
        same = right ? guard_equals(left, right) : -1;
        Py_XDECREF(left);
        Py_XDECREF(right);
    }
    return same;
}

int guard_equals(PyObject *value, PyObject *expected)
{
    if (value == expected)
        return 1;
    if (Py_TYPE(value) != Py_TYPE(expected))
        return 0;
    if (PyFloat_Check(value))
        return !memcmp(&((PyFloatObject *)value)->ob_fval, &((PyFloatObject *)expected)->ob_fval,
                       sizeof(double));
    if (PyComplex_Check(value))
        return !memcmp(&((PyComplexObject *)value)->cval, &((PyComplexObject *)expected)->cval,
                       sizeof(Py_complex));
    if (PyTuple_Check(value)) {
        int same = PyTuple_GET_SIZE(value) == PyTuple_GET_SIZE(expected);
        for (Py_ssize_t i = 0; same == 1 && i < PyTuple_GET_SIZE(value); i++)
            same = guard_equals(PyTuple_GET_ITEM(value, i), PyTuple_GET_ITEM(expected, i));
        return same;
    }
    if (PySlice_Check(value) || PyRange_Check(value))
        return same_bounds(value, expected);
    if (!PyLong_Check(value) && !PyUnicode_Check(value)) {
        if (PyArray_IsScalar(value, Inexact))
            return same_bytes(value, expected);
        if (PyArray_DescrCheck(value) && PyDataType_METADATA((PyArray_Descr *)value) !=
                                             PyDataType_METADATA((PyArray_Descr *)expected))
            return 0;
    }
    return PyObject_RichCompareBool(value, expected, Py_EQ);
}

static bool is_int_within(PyObject *value, const int64_t *bounds)
{
    if (!PyLong_CheckExact(value))
        return false;
    int overflow;
    long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
    return !overflow && bounds[0] <= number && number <= bounds[1];
}

Py_ssize_t guard_length(PyObject *value)
{
    if (PyList_Check(value) || PyTuple_Check(value))
        return Py_SIZE(value);
    if (PyDict_Check(value))
        return PyDict_GET_SIZE(value);
    return PyAnySet_Check(value) ? PySet_GET_SIZE(value) : -1;
}

static int has_keys(PyObject *value, PyObject *keys)
{
    if (!PyDict_Check(value) || PyDict_GET_SIZE(value) != PyTuple_GET_SIZE(keys))
        return 0;
    Py_ssize_t position = 0;
    PyObject *key;
    int same = 1;
    BEGIN_LOCKED(value)
    for (Py_ssize_t i = 0; same == 1 && i < PyTuple_GET_SIZE(keys); i++) {
        if (!(same = PyDict_Next(value, &position, &key, NULL)))
            break;
        Py_INCREF(key);
        same = guard_equals(key, PyTuple_GET_ITEM(keys, i));
        Py_DECREF(key);
    }
    END_LOCKED
    return same;
}

static bool has_stride(PyArrayObject *array, int axis, int64_t factor, int64_t axes)
{
    int64_t stride = PyArray_STRIDE(array, axis), itemsize = PyArray_ITEMSIZE(array);
    if (axes == ANY_STRIDE)
        return stride % itemsize == 0 && -MAX_EXTENT <= stride && stride <= MAX_EXTENT;
    uint64_t product = (uint64_t)factor * itemsize;
    const npy_intp *extent = PyArray_DIMS(array);
    for (uint64_t bits = axes; bits; bits >>= 1, extent++)
        product *= bits & 1 ? *extent : 1;
    return (uint64_t)stride == product;
}

static bool is_array(PyObject *value, const Step *step)
{
    if (!PyArray_CheckExact(value))
        return false;
    PyArrayObject *array = (PyArrayObject *)value;
    PyArray_Descr *dtype = PyArray_DESCR(array), *expected = (PyArray_Descr *)step->object;
    /* An unpickled array has a dtype object of its own. */
    if (dtype != expected && (dtype->type_num != expected->type_num ||
                              !PyArray_ISNBO(dtype->byteorder) || PyDataType_METADATA(dtype)))
        return false;
    const int64_t *axes = step->numbers.items + 1;
    int ndim = PyArray_NDIM(array);
    if (1 + 3 * ndim != step->numbers.count || PyArray_ISWRITEABLE(array) != step->numbers.items[0])
        return false;
    bool is_empty = false;
    for (int axis = 0; axis < ndim; axis++) {
        int64_t extent = PyArray_DIM(array, axis), wanted = axes[3 * axis];
        if (wanted == SYMBOLIC_EXTENT ? extent < 2 || extent > MAX_EXTENT : extent != wanted)
            return false;
        is_empty |= extent == 0;
    }
    for (int axis = 0; axis < ndim && !is_empty; axis++) {
        if (PyArray_DIM(array, axis) > 1 &&
            !has_stride(array, axis, axes[3 * axis + 1], axes[3 * axis + 2]))
            return false;
    }
    return true;
}

static bool are_distinct(PyObject *const *registers, const Numbers *members)
{
    for (Py_ssize_t i = 0; i < members->count; i++) {
        PyObject *value = registers[members->items[i]], *own = namespace_of(value);
        for (Py_ssize_t j = 0; j < i; j++) {
            if (value == registers[members->items[j]])
                return false;
        }
        for (Py_ssize_t j = 0; own != value && j < members->count; j++) {
            if (j != i && own == namespace_of(registers[members->items[j]]))
                return false;
        }
    }
    return true;
}

static bool measure_span(PyObject *value, Span *span)
{
    if (!PyArray_CheckExact(value))
        return false;
    PyArrayObject *array = (PyArrayObject *)value;
    PyObject *base = PyArray_BASE(array);
    while (base && PyArray_Check(base))
        base = PyArray_BASE((PyArrayObject *)base);
    span->foreign = base && PyObject_CheckBuffer(base) ? value : NULL;
    span->start = (uintptr_t)PyArray_DATA(array);
    span->end = span->start + PyArray_ITEMSIZE(array);
    for (int axis = 0; axis < PyArray_NDIM(array); axis++) {
        npy_intp extent = PyArray_DIM(array, axis), stride = PyArray_STRIDE(array, axis);
        if (extent == 0) {
            span->start = span->end = 0;
            break;
        }
        *(stride < 0 ? &span->start : &span->end) += (uintptr_t)(extent - 1) * (uintptr_t)stride;
    }
    return true;
}

/* The step's object is `mapped_files.are_mapped_twice`. */
static int is_disjoint(const Span *spans, const Step *step)
{
    Span own = spans[step->subject];
    for (Py_ssize_t i = 0; i < step->numbers.count; i++) {
        Span other = spans[step->numbers.items[i]];
        if (own.start < other.end && other.start < own.end)
            return false;
        if (own.foreign && other.foreign) {
            PyObject *same =
                PyObject_CallFunctionObjArgs(step->object, own.foreign, other.foreign, NULL);
            int are_apart = same ? same == Py_False : -1;
            Py_XDECREF(same);
            if (are_apart != 1)
                return are_apart;
        }
    }
    return true;
}

static int satisfies(PyObject *value, PyObject *predicate)
{
    PyObject *answer = PyObject_CallOneArg(predicate, value);
    int truth = answer ? PyObject_IsTrue(answer) : -1;
    Py_XDECREF(answer);
    return truth;
}

static bool refers_to(PyObject *reference, PyObject *value)
{
    return ((PyWeakReference *)reference)->wr_object == value && value != Py_None;
}

static int test(const Step *step, PyObject *value, Run *run)
{
    const int64_t *numbers = step->numbers.items;
    switch (step->op) {
    case HAS_TYPE:
        return refers_to(step->object, (PyObject *)Py_TYPE(value));
    case IS_STRONG:
        return value == step->object;
    case IS_WEAK:
        return refers_to(step->object, value);
    case IS_PRESENT:
        return value != dispatch_empty;
    case EQUALS:
        return guard_equals(value, step->object);
    case IS_INT_WITHIN:
        return is_int_within(value, numbers);
    case HAS_LENGTH:
        return guard_length(value) == numbers[0];
    case HAS_KEYS:
        return has_keys(value, step->object);
    case IS_ARRAY:
        return is_array(value, step);
    case SAME_OBJECT:
        return (value == run->registers[numbers[0]]) == numbers[1];
    case DISTINCT:
        return are_distinct(run->registers, &step->numbers);
    case MEASURE_SPAN:
        return measure_span(value, &run->spans[step->subject]);
    case DISJOINT:
        return is_disjoint(run->spans, step);
    default:
        return satisfies(value, step->object);
    }
}

int program_match(GuardProgram *program, PyObject *const *slots, Py_ssize_t count, Run *run)
{
    run->program = program;
    run->outcome = run->interrupt = NULL;
    run->ledger = NULL;
    run->filled = 0;
    run->registers = run->inline_registers;
    run->spans = run->inline_spans;
    if (count != program->slot_count) {
        PyErr_Format(PyExc_ValueError, "expected %zd slots, got %zd", program->slot_count, count);
        return -1;
    }
    if (program->register_count > INLINE_REGISTERS) {
        Span *spans = PyMem_Malloc(program->register_count * (sizeof(Span) + sizeof(PyObject *)));
        if (!spans) {
            PyErr_NoMemory();
            return -1;
        }
        run->spans = spans;
        run->registers = (PyObject **)(spans + program->register_count);
    }
    PyObject **registers = run->registers;
    for (Py_ssize_t i = 0; i < count; i++)
        registers[i] = slots[i];
    run->filled = count;

    for (Py_ssize_t i = 0; i < program->steps.count; i++) {
        Step *step = &program->steps.items[i];
        if (step->op <= LOAD_COMPUTED) {
            PyObject *value = guard_load(step, registers[step->subject]);
            if (!value)
                return -1;
            registers[run->filled++] = value;
            continue;
        }
        int holds = test(step, registers[step->subject], run);
        if (holds != 1) {
            run->step = i;
            return holds == 0 || clear_error_of_absence() ? 0 : -1;
        }
    }
    return 1;
}

void program_release(Run *run)
{
    if (run->ledger)
        ledger_free(run->ledger);
    Py_CLEAR(run->outcome);
    Py_CLEAR(run->interrupt);
    while (run->filled > run->program->slot_count)
        Py_DECREF(run->registers[--run->filled]);
    if (run->spans != run->inline_spans)
        PyMem_Free(run->spans);
}
