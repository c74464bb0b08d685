/* Boxing, hashing and comparing plain data, with the results that Python's own methods give. */
#include "heap.h"

#include <math.h>

#define MAX_DEPTH 32
#define EXACT_IN_DOUBLE ((int64_t)1 << 53)

/* A named tuple is one too. */
static inline int is_plain_tuple(PyObject *item) {
    return PyTuple_Check(item) && Py_TYPE(item)->tp_hash == PyTuple_Type.tp_hash &&
           Py_TYPE(item)->tp_richcompare == PyTuple_Type.tp_richcompare;
}

/* Boxing */

PyObject *fj_small_ints[SMALL_INTS];

int fj_heap_initialise(void) {
    for (int k = 0; k < SMALL_INTS; k++)
        if (!(fj_small_ints[k] = PyLong_FromLong(LEAST_SMALL_INT + k))) return -1;
    return fj_tables_initialise() < 0 ? -1 : fj_instances_initialise();
}

static PyObject *with_items(PyObject *sequence, const Part **parts) {
    for (Py_ssize_t k = 0; sequence && k < Py_SIZE(sequence); k++)
        if (!(PySequence_Fast_ITEMS(sequence)[k] = box_parts(parts))) Py_CLEAR(sequence);
    return sequence;
}

static inline int are_scalars(const Part *parts, int64_t count) {
    for (int64_t k = 0; k < count; k++)
        if (!parts[k].cls || parts[k].cls == &PyTuple_Type) return 0;
    return 1;
}

/* One of scalars can be in no cycle, and CPython too stops tracking it. */
static PyObject *new_tuple(int64_t size, const Part **parts) {
    if (!size || !are_scalars(*parts, size)) return with_items(PyTuple_New(size), parts);
    PyObject *tuple = fj_take_tuple(size);
    if (!tuple) {
        if ((tuple = with_items(PyTuple_New(size), parts))) PyObject_GC_UnTrack(tuple);
        return tuple;
    }
    for (PyObject **item = PySequence_Fast_ITEMS(tuple); size--; item++) {
        if (overwrite(*item, *parts)) {
            ++*parts;
            continue;
        }
        Py_SETREF(*item, box_part(*(*parts)++));
        if (!*item) {
            Py_DECREF(tuple);
            return NULL;
        }
    }
    return tuple;
}

PyObject *fj_box_parts(const Part **parts) {
    const Part *part = (*parts)++;
    return part->cls == &PyTuple_Type ? new_tuple(part->integer, parts) : box_part(*part);
}

PyObject *fj_box_numpy_scalar(Part part) {
    PyTypeObject *cls = part.cls;
    if (cls == &PyBoolArrType_Type) return Py_NewRef(PyArrayScalar_FromLong(part.integer));
    PyObject *scalar = cls->tp_alloc(cls, 0);
    size_t room = (size_t)cls->tp_basicsize - sizeof(PyObject);
    if (scalar) memcpy(scalar_value(scalar), &part.integer, room < 8 ? room : 8);
    return scalar;
}

static intptr_t made(Run *run, PyObject *object) {
    return object ? (intptr_t)object : leave_raising(run);
}

intptr_t fj_new_item(Run *run, PyObject *unused, const Part *parts) {
    (void)unused;
    return made(run, fj_box_parts(&parts));
}

intptr_t fj_new_list(Run *run, PyObject *unused, const Part *parts) {
    (void)unused;
    const Part *items = parts + 1;
    PyObject *list = fj_take_list(parts->integer);
    if (!list) return made(run, with_items(PyList_New(parts->integer), &items));
    memset(PySequence_Fast_ITEMS(list), 0, (size_t)parts->integer * sizeof list);
    PyObject_GC_Track(list);
    return made(run, with_items(list, &items));
}

intptr_t fj_new_blank(Run *run, PyObject *unused, const Part *parts) {
    (void)unused;
    PyTypeObject *cls = (PyTypeObject *)parts->object, *base = cls;
    while (PyType_HasFeature(base, Py_TPFLAGS_HEAPTYPE)) base = base->tp_base;
    PyObject *nothing = PyTuple_New(0), *blank = base->tp_new(cls, nothing, NULL);
    Py_DECREF(nothing);
    return made(run, blank);
}

/* The parts are a tuple of the class and the items. */
intptr_t fj_new_named_tuple(Run *run, PyObject *unused, const Part *parts) {
    (void)unused;
    PyTypeObject *cls = (PyTypeObject *)parts[1].object;
    PyObject *named = cls->tp_alloc(cls, parts->integer - 1);
    if (named) forget_tuple_hash(named);
    const Part *items = parts + 2;
    return made(run, with_items(named, &items));
}

