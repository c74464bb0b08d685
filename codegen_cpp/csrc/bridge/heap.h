/* Python's objects, read and written in place by generated code. See `llvm/heap.py`.
 *
 * A routine takes the object, and its other operands unboxed. It runs none of the user's code:
 * where CPython would, or would raise, it changes nothing and returns LEAVE. An object that it
 * returns is borrowed, unless it has made it, and 0 stands for an absent one. The caller holds the
 * GIL.
 */
#ifndef FRAMEJIT_HEAP_H
#define FRAMEJIT_HEAP_H

#include "bridge.h"

#include "cpython.h"

#define LEAVE (-1)
#define HELD_BY_GRAPH 2 /* references to one item, at most, as a rule */
#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define NEVER_INLINE static __attribute__((noinline))
#define LEAST_SMALL_INT (-5)
#define SMALL_INTS 262
/* Added to a field's offset, so that one which is known is positive. */
#define OFFSET_BIAS 8

/* A scalar of this class; or with none, an object; or with `tuple`, the count of the items after
 * it. An integer is extended to the whole word. */
typedef struct {
    PyTypeObject *cls;
    union {
        int64_t integer;
        double real;
        PyObject *object;
        int64_t *cell;
    };
} Part;

#define HEAP_ROUTINES(X)                                                                           \
    X(fj_new_item) X(fj_new_list) X(fj_new_blank) X(fj_set_field) X(fj_get_item) X(fj_set_item)    \
    X(fj_drop_item) X(fj_append) X(fj_append_left) X(fj_look_up) X(fj_has_key) X(fj_set_entry)     \
    X(fj_add_key) X(fj_drop_key) X(fj_peek) X(fj_advance) X(fj_heap_push) X(fj_heap_pop)           \
    X(fj_heap_replace) X(fj_heapify) X(fj_bisect) X(fj_sort_by) X(fj_iterate) X(fj_new_instance)   \
    X(fj_new_method) X(fj_count_attributes) X(fj_new_named_tuple) X(fj_append_right) X(fj_find)    \
    X(fj_compare) X(fj_get_slice) X(fj_set_slice) X(fj_peek_end) X(fj_call_builtin)                \
    X(fj_change_by_builtin) X(fj_new_by_builtin) X(fj_new_substring) X(fj_let_go) X(fj_peek_deque) \
    X(fj_move_items) X(fj_new_letter) X(fj_compare_sets) X(fj_recall) X(fj_tally) X(fj_remember)
#define DECLARE_ROUTINE(name) intptr_t name(Run *, PyObject *, const Part *);
HEAP_ROUTINES(DECLARE_ROUTINE)

/* items.c */
extern PyObject *fj_small_ints[SMALL_INTS];
int fj_heap_initialise(void);
PyObject *fj_box_numpy_scalar(Part);
/* Each of these moves on past the parts that it has used. */
PyObject *fj_box_parts(const Part **);
Py_hash_t fj_hash_parts(const Part **);
int fj_equal_parts(const Part **, PyObject *);
/* As `a < b`, or LEAVE. With `is_total`, also for a NaN, whose place depends on the algorithm. */
int fj_is_less(PyObject *a, PyObject *b, int is_total);
/* Whether it can be hashed, and compared with another such, by CPython's and NumPy's code alone. */
int fj_is_plain_key(PyObject *);
int fj_is_real_number(PyObject *);
intptr_t fj_replace_item(PyObject **place, Part);

/* dropping.c: whether no finaliser or callback would run if references were dropped. */
int fj_is_inert(PyObject *);
int fj_can_empty(PyObject *container);
int fj_can_drop(PyObject *const *items, Py_ssize_t count, Py_ssize_t step);

/* spares.c */
#define LONGEST_SPARE_TUPLE 4
/* As `Py_DECREF`, but it may keep the object to be taken again. */
void fj_drop(PyObject *);
void fj_drop_atoms(PyObject *); /* of what `is_tuple_of_atoms`, and no longer than a spare */
/* These give NULL if there is no spare. The collector does not track what they give. */
PyObject *fj_take_tuple(int64_t size); /* of numbers and strings */
PyObject *fj_take_list(int64_t size);  /* whose items are yet to be set */
PyObject *fj_take_instance(PyTypeObject *); /* with some numbers left in its fields */

/* instances.c */
typedef struct {
    PyObject **values; /* some may be NULL */
    Py_ssize_t count;
} Fields;
int fj_instances_initialise(void);
/* Of an instance that has only attributes or only slots. Any other object has no values. */
Fields fj_fields_of(PyObject *);

/* tables.c */
int fj_tables_initialise(void);
/* The parts of a field's routines begin with a cell that remembers its offset. */
enum { CELL, IS_SLOT, NAME, NEW_VALUE, PARTS_OF_FIELD };
/* The commonest routines take their parts in registers. The cell remembers a field's offset. */
intptr_t fj_read_field(PyObject *owner, int64_t *cell, PyObject *name, int64_t is_slot);
intptr_t fj_write_field(PyObject *owner, int64_t *cell, PyObject *name, int64_t is_slot,
                        PyTypeObject *cls, int64_t word);
intptr_t fj_write_item(PyObject *list, int64_t index, PyTypeObject *cls, int64_t word);
/* The graph may hold an instance's attributes or a module's globals in registers. */
int fj_is_namespace(PyObject *dict);
/* Whether the key can be looked up, and its entry be dropped. */
int fj_can_replace(PyObject *key, PyObject *table);

