/* The tables of functions under `functools.lru_cache`. See `heap.h`, and `cpython_memos.h`. */
#define Py_BUILD_CORE_MODULE
#include "heap.h"

#include "cpython_memos.h"

intptr_t fj_recall(Run *run, PyObject *wrapper, const Part *key) {
    Memo *memo = (Memo *)wrapper;
    intptr_t found = fj_look_up(run, memo->table, key);
    return !found || found == LEAVE ? found : (intptr_t)memo_use(memo, (PyObject *)found);
}

intptr_t fj_tally(Run *run, PyObject *wrapper, const Part *is_hit) {
    (void)run;
    Memo *memo = (Memo *)wrapper;
    ++*(is_hit->integer ? &memo->hits : &memo->misses);
    return 0;
}

static int can_push_out(Run *run, Memo *memo, MemoLink *link) {
    PyObject *held[] = {link->key, link->key, link->result}; /* the dict has the key too */
    int skipped = is_tuple_of_atoms(link->key, PY_SSIZE_T_MAX) ? 2 : 0;
    return fj_can_drop(held + skipped, 3 - skipped, 1) &&
           fj_look_up(run, memo->table, &(Part){.object = link->key}) == (intptr_t)link;
}

static intptr_t add_link(Run *run, Memo *memo, const Part *parts, PyObject *key, PyObject *result) {
    /* If the call itself has put the key there, that entry stays. */
    intptr_t found = fj_look_up(run, memo->table, parts);
    if (found) return found == LEAVE ? LEAVE : 0;
    MemoLink *oldest = memo_next_to_go(memo);
    if (oldest && !can_push_out(run, memo, oldest)) return LEAVE;
    PyObject *spare = oldest ? Py_NewRef(oldest->key) : NULL;
    int status = memo_add(memo, key, fj_hash_parts(&parts), result);
    if (spare) fj_drop(spare);
    return status < 0 ? leave_quietly() : 0;
}

/* The parts are a key and a result. Both are boxed first, since that may start a collection. */
intptr_t fj_remember(Run *run, PyObject *wrapper, const Part *parts) {
    Memo *memo = (Memo *)wrapper;
    if (memo->limit <= 0) return memo->limit ? fj_set_entry(run, memo->table, parts) : 0;
    const Part *rest = parts;
    PyObject *key = box_parts(&rest), *result = key ? box_parts(&rest) : NULL;
    intptr_t status = result ? add_link(run, memo, parts, key, result) : leave_quietly();
    Py_XDECREF(key);
    Py_XDECREF(result);
    return status;
}