intptr_t fj_new_method(Run *run, PyObject *unused, const Part *parts) {
    (void)unused;
    const Part *rest = parts + 1;
    PyObject *function = fj_box_parts(&rest), *instance = function ? fj_box_parts(&rest) : NULL;
    PyObject *method = instance ? PyMethod_New(function, instance) : NULL;
    Py_XDECREF(function);
    Py_XDECREF(instance);
    return made(run, method);
}

/* Numbers */

/* As a part whose class is `int` or `float`, or NULL if it is no number that is known here. */
static inline Part number_in(PyObject *item) {
    PyTypeObject *cls = Py_TYPE(item);
    Part number = {&PyLong_Type};
    void *value = scalar_value(item);
    if (is_double(cls)) number = (Part){&PyFloat_Type, .real = *(double *)value};
    else if (cls == &PyLong_Type || cls == &PyBool_Type)
        number.cls = fj_unbox_int(item, &number.integer) ? number.cls : NULL;
    else if (cls == &PyInt64ArrType_Type) number.integer = *(int64_t *)value;
    else if (cls == &PyInt32ArrType_Type) number.integer = *(int32_t *)value;
    else if (cls == &PyInt16ArrType_Type) number.integer = *(int16_t *)value;
    else if (cls == &PyInt8ArrType_Type) number.integer = *(int8_t *)value;
    else if (cls == &PyUInt32ArrType_Type) number.integer = *(uint32_t *)value;
    else if (cls == &PyUInt16ArrType_Type) number.integer = *(uint16_t *)value;
    else if (cls == &PyUInt8ArrType_Type || cls == &PyBoolArrType_Type)
        number.integer = *(uint8_t *)value;
    else number.cls = NULL;
    return number;
}

typedef enum { UNKNOWN = LEAVE, LESS, SAME, GREATER, UNORDERED } Order;

static inline int as_double(Part number, double *value) {
    int is_real = is_double(number.cls);
    *value = is_real ? number.real : (double)number.integer;
    return is_real || (-EXACT_IN_DOUBLE <= number.integer && number.integer <= EXACT_IN_DOUBLE);
}

static inline Order order_of_numbers(Part a, Part b) {
    if (!a.cls || !b.cls) return UNKNOWN;
    if (!is_double(a.cls) && !is_double(b.cls))
        return a.integer < b.integer ? LESS : a.integer == b.integer ? SAME : GREATER;
    double x, y;
    if (!as_double(a, &x) || !as_double(b, &y)) return UNKNOWN;
    /* Two NaNs are equal in a container if they are one object, which unboxing has lost. */
    return x < y ? LESS : x > y ? GREATER : x == y ? SAME : x == x || y == y ? UNORDERED : UNKNOWN;
}

int fj_is_real_number(PyObject *item) {
    return !PyType_HasFeature(Py_TYPE(item), Py_TPFLAGS_HEAPTYPE) &&
           (PyLong_Check(item) || PyFloat_Check(item) || PyArray_IsScalar(item, Integer) ||
            PyArray_IsScalar(item, Floating));
}

static Order order_by_python(PyObject *a, PyObject *b) {
    static const int tests[] = {[LESS] = Py_LT, [SAME] = Py_EQ, [GREATER] = Py_GT};
    for (Order order = LESS; order <= GREATER; order++) {
        PyObject *holds = PyObject_RichCompare(a, b, tests[order]);
        int truth = holds ? PyObject_IsTrue(holds) : -1;
        Py_XDECREF(holds);
        if (truth) return truth < 0 ? leave_quietly() : order;
    }
    return UNKNOWN;
}

static inline int are_alike_sequences(PyObject *a, PyObject *b) {
    return PyList_CheckExact(a) ? PyList_CheckExact(b) : is_plain_tuple(a) && is_plain_tuple(b);
}

