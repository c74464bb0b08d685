/* Making instances of Python's classes, with all their fields at once. See `heap.h`. */
#define Py_BUILD_CORE_MODULE
#include "heap.h"

static traverseproc traverse_instance; /* which all classes that are written in Python have */

int fj_instances_initialise(void) {
    PyObject *module = PyImport_ImportModule("collections");
    PyObject *cls = module ? PyObject_GetAttrString(module, "UserList") : NULL;
    if (cls && PyType_Check(cls)) traverse_instance = ((PyTypeObject *)cls)->tp_traverse;
    Py_XDECREF(module);
    Py_XDECREF(cls);
    return cls ? 0 : -1;
}

Fields fj_fields_of(PyObject *owner) {
    PyTypeObject *cls = Py_TYPE(owner), *base = cls;
    if (cls->tp_traverse != traverse_instance || cls->tp_itemsize) return (Fields){NULL, 0};
    if (PyType_HasFeature(cls, Py_TPFLAGS_MANAGED_DICT)) {
        PyObject **values = only_values_of(owner);
        return (Fields){values, values ? field_count(cls) : 0};
    }
    /* The size of such a class is the number of its own slots. */
    Py_ssize_t slots = 0;
    for (; base->tp_traverse == traverse_instance; base = base->tp_base) slots += Py_SIZE(base);
    int has_more = (size_t)cls->tp_basicsize != sizeof *owner + (size_t)slots * sizeof owner;
    return has_more ? (Fields){NULL, 0} : (Fields){(PyObject **)(owner + 1), slots};
}

/* Of a field among the instance's, once its cell is filled in. */
static inline Py_ssize_t index_of(const Part *field) {
    int64_t first = field[IS_SLOT].integer ? (int64_t)sizeof(PyObject) : FIRST_VALUE;
    return (Py_ssize_t)((size_t)(*field[CELL].cell - OFFSET_BIAS - first) / sizeof(void *));
}

/* Gives it only these fields. Any that it has hold numbers. Returns whether it has failed. */
static inline int fill(Fields own, const Part *fields, const Part *end) {
    uint64_t given = 0;
    int has_order = !fields[IS_SLOT].integer;
    if (has_order) forget_order_of_fields(own.values);
    for (const Part *field = fields; field < end; field += PARTS_OF_FIELD) {
        PyObject **place = own.values + index_of(field), *old = *place;
        if (!old || !overwrite(old, field + NEW_VALUE)) {
            *place = box_part(field[NEW_VALUE]);
            Py_XDECREF(old);
            if (!*place) return 1;
        }
        if (has_order) note_new_field(place, *field[CELL].cell - OFFSET_BIAS);
        given |= (uint64_t)1 << (place - own.values);
    }
    for (Py_ssize_t k = 0; given + 1 != (uint64_t)1 << own.count && k < own.count; k++)
        if (!(given >> k & 1)) Py_CLEAR(own.values[k]);
    return 0;
}

/* The parts are a count, the class, and then those of `fj_set_field` for each field. */
intptr_t fj_new_instance(Run *run, PyObject *unused, const Part *parts) {
    const Part *fields = parts + 2, *end = fields + PARTS_OF_FIELD * (parts->integer / 2);
    int are_known = fields < end;
    for (const Part *field = fields; field < end; field += PARTS_OF_FIELD)
        are_known &= *field[CELL].cell > 0;
    PyObject *spare = are_known ? fj_take_instance((PyTypeObject *)parts[1].object) : NULL;
    intptr_t made = spare ? (intptr_t)spare : fj_new_blank(run, unused, parts + 1);
    if (made == LEAVE) return LEAVE;
    PyObject *instance = (PyObject *)made;
    Fields own = are_known ? fj_fields_of(instance) : (Fields){NULL, 0};
    int failed = 0;
    if (own.values && own.count < 64) failed = fill(own, fields, end);
    else
        for (const Part *field = fields; !failed && field < end; field += PARTS_OF_FIELD)
            failed = fj_set_field(run, instance, field) == LEAVE;
    if (spare) PyObject_GC_Track(spare);
    if (!failed) return made;
    Py_DECREF(instance);
    PyErr_NoMemory();
    return leave_raising(run);
}
