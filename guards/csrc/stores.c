/* Stores to objects that others can reach, and the ledger of a call that has been polled.
 *
 * An exit's stores say what its path has written since the call began. After a poll, some of that
 * is done, and others may have written since. So the ledger records each slot as it was left, and
 * only what the graph has changed meanwhile is stored again. If someone else has changed the slot
 * too, a poll lets their write stand as the later one, unless both have added to a sum. The
 * graph then leaves.
 */
#include "program.h"

/* The fields of a record. For a run of a list's items, FOUND is where it starts. */
enum { TARGET, KEY, OP, STORED, FOUND };
#define FIELD(record, field) PyTuple_GET_ITEM(record, field)

static bool is_number(PyObject *value)
{
    return PyLong_CheckExact(value) || PyFloat_CheckExact(value) || PyComplex_CheckExact(value) ||
           PyArray_IsScalar(value, Number);
}

/* Numbers and tuples are boxed anew each time, so they count as the same if they are equal. */
static bool is_same(PyObject *a, PyObject *b)
{
    if (a == b || Py_TYPE(a) != Py_TYPE(b))
        return a == b;
    if (!PyTuple_CheckExact(a))
        return is_number(a) && guard_equals(a, b) == 1;
    bool same = PyTuple_GET_SIZE(a) == PyTuple_GET_SIZE(b);
    for (Py_ssize_t i = 0; same && i < PyTuple_GET_SIZE(a); i++)
        same = is_same(PyTuple_GET_ITEM(a, i), PyTuple_GET_ITEM(b, i));
    return same;
}

/* Slots */

static PyObject *read_slot(int op, PyObject *target, PyObject *key)
{
    PyObject *value = op == STORE_ATTRIBUTE  ? PyObject_GenericGetAttr(target, key)
                      : PyDict_Check(target) ? dict_item(target, key)
                                             : PyObject_GetItem(target, key);
    PyErr_Clear();
    return value ? value : Py_NewRef(dispatch_empty);
}

static int write_slot(int op, PyObject *target, PyObject *key, PyObject *value)
{
    if (value != dispatch_empty) {
        return op == STORE_ATTRIBUTE  ? PyObject_GenericSetAttr(target, key, value)
               : PyDict_Check(target) ? PyDict_SetItem(target, key, value)
                                      : PyObject_SetItem(target, key, value);
    }
    bool is_attribute = op == STORE_ATTRIBUTE;
    if ((is_attribute ? PyObject_GenericSetAttr(target, key, NULL) : PyDict_DelItem(target, key)) ==
        0)
        return 0;
    if (!PyErr_ExceptionMatches(is_attribute ? PyExc_AttributeError : PyExc_KeyError))
        return -1;
    PyErr_Clear();
    return 0;
}

static bool is_finite(PyObject *number)
{
    return !PyFloat_Check(number) || isfinite(PyFloat_AS_DOUBLE(number));
}

/* Writes the value, or for a sum that others have added to as well, adds what it has gained. */
static int update_slot(const Store *store, PyObject *before)
{
    PyObject *value = Py_NewRef(store->value);
    PyObject *found = store->is_sum ? read_slot(store->op, store->target, store->key) : NULL;
    if (found && is_number(found) && !is_same(found, before) && is_finite(before)) {
        Py_SETREF(value, PyNumber_Subtract(value, before));
        if (value)
            Py_SETREF(value, PyNumber_Add(found, value));
    }
    int status = value ? write_slot(store->op, store->target, store->key, value) : -1;
    Py_XDECREF(value);
    Py_XDECREF(found);
    return status;
}

static bool is_as_left(PyObject *record)
{
    int op = (int)PyLong_AsLong(FIELD(record, OP));
    PyObject *target = FIELD(record, TARGET), *stored = FIELD(record, STORED);
    /* What others do with the items that the graph has appended is their own business. */
    if (op == STORE_APPENDED)
        return true;
    if (op == STORE_ALL_ITEMS) {
        bool same = PyList_GET_SIZE(target) == PyList_GET_SIZE(stored);
        for (Py_ssize_t i = 0; same && i < PyList_GET_SIZE(stored); i++) {
            PyObject *item = sequence_item(target, i);
            same = item && is_same(item, PyList_GET_ITEM(stored, i));
            Py_XDECREF(item);
        }
        return same;
    }
    PyObject *value = read_slot(op, target, FIELD(record, KEY));
    /* A deleted attribute may uncover a method of the class, which is bound anew on each read. */
    bool same = is_same(value, FIELD(record, FOUND)) || PyMethod_Check(value);
    Py_DECREF(value);
    return same;
}

