/* Dicts, sets, their iterators, and the fields of instances. See `heap.h`.
 *
 * Tables are searched here, and not by the C API, so that a key need not be boxed, and so that a
 * stored key with an `__eq__` of its own is noticed before that would run.
 */
#define Py_BUILD_CORE_MODULE
#include "heap.h"

#include <structmember.h>

/* Keys. Most are integers or tuples of them, and have the classes of the stored ones. */

static inline int is_integer(const Part *part) {
    return part->cls == &PyLong_Type || part->cls == &PyInt64ArrType_Type;
}

static inline Py_hash_t hash_of_object(PyObject *key) {
    if (PyUnicode_CheckExact(key) && known_text_hash(key) != -1) return known_text_hash(key);
    if (Py_TYPE(key)->tp_hash == PyBaseObject_Type.tp_hash) return hash_of_address(key);
    if (PyTuple_CheckExact(key)) {
        uint64_t sum = TUPLE_HASH_SEED;
        int64_t k = 0, value;
        for (; k < Py_SIZE(key) && is_short_int(PyTuple_GET_ITEM(key, k), &value); k++)
            sum = add_to_tuple_hash(sum, hash_of_integer(value));
        if (k == Py_SIZE(key)) return finish_tuple_hash(sum, k);
    }
    const Part *part = &(Part){.object = key};
    return fj_hash_parts(&part);
}

static inline int are_same_integers(PyObject *a, PyObject *b) {
    if (!PyTuple_CheckExact(a) || !PyTuple_CheckExact(b) || Py_SIZE(a) != Py_SIZE(b)) return 0;
    for (int64_t k = 0, x, y; k < Py_SIZE(a); k++)
        if (!is_short_int(PyTuple_GET_ITEM(a, k), &x) ||
            !is_short_int(PyTuple_GET_ITEM(b, k), &y) || x != y)
            return 0;
    return 1;
}

/* `rest` is set to what follows the key's parts. */
ALWAYS_INLINE Py_hash_t hash_of_key(const Part *key, const Part **rest) {
    if (is_integer(key)) return *rest = key + 1, hash_of_integer(key->integer);
    if (!key->cls) return *rest = key + 1, hash_of_object(key->object);
    if (key->cls == &PyTuple_Type) {
        uint64_t sum = TUPLE_HASH_SEED;
        const Part *part = key + 1, *end = part + key->integer;
        for (; part < end && is_integer(part); part++)
            sum = add_to_tuple_hash(sum, hash_of_integer(part->integer));
        if (part == end) return *rest = end, finish_tuple_hash(sum, key->integer);
    }
    *rest = key;
    return fj_hash_parts(rest);
}

static inline int is_surely(const Part *part, PyObject *stored) {
    int64_t value;
    if (!Py_IS_TYPE(stored, part->cls)) return !part->cls && part->object == stored;
    if (part->cls == &PyLong_Type) return read_short_int(stored, &value) && value == part->integer;
    return is_integer(part) && *(int64_t *)scalar_value(stored) == part->integer;
}

ALWAYS_INLINE int is_key(const Part *key, PyObject *stored) {
    if (!key->cls) {
        PyObject *own = key->object;
        if (own == stored || are_same_integers(own, stored)) return 1;
        if (PyUnicode_CheckExact(own) && PyUnicode_CheckExact(stored))
            return is_same_text(own, stored);
    } else if (key->cls != &PyTuple_Type) {
        if (is_surely(key, stored)) return 1;
    } else if (PyTuple_CheckExact(stored) && Py_SIZE(stored) == key->integer) {
        int64_t k = 0;
        while (k < key->integer && is_surely(key + 1 + k, PyTuple_GET_ITEM(stored, k))) k++;
        if (k == key->integer) return 1;
    }
    const Part *parts = key;
    return fj_equal_parts(&parts, stored);
}

/* A collection could run a finaliser that changes the table which has just been searched. */
static PyObject *box_key(const Part *key) {
    if (key->cls != &PyTuple_Type) return box_parts(&key);
    int was_collecting = PyGC_Disable();
    PyObject *boxed = fj_box_parts(&key);
    if (was_collecting) PyGC_Enable();
    return boxed;
}

/* Dicts */

