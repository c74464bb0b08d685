/* Lists and deques, and the heaps and sorted lists that are kept in them. See `heap.h`. */
#include "heap.h"
#include "natives.h"

#include <math.h>

static inline int is_within(PyObject *sequence, int64_t index) {
    return index >= 0 && index < Py_SIZE(sequence);
}

/* Of a deque. Generated code reads lists and tuples itself. */
intptr_t fj_get_item(Run *run, PyObject *deque, const Part *index) {
    (void)run;
    return is_within(deque, index->integer) ? (intptr_t)*deque_place(deque, index->integer) : LEAVE;
}

intptr_t fj_set_item(Run *run, PyObject *sequence, const Part *parts) {
    (void)run;
    if (!is_within(sequence, parts->integer)) return LEAVE;
    return fj_replace_item(item_place(sequence, parts->integer), parts[1]);
}

enum { APPEND, APPEND_LEFT, POP, POP_LEFT };

/* A deque has no C API but its methods. Returns whether the call has failed. */
static int call_deque(PyObject *deque, int which, PyObject *argument) {
    static const char *const names[] = {"append", "appendleft", "pop", "popleft"};
    static PyCFunction methods[4];
    for (PyMethodDef *method = Py_TYPE(deque)->tp_methods; !methods[which]; method++)
        if (!strcmp(method->ml_name, names[which])) methods[which] = method->ml_meth;
    PyObject *result = methods[which](deque, argument);
    if (result) drop_reference(result);
    return !result;
}

/* Appends, taking the reference. Returns whether it has failed. */
static inline int give_to_list(PyObject *list, PyObject *item) {
    Py_ssize_t size = Py_SIZE(list);
    if (FJ_LIKELY(list_has_room(list))) {
        Py_SET_SIZE(list, size + 1);
        PyList_SET_ITEM(list, size, item);
        return 0;
    }
    int failed = PyList_Append(list, item);
    Py_DECREF(item);
    return failed;
}

intptr_t fj_append(Run *run, PyObject *list, const Part *part) {
    PyObject *item = box_parts(&part);
    return !item || give_to_list(list, item) ? leave_raising(run) : 0;
}

static intptr_t add_to_deque(PyObject *deque, const Part *part, int which) {
    Py_ssize_t size = Py_SIZE(deque);
    if (size == ((Deque *)deque)->bound) {
        PyObject *lost = size ? *deque_place(deque, which == APPEND ? 0 : size - 1) : NULL;
        if (lost && !is_inert(lost)) return LEAVE;
    }
    PyObject *item = fj_box_parts(&part);
    int failed = !item || call_deque(deque, which, item);
    Py_XDECREF(item);
    return failed ? leave_quietly() : 0;
}

intptr_t fj_append_right(Run *run, PyObject *deque, const Part *part) {
    (void)run;
    return add_to_deque(deque, part, APPEND);
}

intptr_t fj_append_left(Run *run, PyObject *deque, const Part *part) {
    (void)run;
    return add_to_deque(deque, part, APPEND_LEFT);
}

/* Of a deque, the index is that of one end. */
intptr_t fj_drop_item(Run *run, PyObject *sequence, const Part *part) {
    Py_ssize_t index = part->integer, last = Py_SIZE(sequence) - 1;
    if (!is_within(sequence, index)) return LEAVE;
    if (!PyList_Check(sequence)) {
        intptr_t item = index && index != last ? LEAVE : fj_get_item(run, sequence, part);
        if (item == LEAVE || !is_inert((PyObject *)item)) return LEAVE;
        return call_deque(sequence, index ? POP : POP_LEFT, NULL) ? leave_quietly() : 0;
    }
    PyObject *item = PyList_GET_ITEM(sequence, index);
    if (!is_inert(item)) return LEAVE;
    PyObject **place = PySequence_Fast_ITEMS(sequence) + index;
    if (index < last) memmove(place, place + 1, (size_t)(last - index) * sizeof item);
    Py_SET_SIZE(sequence, last);
    drop_reference(item);
    return 0;
}

