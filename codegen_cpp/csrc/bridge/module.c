/* The callable that wraps a graph's machine code. */
#define FJ_IMPORTS_NUMPY
#include "object_ops.h"

typedef int32_t (*Entry)(Run *, const int64_t *cells, int64_t *words, Buffer **slots,
                         Buffer **constants);

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    Entry entry;
    PyObject *description; /* owns everything that the sites borrow, and the machine code */
    PyObject *dict;
    Site inputs, *sites;
    Py_ssize_t site_count, word_count, slot_count;
    Buffer **constants;
    int threaded;
    Sharing sharing;
    ThreadTuner tuner; /* each run works on a copy, since several may be under way */
} CompiledGraph;

static void fj_release_gil(Run *run) { release_gil(run); }

static void fj_hold_gil(Run *run) { hold_gil(run); }

static void fj_retain_object(Run *run, Buffer *handle) {
    hold_gil(run);
    if (handle) Py_INCREF((PyObject *)fj_object_in(handle));
}

static void drop_object(Context *context, void *object) {
    hold_gil((Run *)context);
    fj_drop(object);
}

static void fj_drop_object(Run *run, Buffer *handle) {
    drop_object(&run->context, fj_object_in(handle));
}

static PyObject *box_outcome(Run *run, int32_t status) {
    if (status == FJ_GUARD_FAILED) Py_RETURN_NONE;
    if (status == FJ_INVALID)
        return PyErr_Format(PyExc_SystemError, "a compiled graph reached an impossible state");
    if (status == FJ_STOPPED && PyErr_Occurred()) return NULL;
    if (status == FJ_STOPPED && run->context.stop == FJ_LOST_WORKERS)
        return PyErr_Format(PyExc_RuntimeError,
                            "this process was forked while other threads ran iterations of a "
                            "compiled loop that did not end, so it cannot finish the loop");
    const Site *site = status == FJ_STOPPED ? fj_way_out(run) : &run->sites[status];
    if (!site) return fj_no_memory(run), NULL;
    int64_t words[site->word_count + 1];
    expand(site, status == FJ_STOPPED ? run->checkpoint_words : run->words, words);
    PyObject *result = PyTuple_New(1 + site->output_count + (run->exception != NULL));
    if (!result) return NULL;
    PyTuple_SET_ITEM(result, 0, Py_NewRef(site->target));
    if (run->exception) PyTuple_SET_ITEM(result, 1 + site->output_count, Py_NewRef(run->exception));
    PyObject **values = PySequence_Fast_ITEMS(result) + 1;
    if (fj_box_outputs(site, words, site->output_count, values) < 0) Py_CLEAR(result);
    /* Others have these objects already, and may have changed them. */
    PyObject *published = run->polls.published;
    for (Py_ssize_t k = 1; result && published && k < PyTuple_GET_SIZE(published); k++)
        Py_SETREF(values[k - 1], Py_NewRef(PyTuple_GET_ITEM(published, k)));
    return result;
}

/* A collection could run a finaliser that drops what the graph has only borrowed. */
PyObject *fj_outcome(Run *run, int32_t status) {
    int was_collecting = OBJECTS_IN_PLACE && PyGC_Disable();
    PyObject *outcome = box_outcome(run, status);
    if (was_collecting) PyGC_Enable();
    return outcome;
}