typedef struct {
    Py_hash_t hash;
    PyObject *key, **value; /* NULL if the key is absent */
    const Part *rest;       /* what follows the key's parts */
} Entry;

ALWAYS_INLINE int find_entry(PyDictObject *dict, const Part *key, Entry *entry) {
    entry->key = NULL, entry->value = NULL;
    if ((entry->hash = hash_of_key(key, &entry->rest)) == LEAVE) return LEAVE;
    size_t mask = dict_mask(dict), perturb = (size_t)entry->hash;
    for (size_t at = perturb & mask;; at = next_probe(at, &perturb, mask)) {
        Py_ssize_t index = dict_index_at(dict, at);
        if (index == DKIX_EMPTY) return 0;
        if (index < 0) continue;
        DictEntry stored = dict_entry(dict, index);
        int equal = stored.hash == entry->hash ? is_key(key, stored.key) : 0;
        if (equal == 1 && *stored.value) entry->key = stored.key, entry->value = stored.value;
        if (equal) return equal == LEAVE ? LEAVE : 0;
    }
}

static inline int is_namespace(PyObject *object) {
    PyDictObject *dict = (PyDictObject *)object;
    if (dict_shares_keys(dict)) return 1;
    if (!dict_has_only_texts(dict) || !dict_entry_count(dict)) return 0;
    PyObject *first = dict_entry(dict, 0).key;
    return first && PyUnicode_GET_LENGTH(first) == 8 &&
           !memcmp(PyUnicode_DATA(first), "__name__", 8);
}

int fj_is_namespace(PyObject *dict) { return is_namespace(dict); }

ALWAYS_INLINE int find_item(PyObject *dict, const Part *key, Entry *entry) {
    if (!key->cls && is_namespace(dict)) return LEAVE;
    /* The compiler makes a search for each kind of key. */
    if (key->cls == &PyLong_Type) return find_entry((PyDictObject *)dict, key, entry);
    if (!key->cls) return find_entry((PyDictObject *)dict, key, entry);
    return find_entry((PyDictObject *)dict, key, entry);
}

static intptr_t store_entry(PyObject *dict, const Part *key, const Entry *entry, const Part *new) {
    if (entry->value) {
        /* CPython watches only modules' dicts, and a number makes no difference to the collector.
         */
        if (new->cls) return replace_item(entry->value, *new);
        if (!fj_is_inert(*entry->value)) return LEAVE;
    }
    PyObject *boxed = entry->key ? Py_NewRef(entry->key) : box_key(key);
    PyObject *value = boxed ? box_parts(&new) : NULL;
    int is_listed = !entry->key && PyODict_CheckExact(dict);
    int failed = !value || (is_listed ? PyODict_SetItem(dict, boxed, value)
                                      : dict_set_hashed(dict, boxed, value, entry->hash)) < 0;
    Py_XDECREF(boxed);
    Py_XDECREF(value);
    return failed ? leave_quietly() : 0;
}

intptr_t fj_look_up(Run *run, PyObject *dict, const Part *key) {
    (void)run;
    Entry entry;
    return find_item(dict, key, &entry) ? LEAVE : entry.value ? (intptr_t)*entry.value : 0;
}

intptr_t fj_set_entry(Run *run, PyObject *dict, const Part *key) {
    (void)run;
    Entry entry;
    return find_item(dict, key, &entry) ? LEAVE : store_entry(dict, key, &entry, entry.rest);
}

/* Sets */

/* The key's entry, or the unused one that ends its search. NULL is for leaving. */
ALWAYS_INLINE setentry *find_member(PySetObject *set, const Part *key, Py_hash_t *hash) {
    const Part *rest;
    if ((*hash = hash_of_key(key, &rest)) == LEAVE) return NULL;
    size_t mask = (size_t)set->mask, perturb = (size_t)*hash;
    for (size_t at = perturb & mask;; at = next_probe(at, &perturb, mask)) {
        setentry *entry = &set->table[at];
        setentry *last = entry + (at + LINEAR_PROBES <= mask ? LINEAR_PROBES : 0);
        for (; entry <= last; entry++) {
            if (!entry->key) return entry;
            int equal = entry->hash == *hash ? is_key(key, entry->key) : 0;
            if (equal) return equal == LEAVE ? NULL : entry;
        }
    }
}