/* The parts are whether to count the equal items, and the item. An absent one is found at the end.
 */
intptr_t fj_find(Run *run, PyObject *sequence, const Part *parts) {
    (void)run;
    int64_t counts = parts->integer, count = 0;
    for (Py_ssize_t k = 0; k < Py_SIZE(sequence); k++) {
        const Part *wanted = parts + 1;
        int equal = fj_equal_parts(&wanted, *item_place(sequence, k));
        if (equal == LEAVE || (equal && !counts)) return equal == LEAVE ? LEAVE : k;
        count += equal;
    }
    return counts ? count : Py_SIZE(sequence);
}

/* Slices of any sequence. The parts begin with their bounds. */

enum { START, STOP, STEP, NEW_ITEMS };

static PyObject *new_slice(const Part *parts) {
    PyObject *bounds[3], *slice = NULL;
    int64_t ends[] = {parts[STEP].integer > 0 ? 0 : INT64_MAX,
                      parts[STEP].integer > 0 ? INT64_MAX : INT64_MIN, 1};
    for (int k = START; k <= STEP; k++)
        bounds[k] = parts[k].integer == ends[k] ? Py_NewRef(Py_None)
                                                : PyLong_FromLongLong(parts[k].integer);
    if (bounds[START] && bounds[STOP] && bounds[STEP])
        slice = PySlice_New(bounds[START], bounds[STOP], bounds[STEP]);
    for (int k = START; k <= STEP; k++) Py_XDECREF(bounds[k]);
    return slice;
}

/* As `PySlice_AdjustIndices`, which always divides. */
static inline Py_ssize_t clamp(Py_ssize_t size, Py_ssize_t *start, Py_ssize_t *stop,
                               Py_ssize_t step) {
    if (step != 1 && step != -1) return PySlice_AdjustIndices(size, start, stop, step);
    Py_ssize_t low = -(step < 0), high = size + low;
    *start = *start < 0 ? Py_MAX(*start + size, low) : Py_MIN(*start, high);
    *stop = *stop < 0 ? Py_MAX(*stop + size, low) : Py_MIN(*stop, high);
    return Py_MAX((*stop - *start) * step, 0);
}

static inline int has_step(const Part *parts) {
    return parts[STEP].integer && parts[STEP].integer != INT64_MIN;
}

intptr_t fj_get_slice(Run *run, PyObject *sequence, const Part *parts) {
    (void)run;
    int is_list = PyList_Check(sequence);
    if (!has_step(parts)) return LEAVE;
    if (!is_list && !PyTuple_CheckExact(sequence)) {
        PyObject *slice = new_slice(parts),
                 *made = slice ? PyObject_GetItem(sequence, slice) : NULL;
        Py_XDECREF(slice);
        return made ? (intptr_t)made : leave_quietly();
    }
    Py_ssize_t start = parts[START].integer, stop = parts[STOP].integer, step = parts[STEP].integer;
    Py_ssize_t size = Py_SIZE(sequence), count = clamp(size, &start, &stop, step);
    if (!is_list && count == size && step == 1) return (intptr_t)Py_NewRef(sequence);
    PyObject *spare = is_list ? fj_take_list(count) : NULL;
    PyObject *made = spare ? spare : is_list ? PyList_New(count) : PyTuple_New(count);
    if (made && Py_SIZE(sequence) != size) Py_CLEAR(made); /* by a collection */
    if (!made) return leave_quietly();
    PyObject **from = PySequence_Fast_ITEMS(sequence), **to = PySequence_Fast_ITEMS(made);
    for (Py_ssize_t k = 0; k < count; k++) to[k] = Py_NewRef(from[start + k * step]);
    if (spare) PyObject_GC_Track(spare);
    return (intptr_t)made;
}

