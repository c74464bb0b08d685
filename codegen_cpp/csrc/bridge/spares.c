/* Dead objects that are kept to be used again, until the run ends.
 *
 * Short-lived tuples, lists and instances cost more to make and free than to use. A spare keeps its
 * memory, and the numbers in it, which the next use writes over. The collector does not know of it.
 */
#include "heap.h"

#define LONGEST_LIST 32
#define CLASSES 16
#define MOST_SPARES 128
#define MOST_SPARE_LISTS 8
#define MOST_FIELDS 32
#define DEEPEST 8 /* below which CPython frees objects, since it can do so at any depth */

typedef struct {
    Py_ssize_t count;
    PyObject *items[MOST_SPARES];
} Pile;

static Pile tuples[LONGEST_SPARE_TUPLE + 1], lists[LONGEST_LIST + 1], instances[CLASSES];
static PyTypeObject *classes[CLASSES]; /* whose instances have been asked for */
static int has_spares;
int fj_keeps_instances;

static inline size_t place_of(PyTypeObject *cls) {
    return (uintptr_t)cls * UINT64_C(0x9E3779B97F4A7C15) >> 32 & (CLASSES - 1);
}

static inline void put(Pile *pile, PyObject *item) {
    pile->items[pile->count++] = item;
    has_spares = 1;
}

static inline PyObject *take(Pile *pile) { return pile->count ? pile->items[--pile->count] : NULL; }

static void drop_last(PyObject *, int depth);

static inline void drop(PyObject *item, int depth) {
    if (Py_REFCNT(item) == 1 && depth < DEEPEST) drop_last(item, depth);
    else Py_DECREF(item);
}

void fj_drop_atoms(PyObject *tuple) {
    Py_ssize_t size = Py_SIZE(tuple);
    if (!size || Py_REFCNT(tuple) != 1 || tuples[size].count == MOST_SPARES) {
        Py_DECREF(tuple);
        return;
    }
    PyObject_GC_UnTrack(tuple);
    put(&tuples[size], tuple);
}

/* Here and for an instance, what is inside may have a finaliser, which may change the piles. */
static void drop_list(PyObject *list, int depth) {
    Py_ssize_t room = ((PyListObject *)list)->allocated, size = Py_SIZE(list);
    PyObject **items = PySequence_Fast_ITEMS(list);
    PyObject_GC_UnTrack(list);
    Py_SET_SIZE(list, 0);
    while (size--)
        if (items[size]) drop(items[size], depth + 1);
    if (lists[room].count < MOST_SPARE_LISTS) put(&lists[room], list);
    else Py_DECREF(list);
}

static void drop_instance(PyObject *instance, int depth) {
    Fields fields = fj_fields_of(instance);
    if (!fields.values || fields.count > MOST_FIELDS || has_last_rites(instance)) {
        Py_DECREF(instance);
        return;
    }
    PyObject_GC_UnTrack(instance);
    for (PyObject **field = fields.values; field < fields.values + fields.count; field++) {
        PyObject *value = *field;
        if (!value || PyFloat_CheckExact(value) || PyLong_CheckExact(value)) continue;
        *field = NULL;
        drop(value, depth + 1);
    }
    size_t place = place_of(Py_TYPE(instance));
    if (classes[place] == Py_TYPE(instance) && instances[place].count < MOST_SPARES)
        put(&instances[place], instance);
    else Py_DECREF(instance);
}

static void drop_set(PySetObject *set) {
    PyObject *members[MOST_SPARES + 1];
    Py_ssize_t count = set->used;
    empty_set_into(set, members);
    Py_DECREF(set);
    for (Py_ssize_t k = 0; k < count; k++) drop(members[k], DEEPEST - 1);
}

static void drop_last(PyObject *item, int depth) {
    PyTypeObject *cls = Py_TYPE(item);
    if (is_tuple_of_atoms(item, LONGEST_SPARE_TUPLE)) fj_drop_atoms(item);
    else if (cls == &PyList_Type && (size_t)((PyListObject *)item)->allocated - 1 < LONGEST_LIST)
        drop_list(item, depth);
    else if (cls == classes[place_of(cls)]) drop_instance(item, depth);
    else if (cls == &PySet_Type && PySet_GET_SIZE(item) <= MOST_SPARES && !has_last_rites(item))
        drop_set((PySetObject *)item);
    else Py_DECREF(item);
}

void fj_drop(PyObject *item) { drop(item, OBJECTS_IN_PLACE ? 0 : DEEPEST); }

PyObject *fj_take_tuple(int64_t size) {
    PyObject *tuple = size > LONGEST_SPARE_TUPLE ? NULL : take(&tuples[size]);
    if (tuple) forget_tuple_hash(tuple);
    return tuple;
}

/* An empty list is given the room that its first appends would. */
PyObject *fj_take_list(int64_t size) {
    if (size > LONGEST_LIST) return NULL;
    PyObject *list = take(&lists[size ? size : lists[4].count ? 4 : 8]);
    if (list) Py_SET_SIZE(list, size);
    return list;
}

PyObject *fj_take_instance(PyTypeObject *cls) {
    size_t place = place_of(cls);
    if (classes[place] == cls) return take(&instances[place]);
    if (!instances[place].count) classes[place] = cls, has_spares = fj_keeps_instances = 1;
    return NULL;
}

static void empty(Pile *piles, size_t count) {
    for (Pile *pile = piles; pile < piles + count; pile++)
        while (pile->count) Py_DECREF(take(pile));
}

void fj_drop_spare_instances(void) {
    fj_keeps_instances = 0;
    memset(classes, 0, sizeof classes);
    empty(instances, CLASSES);
}

void fj_drop_spares(void) {
    if (!OBJECTS_IN_PLACE || !has_spares) return;
    has_spares = 0;
    fj_drop_spare_instances();
    empty(tuples, LONGEST_SPARE_TUPLE + 1);
    empty(lists, LONGEST_LIST + 1);
}