intptr_t fj_add_key(Run *run, PyObject *object, const Part *key) {
    (void)run;
    PySetObject *set = (PySetObject *)object;
    Py_hash_t hash;
    setentry *entry = find_member(set, key, &hash);
    if (!entry || entry->key) return entry ? 0 : LEAVE;
    PyObject *boxed = box_key(key);
    if (!boxed) return leave_quietly();
    if (set_has_room(set)) {
        *entry = (setentry){.key = boxed, .hash = hash};
        set->fill++, set->used++;
        return 0;
    }
    int failed = PySet_Add(object, boxed);
    Py_DECREF(boxed);
    return failed ? leave_quietly() : 0;
}

/* Either */

intptr_t fj_has_key(Run *run, PyObject *table, const Part *key) {
    if (PyDict_Check(table)) {
        intptr_t found = fj_look_up(run, table, key);
        return found == LEAVE ? LEAVE : found != 0;
    }
    Py_hash_t hash;
    setentry *entry = find_member((PySetObject *)table, key, &hash);
    return entry ? entry->key != NULL : LEAVE;
}

/* Finds an entry that is to go. */
static int find_inert(PyObject *table, const Part *key, Entry *entry) {
    if (PyDict_Check(table)) {
        if (find_item(table, key, entry) || (entry->key && !fj_is_inert(*entry->value)))
            return LEAVE;
    } else {
        setentry *member = find_member((PySetObject *)table, key, &entry->hash);
        if (!member) return LEAVE;
        entry->key = member->key, entry->value = NULL;
    }
    return entry->key && !fj_is_inert(entry->key) ? LEAVE : 0;
}

int fj_can_replace(PyObject *key, PyObject *table) {
    Entry entry;
    return !find_inert(table, &(Part){.object = key}, &entry);
}

intptr_t fj_drop_key(Run *run, PyObject *table, const Part *key) {
    (void)run;
    Entry entry;
    if (find_inert(table, key, &entry)) return LEAVE;
    if (!entry.key) return 0;
    Py_INCREF(entry.key);
    int status = !entry.value                ? PySet_Discard(table, entry.key)
                 : PyODict_CheckExact(table) ? PyODict_DelItem(table, entry.key)
                                             : PyDict_DelItem(table, entry.key);
    fj_drop(entry.key);
    return status < 0 ? leave_quietly() : 0;
}

/* Whether each member of the one is in the other or, as `wanted` says, is not. */
static intptr_t are_members(PySetObject *set, PyObject *other, int wanted) {
    for (setentry *entry = set->table; entry <= set->table + set->mask; entry++) {
        if (!is_member(entry)) continue;
        intptr_t found = fj_has_key(NULL, other, &(Part){.object = entry->key});
        if (found != wanted) return found == LEAVE ? LEAVE : 0;
    }
    return 1;
}

/* The parts are as for `fj_compare`. An operator after Py_GE asks whether the sets are disjoint. */
intptr_t fj_compare_sets(Run *run, PyObject *first, const Part *parts) {
    (void)run;
    int64_t operator = parts[1].integer;
    Py_ssize_t lead = PySet_GET_SIZE(first) - PySet_GET_SIZE(parts->object);
    int is_swapped = operator > Py_GE ? lead > 0 : operator >= Py_GT;
    PySetObject *smaller = (PySetObject *)(is_swapped ? parts->object : first);
    PyObject *larger = is_swapped ? first : parts->object;
    if (operator > Py_GE) return are_members(smaller, larger, 0);
    const int sizes_allow[] = {[Py_LT] = lead < 0, [Py_LE] = lead <= 0, [Py_EQ] = !lead,
                               [Py_NE] = !lead,    [Py_GT] = lead > 0,  [Py_GE] = lead >= 0};
    intptr_t holds = sizes_allow[operator] ? are_members(smaller, larger, 1) : 0;
    return holds != LEAVE && operator == Py_NE ? !holds : holds;
}

static int knows_ordered_dicts; /* whether `cpython.h` has their layout right */

