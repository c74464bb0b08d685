/* How CPython 3.11 to 3.15 lay out their objects. With `cpython_frames.h`, this is the one place
 * that tells the versions apart. Generated code has its offsets from here, through `fj_layouts`.
 *
 * The first part needs only public headers. A file that defines Py_BUILD_CORE_MODULE before its
 * includes also gets dicts and instances.
 */
#ifndef FRAMEJIT_CPYTHON_H
#define FRAMEJIT_CPYTHON_H

#include "cpython_threads.h"

#include <stddef.h>

#if PY_VERSION_HEX < 0x030B0000 || PY_VERSION_HEX >= 0x03100000
#error "framejit needs CPython 3.11 to 3.15"
#endif

#define SINCE(minor) (PY_MINOR_VERSION >= (minor))

/* Whether objects may be read and written in place, which takes a GIL. Where they may not, each
 * routine on a real object is the Python call that defines it. */
#define OBJECTS_IN_PLACE HAS_GIL

#if SINCE(12)
#define RECURSION_REMAINING(thread) ((thread)->py_recursion_remaining)
#else
#define RECURSION_REMAINING(thread) ((thread)->recursion_remaining)
#endif

/* Numbers, strings and tuples */

/* A float and each of NumPy's numbers keep their value right after the header. */
#define SCALAR_VALUE sizeof(PyObject)
#define FIRST_DIGIT sizeof(PyVarObject)
#define INTS_ARE_TAGGED SINCE(12)

static inline void *scalar_value(PyObject *scalar) { return (char *)scalar + SCALAR_VALUE; }

/* Whether an int has at most one digit, and so has been read. */
static inline int read_short_int(PyObject *number, int64_t *value) {
#if SINCE(12)
    if (!PyUnstable_Long_IsCompact((PyLongObject *)number)) return 0;
    *value = PyUnstable_Long_CompactValue((PyLongObject *)number);
#else
    if ((size_t)Py_SIZE(number) + 1 > 2) return 0;
    *value = Py_SIZE(number) * (int64_t)((PyLongObject *)number)->ob_digit[0];
#endif
    return 1;
}

/* Of an int that nothing else refers to. Gives whether the value has one digit, and is none of the
 * small ones of which CPython keeps a single object. Those reach 256, and 1024 from 3.15. */
static inline int write_short_int(PyObject *number, int64_t value) {
    uint64_t size = value < 0 ? -(uint64_t)value : (uint64_t)value;
    if (size >= PyLong_BASE || (value >= -5 && value <= (SINCE(15) ? 1024 : 256))) return 0;
#if SINCE(12)
    ((PyLongObject *)number)->long_value.lv_tag = value < 0 ? 10 : 8;
    ((PyLongObject *)number)->long_value.ob_digit[0] = (digit)size;
#else
    Py_SET_SIZE(number, value < 0 ? -1 : 1);
    ((PyLongObject *)number)->ob_digit[0] = (digit)size;
#endif
    return 1;
}

/* -1 if it has not been computed. */
static inline Py_hash_t known_text_hash(PyObject *text) { return ((PyASCIIObject *)text)->hash; }

static inline Py_hash_t hash_of_integer(int64_t value) {
    const uint64_t modulus = ((uint64_t)1 << 61) - 1;
    uint64_t size = value < 0 ? -(uint64_t)value : (uint64_t)value;
    if (size >= modulus) value = value < 0 ? -(int64_t)(size % modulus) : (int64_t)(size % modulus);
    return value - (value == -1);
}

/* That of `object`. */
static inline Py_hash_t hash_of_address(const PyObject *item) {
    return (Py_hash_t)((uint64_t)(uintptr_t)item >> 4 | (uint64_t)(uintptr_t)item << 60);
}

/* A tuple's hash is a round of xxHash for each item. */
#define TUPLE_HASH_SEED UINT64_C(2870177450012600261)

static inline uint64_t add_to_tuple_hash(uint64_t sum, Py_hash_t lane) {
    sum += (uint64_t)lane * UINT64_C(14029467366897019727);
    return (sum << 31 | sum >> 33) * UINT64_C(11400714785074694791);
}