/* As an item of a tuple is compared: first by identity. */
static Order order_of(PyObject *a, PyObject *b, int depth) {
    if (is_double(Py_TYPE(a)) && is_double(Py_TYPE(b))) {
        double x = *(double *)scalar_value(a), y = *(double *)scalar_value(b);
        if (x < y || x > y) return x < y ? LESS : GREATER;
    }
    if (!(PyTuple_Check(a) || PyUnicode_Check(a) || PyList_Check(a))) {
        Order order = order_of_numbers(number_in(a), number_in(b));
        if (FJ_LIKELY(order != UNKNOWN)) return order;
        if (fj_is_real_number(a) && fj_is_real_number(b)) return order_by_python(a, b);
        return a == b && !fj_is_real_number(a) ? SAME : UNKNOWN;
    }
    if (PyUnicode_CheckExact(a) && PyUnicode_CheckExact(b)) return SAME + PyUnicode_Compare(a, b);
    if (!are_alike_sequences(a, b) || depth > MAX_DEPTH) return UNKNOWN;
    for (Py_ssize_t k = 0; k < Py_SIZE(a) && k < Py_SIZE(b); k++) {
        Order order = order_of(*item_place(a, k), *item_place(b, k), depth + 1);
        if (order != SAME) return order;
    }
    return Py_SIZE(a) < Py_SIZE(b) ? LESS : Py_SIZE(a) == Py_SIZE(b) ? SAME : GREATER;
}

int fj_is_less(PyObject *a, PyObject *b, int is_total) {
    if (a == b &&
        !(number_in(a).cls || fj_is_real_number(a) || PyUnicode_Check(a) || PyTuple_Check(a)))
        return LEAVE;
    Order order = order_of(a, b, 0);
    return order == UNKNOWN || (is_total && order == UNORDERED) ? LEAVE : order == LESS;
}

/* Equality */

/* Objects of two of these kinds are never equal. NumPy's numbers may make an array of the other. */
typedef enum { OTHER, NUMBER, TEXT, BYTES, TUPLE, LIST, FROZEN_SET, ITSELF } Kind;

static Kind kind_of(PyObject *item) {
    PyTypeObject *cls = Py_TYPE(item);
    if (cls == &PyLong_Type || cls == &PyFloat_Type || cls == &PyBool_Type) return NUMBER;
    if (cls == &PyUnicode_Type) return TEXT;
    if (item == Py_None || cls->tp_richcompare == PyBaseObject_Type.tp_richcompare) return ITSELF;
    return is_plain_tuple(item)       ? TUPLE
           : cls == &PyList_Type      ? LIST
           : cls == &PyBytes_Type     ? BYTES
           : cls == &PyFrozenSet_Type ? FROZEN_SET
                                      : OTHER;
}

/* As items of containers are, or LEAVE. */
static int are_equal(PyObject *a, PyObject *b, int depth) {
    if (a == b) return 1;
    Kind kind = kind_of(a), other = kind_of(b);
    if (kind == OTHER || other == OTHER || (kind == NUMBER && other == NUMBER)) {
        if (PyTuple_Check(a) || PyList_Check(a)) return LEAVE;
        Order order = order_of(a, b, depth);
        return order == UNKNOWN ? LEAVE : order == SAME;
    }
    if (kind != other || kind == ITSELF) return 0;
    if (kind == TEXT) return is_same_text(a, b);
    if (kind == BYTES || kind == FROZEN_SET) {
        int is_plain = fj_is_plain_key(a) && fj_is_plain_key(b);
        int equal = is_plain ? PyObject_RichCompareBool(a, b, Py_EQ) : LEAVE;
        return equal < 0 ? leave_quietly() : equal;
    }
    if (kind == LIST && Py_SIZE(a) != Py_SIZE(b)) return 0;
    int equal = depth > MAX_DEPTH ? LEAVE : 1;
    for (Py_ssize_t k = 0; equal == 1 && k < Py_SIZE(a) && k < Py_SIZE(b); k++)
        equal = are_equal(*item_place(a, k), *item_place(b, k), depth + 1);
    return equal == 1 ? Py_SIZE(a) == Py_SIZE(b) : equal;
}

int fj_equal_parts(const Part **parts, PyObject *key) {
    const Part *part = (*parts)++;
    if (!part->cls) return are_equal(part->object, key, 0);
    if (part->cls != &PyTuple_Type) {
        Order order = order_of_numbers(*part, number_in(key));
        if (FJ_LIKELY(order != UNKNOWN)) return order == SAME;
        if (fj_is_real_number(key) && !(is_double(part->cls) && isnan(part->real))) {
            PyObject *boxed = fj_box_parts(&part);
            order = boxed ? order_by_python(boxed, key) : leave_quietly();
            Py_XDECREF(boxed);
            return order == UNKNOWN ? LEAVE : order == SAME;
        }
        int is_python = part->cls == &PyLong_Type || part->cls == &PyFloat_Type;
        return is_python && kind_of(key) > NUMBER ? 0 : LEAVE;
    }
    if (!is_plain_tuple(key)) return kind_of(key) == OTHER ? LEAVE : 0;
    int equal = 1;
    for (int64_t k = 0; equal == 1 && k < part->integer && k < Py_SIZE(key); k++)
        equal = fj_equal_parts(parts, PyTuple_GET_ITEM(key, k));
    return equal == 1 ? Py_SIZE(key) == part->integer : equal;
}

