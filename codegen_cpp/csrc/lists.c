/* Lists. A loop over one does little else, so its operations must cost less than CPython's own.
 *
 * A *shortcut* takes its operands in registers and returns whether it has done the work, with any
 * result in the first cell. If not, nothing has changed, and the extern runs in the usual way.
 */
#include "natives.h"

static inline PyObject *list_in(Run *run, const Buffer *buffer) {
    hold_gil(run);
    return buffer && PyList_CheckExact((PyObject *)buffer->object) ? buffer->object : NULL;
}

static inline PyObject **place_in(PyObject *list, int64_t index) {
    if (!list) return NULL;
    if (index < 0) index += PyList_GET_SIZE(list);
    return index >= 0 && index < PyList_GET_SIZE(list) ? &PyList_GET_ITEM(list, index) : NULL;
}

/* The site's last operand, from its one word. */
static PyObject *box_last(Run *run, int64_t index, int64_t word) {
    const Site *site = &run->sites[index];
    PyObject *item = fj_box_word(&site->items[site->outputs[site->output_count - 1]], &word);
    if (!item) PyErr_Clear();
    return item;
}

int fj_list_length(Run *run, int64_t site, Buffer *buffer) {
    (void)site;
    PyObject *list = list_in(run, buffer);
    if (list) run->words[0] = PyList_GET_SIZE(list);
    return list != NULL;
}

int fj_list_append(Run *run, int64_t site, Buffer *buffer, int64_t word) {
    PyObject *list = list_in(run, buffer), *item = list ? box_last(run, site, word) : NULL;
    if (!item) return 0;
    int failed = PyList_Append(list, item);
    if (failed) PyErr_Clear();
    Py_DECREF(item);
    return !failed;
}

int fj_list_assign(Run *run, int64_t site, Buffer *buffer, int64_t index, int64_t word) {
    PyObject **place = place_in(list_in(run, buffer), index);
    PyObject *item = place ? box_last(run, site, word) : NULL;
    if (item) Py_SETREF(*place, item);
    return item != NULL;
}

int fj_list_drop_last(Run *run, int64_t site, Buffer *buffer, int64_t index) {
    (void)site;
    PyObject *list = list_in(run, buffer), **place = place_in(list, index);
    if (!place || place != place_in(list, -1)) return 0;
    Py_SET_SIZE(list, PyList_GET_SIZE(list) - 1);
    Py_DECREF(*place);
    return 1;
}

/* An item and its `unbox` at once; the site is the latter's. */
int fj_list_scalar(Run *run, int64_t site, Buffer *buffer, int64_t index) {
    PyObject **place = place_in(list_in(run, buffer), index);
    const Item *result = run->sites[site].results;
    if (place && result->kind == PYTHON_FLOAT && PyFloat_CheckExact(*place)) {
        memcpy(run->words, &((PyFloatObject *)*place)->ob_fval, sizeof(double));
        return 1;
    }
    if (place && result->kind == PYTHON_INT && PyLong_CheckExact(*place)) {
        int overflow;
        run->words[0] = PyLong_AsLongLongAndOverflow(*place, &overflow);
        return !overflow;
    }
    return place && fj_has_type(*place, result, NULL) && !fj_fill_cell(*place, result, run->words);
}

int fj_list_item(Run *run, const Site *site, const int64_t *words) {
    hold_gil(run);
    PyObject *list = fj_object(site, words, 0);
    int64_t index = *(int64_t *)fj_operand(site, words, 1).data;
    PyObject **place = place_in(PyList_CheckExact(list) ? list : NULL, index);
    return place ? fj_finish_extern(run, site, words, Py_NewRef(*place)) : DECLINED;
}

/* `np.array` of numbers that all have the result's dtype. NumPy would go over them twice. */
int fj_list_to_array(Run *run, const Site *site, const int64_t *words) {
    hold_gil(run);
    PyObject *list = fj_object(site, words, 0);
    if (!PyList_CheckExact(list) || !PyList_GET_SIZE(list)) return DECLINED;
    PyArray_Descr *dtype = (PyArray_Descr *)site->results->detail;
    npy_intp count = PyList_GET_SIZE(list), size = PyDataType_ELSIZE(dtype);
    const Item numpy = {NUMPY_SCALAR, .detail = (PyObject *)dtype};
    const Item python = {dtype->type_num == NPY_FLOAT64 ? PYTHON_FLOAT
                         : dtype->type_num == NPY_INT64 ? PYTHON_INT
                                                        : NUMPY_SCALAR,
                         .detail = (PyObject *)dtype};
    PyObject *array = PyArray_Empty(1, &count, (PyArray_Descr *)Py_NewRef(dtype), 0);
    for (npy_intp k = 0; array && k < count; k++) {
        PyObject *item = PyList_GET_ITEM(list, k);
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