static inline Py_hash_t finish_tuple_hash(uint64_t sum, int64_t size) {
    sum += (uint64_t)size ^ TUPLE_HASH_SEED ^ 3527539u;
    return sum == (uint64_t)-1 ? 1546275796 : (Py_hash_t)sum;
}

/* Before a tuple is given other items. */
static inline void forget_tuple_hash(PyObject *tuple) {
#if SINCE(14)
    ((PyTupleObject *)tuple)->ob_hash = -1;
#endif
    (void)tuple;
}

/* Whether its death would run code, or could be noticed. */
static inline int has_last_rites(PyObject *item) {
    PyTypeObject *cls = Py_TYPE(item);
    if (cls->tp_finalize || cls->tp_del) return 1;
    return cls->tp_weaklistoffset && !PyType_Check(item) &&
           *(PyObject **)((char *)item + cls->tp_weaklistoffset);
}

static inline int is_enum_member(PyObject *item) {
    return !strcmp(Py_TYPE(Py_TYPE(item))->tp_name, "EnumType");
}

/* The dict that has an object's attributes, or else the object. Unlike `vars`, it makes none. */
static inline PyObject *namespace_of(PyObject *item) {
    PyTypeObject *cls = Py_TYPE(item);
    PyObject *dict = NULL;
    if (PyType_HasFeature(cls, Py_TPFLAGS_MANAGED_DICT))
        dict = ((PyObject **)item)[HAS_GIL ? -3 : -1];
    else if (cls->tp_dictoffset > 0)
        dict = *(PyObject **)((char *)item + cls->tp_dictoffset);
    return dict && !((uintptr_t)dict & 1) ? dict : item; /* 3.12 marks an array of values so */
}

static inline int list_has_room(PyObject *list) {
    return Py_SIZE(list) < ((PyListObject *)list)->allocated;
}

/* Containers that no header declares */

/* How the iterators of dicts and sets begin. A dict's then has a tuple to reuse, and a count. */
typedef struct {
    PyObject_HEAD
    PyObject *table;
    Py_ssize_t size, position;
    PyObject *pair;
    Py_ssize_t left;
} TableIterator;

/* An `OrderedDict` is a dict, with a list of its keys beside that. */
typedef struct {
    PyDictObject table;
    struct {
        PyObject *key;
    } *first, *last;
    void *nodes;
    Py_ssize_t node_count;
    void *known_keys;
    size_t changes;
} OrderedDict;

typedef struct {
    PyObject_HEAD
    int kind;
    OrderedDict *table;
    Py_ssize_t size;
    size_t changes;
    PyObject *next_key, *pair;
} OrderedIterator;

#define DEQUE_BLOCK 64

typedef struct DequeBlock {
    struct DequeBlock *left;
    PyObject *items[DEQUE_BLOCK];
    struct DequeBlock *right;
} DequeBlock;

typedef struct {
    PyObject_VAR_HEAD
    DequeBlock *first_block, *last_block;
    Py_ssize_t first_index, last_index;
    size_t changes;
    Py_ssize_t bound; /* -1 if it has none */
} Deque;

typedef struct {
    PyObject_HEAD
    DequeBlock *block;
    Py_ssize_t index;
    Deque *deque;
    size_t changes;
    Py_ssize_t left;
} DequeIterator;

/* Of an index that is in range. */
static inline PyObject **deque_place(PyObject *object, Py_ssize_t index) {
    Deque *deque = (Deque *)object;
    Py_ssize_t after = Py_SIZE(object) - 1 - index;
    DequeBlock *block = index <= after ? deque->first_block : deque->last_block;
    index = index <= after ? deque->first_index + index : deque->last_index - after;
    for (; index >= DEQUE_BLOCK; index -= DEQUE_BLOCK) block = block->right;
    for (; index < 0; index += DEQUE_BLOCK) block = block->left;
    return &block->items[index];
}

/* An `array.array`. Arrays with one type code have one `format`. */
typedef struct {
    PyObject_VAR_HEAD
    char *items;
    Py_ssize_t allocated;
    const void *format;
    PyObject *weak_references;
    Py_ssize_t exports;
} TypedArray;

/* Sets are searched in runs of so many further entries, and then as dicts are. */
#define LINEAR_PROBES 9
#define PERTURB_SHIFT 5