/* Each `store_` function gives the slot's new record, or None if it needs none. */
static PyObject *store_slot(Ledger *ledger, const Store *store, PyObject *record)
{
    PyObject *before = record ? FIELD(record, STORED) : store->initial;
    bool is_overtaken = record ? !is_as_left(record)
                               : before && !is_same(ledger->seen[store->initial_register], before);
    if ((before && is_same(store->value, before)) ||
        (is_overtaken && ledger->is_publishing && !store->is_sum))
        return Py_NewRef(record ? record : Py_None);
    if (update_slot(store, before) < 0)
        return NULL;
    return Py_BuildValue("OOiON", store->target, store->key, store->op, store->value,
                         read_slot(store->op, store->target, store->key));
}

/* Runs of a list's items */

static int write_items(const Store *store)
{
    Py_ssize_t start = store->op == STORE_APPENDED ? PY_SSIZE_T_MAX : 0;
    return PyList_SetSlice(store->target, start, PY_SSIZE_T_MAX, store->value);
}

/* Brings the list up to date, and `stored` with it. */
static int amend_items(const Store *store, PyObject *stored, Py_ssize_t start, bool is_publishing)
{
    PyObject *list = store->target;
    Py_ssize_t count = PyList_GET_SIZE(store->value), old_count = PyList_GET_SIZE(stored);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *item = PyList_GET_ITEM(store->value, i);
        if (i >= old_count) {
            if (PyList_Append(list, item) < 0 || PyList_Append(stored, item) < 0)
                return -1;
        } else if (start + i < PyList_GET_SIZE(list) &&
                   !is_same(item, PyList_GET_ITEM(stored, i))) {
            PyObject *found = sequence_item(list, start + i);
            bool is_ours = found == PyList_GET_ITEM(stored, i);
            Py_XDECREF(found);
            if (is_ours || (!is_publishing && store->op == STORE_ALL_ITEMS)) {
                PyList_SetItem(stored, i, Py_NewRef(item));
                if (PyList_SetItem(list, start + i, Py_NewRef(item)) < 0)
                    PyErr_Clear(); /* another thread has just taken it away */
            }
        }
    }
    if (count >= old_count)
        return 0;
    return PyList_SetSlice(list, start + count, start + old_count, NULL) < 0
               ? -1
               : PyList_SetSlice(stored, count, old_count, NULL);
}

static PyObject *store_items(Ledger *ledger, const Store *store, PyObject *record)
{
    if (record) {
        Py_ssize_t start = PyLong_AsSsize_t(FIELD(record, FOUND));
        int status = amend_items(store, FIELD(record, STORED), start, ledger->is_publishing);
        return status < 0 ? NULL : Py_NewRef(record);
    }
    Py_ssize_t start = store->op == STORE_APPENDED ? PyList_GET_SIZE(store->target) : 0;
    if (write_items(store) < 0)
        return NULL;
    return Py_BuildValue("OOiOn", store->target, store->key, store->op, store->value, start);
}

int store_apply(Ledger *ledger, const Store *store)
{
    bool is_slot = store->op == STORE_ATTRIBUTE || store->op == STORE_ITEM;
    if (!ledger) {
        if (store->initial && is_same(store->value, store->initial))
            return 0;
        return is_slot ? update_slot(store, store->initial) : write_items(store);
    }
    PyObject *name = Py_BuildValue("NiO", PyLong_FromVoidPtr(store->target), store->op, store->key);
    if (!name)
        return -1;
    PyObject *old = PyDict_GetItem(ledger->records, name);
    PyObject *record = (is_slot ? store_slot : store_items)(ledger, store, old);
    int status = !record             ? -1
                 : record == Py_None ? 0
                                     : PyDict_SetItem(ledger->renewed, name, record);
    Py_XDECREF(record);
    Py_DECREF(name);
    return status;
}

/* What others have changed */

