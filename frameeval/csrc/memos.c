/* The steps of a call under `functools.lru_cache`, one by one. See `resume/memos.py`.
 *
 * A graph may leave between the look-up and the store, and CPython has no way to do only the rest.
 */
#define Py_BUILD_CORE_MODULE
#include "frames.h"

#include "cpython_memos.h"

static bool is_memo(PyObject *item)
{
    PyTypeObject *cls = Py_TYPE(item);
    return cls->tp_basicsize == sizeof(Memo) && PyType_HasFeature(cls, Py_TPFLAGS_IMMUTABLETYPE) &&
           !strcmp(cls->tp_name, "functools._lru_cache_wrapper");
}

/* With no GIL, only CPython can lock the ring of one that has a limit. */
static bool is_usable(PyObject *item)
{
    return is_memo(item) && (HAS_GIL || ((Memo *)item)->limit < 0);
}

static int as_memo(PyObject *item, void *memo)
{
    *(PyObject **)memo = item;
    return is_usable(item) || PyErr_Format(PyExc_TypeError, "expected a memo");
}

/* It follows no pointer, and so is safe whatever the layout is. */
static PyObject *memo_words(PyObject *module, PyObject *item)
{
    Memo *memo = (Memo *)item;
    if (!is_memo(item))
        Py_RETURN_NONE;
    return Py_BuildValue("NNnnni", PyLong_FromVoidPtr(memo->function),
                         PyLong_FromVoidPtr(memo->table), memo->hits, memo->misses, memo->limit,
                         memo->is_typed);
}

static PyObject *memo_parts(PyObject *module, PyObject *item)
{
    Memo *memo = (Memo *)item;
    if (!is_usable(item))
        Py_RETURN_NONE;
    PyObject *is_typed = memo->is_typed ? Py_True : Py_False;
    return PyTuple_Pack(4, memo->function, is_typed, memo->keyword_mark, memo->table);
}

static PyObject *memo_results(PyObject *module, PyObject *args)
{
    Memo *memo;
    Py_ssize_t most;
    if (!PyArg_ParseTuple(args, "O&n", as_memo, &memo, &most))
        return NULL;
    if (memo->limit < 0)
        return PyDict_Values(memo->table);
    PyObject *results = PyList_New(0);
    MemoLink *link = memo->ends.older;
    for (; results && link != &memo->ends && most-- > 0; link = link->older)
        if (PyList_Append(results, link->result) < 0)
            Py_CLEAR(results);
    return results;
}

static PyObject *recall(PyObject *module, PyObject *args)
{
    Memo *memo;
    PyObject *key, *absent;
    if (!PyArg_ParseTuple(args, "O&OO", as_memo, &memo, &key, &absent))
        return NULL;
    if (memo->limit < 0)
        return PyObject_CallMethod(memo->table, "get", "OO", key, absent);
    PyObject *link = memo->limit ? PyDict_GetItemWithError(memo->table, key) : NULL;
    return link ? Py_NewRef(memo_use(memo, link)) : PyErr_Occurred() ? NULL : Py_NewRef(absent);
}

static PyObject *tally(PyObject *module, PyObject *args)
{
    Memo *memo;
    int is_hit;
    if (!PyArg_ParseTuple(args, "O&p", as_memo, &memo, &is_hit))
        return NULL;
    ++*(is_hit ? &memo->hits : &memo->misses);
    Py_RETURN_NONE;
}

static int add_if_absent(Memo *memo, PyObject *key, PyObject *result)
{
    Py_hash_t hash = PyObject_Hash(key);
    if (hash != -1 && _PyDict_GetItem_KnownHash(memo->table, key, hash))
        return 0;
    return PyErr_Occurred() ? -1 : memo_add(memo, key, hash, result);
}

static PyObject *remember(PyObject *module, PyObject *args)
{
    Memo *memo;
    PyObject *key, *result;
    if (!PyArg_ParseTuple(args, "O&OO", as_memo, &memo, &key, &result))
        return NULL;
    int status = memo->limit < 0 ? PyDict_SetItem(memo->table, key, result)
                 : memo->limit   ? add_if_absent(memo, key, result)
                                 : 0;
    return status < 0 ? NULL : Py_NewRef(Py_None);
}

PyMethodDef memo_functions[] = {
    {"memo_words", memo_words, METH_O, "What lies where we expect a memo's fields, as ints."},
    {"memo_parts", memo_parts, METH_O, "Its function, `typed`, its mark for keywords, its table."},
    {"memo_results", memo_results, METH_VARARGS, "At least so many of its results, or all."},
    {"recall", recall, METH_VARARGS, "A memo's result for a key, or else the last argument."},
    {"tally", tally, METH_VARARGS, "Count a hit, or a miss."},
    {"remember", remember, METH_VARARGS, "Give a memo the result for a key that it has missed."},
    {NULL},
};
