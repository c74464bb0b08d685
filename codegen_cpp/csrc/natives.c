/* The table of externs that need no Python call, and those of them that work on lists. */
#include "natives.h"

int fj_new_result(Run *run, const Site *site, const int64_t *words, Py_ssize_t position,
                  Array *array) {
    const Item *item = &site->results[position];
    int64_t *cell = run->words + CELL_WORDS * position, bytes = item_size(item);
    *array =
        (Array){(char *)cell, item->ndim, bytes, shape_of(item, words), strides_of(item, words)};
    if (item->kind < OBJECT) return 1;
    for (int axis = 0; axis < item->ndim; axis++)
        if (__builtin_mul_overflow(bytes, array->shape[axis], &bytes)) bytes = INT64_MAX;
    array->data = fj_empty(&run->context, &run->slots[item->link], bytes);
    cell[1] = (intptr_t)array->data;
    return array->data != NULL;
}

static int unbox(Run *run, const Site *site, const int64_t *words) {
    hold_gil(run);
    PyObject *object;
    if (fj_box_outputs(site, words, 1, &object) < 0) return fj_stop_with_error(run);
    return fj_finish_extern(run, site, words, object);
}

static int list_append(Run *run, const Site *site, const int64_t *words) {
    hold_gil(run);
    PyObject *operands[2];
    if (!PyList_CheckExact(fj_object(site, words, 0))) return DECLINED;
    if (fj_box_outputs(site, words, 2, operands) < 0) return fj_stop_with_error(run);
    int failed = PyList_Append(operands[0], operands[1]);
    Py_DECREF(operands[0]);
    Py_DECREF(operands[1]);
    return failed ? fj_stop_with_error(run) : EXTERN_DONE;
}

static int list_length(Run *run, const Site *site, const int64_t *words) {
    hold_gil(run);
    PyObject *list = fj_object(site, words, 0);
    if (!PyList_CheckExact(list)) return DECLINED;
    run->words[0] = PyList_GET_SIZE(list);
    return EXTERN_DONE;
}

static int list_item(Run *run, const Site *site, const int64_t *words) {
    hold_gil(run);
    PyObject *list = fj_object(site, words, 0);
    if (!PyList_CheckExact(list)) return DECLINED;
    int64_t index = *(int64_t *)fj_operand(site, words, 1).data, length = PyList_GET_SIZE(list);
    if (index < -length || index >= length) return DECLINED;
    PyObject *item = PyList_GET_ITEM(list, index < 0 ? index + length : index);
    return fj_finish_extern(run, site, words, Py_NewRef(item));
}

Native fj_find_native(const char *name) {
    static const struct {
        const char *name;
        Native function;
    } table[] = {
        {"unbox", unbox},
        {"list.append", list_append},
        {"list.len", list_length},
        {"list.getitem", list_item},
        {"inner_loop", fj_inner_loop},
        {"solve", fj_solve_small},
        {"fourier", fj_fourier},
        {"draw", fj_draw},
    };
    for (size_t k = 0; k < sizeof table / sizeof *table; k++)
        if (!strcmp(name, table[k].name)) return table[k].function;
    return NULL;
}