static PyObject *call(PyObject *object, PyObject *const *args, size_t flagged, PyObject *keywords) {
    CompiledGraph *self = (CompiledGraph *)object;
    Py_ssize_t count = PyVectorcall_NARGS(flagged);
    if (count != self->inputs.result_count || (keywords && PyTuple_GET_SIZE(keywords)))
        return PyErr_Format(PyExc_TypeError, "this compiled graph takes %zd positional arguments",
                            self->inputs.result_count);
    int64_t cells[CELL_WORDS * count + 1], words[2 * self->word_count + 1];
    Buffer buffers[count + 1], *slots[self->slot_count + 1];
    for (Py_ssize_t k = 0; k < count; k++) {
        const Item *item = &self->inputs.results[k];
        if (fj_fill_cell(args[k], item, cells + CELL_WORDS * k) < 0) return NULL;
        if (item->kind < OBJECT) continue;
        buffers[k].references = -1;
        buffers[k].object = args[k];
        buffers[k].parent = NULL;
        cells[CELL_WORDS * k] = (intptr_t)(item->kind == OBJECT ? fj_handle_of(args[k]) : &buffers[k]);
    }
    for (Py_ssize_t k = 0; k < self->slot_count; k++) slots[k] = NULL;
    Run run = {
        .context = {.threads = self->threaded ? fj_thread_count() : 1,
                    .fuel = FJ_FUEL,
                    .poll = fj_poll_interpreter,
                    .drop_object = drop_object,
                    .tuner = self->tuner},
        .sites = self->sites,
        .sharing = &self->sharing,
        .inputs = args,
        .input_count = count,
        .slots = slots,
        .words = words,
        .checkpoint_words = words + self->word_count,
    };
    /* An extern or a signal handler may drop the last other reference to this code. */
    Py_INCREF(self);
    int32_t status = self->entry(&run, cells, words, slots, self->constants);
    enter_python(&run);
    if (run.context.timed_until) self->tuner = run.context.tuner;
    if (run.unwound) run.exception = run.unwound;
    PyObject *result = fj_outcome(&run, status);
    /* The run ended first, so the interrupt comes as if its signal had been a little later. */
    if (run.polls.interrupt && Py_AddPendingCall(restore_exception, run.polls.interrupt) < 0) {
        Py_CLEAR(result);
        restore_exception(run.polls.interrupt);
    }
    fj_release_all(&run.context, slots, self->slot_count);
    fj_drop_spares();
    Py_XDECREF(run.exception);
    Py_XDECREF(run.polls.published);
    Py_DECREF(self);
    return result;
}

static void *allocate_for(PyObject *tuple, size_t size, Py_ssize_t *count) {
    *count = PyTuple_GET_SIZE(tuple);
    void *memory = PyMem_Calloc((size_t)*count + 1, size);
    return memory ? memory : PyErr_NoMemory();
}

static int read_integers(PyObject *tuple, int64_t **integers, Py_ssize_t *count) {
    if (!(*integers = allocate_for(tuple, sizeof **integers, count))) return -1;
    for (Py_ssize_t k = 0; k < *count; k++) {
        (*integers)[k] = PyLong_AsLongLong(PyTuple_GET_ITEM(tuple, k));
        if (PyErr_Occurred()) return -1;
    }
    return 0;
}

static int read_items(PyObject *tuple, Item **items, Py_ssize_t *count) {
    if (!(*items = allocate_for(tuple, sizeof **items, count))) return -1;
    for (Py_ssize_t k = 0; k < *count; k++) {
        Item *item = &(*items)[k];
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(tuple, k), "iiipiO", &item->kind, &item->at,
                              &item->ndim, &item->writeable, &item->link, &item->detail))
            return -1;
    }
    return 0;
}

static int read_site(PyObject *description, Site *site) {
    PyObject *words, *dynamic, *outputs, *items, *results, *options;
    const char *native;
    Py_ssize_t option_count;
    if (!PyArg_ParseTuple(description, "O!O!O!O!O!OpzO!n", &PyTuple_Type, &words, &PyTuple_Type,
                          &dynamic, &PyTuple_Type, &outputs, &PyTuple_Type, &items, &PyTuple_Type,
                          &results, &site->target, &site->pure, &native, &PyTuple_Type, &options,
                          &site->native_operands))
        return -1;
    if (native && !(site->native = fj_find_native(native))) {
        PyErr_Format(PyExc_ValueError, "there is no native routine named %s", native);
        return -1;
    }
    if (read_integers(words, &site->words, &site->word_count) < 0 ||
        read_integers(dynamic, &site->dynamic, &site->dynamic_count) < 0 ||
        read_integers(outputs, &site->outputs, &site->output_count) < 0 ||
        read_integers(options, &site->options, &option_count) < 0 ||
        read_items(items, &site->items, &site->item_count) < 0)
        return -1;
    return read_items(results, &site->results, &site->result_count);
}

