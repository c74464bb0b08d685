/* What an object op is about to do, judged by the classes of its operands.
 *
 * The tracer often does not know those classes, so this is asked on each run. An inert op needs
 * no frames around it and no look at the guards after it, which is most of the cost of any other.
 */
#include "object_ops.h"

#define MOST_ITEMS 256 /* of a list or a tuple that is searched for anything but data */
#define MOST_DEPTH 3
#define KNOWN_CLASSES 64

typedef enum {
    FOREIGN,
    PLAIN,    /* immutable, with methods that run only C code when they are given such objects */
    SEQUENCE, /* a list or a tuple */
    HOLDER,   /* another object that can be measured and asked for its attributes in C alone */
    STREAM,   /* an iterator that holds all that it will give */
    READER,   /* a file in memory */
    BUFFERED, /* one that is as good, if it reads straight from a disk */
} Nature;

static const struct {
    const char *name;
    Nature nature;
} by_name[] = {
    {"bool", PLAIN},
    {"NoneType", PLAIN},
    {"complex", PLAIN},
    {"bytes", PLAIN},
    {"range", PLAIN},
    {"decimal.Decimal", PLAIN},
    {"re.Pattern", PLAIN},
    {"re.Match", PLAIN},
    {"dict", HOLDER},
    {"set", HOLDER},
    {"frozenset", HOLDER},
    {"bytearray", HOLDER},
    {"dict_keys", HOLDER},
    {"dict_values", HOLDER},
    {"dict_items", HOLDER},
    {"collections.deque", HOLDER},
    {"collections.defaultdict", HOLDER},
    {"numpy.bool", HOLDER},
    {"numpy.int64", HOLDER},
    {"numpy.float64", HOLDER},
    {"list_iterator", STREAM},
    {"list_reverseiterator", STREAM},
    {"tuple_iterator", STREAM},
    {"range_iterator", STREAM},
    {"longrange_iterator", STREAM},
    {"bytes_iterator", STREAM},
    {"str_iterator", STREAM},
    {"str_ascii_iterator", STREAM},
    {"set_iterator", STREAM},
    {"dict_keyiterator", STREAM},
    {"dict_valueiterator", STREAM},
    {"dict_itemiterator", STREAM},
    {"itertools.permutations", STREAM},
    {"itertools.combinations", STREAM},
    {"itertools.combinations_with_replacement", STREAM},
    {"itertools.product", STREAM},
    {"itertools.repeat", STREAM},
    {"_io.BytesIO", READER},
    {"_io.StringIO", READER},
    {"_io.BufferedReader", BUFFERED},
};

/* Each entry is a class plus its nature. A class here is kept alive for good. */
static _Atomic(uintptr_t) known[KNOWN_CLASSES];

static Nature learn(PyTypeObject *cls, _Atomic(uintptr_t) *entry) {
    Nature nature = FOREIGN;
    for (size_t k = 0; k < Py_ARRAY_LENGTH(by_name); k++)
        if (!strcmp(cls->tp_name, by_name[k].name)) nature = by_name[k].nature;
    if (PyType_HasFeature(cls, Py_TPFLAGS_HEAPTYPE)) Py_INCREF(cls);
    atomic_store_explicit(entry, (uintptr_t)cls | nature, memory_order_relaxed);
    return nature;
}

static inline Nature nature_of(PyObject *item) {
    PyTypeObject *cls = Py_TYPE(item);
    if (cls == &PyLong_Type || cls == &PyUnicode_Type || cls == &PyFloat_Type) return PLAIN;
    if (cls == &PyList_Type || cls == &PyTuple_Type) return SEQUENCE;
    if (!PyType_HasFeature(cls, Py_TPFLAGS_IMMUTABLETYPE)) return FOREIGN;
    _Atomic(uintptr_t) *entry = &known[(uintptr_t)cls / sizeof(PyTypeObject) % KNOWN_CLASSES];
    uintptr_t nature = atomic_load_explicit(entry, memory_order_relaxed) ^ (uintptr_t)cls;
    return nature <= BUFFERED ? (Nature)nature : learn(cls, entry);
}

static int are_data(PyObject *const *items, Py_ssize_t count, int depth);

static int holds_data(PyObject *sequence, int depth) {
    if (!(sequence = steady_sequence(sequence))) return PyErr_Clear(), 0;
    int holds = are_data(PySequence_Fast_ITEMS(sequence), Py_SIZE(sequence), depth);
    Py_DECREF(sequence);
    return holds;
}

static int are_data(PyObject *const *items, Py_ssize_t count, int depth) {
    for (Py_ssize_t k = 0; k < count; k++) {
        PyObject *item = items[k];
        Nature nature = nature_of(item);
        if (nature == PLAIN) continue;
        if (depth == MOST_DEPTH) return 0;
        if (PySlice_Check(item)) {
            PySliceObject *slice = (PySliceObject *)item;
            PyObject *bounds[] = {slice->start, slice->stop, slice->step};
            if (!are_data(bounds, 3, MOST_DEPTH)) return 0;
        } else if (nature != SEQUENCE || Py_SIZE(item) > MOST_ITEMS ||
                   !holds_data(item, depth + 1)) {
            return 0;
        }
    }
    return 1;
}