/* With None for the new items, it deletes. Those for a list are a list or a tuple. */
intptr_t fj_set_slice(Run *run, PyObject *sequence, const Part *parts) {
    (void)run;
    PyObject *items = parts[NEW_ITEMS].object == Py_None ? NULL : parts[NEW_ITEMS].object;
    if (!has_step(parts)) return LEAVE;
    if (PyList_Check(sequence)) {
        Py_ssize_t start = parts[START].integer, stop = parts[STOP].integer,
                   step = parts[STEP].integer;
        Py_ssize_t count = clamp(Py_SIZE(sequence), &start, &stop, step);
        PyObject **to = PySequence_Fast_ITEMS(sequence);
        Py_ssize_t atoms = 0;
        while (atoms < count && is_atom(to[start + atoms * step])) atoms++;
        if (atoms < count && !fj_can_drop(to + start, count, step)) return LEAVE;
        if (items && items != sequence && Py_SIZE(items) == count) {
            PyObject **from = PySequence_Fast_ITEMS(items);
            for (Py_ssize_t k = 0; k < count; k++)
                Py_SETREF(to[start + k * step], Py_NewRef(from[k]));
            return 0;
        }
        if (step == 1) return PyList_SetSlice(sequence, start, stop, items) ? leave_quietly() : 0;
    }
    PyObject *slice = new_slice(parts);
    int failed = !slice || (items ? PyObject_SetItem(sequence, slice, items)
                                  : PyObject_DelItem(sequence, slice));
    Py_XDECREF(slice);
    return failed ? leave_quietly() : 0;
}

/* Order. Most heaps hold numbers, or tuples that begin with a time or a distance. */

typedef struct {
    int in_tuple, of_text;
    PyTypeObject *real; /* the class of floats that is expected: Python's or NumPy's */
} Shape;

static inline Shape shape_of_key(PyObject *key) {
    int in_tuple = PyTuple_CheckExact(key) && Py_SIZE(key);
    PyTypeObject *cls = Py_TYPE(in_tuple ? PyTuple_GET_ITEM(key, 0) : key);
    return (Shape){in_tuple, cls == &PyUnicode_Type, is_double(cls) ? cls : &PyFloat_Type};
}

/* Calls the function with the commonest shape as a constant, for which it is then compiled. */
#define BY_SHAPE(function, shape, ...)                                                             \
    ((shape).in_tuple && !(shape).of_text ? function(__VA_ARGS__, (Shape){1, 0, (shape).real})     \
                                          : function(__VA_ARGS__, shape))

/* The first six letters, as digits. It stops after one that is too large for that. */
static inline double number_of_text(PyObject *text) {
    int64_t number = 0;
    for (Py_ssize_t k = 0; k < 6 && k < PyUnicode_GET_LENGTH(text); k++) {
        int64_t digit = Py_MIN(PyUnicode_READ_CHAR(text, k), 254) + 1;
        number |= digit << 8 * (5 - k);
        if (digit == 255) break;
    }
    return (double)number;
}

/* Keys of one shape whose numbers differ are in the order of those. Any other has NaN. */
ALWAYS_INLINE double leading_number(PyObject *item, Shape shape) {
    int64_t integer;
    if (shape.in_tuple) {
        if (FJ_UNLIKELY(!PyTuple_CheckExact(item) || !Py_SIZE(item))) return NAN;
        item = PyTuple_GET_ITEM(item, 0);
    }
    if (shape.of_text) return PyUnicode_CheckExact(item) ? number_of_text(item) : NAN;
    if (FJ_LIKELY(Py_IS_TYPE(item, shape.real))) return *(double *)scalar_value(item);
    if (is_short_int(item, &integer)) return (double)integer;
    return is_double(Py_TYPE(item)) ? *(double *)scalar_value(item) : NAN;
}

typedef struct {
    double number; /* the leading one */
    PyObject *key;
} Ranked;

