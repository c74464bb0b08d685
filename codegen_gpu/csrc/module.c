/* The module, with the objects that outlast a run: a device, and one graph's kernels. */
#include "launch.h"

/* Fills `count` pointers from a sequence of ints. */
static int read_addresses(PyObject *sequence, void **addresses, Py_ssize_t count) {
    PyObject *items = PySequence_Fast(sequence, "expected a sequence of addresses");
    if (!items) return -1;
    if (PySequence_Fast_GET_SIZE(items) != count)
        PyErr_Format(PyExc_ValueError, "expected %zd addresses", count);
    for (Py_ssize_t k = 0; k < count && !PyErr_Occurred(); k++)
        addresses[k] = PyLong_AsVoidPtr(PySequence_Fast_GET_ITEM(items, k));
    Py_DECREF(items);
    return PyErr_Occurred() ? -1 : 0;
}

static PyObject *device_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)keywords;
    PyObject *addresses;
    Device *self = PyArg_ParseTuple(args, "O", &addresses) ? (Device *)type->tp_alloc(type, 0) : NULL;
    if (!self) return NULL;
    self->cache_lock = self->staging_lock = self->blas_lock = (Lock)FJ_NEW_LOCK;
    if (read_addresses(addresses, (void **)&self->driver, sizeof(Driver) / sizeof(void *)) < 0)
        Py_CLEAR(self);
    return (PyObject *)self;
}

static PyObject *device_set_blas(Device *self, PyObject *addresses) {
    if (read_addresses(addresses, (void **)&self->blas, sizeof(Blas) / sizeof(void *)) < 0) return NULL;
    Py_RETURN_NONE;
}

static PyObject *device_release_memory(Device *self, PyObject *unused) {
    (void)unused;
    Py_BEGIN_ALLOW_THREADS
    device_trim(self);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyObject *device_counters(Device *self, PyObject *unused) {
    (void)unused;
#define COUNTER(name, index) name, (long long)self->counters[index]
    return Py_BuildValue("{sLsLsLsLsLsL}", COUNTER("uploads", UPLOADS), COUNTER("downloads", DOWNLOADS),
                         COUNTER("launches", LAUNCHES), COUNTER("replays", REPLAYS),
                         COUNTER("allocations", ALLOCATIONS), COUNTER("reserved_bytes", RESERVED_BYTES));
}

static PyObject *device_context(Device *self, PyObject *unused) {
    (void)unused;
    void *context = NULL;
    if (self->driver.get_context) self->driver.get_context(&context);
    return PyLong_FromVoidPtr(context);
}

static PyMethodDef device_methods[] = {
    {"context", (PyCFunction)device_context, METH_NOARGS, "The thread's current one, or 0."},
    {"set_blas", (PyCFunction)device_set_blas, METH_O, "Give the handle and its two functions."},
    {"trim", (PyCFunction)device_release_memory, METH_NOARGS, "Free the cached memory."},
    {"counters", (PyCFunction)device_counters, METH_NOARGS, "What it has done so far."},
    {NULL, NULL, 0, NULL},
};

/* A device lives as long as the process, so its memory is left to the driver. */
PyTypeObject DeviceType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "framejit.codegen_gpu._launch.Device",
    .tp_basicsize = sizeof(Device),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = device_new,
    .tp_methods = device_methods,
};

int kernels_load(Kernels *self, bool aligned) {
    PyObject *functions = PyObject_CallOneArg(self->load, aligned ? Py_True : Py_False);
    if (!functions) return -1;
    int status = read_addresses(functions, self->functions + (aligned ? 0 : self->count), self->count);
    Py_DECREF(functions);
    return status;
}

static PyObject *kernels_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)keywords;
    PyObject *device, *load;
    const char *table;
    Py_ssize_t bytes, count;
    int replays;
    if (!PyArg_ParseTuple(args, "O!ny#Op", &DeviceType, &device, &count, &table, &bytes, &load, &replays))
        return NULL;
    Kernels *self = (Kernels *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->lock = (Lock)FJ_NEW_LOCK;
    self->device = (Device *)Py_NewRef(device);
    self->load = Py_NewRef(load);
    self->count = count;
    self->replays = replays && self->device->driver.create_graph;
    self->table = malloc((size_t)bytes + 1);
    self->functions = calloc(2 * (size_t)count + 1, sizeof(void *));
    if (self->table && self->functions)
        memcpy(self->table, table, (size_t)bytes);
    else
        PyErr_NoMemory();
    if (PyErr_Occurred() || (count && kernels_load(self, true) < 0)) Py_CLEAR(self);
    return (PyObject *)self;
}

static void kernels_dealloc(Kernels *self) {
    for (Recording *recording; (recording = self->recordings);) {
        self->recordings = recording->next;
        recording_destroy(self->device, recording);
    }
    free(self->table);
    free(self->functions);
    Py_DECREF(self->load);
    Py_DECREF(self->device);
    Py_TYPE(self)->tp_free(self);
}

static void lock(Kernels *self) {
    Py_BEGIN_ALLOW_THREADS
    fj_lock(&self->lock);
    Py_END_ALLOW_THREADS
}

static PyObject *kernels_graphs(Kernels *self, PyObject *unused) {
    (void)unused;
    PyObject *handles = PyList_New(0);
    lock(self);
    for (Recording *recording = self->recordings; recording && handles; recording = recording->next) {
        PyObject *handle = PyLong_FromVoidPtr(recording->graph);
        if (!handle || PyList_Append(handles, handle) < 0) Py_CLEAR(handles);
        Py_XDECREF(handle);
    }
    fj_unlock(&self->lock);
    return handles;
}

static PyObject *kernels_instantiate(Kernels *self, PyObject *handle) {
    void *graph = PyLong_AsVoidPtr(handle);
    if (PyErr_Occurred()) return NULL;
    lock(self);
    Recording *recording = self->recordings;
    while (recording && recording->graph != graph) recording = recording->next;
    int status = recording ? recording_instantiate(self->device, recording) : 0;
    fj_unlock(&self->lock);
    return recording ? PyLong_FromLong(status) : PyErr_Format(PyExc_ValueError, "no such graph");
}

static PyMethodDef kernels_methods[] = {
    {"graphs", (PyCFunction)kernels_graphs, METH_NOARGS, "The handles of the recorded graphs."},
    {"instantiate", (PyCFunction)kernels_instantiate, METH_O, "Returns the driver's status."},
    {NULL, NULL, 0, NULL},
};

PyTypeObject KernelsType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "framejit.codegen_gpu._launch.Kernels",
    .tp_basicsize = sizeof(Kernels),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = kernels_new,
    .tp_dealloc = (destructor)kernels_dealloc,
    .tp_methods = kernels_methods,
};

static PyMethodDef functions[] = {
    {"entry_points", entry_points, METH_NOARGS, "The addresses of what compiled graphs call."},
    {"call_vendor", (PyCFunction)(void (*)(void))call_vendor, METH_FASTCALL, "Call with a session's addresses."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_launch", .m_size = -1,
                                        .m_methods = functions};

PyMODINIT_FUNC PyInit__launch(void) {
    PyObject *module = import_numpy() < 0 || intern_names() < 0 ? NULL : free_threaded(PyModule_Create(&definition));
    if (module && (PyModule_AddType(module, &DeviceType) < 0 ||
                   PyModule_AddType(module, &KernelsType) < 0 ||
                   PyModule_AddType(module, &SessionType) < 0))
        Py_CLEAR(module);
    return module;
}