static inline size_t next_probe(size_t at, size_t *perturb, size_t mask) {
    return (5 * at + (*perturb >>= PERTURB_SHIFT) + 1) & mask;
}

static inline int is_member(const setentry *entry) {
    return (entry->key != NULL) & (entry->hash != -1);
}

/* Whether CPython would put a new member in the unused entry that ends its search, and stop there.
 */
static inline int set_has_room(const PySetObject *set) {
    return set->fill == set->used && 5 * (set->fill + 1) < 3 * set->mask;
}

/* Moves all its references to `members`, which has room for one more. */
static inline void empty_set_into(PySetObject *set, PyObject **members) {
    for (setentry *entry = set->table; entry <= set->table + set->mask; entry++)
        *members = entry->key, members += is_member(entry);
    memset(set->table, 0, (size_t)(set->mask + 1) * sizeof *set->table);
    set->used = set->fill = 0;
}

#ifdef Py_BUILD_CORE_MODULE
#include <internal/pycore_dict.h>

/* Dicts */

static inline size_t dict_mask(const PyDictObject *dict) {
    return ((size_t)1 << dict->ma_keys->dk_log2_size) - 1;
}

/* The number of the entry at a place in the hash table. It is negative if there is none. */
static inline Py_ssize_t dict_index_at(const PyDictObject *dict, size_t position) {
    const PyDictKeysObject *keys = dict->ma_keys;
    const void *indices = keys->dk_indices;
    return keys->dk_log2_size < 8    ? ((const int8_t *)indices)[position]
           : keys->dk_log2_size < 16 ? ((const int16_t *)indices)[position]
           : keys->dk_log2_size < 32 ? ((const int32_t *)indices)[position]
                                     : ((const int64_t *)indices)[position];
}

/* With the deleted ones. */
static inline Py_ssize_t dict_entry_count(const PyDictObject *dict) {
    return dict->ma_keys->dk_nentries;
}

static inline int dict_has_only_texts(const PyDictObject *dict) {
    return dict->ma_keys->dk_kind != DICT_KEYS_GENERAL;
}

/* Whether it has its keys in common with other instances of a class. */
static inline int dict_shares_keys(const PyDictObject *dict) { return dict->ma_values != NULL; }

typedef struct {
    Py_hash_t hash;
    PyObject *key, **value;
} DictEntry;

/* The key of a deleted one is NULL. */
static inline DictEntry dict_entry(PyDictObject *dict, Py_ssize_t index) {
    if (!dict_has_only_texts(dict)) {
        PyDictKeyEntry *stored = &DK_ENTRIES(dict->ma_keys)[index];
        return (DictEntry){stored->me_hash, stored->me_key, &stored->me_value};
    }
    PyDictUnicodeEntry *stored = &DK_UNICODE_ENTRIES(dict->ma_keys)[index];
    return (DictEntry){stored->me_key ? known_text_hash(stored->me_key) : -1, stored->me_key,
                       dict->ma_values ? &dict->ma_values->values[index] : &stored->me_value};
}

static inline int dict_set_hashed(PyObject *dict, PyObject *key, PyObject *value, Py_hash_t hash) {
#if SINCE(14)
    (void)hash;
    return PyDict_SetItem(dict, key, value);
#else
    return _PyDict_SetItem_KnownHash(dict, key, value, hash);
#endif
}

static inline int dict_drop_hashed(PyObject *dict, PyObject *key, Py_hash_t hash) {
#if SINCE(14)
    (void)hash;
    return PyDict_DelItem(dict, key);
#else
    return _PyDict_DelItem_KnownHash(dict, key, hash);
#endif
}

/* An instance keeps its attributes in an array, for as long as the word at VALUES_WORD has a bit of
 * VALUES_MASK. Their offsets count from the instance if they are inline, or else from that word. */
#define VALUES_ARE_INLINE SINCE(13)
#if SINCE(13)
#define VALUES_WORD ((Py_ssize_t)sizeof(PyObject))
#define VALUES_MASK ((intptr_t)0xFF << 8 * offsetof(PyDictValues, valid))
#define FIRST_VALUE (VALUES_WORD + (Py_ssize_t)offsetof(PyDictValues, values))
#define HAS_VALUES(cls)                                                                            \
    (PyType_HasFeature(cls, Py_TPFLAGS_INLINE_VALUES) && (cls)->tp_basicsize == VALUES_WORD)