/* It follows a pointer only once all around it is as expected. The keys are two bools. */
static int has_known_layout(PyObject *table, PyObject *iterator) {
    OrderedDict *ordered = (OrderedDict *)table;
    OrderedIterator *begun = (OrderedIterator *)iterator;
    return (size_t)PyODict_Type.tp_basicsize >= sizeof *ordered &&
           PyODictIter_Type.tp_basicsize == sizeof *begun && begun->table == ordered &&
           begun->size == 2 && begun->changes == 2 && begun->next_key == Py_False &&
           !begun->pair && ordered->changes == 2 && ordered->known_keys == ordered->table.ma_keys &&
           ordered->first && ordered->last && ordered->first->key == Py_False &&
           ordered->last->key == Py_True;
}

int fj_tables_initialise(void) {
    PyObject *table = PyODict_New();
    int failed = !table || PyODict_SetItem(table, Py_False, Py_None) < 0 ||
                 PyODict_SetItem(table, Py_True, Py_None) < 0;
    PyObject *iterator = failed ? NULL : PyObject_GetIter(table);
    knows_ordered_dicts = iterator && has_known_layout(table, iterator);
    Py_XDECREF(table);
    Py_XDECREF(iterator);
    return iterator ? 0 : -1;
}

/* An `OrderedDict` looks its listed keys up. Gives the key or its value, or NULL for leaving. */
static PyObject *listed_item(PyObject *table, PyObject *key, int64_t wants_value) {
    Entry entry;
    if (find_item(table, &(Part){.object = key}, &entry) || !entry.value) return NULL;
    return wants_value ? *entry.value : key;
}

/* The item that `popitem` or `set.pop` would take. The parts say whether to give its value, and for
 * an `OrderedDict` whether it is the last. */
intptr_t fj_peek_end(Run *run, PyObject *table, const Part *wants_value) {
    (void)run;
    PyObject *found = NULL;
    if (PyODict_CheckExact(table)) {
        OrderedDict *ordered = (OrderedDict *)table;
        if (!knows_ordered_dicts || !ordered->first) return LEAVE;
        PyObject *key = (wants_value[1].integer ? ordered->last : ordered->first)->key;
        found = listed_item(table, key, wants_value->integer);
    } else if (PyDict_Check(table)) {
        PyDictObject *dict = (PyDictObject *)table;
        for (Py_ssize_t k = is_namespace(table) ? 0 : dict_entry_count(dict); !found && k--;) {
            DictEntry entry = dict_entry(dict, k);
            if (*entry.value) found = wants_value->integer ? *entry.value : entry.key;
        }
    } else {
        PySetObject *set = (PySetObject *)table;
        for (size_t at = (size_t)set->finger; !found && set->used; at++)
            if (is_member(&set->table[at & (size_t)set->mask]))
                found = set->table[at & (size_t)set->mask].key;
    }
    return found && fj_is_inert(found) ? (intptr_t)found : LEAVE;
}

/* Iterators */

/* The parts are a pair: a table or a deque, and whether to give its keys, its values or its items.
 */
intptr_t fj_iterate(Run *run, PyObject *unused, const Part *parts) {
    (void)unused;
    static PyObject *methods_by_class[2][3];
    static const char *const names[] = {NULL, "values", "items"};
    PyObject *table = parts[1].object;
    int64_t which = parts[2].integer;
    PyTypeObject *cls = PyODict_CheckExact(table) ? &PyODict_Type : &PyDict_Type;
    PyObject **methods = methods_by_class[cls == &PyODict_Type];
    if (which && !methods[which])
        methods[which] = PyObject_GetAttrString((PyObject *)cls, names[which]);
    PyObject *view = !which           ? Py_NewRef(table)
                     : methods[which] ? PyObject_CallOneArg(methods[which], table)
                                      : NULL;
    PyObject *iterator = view ? PyObject_GetIter(view) : NULL;
    Py_XDECREF(view);
    return iterator ? (intptr_t)iterator : leave_raising(run);
}

intptr_t fj_peek_deque(Run *run, PyObject *object, const Part *unused) {
    (void)run, (void)unused;
    DequeIterator *iterator = (DequeIterator *)object;
    if (iterator->changes != iterator->deque->changes) return LEAVE;
    return iterator->left ? (intptr_t)iterator->block->items[iterator->index] : 0;
}