static bool is_changed_by_graph(const Run *run, Py_ssize_t subject)
{
    const Numbers *inputs = &run->program->inputs;
    for (Py_ssize_t i = 0; PyList_Check(run->registers[subject]) && i < inputs->count; i++) {
        if (inputs->items[i] == subject)
            return true;
    }
    return false;
}

static int load_again(Step *step, PyObject *base, PyObject **seen)
{
    PyObject *value = guard_load(step, base);
    if (!value)
        return -1;
    if (value == *seen) {
        Py_DECREF(value);
        return 0;
    }
    /* Some attributes, such as a built-in's `__name__`, are new objects every time. */
    PyObject *again = is_same(value, *seen) ? NULL : guard_load(step, base);
    bool has_changed = again && is_same(again, value);
    Py_XDECREF(again);
    Py_SETREF(*seen, value);
    return PyErr_Occurred() ? -1 : has_changed;
}

/* Reads all that the guards read, and says whether that differs from the last time. */
int ledger_read_again(Ledger *ledger)
{
    int has_changed = 0;
    for (Watch *watch = ledger->watches; has_changed >= 0 && watch->step; watch++) {
        PyObject *base = ledger->run->registers[watch->step->subject];
        if (watch->seen) {
            has_changed |= load_again(watch->step, base, watch->seen);
        } else {
            has_changed |= guard_length(base) != watch->length;
            watch->length = guard_length(base);
        }
    }
    return has_changed;
}

int ledger_has_changed(Ledger *ledger)
{
    int has_changed = ledger_read_again(ledger);
    if (!PyDict_GET_SIZE(ledger->records))
        return has_changed;
    PyObject *record;
    for (Py_ssize_t at = 0; !has_changed && PyDict_Next(ledger->records, &at, NULL, &record);)
        has_changed = !is_as_left(record);
    return has_changed;
}

static void list_watches(Ledger *ledger)
{
    const Run *run = ledger->run;
    Watch *watch = ledger->watches;
    PyObject **seen = ledger->seen + run->program->slot_count - 1;
    for (Py_ssize_t i = 0; i < run->program->steps.count; i++) {
        Step *step = &run->program->steps.items[i];
        seen += step->op <= LOAD_COMPUTED;
        PyObject *base = step->op <= LOAD_WEAK ? NULL : run->registers[step->subject];
        if (!base || PyTuple_CheckExact(base) || is_changed_by_graph(run, step->subject))
            continue;
        if (step->op < LOAD_COMPUTED)
            *watch++ = (Watch){step, seen};
        else if (step->op == HAS_LENGTH)
            *watch++ = (Watch){step, NULL, step->numbers.items[0]};
        else if (step->op == HAS_KEYS)
            *watch++ = (Watch){step, NULL, Py_SIZE(step->object)};
    }
}

Ledger *ledger_new(Run *run)
{
    const GuardProgram *program = run->program;
    Ledger *ledger = PyMem_Calloc(1, sizeof(Ledger));
    if (!ledger)
        return (Ledger *)PyErr_NoMemory();
    *ledger = (Ledger){
        .run = run,
        .seen = PyMem_Calloc(program->register_count, sizeof(PyObject *)),
        .watches = PyMem_Calloc(program->steps.count + 1, sizeof(Watch)),
        .records = PyDict_New(),
        .renewed = PyDict_New(),
        .lasting = PyDict_New(),
    };
    if (!ledger->seen || !ledger->watches || !ledger->records || !ledger->renewed ||
        !ledger->lasting) {
        ledger_free(ledger);
        return (Ledger *)PyErr_NoMemory();
    }
    for (Py_ssize_t i = 0; i < program->register_count; i++)
        ledger->seen[i] = Py_NewRef(run->registers[i]);
    list_watches(ledger);
    return ledger;
}

void ledger_free(Ledger *ledger)
{
    program_resume(ledger);
    for (Py_ssize_t i = 0; ledger->seen && i < ledger->run->program->register_count; i++)
        Py_XDECREF(ledger->seen[i]);
    PyMem_Free(ledger->seen);
    PyMem_Free(ledger->watches);
    Py_XDECREF(ledger->records);
    Py_XDECREF(ledger->renewed);
    Py_XDECREF(ledger->lasting);
    PyMem_Free(ledger);
}