/* Of two lists or two tuples. The parts are the second, and an operator from Py_LT to Py_GE. */
intptr_t fj_compare(Run *run, PyObject *first, const Part *parts) {
    (void)run;
    int64_t operator = parts[1].integer;
    if (operator == Py_EQ || operator == Py_NE) {
        int equal = are_equal(first, parts->object, 0);
        return equal == LEAVE ? LEAVE : equal == (operator == Py_EQ);
    }
    Order order = order_of(first, parts->object, 0);
    if (order == SAME) return operator == Py_LE || operator == Py_GE;
    return order == UNKNOWN ? LEAVE : order == (operator <= Py_LE ? LESS : GREATER);
}

/* Keys */

static int is_plain_key(PyObject *key, int depth) {
    /* No other object has such a hash, so it is not compared. */
    if (key == Py_None || Py_TYPE(key)->tp_hash == PyBaseObject_Type.tp_hash) return 1;
    Kind kind = kind_of(key);
    if (kind == OTHER) return number_in(key).cls || fj_is_real_number(key);
    if (kind == ITSELF || kind == LIST || depth > MAX_DEPTH) return 0;
    for (Py_ssize_t k = 0; kind == TUPLE && k < Py_SIZE(key); k++)
        if (!is_plain_key(PyTuple_GET_ITEM(key, k), depth + 1)) return 0;
    PySetObject *set = (PySetObject *)key;
    for (Py_ssize_t k = 0; kind == FROZEN_SET && k <= set->mask; k++)
        if (is_member(&set->table[k]) && !is_plain_key(set->table[k].key, depth + 1)) return 0;
    return 1;
}

int fj_is_plain_key(PyObject *key) { return is_plain_key(key, 0); }

/* A NaN's is that of its identity, which a copy would lack. */
static inline Py_hash_t hash_of_number(Part number) {
    if (!is_double(number.cls)) return hash_of_integer(number.integer);
    return isnan(number.real) ? LEAVE : _Py_HashDouble(NULL, number.real);
}

static Py_hash_t hash_of(PyObject *key, int depth) {
    if (PyUnicode_CheckExact(key) && known_text_hash(key) != -1) return known_text_hash(key);
    if (is_plain_tuple(key) && depth <= MAX_DEPTH) {
        uint64_t sum = TUPLE_HASH_SEED;
        for (Py_ssize_t k = 0; k < Py_SIZE(key); k++) {
            Py_hash_t lane = hash_of(PyTuple_GET_ITEM(key, k), depth + 1);
            if (lane == LEAVE) return LEAVE;
            sum = add_to_tuple_hash(sum, lane);
        }
        return finish_tuple_hash(sum, Py_SIZE(key));
    }
    Part number = number_in(key);
    if (number.cls) return hash_of_number(number);
    int is_nan = fj_is_real_number(key) && order_by_python(key, key) != SAME;
    return !is_nan && is_plain_key(key, depth) ? PyObject_Hash(key) : LEAVE;
}

Py_hash_t fj_hash_parts(const Part **parts) {
    const Part *part = (*parts)++;
    if (!part->cls) return hash_of(part->object, 0);
    if (part->cls != &PyTuple_Type) return hash_of_number(*part);
    uint64_t sum = TUPLE_HASH_SEED;
    for (int64_t k = 0; k < part->integer; k++) {
        Py_hash_t lane = fj_hash_parts(parts);
        if (lane == LEAVE) return LEAVE;
        sum = add_to_tuple_hash(sum, lane);
    }
    return finish_tuple_hash(sum, part->integer);
}

/* The part is no tuple, so boxing it starts no collection that could move the place. */
intptr_t fj_replace_item(PyObject **place, Part part) {
    if (part.cls ? overwrite(*place, &part) : part.object == *place) return 0;
    PyObject *item = is_inert(*place) ? box_part(part) : NULL;
    if (!item) return leave_quietly();
    PyObject *old = *place;
    *place = item;
    drop_reference(old);
    return 0;
}
