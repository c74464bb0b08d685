/* Letting go of objects: whether anything would notice.
 *
 * A finaliser or a weak reference's callback has to run at its place in the program, with all
 * stores made. So a routine that could start one leaves to CPython. To find out, the references are
 * taken away on trial, as the collector does, and then put back.
 */
#include "heap.h"

#define TRIAL_ON_STACK 64
#define MOST_GUESSED 64 /* objects that are looked at for one that only might die */

typedef struct {
    PyObject **lowered; /* once for each reference that has been taken away */
    PyObject **dying;
    Py_ssize_t count, dying_count, capacity;
    Py_ssize_t budget; /* negative for none */
    int has_rites;
    int doubt; /* 1 if the graph may hold a reference too, and will not say when it lets go */
    PyObject *on_stack[2 * TRIAL_ON_STACK];
} Trial;

static void begin(Trial *trial, Py_ssize_t budget) {
    trial->lowered = trial->on_stack, trial->dying = trial->on_stack + TRIAL_ON_STACK;
    trial->count = trial->dying_count = trial->has_rites = 0;
    trial->capacity = TRIAL_ON_STACK, trial->budget = budget, trial->doubt = 1;
}

static int grow(Trial *trial) {
    Py_ssize_t capacity = 4 * trial->capacity;
    PyObject **room = PyMem_New(PyObject *, 2 * capacity);
    if (!room) return 0;
    memcpy(room, trial->lowered, (size_t)trial->count * sizeof *room);
    memcpy(room + capacity, trial->dying, (size_t)trial->dying_count * sizeof *room);
    if (trial->lowered != trial->on_stack) PyMem_Free(trial->lowered);
    trial->lowered = room, trial->dying = room + capacity, trial->capacity = capacity;
    return 1;
}

/* Takes a reference away. Returns whether the trial is over. */
static int lower(PyObject *item, void *argument) {
    Trial *trial = argument;
    if (trial->budget >= 0 && !trial->budget--) return trial->budget = 0, 1;
    if (is_atom(item) || PyType_Check(item)) return 0;
    if (Py_REFCNT(item) <= 1 + trial->doubt && has_last_rites(item)) return trial->has_rites = 1;
    if (trial->count == trial->capacity && !grow(trial)) return trial->has_rites = 1;
    trial->lowered[trial->count++] = item;
    Py_SET_REFCNT(item, Py_REFCNT(item) - 1);
    /* A guess does not follow links, or each change to a tree would search it. */
    int is_link = trial->budget >= 0 && !Py_TYPE(item)->tp_iter;
    if (!Py_REFCNT(item) && !is_link) trial->dying[trial->dying_count++] = item;
    return 0;
}

static int lower_contents(Trial *trial, PyObject *item) {
    return PyObject_IS_GC(item) && Py_TYPE(item)->tp_traverse(item, lower, trial);
}

/* Returns whether nothing has noticed. */
static int finish(Trial *trial, int is_over) {
    while (!is_over && trial->dying_count)
        is_over = lower_contents(trial, trial->dying[--trial->dying_count]);
    for (Py_ssize_t k = 0; k < trial->count; k++)
        Py_SET_REFCNT(trial->lowered[k], Py_REFCNT(trial->lowered[k]) + 1);
    if (trial->lowered != trial->on_stack) PyMem_Free(trial->lowered);
    return !trial->has_rites;
}

/* Guards refer weakly to functions and to the members of an enum, which its class holds. */
static int outlives_graph(PyObject *item) {
    if (PyFunction_Check(item)) return Py_REFCNT(item) > 1 + HELD_BY_GRAPH;
    return is_enum_member(item);
}

/* Whether a trial would look no further than an instance's fields, and find nothing there. */
static inline int has_inert_fields(PyObject *owner) {
    Fields fields = fj_fields_of(owner);
    Py_ssize_t objects = 0, fewest = PY_SSIZE_T_MAX;
    for (Py_ssize_t k = 0; k < fields.count; k++) {
        PyObject *value = fields.values[k];
        if (!value || is_atom(value)) continue;
        if (has_last_rites(value)) return 0;
        objects++;
        if (Py_REFCNT(owner) == 1 || Py_TYPE(value)->tp_iter)
            fewest = Py_MIN(fewest, Py_REFCNT(value));
    }
    return fields.values && fewest > objects;
}

int fj_is_inert(PyObject *item) {
    if (is_atom(item) || is_tuple_of_atoms(item, MOST_GUESSED)) return 1;
    if (has_last_rites(item)) return outlives_graph(item);
    if (Py_REFCNT(item) > 1 + HELD_BY_GRAPH || has_inert_fields(item)) return 1;
    Trial trial;
    begin(&trial, Py_REFCNT(item) == 1 ? -1 : MOST_GUESSED);
    return finish(&trial, lower_contents(&trial, item));
}

int fj_can_empty(PyObject *container) {
    Trial trial;
    begin(&trial, -1);
    return finish(&trial, lower_contents(&trial, container));
}

int fj_can_drop(PyObject *const *items, Py_ssize_t count, Py_ssize_t step) {
    while (count && is_atom(items[(count - 1) * step])) count--;
    if (!count) return 1;
    Trial trial;
    begin(&trial, -1);
    int is_over = 0;
    for (Py_ssize_t k = 0; !is_over && k < count; k++) is_over = lower(items[k * step], &trial);
    return finish(&trial, is_over);
}

/* The parts are a tuple of objects. Each loses a reference, unless a union does not have it. */
intptr_t fj_let_go(Run *run, PyObject *unused, const Part *parts) {
    (void)run, (void)unused;
    Trial trial;
    begin(&trial, -1);
    trial.doubt = 0;
    int is_over = 0;
    for (const Part *part = parts + 1; !is_over && part <= parts + parts->integer; part++)
        if (part->integer != -1 && Py_REFCNT(part->object)) is_over = lower(part->object, &trial);
    return finish(&trial, is_over) ? 0 : LEAVE;
}