static void free_site(Site *site) {
    PyMem_Free(site->words);
    PyMem_Free(site->dynamic);
    PyMem_Free(site->outputs);
    PyMem_Free(site->options);
    PyMem_Free(site->items);
    PyMem_Free(site->results);
}

static int read_description(CompiledGraph *self, PyObject *description) {
    PyObject *code, *inputs, *sites, *constants, *watched;
    unsigned long long address;
    Sharing *sharing = &self->sharing;
    if (!PyArg_ParseTuple(description, "KOO!O!O!nnp(pppO!)", &address, &code, &PyTuple_Type, &inputs,
                          &PyTuple_Type, &sites, &PyTuple_Type, &constants, &self->word_count,
                          &self->slot_count, &self->threaded, &sharing->has_polls,
                          &sharing->publishes, &sharing->is_atomic, &PyTuple_Type, &watched) ||
        read_integers(watched, &sharing->watched, &sharing->watched_count) < 0)
        return -1;
    self->entry = (Entry)(uintptr_t)address;
    if (read_site(inputs, &self->inputs) < 0) return -1;
    if (!(self->sites = allocate_for(sites, sizeof(Site), &self->site_count))) return -1;
    for (Py_ssize_t k = 0; k < self->site_count; k++)
        if (read_site(PyTuple_GET_ITEM(sites, k), &self->sites[k]) < 0) return -1;
    Py_ssize_t count;
    if (!(self->constants = allocate_for(constants, sizeof(Buffer *), &count))) return -1;
    for (Py_ssize_t k = 0; k < count; k++)
        self->constants[k] = fj_handle_of(PyTuple_GET_ITEM(constants, k));
    return 0;
}

static PyObject *graph_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)keywords;
    CompiledGraph *self = (CompiledGraph *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->vectorcall = call;
    self->description = Py_NewRef(args);
    if (read_description(self, args) < 0) Py_CLEAR(self);
    return (PyObject *)self;
}

static int graph_traverse(CompiledGraph *self, visitproc visit, void *arg) {
    Py_VISIT(self->description);
    Py_VISIT(self->dict);
    return 0;
}

static void graph_dealloc(CompiledGraph *self) {
    PyObject_GC_UnTrack(self);
    free_site(&self->inputs);
    for (Py_ssize_t k = 0; self->sites && k < self->site_count; k++) free_site(&self->sites[k]);
    PyMem_Free(self->sites);
    PyMem_Free(self->sharing.watched);
    PyMem_Free(self->constants);
    Py_XDECREF(self->description);
    Py_XDECREF(self->dict);
    Py_TYPE(self)->tp_free(self);
}

static PyTypeObject CompiledGraphType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "framejit.codegen_cpp._runtime.CompiledGraph",
    .tp_doc = "A graph as machine code: takes its inputs, and returns (exit, *values) or None.",
    .tp_basicsize = sizeof(CompiledGraph),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(CompiledGraph, vectorcall),
    .tp_dictoffset = offsetof(CompiledGraph, dict),
    .tp_call = PyVectorcall_Call,
    .tp_new = graph_new,
    .tp_traverse = (traverseproc)graph_traverse,
    .tp_dealloc = (destructor)graph_dealloc,
};