/* layouts.c */
PyObject *fj_layouts(PyObject *module, PyObject *unused);

static inline int is_double(PyTypeObject *cls) {
    return cls == &PyFloat_Type || cls == &PyDoubleArrType_Type;
}

/* Whether it refers to nothing, and nothing can notice its death. */
static inline int is_atom(PyObject *item) {
    PyTypeObject *cls = Py_TYPE(item);
    return cls == &PyLong_Type || is_double(cls) || cls == &PyUnicode_Type ||
           cls == &PyInt64ArrType_Type || item == Py_None;
}

static inline int is_tuple_of_atoms(PyObject *item, Py_ssize_t longest) {
    if (!PyTuple_CheckExact(item) || Py_SIZE(item) > longest) return 0;
    for (Py_ssize_t k = 0; k < Py_SIZE(item); k++)
        if (!is_atom(PyTuple_GET_ITEM(item, k))) return 0;
    return 1;
}

static inline int is_short_int(PyObject *item, int64_t *value) {
    return PyLong_CheckExact(item) && read_short_int(item, value);
}

static inline int is_same_text(PyObject *a, PyObject *b) {
    size_t length = (size_t)PyUnicode_GET_LENGTH(a), width = PyUnicode_KIND(a);
    return length == (size_t)PyUnicode_GET_LENGTH(b) && width == (size_t)PyUnicode_KIND(b) &&
           !memcmp(PyUnicode_DATA(a), PyUnicode_DATA(b), length * width);
}

/* Of one that is no tuple. */
ALWAYS_INLINE PyObject *box_part(Part part) {
    /* A union's tuple is boxed before it is chosen, when its items may not be there. */
    if (!part.cls) return Py_NewRef(part.integer == -1 ? Py_None : part.object);
    if (part.cls == &PyFloat_Type) return PyFloat_FromDouble(part.real);
    if (part.cls == &PyBool_Type) return Py_NewRef(part.integer ? Py_True : Py_False);
    if (part.cls != &PyLong_Type) return fj_box_numpy_scalar(part);
    uint64_t small = (uint64_t)part.integer - LEAST_SMALL_INT;
    return small < SMALL_INTS ? Py_NewRef(fj_small_ints[small]) : PyLong_FromLongLong(part.integer);
}

/* It moves on past the parts that it has used. */
ALWAYS_INLINE PyObject *box_parts(const Part **parts) {
    return (*parts)->cls == &PyTuple_Type ? fj_box_parts(parts) : box_part(*(*parts)++);
}

/* As `fj_drop`, with no call where the object lives on. */
static inline void drop_reference(PyObject *item) {
    if (Py_REFCNT(item) > 1) Py_DECREF(item);
    else fj_drop(item);
}

/* As `fj_is_inert`, with no call for the usual reasons. */
static inline int is_surely_inert(PyObject *item) {
    return Py_REFCNT(item) > 1 + HELD_BY_GRAPH ? !has_last_rites(item) : is_atom(item);
}

static inline int is_inert(PyObject *item) { return is_surely_inert(item) || fj_is_inert(item); }

/* Returns whether it fits. */
static inline int fj_unbox_int(PyObject *item, int64_t *value) {
    int overflow = 0;
    if (!read_short_int(item, value)) *value = PyLong_AsLongLongAndOverflow(item, &overflow);
    return !overflow;
}

/* Whether the part could be written over a number that nothing else refers to. */
static inline int overwrite(PyObject *old, const Part *part) {
    if (Py_REFCNT(old) != 1 || !Py_IS_TYPE(old, part->cls)) return 0;
    if (part->cls == &PyLong_Type) return write_short_int(old, part->integer);
    int fits = is_double(part->cls) || part->cls == &PyInt64ArrType_Type;
    if (fits) memcpy(scalar_value(old), &part->integer, 8);
    return fits;
}

static inline intptr_t leave_quietly(void) {
    PyErr_Clear();
    return LEAVE;
}

/* As `fj_replace_item`, with no call where nothing has to be looked into or allocated. */
ALWAYS_INLINE intptr_t replace_item(PyObject **place, Part part) {
    PyObject *old = *place, *item;
    uint64_t small = (uint64_t)part.integer - LEAST_SMALL_INT;
    if (!part.cls) item = part.integer == -1 ? Py_None : part.object;
    else if (part.cls == &PyLong_Type && small < SMALL_INTS) item = fj_small_ints[small];
    else if (part.cls == &PyBool_Type) item = part.integer ? Py_True : Py_False;
    else return overwrite(old, &part) ? 0 : fj_replace_item(place, part);
    if (Py_REFCNT(old) == 1 || !is_surely_inert(old)) return fj_replace_item(place, part);
    *place = Py_NewRef(item);
    Py_DECREF(old);
    return 0;
}

/* In a list, a tuple or a deque, at an index that is in range. */
static inline PyObject **item_place(PyObject *sequence, Py_ssize_t index) {
    int is_flat = PyList_Check(sequence) || PyTuple_Check(sequence);
    return is_flat ? PySequence_Fast_ITEMS(sequence) + index : deque_place(sequence, index);
}

/* For the routines that CPython could not repeat, which fail only for lack of memory. */
static inline intptr_t leave_raising(Run *run) {
    run->exception = take_exception();
    return LEAVE;
}

#endif
