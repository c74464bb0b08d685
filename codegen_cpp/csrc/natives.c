/* Externs that run without a Python call. `natives.py` chooses among them and makes the payloads. */
#include "bridge.h"

static int unbox(Run *run, const Site *site, const int64_t *words) {
    hold_gil(run);
    PyObject *object;
    if (fj_box_outputs(site, words, &object) < 0) return fj_stop_with_error(run);
    return fj_finish_extern(run, site, words, object);
}

Native fj_find_native(const char *name) {
    static const struct {
        const char *name;
        Native function;
    } table[] = {{"unbox", unbox}};
    for (size_t k = 0; k < sizeof table / sizeof *table; k++)
        if (!strcmp(name, table[k].name)) return table[k].function;
    return NULL;
}