ALWAYS_INLINE Ranked ranked(PyObject *key, Shape shape) {
    return (Ranked){leading_number(key, shape), key};
}

static inline int is_less(Ranked a, Ranked b) {
    int decides = islessgreater(a.number, b.number);
    return FJ_LIKELY(decides) ? isless(a.number, b.number) : fj_is_less(a.key, b.key, 0);
}

/* Heaps. Items move as in `heapq`, since the list shows it. They go back before leaving. */

/* An item rises by up to two levels with no branch, as no processor could predict how far. Gives
 * whether it may rise further. Ties, and items with no number, are left to the caller's loop. */
ALWAYS_INLINE int rise_twice(PyObject **heap, size_t *hole, size_t top, double own, Shape shape) {
    size_t place = *hole + 1; /* counting from 1, where a parent's is half */
    if (place / 2 <= top + 1) return 1;
    double parent = leading_number(heap[place / 2 - 1], shape);
    double grandparent = leading_number(heap[place / 4 - 1], shape);
    if (FJ_UNLIKELY(!islessgreater(own, parent) || !islessgreater(own, grandparent))) return 1;
    int once = isless(own, parent), twice = once & isless(own, grandparent);
    heap[place - 1] = heap[place / 2 - 1];
    heap[place / 2 - 1] = heap[(place / 2 >> twice) - 1];
    *hole = (place >> (once + twice)) - 1;
    return twice;
}

/* Puts an item in place of the one at `top`, in a heap of this size. */
ALWAYS_INLINE int sift_among(PyObject **heap, size_t size, size_t top, PyObject *item,
                             Shape shape) {
    PyObject *first = heap[top];
    size_t hole = top, child = 2 * top + 1;
    int less = 0;
    for (; child + 1 < size; hole = child, child = 2 * child + 1) {
        Ranked left = ranked(heap[child], shape), right = ranked(heap[child + 1], shape);
        if ((less = is_less(left, right)) == LEAVE) break;
        heap[hole] = heap[child += !less];
    }
    if (child + 1 == size) heap[hole] = heap[child], hole = child;
    Ranked own = ranked(item, shape);
    int may_rise = less == LEAVE || rise_twice(heap, &hole, top, own.number, shape);
    for (; may_rise && hole > top; hole = (hole - 1) / 2) {
        if (less != LEAVE && !(less = is_less(own, ranked(heap[(hole - 1) / 2], shape)))) break;
        heap[hole] = heap[(hole - 1) / 2];
    }
    heap[hole] = less == LEAVE ? first : item;
    return less == LEAVE ? LEAVE : 0;
}

static int sift(PyObject **heap, size_t size, size_t top, PyObject *item) {
    Shape shape = shape_of_key(item);
    return BY_SHAPE(sift_among, shape, heap, size, top, item);
}

/* Of the last item. */
ALWAYS_INLINE int rise_among(PyObject **heap, size_t last, Shape shape) {
    Ranked own = ranked(heap[last], shape);
    size_t hole = last;
    int rises = rise_twice(heap, &hole, 0, own.number, shape);
    for (; rises && hole; hole = (hole - 1) / 2) {
        if ((rises = is_less(own, ranked(heap[(hole - 1) / 2], shape))) != 1) break;
        heap[hole] = heap[(hole - 1) / 2];
    }
    heap[hole] = own.key;
    for (size_t at = last; rises == LEAVE && at > hole; at = (at - 1) / 2) {
        PyObject *lowered = heap[at];
        heap[at] = heap[hole], heap[hole] = lowered;
    }
    return rises == LEAVE ? LEAVE : 0;
}