static intptr_t peek_in_order(OrderedIterator *iterator, int64_t wants_value) {
    PyObject *table = (PyObject *)iterator->table, *pair = iterator->pair;
    if (!table || !iterator->next_key) return 0;
    if (iterator->changes != iterator->table->changes || iterator->size != PyDict_GET_SIZE(table))
        return LEAVE;
    if (pair && !fj_can_drop(PySequence_Fast_ITEMS(pair), 2, 1)) return LEAVE; /* as below */
    PyObject *found = listed_item(table, iterator->next_key, wants_value);
    return found ? (intptr_t)found : LEAVE;
}

intptr_t fj_peek(Run *run, PyObject *object, const Part *wants_value) {
    (void)run;
    if (Py_IS_TYPE(object, &PyODictIter_Type))
        return knows_ordered_dicts ? peek_in_order((OrderedIterator *)object, wants_value->integer)
                                   : LEAVE;
    TableIterator *iterator = (TableIterator *)object;
    Py_ssize_t position = iterator->position;
    if (!iterator->table) return 0;
    if (PyDict_Check(iterator->table)) {
        PyObject *key, *value;
        if (PyDict_GET_SIZE(iterator->table) != iterator->size || is_namespace(iterator->table))
            return LEAVE;
        /* It reuses the pair that it has given before, which may be the last to hold an object. */
        PyObject *pair = iterator->pair;
        if (pair && !fj_can_drop(PySequence_Fast_ITEMS(pair), 2, 1)) return LEAVE;
        if (!PyDict_Next(iterator->table, &position, &key, &value)) return 0;
        return iterator->left ? (intptr_t)(wants_value->integer ? value : key) : LEAVE;
    }
    PySetObject *set = (PySetObject *)iterator->table;
    if (set->used != iterator->size) return LEAVE;
    for (; position <= set->mask; position++)
        if (is_member(&set->table[position])) return (intptr_t)set->table[position].key;
    return 0;
}

intptr_t fj_advance(Run *run, PyObject *iterator, const Part *unused) {
    (void)run, (void)unused;
    Py_XDECREF(Py_TYPE(iterator)->tp_iternext(iterator));
    return PyErr_Occurred() ? leave_quietly() : 0;
}

/* Fields */

/* An offset that is negative says that the class's keys lacked the name when there were so many. */
static int64_t offset_among(PyTypeObject *cls, PyObject *name, int64_t known) {
    if (known > 0 || known == -1 - field_count(cls)) return known;
    for (Py_ssize_t k = 0; k < field_count(cls); k++) {
        PyObject *key = field_name(cls, k);
        if (key == name || !PyUnicode_Compare(key, name))
            return OFFSET_BIAS + FIRST_VALUE + k * (Py_ssize_t)sizeof key;
    }
    return -1 - field_count(cls);
}

/* Whether the instance keeps the field outside any dict. Then the place is NULL if it has none. */
static int find_field(PyObject *owner, const Part *parts, PyObject ***place) {
    PyTypeObject *cls = Py_TYPE(owner);
    int64_t *offset = parts[CELL].cell;
    char *base = (char *)owner;
    if (parts[IS_SLOT].integer) {
        PyObject *member = *offset ? NULL : _PyType_Lookup(cls, parts[NAME].object);
        if (member && Py_IS_TYPE(member, &PyMemberDescr_Type))
            *offset = OFFSET_BIAS + ((PyMemberDescrObject *)member)->d_member->offset;
    } else {
        if (!HAS_VALUES(cls)) return 0;
        intptr_t word = *(intptr_t *)(base + VALUES_WORD);
        if (field_count(cls) < 0 || !(word & VALUES_MASK)) return 0;
        *offset = offset_among(cls, parts[NAME].object, *offset);
        if (!VALUES_ARE_INLINE) base = (char *)word;
    }
    *place = *offset > 0 ? (PyObject **)(base + *offset - OFFSET_BIAS) : NULL;
    return 1;
}

/* Gives the instance's dict, borrowed, or NULL for leaving. */
static PyObject *find_in_dict(PyObject *owner, const Part *name, Entry *entry) {
    int was_collecting = PyGC_Disable(); /* as the graph may have borrowed references */
    PyObject *dict = PyObject_GenericGetDict(owner, NULL);
    if (was_collecting) PyGC_Enable();
    if (!dict) PyErr_Clear();
    Py_XDECREF(dict);
    return dict && !find_entry((PyDictObject *)dict, name, entry) ? dict : NULL;
}

