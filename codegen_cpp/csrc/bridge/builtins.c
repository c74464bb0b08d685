/* Calls of built-in functions and methods on real objects. See `routines.BuiltinCall`.
 *
 * The tracer knows the operands' classes, so only their items could bring in the user's code: by an
 * `__eq__`, or by a finaliser. Those are looked at first, in no more time than the call takes.
 */
#define Py_BUILD_CORE_MODULE
#include "heap.h"

/* These mirror `routines.Touches`. */
enum {
    HASHES = 1,
    REPLACES = 2,
    EMPTIES = 4,
    PUSHES_OUT = 8,
    COUNTS = 16,
    CONVERTS = 32,
    MERGES = 64
};

#define UNCHECKED (-1)

typedef int (*Test)(PyObject *item, PyObject *table);

static inline int is_table(PyObject *object) {
    return PyDict_Check(object) || PyAnySet_Check(object);
}

/* Of the keys of a dict, or the items of another container. */
ALWAYS_INLINE int holds_for_all(PyObject *container, Test test, PyObject *table) {
    if (PyDict_Check(container)) {
        PyDictObject *dict = (PyDictObject *)container;
        for (Py_ssize_t k = 0; k < dict_entry_count(dict); k++) {
            PyObject *key = dict_entry(dict, k).key;
            if (key && !test(key, table)) return 0;
        }
    } else if (PyAnySet_Check(container)) {
        PySetObject *set = (PySetObject *)container;
        for (setentry *entry = set->table; entry <= set->table + set->mask; entry++)
            if (is_member(entry) && !test(entry->key, table)) return 0;
    } else {
        for (Py_ssize_t k = 0; k < Py_SIZE(container); k++)
            if (!test(*item_place(container, k), table)) return 0;
    }
    return 1;
}

static inline int is_plain(PyObject *key, PyObject *unused) {
    (void)unused;
    return PyLong_CheckExact(key) || PyUnicode_CheckExact(key) || fj_is_plain_key(key);
}

static int is_number(PyObject *item, PyObject *unused) {
    (void)unused;
    return fj_is_real_number(item);
}

static int can_look_up(PyObject *key, PyObject *table) {
    return fj_has_key(NULL, table, &(Part){.object = key}) != LEAVE;
}

static int can_count(PyObject *key, PyObject *table) {
    intptr_t count = fj_look_up(NULL, table, &(Part){.object = key});
    return !count || (count != LEAVE && PyLong_CheckExact((PyObject *)count));
}

static Py_ssize_t size_of(PyObject *container) {
    return PyDict_Check(container)     ? PyDict_GET_SIZE(container)
           : PyAnySet_Check(container) ? PySet_GET_SIZE(container)
                                       : Py_SIZE(container);
}

/* Whether the operands' items can be hashed, and compared with each other. A table that is far
 * larger than the rest may be hardly touched, so the others' items are looked up in it. */
static int are_plain_keys(PyObject *const *operands, Py_ssize_t count, int64_t touches) {
    int replaces = (touches & REPLACES) != 0;
    Py_ssize_t largest = 0, most = 0, total = 0;
    for (Py_ssize_t k = 0; k < count; k++) {
        Py_ssize_t size = size_of(operands[k]);
        if (size > most && !(k && touches & (REPLACES | MERGES))) largest = k, most = size;
        total += size;
    }
    PyObject *table = operands[largest];
    int looks_up = count > 1 && is_table(table) && (replaces || most > 8 * (total - most));
    if (touches & MERGES && PyDict_Check(table)) looks_up = 0; /* it is copied key by key */
    for (Py_ssize_t k = 0; k < count; k++) {
        if (!looks_up && !holds_for_all(operands[k], is_plain, NULL)) return 0;
        if (looks_up && k != largest &&
            !holds_for_all(operands[k], replaces ? fj_can_replace : can_look_up, table))
            return 0;
    }
    return 1;
}

/* Whether the items that a bounded deque loses to so many new ones can go, from either end. */
static int can_push_out(PyObject *deque, PyObject *added) {
    Py_ssize_t size = Py_SIZE(deque), bound = ((Deque *)deque)->bound;
    Py_ssize_t lost = bound < 0 ? 0 : size + size_of(added) - bound;
    for (Py_ssize_t k = 0; k < lost && k < size; k++)
        if (!fj_is_inert(*deque_place(deque, k)) || !fj_is_inert(*deque_place(deque, size - 1 - k)))
            return 0;
    return 1;
}