intptr_t fj_heap_push(Run *run, PyObject *list, const Part *part) {
    (void)run;
    PyObject *item = box_parts(&part);
    if (!item || give_to_list(list, item)) return leave_quietly();
    PyObject **heap = PySequence_Fast_ITEMS(list);
    size_t last = (size_t)Py_SIZE(list) - 1;
    Shape shape = shape_of_key(item);
    if (!BY_SHAPE(rise_among, shape, heap, last)) return 0;
    Py_SET_SIZE(list, (Py_ssize_t)last);
    Py_DECREF(item);
    return LEAVE;
}

intptr_t fj_heap_pop(Run *run, PyObject *list, const Part *unused) {
    (void)run, (void)unused;
    Py_ssize_t last = Py_SIZE(list) - 1;
    if (last < 0) return LEAVE;
    PyObject **heap = PySequence_Fast_ITEMS(list), *first = heap[0];
    int has_atoms = is_tuple_of_atoms(first, LONGEST_SPARE_TUPLE);
    if (!(has_atoms || is_inert(first)) || (last && sift(heap, last, 0, heap[last]))) return LEAVE;
    Py_SET_SIZE(list, last);
    has_atoms ? fj_drop_atoms(first) : fj_drop(first);
    return 0;
}

intptr_t fj_heap_replace(Run *run, PyObject *list, const Part *part) {
    (void)run;
    PyObject **heap = PySequence_Fast_ITEMS(list), *first = Py_SIZE(list) ? heap[0] : NULL;
    PyObject *item = first && fj_is_inert(first) ? fj_box_parts(&part) : NULL;
    if (!item) return leave_quietly();
    int status = sift(heap, Py_SIZE(list), 0, item);
    fj_drop(status ? item : first);
    return status;
}

intptr_t fj_heapify(Run *run, PyObject *list, const Part *unused) {
    (void)run, (void)unused;
    Py_ssize_t size = Py_SIZE(list);
    if (size < 2) return 0;
    size_t bytes = (size_t)size * sizeof list;
    PyObject **heap = PyMem_Malloc(bytes);
    if (!heap) return LEAVE;
    memcpy(heap, PySequence_Fast_ITEMS(list), bytes);
    int status = 0;
    for (Py_ssize_t top = size / 2; !status && top--;) status = sift(heap, size, top, heap[top]);
    if (!status) memcpy(PySequence_Fast_ITEMS(list), heap, bytes);
    PyMem_Free(heap);
    return status;
}

/* Sorted lists */

enum { TO_THE_RIGHT, LOW, HIGH, SOUGHT };

intptr_t fj_bisect(Run *run, PyObject *list, const Part *parts) {
    (void)run;
    Py_ssize_t low = parts[LOW].integer, high = parts[HIGH].integer;
    const Part *sought = parts + SOUGHT;
    PyObject *item = low < 0 || high < 0 || high > Py_SIZE(list) ? NULL : fj_box_parts(&sought);
    if (!item) return leave_quietly();
    int is_right = parts[TO_THE_RIGHT].integer != 0, less = 0;
    Shape shape = shape_of_key(item);
    Ranked own = ranked(item, shape);
    while (low < high && less != LEAVE) {
        Py_ssize_t middle = (low + high) / 2;
        Ranked entry = ranked(PyList_GET_ITEM(list, middle), shape);
        less = is_right ? is_less(own, entry) : is_less(entry, own);
        if (less == is_right) high = middle;
        else low = middle + 1;
    }
    fj_drop(item);
    return less == LEAVE ? LEAVE : low;
}

typedef struct {
    double number; /* see `leading_number` */
    PyObject *key, *item;
} Keyed;

static inline int precedes(const Keyed *a, const Keyed *b, int backwards) {
    if (FJ_LIKELY(islessgreater(a->number, b->number)))
        return isless(a->number, b->number) != backwards;
    if (a->key == b->key && PyUnicode_CheckExact(a->key)) return 0;
    return backwards ? fj_is_less(b->key, a->key, 1) : fj_is_less(a->key, b->key, 1);
}