intptr_t fj_count_attributes(Run *run, PyObject *owner, const Part *unused) {
    (void)run, (void)unused;
    PyObject *dict = PyObject_GenericGetDict(owner, NULL);
    Py_XDECREF(dict);
    return dict ? PyDict_GET_SIZE(dict) : leave_quietly();
}

NEVER_INLINE intptr_t read_elsewhere(PyObject *owner, int64_t *cell, PyObject *name,
                                     int64_t is_slot) {
    const Part parts[] = {{.cell = cell}, {.integer = is_slot}, {.object = name}};
    Entry entry;
    if (!find_field(owner, parts, &entry.value) && !find_in_dict(owner, parts + NAME, &entry))
        return LEAVE;
    return entry.value ? (intptr_t)*entry.value : 0;
}

intptr_t fj_read_field(PyObject *owner, int64_t *cell, PyObject *name, int64_t is_slot) {
    PyObject **place;
    if (!is_slot && find_in_own_dict(owner, name, &place)) return place ? (intptr_t)*place : 0;
    return read_elsewhere(owner, cell, name, is_slot);
}

intptr_t fj_set_field(Run *run, PyObject *owner, const Part *parts) {
    (void)run;
    Entry entry;
    const Part *new = parts + NEW_VALUE;
    if (!find_field(owner, parts, &entry.value)) {
        PyObject *dict = find_in_dict(owner, parts + NAME, &entry);
        return dict ? store_entry(dict, parts + NAME, &entry, new) : LEAVE;
    }
    if (entry.value && *entry.value) return fj_replace_item(entry.value, *new);
    PyObject *value = fj_box_parts(&new);
    if (value && entry.value && (parts[IS_SLOT].integer || !values_have_a_dict(owner))) {
        *entry.value = value;
        if (!parts[IS_SLOT].integer) note_new_field(entry.value, *parts[CELL].cell - OFFSET_BIAS);
        return 0;
    }
    int was_collecting = PyGC_Disable();
    int failed = !value || PyObject_GenericSetAttr(owner, parts[NAME].object, value) < 0;
    if (was_collecting) PyGC_Enable();
    Py_XDECREF(value);
    return failed ? leave_quietly() : 0;
}

NEVER_INLINE intptr_t write_elsewhere(PyObject *owner, int64_t *cell, PyObject *name,
                                      int64_t is_slot, PyTypeObject *cls, int64_t word) {
    /* As in `store_entry`. Nor does an object change a dict that the collector tracks. */
    PyObject **entry;
    if (!is_slot && find_in_own_dict(owner, name, &entry) && entry && *entry)
        if (cls || PyObject_GC_IsTracked((PyObject *)own_dict_of(owner)))
            return replace_item(entry, (Part){cls, .integer = word});
    Part parts[] = {{.cell = cell}, {.integer = is_slot}, {.object = name}, {cls, .integer = word}};
    return fj_set_field(NULL, owner, parts);
}

intptr_t fj_write_field(PyObject *owner, int64_t *cell, PyObject *name, int64_t is_slot,
                        PyTypeObject *cls, int64_t word) {
    intptr_t values = is_slot || *cell <= 0 ? 0 : *(intptr_t *)((char *)owner + VALUES_WORD);
    if (FJ_LIKELY(*cell > 0 && (is_slot || values & VALUES_MASK))) {
        char *base = is_slot || VALUES_ARE_INLINE ? (char *)owner : (char *)values;
        PyObject **place = (PyObject **)(base + *cell - OFFSET_BIAS);
        if (*place) return replace_item(place, (Part){cls, .integer = word});
    }
    return write_elsewhere(owner, cell, name, is_slot, cls, word);
}

intptr_t fj_write_item(PyObject *list, int64_t index, PyTypeObject *cls, int64_t word) {
    if ((size_t)index >= (size_t)Py_SIZE(list)) return LEAVE;
    return replace_item(PySequence_Fast_ITEMS(list) + index, (Part){cls, .integer = word});
}
