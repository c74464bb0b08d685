/* The wrapper that `functools.lru_cache` makes, which no header of CPython's declares.
 *
 * With no limit on its size, its dict has the results. With one, the dict has links, which also
 * form a ring from the oldest to the newest. The dict and the ring each own a reference to a link.
 * A file that includes this defines Py_BUILD_CORE_MODULE first.
 */
#ifndef FRAMEJIT_CPYTHON_MEMOS_H
#define FRAMEJIT_CPYTHON_MEMOS_H

#include "cpython.h"

typedef struct MemoLink {
    PyObject_HEAD
    struct MemoLink *older, *newer;
    Py_hash_t hash;
    PyObject *key, *result;
} MemoLink;

typedef struct {
    MemoLink ends; /* newer than the newest, and older than the oldest */
    void *call;
    int is_typed;
    PyObject *table;
    Py_ssize_t hits;
    PyObject *function;
    Py_ssize_t limit; /* -1 if it has none */
    Py_ssize_t misses;
    PyObject *keyword_mark; /* in a key, it comes before the keyword arguments */
    PyTypeObject *link_class;
    PyObject *info_class, *attributes, *weak_references;
} Memo;

static inline void memo_unlink(MemoLink *link) {
    link->older->newer = link->newer;
    link->newer->older = link->older;
}

static inline void memo_link_after(MemoLink *older, MemoLink *link) {
    link->older = older, link->newer = older->newer;
    older->newer = link->newer->older = link;
}

/* The result in a value of the table, borrowed. It is now the one that was used last. */
static inline PyObject *memo_use(Memo *memo, PyObject *value) {
    if (memo->limit < 0) return value;
    MemoLink *link = (MemoLink *)value;
    memo_unlink(link);
    memo_link_after(memo->ends.older, link);
    return link->result;
}

/* The link that one more would push out, or NULL. */
static inline MemoLink *memo_next_to_go(Memo *memo) {
    int is_full = PyDict_GET_SIZE(memo->table) >= memo->limit && memo->ends.newer != &memo->ends;
    return is_full ? memo->ends.newer : NULL;
}

/* Adds a key that a memo with a limit lacks. Comparing keys may call the memo, so a link is out of
 * the ring while the dict changes, and what is pushed out dies last. */
static inline int memo_add(Memo *memo, PyObject *key, Py_hash_t hash, PyObject *result) {
    MemoLink *link = PyObject_New(MemoLink, memo->link_class);
    if (!link) return -1;
    link->hash = hash, link->key = Py_NewRef(key), link->result = Py_NewRef(result);
    MemoLink *oldest = memo_next_to_go(memo);
    if (oldest) memo_unlink(oldest);
    int status = oldest ? dict_drop_hashed(memo->table, oldest->key, oldest->hash) : 0;
    if (status < 0 && PyErr_ExceptionMatches(PyExc_KeyError)) {
        PyErr_Clear(); /* It has gone meanwhile, and then CPython keeps nothing either. */
        status = 0;
    } else if (status < 0) {
        memo_link_after(&memo->ends, oldest);
        oldest = NULL;
    } else if ((status = dict_set_hashed(memo->table, key, (PyObject *)link, hash)) == 0) {
        memo_link_after(memo->ends.older, link);
        link = NULL;
    }
    Py_XDECREF(link);
    Py_XDECREF(oldest);
    return status;
}

#endif