/* Any stable sort gives Python's order, where the keys have one. */
static int merge_sort(Keyed *pairs, Keyed *spare, Py_ssize_t count, int backwards) {
    Py_ssize_t half = count / 2, left = 0, right = half;
    if (!half) return 0;
    if (merge_sort(pairs, spare, half, backwards) ||
        merge_sort(pairs + half, spare, count - half, backwards))
        return LEAVE;
    int overlaps = precedes(&pairs[half], &pairs[half - 1], backwards);
    if (overlaps != 1) return overlaps;
    memcpy(spare, pairs, (size_t)half * sizeof *pairs);
    for (Keyed *out = pairs; left < half; out++) {
        int overtakes = right < count ? precedes(&pairs[right], &spare[left], backwards) : 0;
        if (overtakes == LEAVE) return LEAVE;
        *out = *(overtakes ? &pairs[right] : &spare[left]);
        right += overtakes, left += !overtakes;
    }
    return 0;
}

/* The parts are the list of the keys, and whether to sort in reverse. */
intptr_t fj_sort_by(Run *run, PyObject *list, const Part *parts) {
    (void)run;
    Py_ssize_t size = Py_SIZE(list);
    Keyed *pairs = Py_SIZE(parts->object) == size ? PyMem_New(Keyed, size + size / 2 + 1) : NULL;
    if (!pairs) return LEAVE;
    PyObject **keys = PySequence_Fast_ITEMS(parts->object);
    for (Py_ssize_t k = 0; k < size; k++) {
        double number = leading_number(keys[k], shape_of_key(keys[0]));
        pairs[k] = (Keyed){number, keys[k], PyList_GET_ITEM(list, k)};
    }
    int status = merge_sort(pairs, pairs + size, size, parts[1].integer != 0);
    for (Py_ssize_t k = 0; !status && k < size; k++) PyList_SET_ITEM(list, k, pairs[k].item);
    PyMem_Free(pairs);
    return status;
}

/* `np.array` of numbers that all have the result's dtype. NumPy would go over them twice. */
static int array_of_items(Run *run, const Site *site, const int64_t *words, PyObject *list) {
    if (!Py_SIZE(list)) return DECLINED;
    PyArray_Descr *dtype = (PyArray_Descr *)site->results->detail;
    npy_intp count = Py_SIZE(list), size = PyDataType_ELSIZE(dtype);
    const Item numpy = {NUMPY_SCALAR, .detail = (PyObject *)dtype};
    const Item python = {dtype->type_num == NPY_FLOAT64 ? PYTHON_FLOAT
                         : dtype->type_num == NPY_INT64 ? PYTHON_INT
                                                        : NUMPY_SCALAR,
                         .detail = (PyObject *)dtype};
    PyObject *array = PyArray_Empty(1, &count, (PyArray_Descr *)Py_NewRef(dtype), 0);
    for (npy_intp k = 0; array && k < count; k++) {
        PyObject *item = PySequence_Fast_ITEMS(list)[k];
        const Item *type = Py_IS_TYPE(item, dtype->typeobj) ? &numpy : &python;
        int64_t cell[2];
        if (!fj_has_type(item, type, NULL) || fj_fill_cell(item, type, cell) < 0) {
            Py_DECREF(array);
            return DECLINED;
        }
        char *element = PyArray_BYTES((PyArrayObject *)array) + k * size;
        if (size == 8) memcpy(element, cell, 8);
        else memcpy(element, cell, (size_t)size);
    }
    return fj_finish_extern(run, site, words, array);
}

int fj_list_to_array(Run *run, const Site *site, const int64_t *words) {
    hold_gil(run);
    PyObject *list = fj_object(site, words, 0);
    if (!PyList_CheckExact(list)) return DECLINED;
    if (!(list = steady_sequence(list))) return fj_stop_with_error(run);
    int status = array_of_items(run, site, words, list);
    Py_DECREF(list);
    return status;
}