#else
#define VALUES_WORD (SINCE(12) ? -24 : -32)
#define VALUES_MASK ((intptr_t)(SINCE(12) ? 1 : -1))
#define FIRST_VALUE (SINCE(12) ? 1 : 0)
#define HAS_VALUES(cls) PyType_HasFeature(cls, Py_TPFLAGS_MANAGED_DICT)
#endif

/* How many attributes the instances of such a class have had, or -1 if it keeps no count. */
#define SHARED_KEYS offsetof(PyHeapTypeObject, ht_cached_keys)
#define KEY_COUNT offsetof(PyDictKeysObject, dk_nentries)

static inline Py_ssize_t field_count(PyTypeObject *cls) {
    PyDictKeysObject *keys = ((PyHeapTypeObject *)cls)->ht_cached_keys;
    return keys ? keys->dk_nentries : -1;
}

static inline PyObject *field_name(PyTypeObject *cls, Py_ssize_t index) {
    return DK_UNICODE_ENTRIES(((PyHeapTypeObject *)cls)->ht_cached_keys)[index].me_key;
}

/* Of an instance whose class has a managed dict. In 3.12 an odd word is no dict. */
static inline PyDictObject *own_dict_of(PyObject *owner) { return ((PyDictObject **)owner)[-3]; }

/* Whether a dict, as from `vars`, shares an instance's array of values. It counts them itself. */
static inline int values_have_a_dict(PyObject *owner) {
    return VALUES_ARE_INLINE && own_dict_of(owner);
}

/* For an instance whose attributes have moved to a dict, as after `vars` or when it gets many late.
 * Gives whether a search by identity has settled it, and then the place, or NULL if it has none. */
static inline int find_in_own_dict(PyObject *owner, PyObject *name, PyObject ***place) {
    if (!PyType_HasFeature(Py_TYPE(owner), Py_TPFLAGS_MANAGED_DICT)) return 0;
    PyDictObject *dict = own_dict_of(owner);
    Py_hash_t hash = known_text_hash(name);
    if (!dict || (uintptr_t)dict & 1 || !dict_has_only_texts(dict) || hash == -1) return 0;
    size_t mask = dict_mask(dict), perturb = (size_t)hash;
    for (size_t at = perturb & mask;; at = next_probe(at, &perturb, mask)) {
        Py_ssize_t index = dict_index_at(dict, at);
        if (index == DKIX_EMPTY) return *place = NULL, 1;
        if (index < 0) continue;
        DictEntry stored = dict_entry(dict, index);
        if (stored.key == name) return *place = stored.value, 1;
        if (stored.hash == hash) return 0;
    }
}

/* The array of an instance that has nothing else: no dict, and no slots. Otherwise NULL. */
static inline PyObject **only_values_of(PyObject *owner) {
    PyTypeObject *cls = Py_TYPE(owner);
    Py_ssize_t size = sizeof(PyObject) + (cls->tp_weaklistoffset > 0) * sizeof owner;
    if (!HAS_VALUES(cls) || cls->tp_basicsize != size || field_count(cls) < 0) return NULL;
    intptr_t word = *(intptr_t *)((char *)owner + VALUES_WORD);
    if (!(word & VALUES_MASK) || values_have_a_dict(owner)) return NULL;
    return (PyObject **)((VALUES_ARE_INLINE ? (char *)owner : (char *)word) + FIRST_VALUE);
}

/* Before each of those values is noted anew. */
static inline void forget_order_of_fields(PyObject **values) {
#if SINCE(13)
    ((PyDictValues *)((char *)values - offsetof(PyDictValues, values)))->size = 0;
#else
    ((uint8_t *)values)[-2] = 0;
#endif
}

/* An instance remembers the order in which it got its attributes. */
static inline void note_new_field(PyObject **place, int64_t offset) {
    Py_ssize_t index = (offset - FIRST_VALUE) / (Py_ssize_t)sizeof *place;
    char *values = (char *)(place - index) - offsetof(PyDictValues, values);
    _PyDictValues_AddToInsertionOrder((PyDictValues *)values, index);
}

#endif /* Py_BUILD_CORE_MODULE */
#endif