static int is_safe(int64_t touches, PyObject *const *operands, Py_ssize_t count) {
    for (Py_ssize_t k = 0; k < count; k++)
        if (PyDict_Check(operands[k]) && fj_is_namespace(operands[k])) return 0;
    if (touches & HASHES && !are_plain_keys(operands, count, touches)) return 0;
    if (touches & COUNTS && !holds_for_all(operands[1], can_count, operands[0])) return 0;
    PyObject *last = operands[count - 1];
    if (touches & CONVERTS && (PyList_Check(last) || PyTuple_Check(last)))
        if (!holds_for_all(last, is_number, NULL)) return 0;
    if (touches & PUSHES_OUT && count > 1 && !can_push_out(operands[0], operands[1])) return 0;
    return !(touches & EMPTIES) || fj_can_empty(operands[0]);
}

/* The parts are a tuple of the operands. Gives 0 with no exception if the call is not safe. */
static PyObject *call(PyObject *function, int64_t touches, const Part *parts) {
    Py_ssize_t count = (parts++)->integer, made = 0;
    PyObject *operands[count + 1], *result = NULL;
    operands[0] = NULL;
    while (made < count && (operands[made] = fj_box_parts(&parts))) made++;
    if (made == count && (touches == UNCHECKED || is_safe(touches, operands, count))) {
        uint32_t errors = fj_float_errors();
        result = PyObject_Vectorcall(function, operands, (size_t)count, NULL);
        fj_set_float_errors(errors);
    }
    while (made) fj_drop(operands[--made]);
    return result;
}

/* The parts are what the call touches, and a tuple of its operands. The result is new. */
intptr_t fj_call_builtin(Run *run, PyObject *function, const Part *parts) {
    PyObject *result = call(function, parts->integer, parts + 1);
    if (!result && PyErr_Occurred()) fj_keep_interrupt(run);
    return result ? (intptr_t)result : LEAVE;
}

intptr_t fj_change_by_builtin(Run *run, PyObject *function, const Part *parts) {
    intptr_t result = fj_call_builtin(run, function, parts);
    if (result != LEAVE) fj_drop((PyObject *)result);
    return result == LEAVE ? LEAVE : 0;
}

/* For a built-in that fails only if memory runs out, or a signal's handler raises. */
intptr_t fj_new_by_builtin(Run *run, PyObject *function, const Part *parts) {
    enter_python(run); /* NumPy formats its dtypes and arrays there */
    PyObject *result = call(function, UNCHECKED, parts);
    return result ? (intptr_t)result : leave_raising(run);
}

intptr_t fj_move_items(Run *run, PyObject *method, const Part *parts) {
    intptr_t result = fj_new_by_builtin(run, method, parts);
    if (result != LEAVE) Py_DECREF((PyObject *)result);
    return result == LEAVE ? LEAVE : 0;
}

/* A union's members are all boxed before one is chosen. The operands of the others may be absent or
 * meaningless, so here and for a substring those give None. */
intptr_t fj_new_letter(Run *run, PyObject *unused, const Part *parts) {
    (void)unused;
    if ((uint64_t)parts[1].integer > 0x10FFFF) return (intptr_t)Py_NewRef(Py_None);
    static PyObject *latin[256];
    int64_t code = parts[1].integer;
    if (code < 256 && latin[code]) return (intptr_t)Py_NewRef(latin[code]);
    PyObject *letter = PyUnicode_FromOrdinal((int)code);
    if (code < 256) latin[code] = Py_XNewRef(letter);
    return letter ? (intptr_t)letter : leave_raising(run);
}

/* The parts are a tuple of a string or bytes, a start, and a length or None. A length that is
 * None on other paths is boxed. */
intptr_t fj_new_substring(Run *run, PyObject *unused, const Part *parts) {
    (void)unused;
    PyObject *text = parts[1].object;
    Part length = parts[3];
    if (!length.cls && length.object == Py_None) return (intptr_t)Py_NewRef(text);
    if (!length.cls) length.integer = PyLong_AsSsize_t(length.object);
    Py_ssize_t start = parts[2].integer, stop = start + length.integer;
    PyObject *made = PyUnicode_Check(text) ? PyUnicode_Substring(text, start, stop)
                                           : PySequence_GetSlice(text, start, stop);
    return made ? (intptr_t)made : leave_raising(run);
}