static int is_always_true(PyTypeObject *cls) {
    return !(cls->tp_as_number && cls->tp_as_number->nb_bool) &&
           !(cls->tp_as_mapping && cls->tp_as_mapping->mp_length) &&
           !(cls->tp_as_sequence && cls->tp_as_sequence->sq_length);
}

static PyObject *attribute(PyObject *owner, PyObject *_Atomic *interned, const char *name) {
    if (!*interned) *interned = PyUnicode_InternFromString(name);
    return *interned ? PyObject_GetAttr(owner, *interned) : NULL;
}

/* A pipe or a socket cannot seek. It may wait for a thread that waits for the graph's stores. */
static int reads_from_disk(PyObject *buffered) {
    static PyObject *_Atomic names[3];
    PyObject *raw = attribute(buffered, names, "raw");
    int is_file = raw && PyType_HasFeature(Py_TYPE(raw), Py_TPFLAGS_IMMUTABLETYPE) &&
                  !strcmp(Py_TYPE(raw)->tp_name, "_io.FileIO");
    PyObject *own = is_file ? attribute(raw, names + 1, "__dict__") : NULL;
    int has_only_name = own && PyDict_Check(own) && PyDict_GET_SIZE(own) == 1;
    PyObject *test = has_only_name ? attribute(raw, names + 2, "seekable") : NULL;
    PyObject *can_seek = test && PyCFunction_Check(test) ? PyObject_CallNoArgs(test) : NULL;
    int does = can_seek == Py_True;
    Py_XDECREF(can_seek);
    Py_XDECREF(test);
    Py_XDECREF(own);
    Py_XDECREF(raw);
    if (!does) PyErr_Clear();
    return does;
}

static int is_read(PyObject *method) {
    PyObject *file = PyCFunction_GET_SELF(method);
    const char *name = ((PyCFunctionObject *)method)->m_ml->ml_name;
    Nature nature = nature_of(file);
    return nature >= READER && (!strcmp(name, "read") || !strcmp(name, "readline")) &&
           (nature == READER || reads_from_disk(file));
}

static int names_read(PyObject *name) {
    return PyUnicode_CheckExact(name) && (!PyUnicode_CompareWithASCIIString(name, "read") ||
                                          !PyUnicode_CompareWithASCIIString(name, "readline"));
}

int fj_is_inert_op(Act act, PyObject *function, PyObject *const *args, Py_ssize_t count) {
    Nature first = count ? nature_of(args[0]) : FOREIGN;
    if (first >= READER) return act == LOOK && count == 2 && names_read(args[1]);
    switch (act) {
    case APPLY:
        return are_data(args, count, 0);
    case UPDATE:
        return !PyList_CheckExact(args[0]) && are_data(args, count, 0);
    case LOOK:
        return first != FOREIGN;
    case ITEM:
        return (first == PLAIN || first == SEQUENCE) && are_data(args + 1, 1, 0);
    case TRUTH:
        return first != FOREIGN || is_always_true(Py_TYPE(args[0]));
    case METHOD:
        return first == PLAIN && are_data(args + 1, count - 1, 0);
    case CALL:
        return PyCFunction_Check(function) && PyCFunction_GET_SELF(function) &&
               (nature_of(PyCFunction_GET_SELF(function)) == PLAIN || is_read(function)) &&
               are_data(args, count, 0);
    case NEXT:
        return first == STREAM;
    case UNPACK:
        return first == SEQUENCE;
    default:
        return 0;
    }
}

/* CPython's next graph will know such an operand's type, and can compile the work on it. */
static int is_array_like(PyObject *item) {
    static PyObject *_Atomic mark;
    if (nature_of(item) != FOREIGN) return 0;
    if (!mark && !(mark = PyUnicode_InternFromString("__array_priority__"))) return leave_quietly();
    return _PyType_Lookup(Py_TYPE(item), mark) && !PyArray_IsScalar(item, Generic);
}

/* It may read its caller's locals, or be hot enough for the frame hook to compile it. */
static int needs_real_caller(PyObject *function, PyObject *modules) {
    if (PyMethod_Check(function)) function = PyMethod_GET_FUNCTION(function);
    if (PyFunction_Check(function)) {
        PyObject *module = PyFunction_GET_MODULE(function);
        return !module || !PyUnicode_CheckExact(module) || PySet_Contains(modules, module) != 1;
    }
    if (!PyCFunction_Check(function)) return !Py_IS_TYPE(function, &PyMethodDescr_Type);
    PyObject *owner = PyCFunction_GET_SELF(function);
    return owner && (PyModule_Check(owner) || is_array_like(owner));
}

int fj_is_left_to_cpython(Act act, PyObject *function, PyObject *const *args, Py_ssize_t count,
                          PyObject *modules) {
    /* A profiler or a debugger is to see the Python code that runs. */
    PyThreadState *thread = PyThreadState_Get();
    if (thread->tracing || thread->c_tracefunc) return 1;
    if (act == CALL && needs_real_caller(function, modules)) return 1;
    /* The interpreter has its own words for this error. */
    if (act == UNPACK && !Py_TYPE(args[0])->tp_iter) return 1;
    for (Py_ssize_t k = 0; k < count; k++)
        if (is_array_like(args[k])) return 1;
    return 0;
}