static PyObject *symbols(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
#define SYMBOL(name)                                                                               \
    {                                                                                              \
        #name, (uintptr_t)name                                                                     \
    }
    const struct {
        const char *name;
        uintptr_t address;
    } table[] = {SYMBOL(fj_empty),       SYMBOL(fj_retain),      SYMBOL(fj_replace),
                 SYMBOL(fj_checkpoint),  SYMBOL(fj_reserve),     SYMBOL(fj_is_boxed),
                 SYMBOL(fj_abandon),     SYMBOL(fj_launch_in_order),
                 SYMBOL(fj_zeros),       SYMBOL(fj_twister_draw), SYMBOL(fj_mark_step),
                 SYMBOL(fj_unwind),      SYMBOL(fj_recursion_room),
                 SYMBOL(fj_text_length), SYMBOL(fj_code_point), SYMBOL(fj_extern_with_callback),
                 SYMBOL(fj_release_all), SYMBOL(fj_launch_generated), SYMBOL(fj_poll),
                 SYMBOL(fj_matmul_absorbing), SYMBOL(fj_matmul_bytes),
                 SYMBOL(fj_matmul),      SYMBOL(fj_view),        SYMBOL(fj_extern),
                 SYMBOL(fj_release_gil), SYMBOL(fj_draw_one),    SYMBOL(fj_hold_gil),
                 SYMBOL(fj_retain_object), SYMBOL(fj_unbox_int), SYMBOL(fj_operate),
                 SYMBOL(fj_read_field), SYMBOL(fj_write_field), SYMBOL(fj_write_item),
                 SYMBOL(fj_drop_object),
#define LISTED(name) {#name, (uintptr_t)name},
                 HEAP_ROUTINES(LISTED)};
    PyObject *addresses = PyDict_New();
    for (size_t k = 0; addresses && k < sizeof table / sizeof *table; k++) {
        PyObject *address = PyLong_FromUnsignedLongLong(table[k].address);
        if (!address || PyDict_SetItemString(addresses, table[k].name, address) < 0)
            Py_CLEAR(addresses);
        Py_XDECREF(address);
    }
    return addresses;
}

static PyObject *trim(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    fj_trim();
    Py_RETURN_NONE;
}

static PyObject *cached_bytes(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return PyLong_FromSize_t(fj_cached_bytes());
}

static PyObject *has_loop(PyObject *module, PyObject *args) {
    (void)module;
    PyUFuncObject *ufunc;
    int loop;
    if (!PyArg_ParseTuple(args, "O!i", &PyUFunc_Type, &ufunc, &loop)) return NULL;
    return PyBool_FromLong(loop >= 0 && loop < ufunc->ntypes && ufunc->functions &&
                           ufunc->functions[loop]);
}

static PyMethodDef methods[] = {
    {"has_loop", has_loop, METH_VARARGS, "Whether a ufunc's loop is a function that we can call."},
    {"evaluate", (PyCFunction)(void (*)(void))fj_evaluate, METH_FASTCALL,
     "Call an extern's function, with the operands filled into its arguments."},
    {"unless_new", (PyCFunction)(void (*)(void))fj_unless_new, METH_FASTCALL,
     "An extern's result, passed through a function unless it is plainly new."},
    {"call_back", (PyCFunction)(void (*)(void))fj_call_back, METH_FASTCALL,
     "Call the function of the graph that this thread's innermost solver was given."},
    {"callback_address", fj_callback_address, METH_NOARGS, "The same, as a C function's capsule."},
    {"runge_kutta", fj_runge_kutta, METH_VARARGS, "Integrate the same function, as SciPy does."},
    {"learn_generator", fj_learn_generator, METH_VARARGS, "Try our PCG64 draws against NumPy's."},
    {"learn_twister", fj_learn_twister, METH_VARARGS, "Note `random.Random` and its methods."},
    {"try_twister", fj_try_twister, METH_VARARGS, "One of our draws from a `random.Random`."},
    {"layouts", fj_layouts, METH_NOARGS, "Where generated code finds the parts of objects."},
    {"symbols", symbols, METH_NOARGS, "The addresses of the functions that generated code calls."},
    {"trim", trim, METH_NOARGS, "Give cached memory back to the system."},
    {"cached_bytes", cached_bytes, METH_NOARGS, "The memory that is kept for reuse."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "framejit.codegen_cpp._runtime",
    .m_size = -1,
    .m_methods = methods,
};

PyMODINIT_FUNC PyInit__runtime(void) {
    import_array();
    import_umath();
    if (fj_boxing_initialise() < 0 || fj_heap_initialise() < 0 || fj_polls_initialise() < 0)
        return NULL;
    PyObject *module = free_threaded(PyModule_Create(&definition));
    if (module && PyModule_AddType(module, &CompiledGraphType) < 0) Py_CLEAR(module);
    if (module && fj_process_initialise(module) < 0) Py_CLEAR(module);
    return module;
}
