/* A session as Python sees it: the arrays that both Python and the graph can reach.
 *
 * Their mirrors are on one list, and keep the host's memory alive. They are found by address, so two
 * arguments that overlap share a mirror, and are brought home before Python may look at them.
 */
#include "launch.h"

#include <structmember.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

int import_numpy(void) { return PyArray_ImportNumPyAPI(); }

static PyObject *session_close(Session *self, PyObject *unused) {
    (void)unused;
    for (Py_ssize_t k = 0; k < self->slot_count + self->passed_count; k++)
        slot_assign(self, &self->slots[k], NULL, 0);
    for (Mirror *mirror; (mirror = self->shared);) {
        self->shared = mirror->next;
        mirror_drop(self, mirror);
    }
    for (Block *block; (block = self->spare);) {
        self->spare = block->next;
        device_recycle(self->device, block);
    }
    Py_RETURN_NONE;
}

static void session_dealloc(Session *self) {
    Py_XDECREF(session_close(self, NULL));
    if (self->batch) free(self->batch->cells);
    free(self->batch);
    free(self->slots);
    Py_XDECREF(self->kernels);
    Py_XDECREF(self->common);
    Py_XDECREF(self->library);
    Py_XDECREF(self->gpu);
    Py_XDECREF(self->known);
    Py_TYPE(self)->tp_free(self);
}

Slot *slot_at(Session *self, Py_ssize_t index) {
    if (index >= 0 && index < self->slot_count) return &self->slots[index];
    PyErr_SetString(PyExc_IndexError, "no such slot");
    return NULL;
}

PyObject *base_of_array(PyObject *array) {
    return PyArray_Check(array) ? PyArray_BASE((PyArrayObject *)array) : NULL;
}

static PyArrayObject *as_array(PyObject *object) {
    if (PyArray_Check(object)) return (PyArrayObject *)object;
    PyErr_SetString(PyExc_TypeError, "expected a NumPy array");
    return NULL;
}

static Slot *parse(Session *self, PyObject *args, PyArrayObject **array) {
    Py_ssize_t index;
    return PyArg_ParseTuple(args, "nO!", &index, &PyArray_Type, array) ? slot_at(self, index) : NULL;
}

static Mirror *spanning(Session *self, PyArrayObject *array) {
    char *start = PyArray_BYTES(array);
    size_t bytes = PyArray_SIZE(array) ? (size_t)PyArray_ITEMSIZE(array) : 0;
    for (int axis = 0; bytes && axis < PyArray_NDIM(array); axis++) {
        npy_intp reach = (PyArray_DIM(array, axis) - 1) * PyArray_STRIDE(array, axis);
        start += reach < 0 ? reach : 0;
        bytes += (size_t)(reach < 0 ? -reach : reach);
    }
    Mirror *mirror = mirror_new(self, start, bytes);
    if (!mirror) return (Mirror *)PyErr_NoMemory();
    mirror->unit = (int)PyArray_ITEMSIZE(array) >> PyArray_ISCOMPLEX(array);
    return mirror;
}

/* `mirror` is to stand for `other`'s array too. */
static void inherit_writes(Session *self, Mirror *mirror, const Mirror *other) {
    if (other->unit && other->unit < mirror->unit) mirror->unit = other->unit;
    if (!other->is_written || mirror->is_written || !mirror->is_from_python) return;
    /* What the device was given so far has not been kept. */
    mirror_to_host(self, mirror);
    mirror->is_written = mirror->device_is_stale = true;
}

static void enlist(Session *self, Mirror *mirror, PyArrayObject *array) {
    if (mirror->is_shared) return;
    PyObject *owner = (PyObject *)array, *base;
    while ((base = PyArray_BASE((PyArrayObject *)owner)) && PyArray_Check(base)) owner = base;
    mirror->owner = Py_NewRef(owner);
    mirror->is_shared = true;
    mirror->references++;
    mirror->next = self->shared;
    self->shared = mirror;
}

/* Widen a new mirror over another, which it replaces in every slot. */
static int absorb(Session *self, Mirror *mirror, Mirror *other) {
    PyObject **held = mirror->keeper ? &mirror->keeper : &mirror->owner;
    PyObject *both = PyTuple_Pack(3, *held, other->owner, other->keeper ? other->keeper : Py_None);
    if (!both) return -1;
    Py_SETREF(*held, both);
    if (!mirror->keeper) mirror_to_host(self, other);
    inherit_writes(self, mirror, other);
    char *start = other->host < mirror->host ? other->host : mirror->host;
    /* Each array has to be as aligned on the device as it is here. */
    if (!mirror->keeper) start -= (uintptr_t)start % 16;
    char *end = mirror->host + mirror->bytes, *other_end = other->host + other->bytes;
    for (Slot *slot = self->slots; slot < self->passed + self->passed_count; slot++) {
        if (slot->mirror == mirror || slot->mirror == other)
            slot_assign(self, slot, mirror, slot->offset + (slot->mirror->host - start));
    }
    if (mirror->keeper) mirror->address -= (uint64_t)(mirror->host - start);
    mirror->host = start;
    mirror->bytes = (size_t)((end > other_end ? end : other_end) - start);
    return 0;
}

/* Takes over `mirror`, which spans the array. */
static PyObject *bring_in(Session *self, Slot *slot, PyArrayObject *array, Mirror *mirror) {
    for (Mirror *other = self->shared; other; other = other->next) {
        if (other->host <= mirror->host && mirror->host + mirror->bytes <= other->host + other->bytes) {
            inherit_writes(self, other, mirror);
            slot_assign(self, slot, other, PyArray_BYTES(array) - other->host);
            mirror->references = 1;
            mirror_drop(self, mirror);
            Py_RETURN_NONE;
        }
    }
    slot_assign(self, slot, mirror, PyArray_BYTES(array) - mirror->host);
    enlist(self, mirror, array);
    for (Mirror **link = &mirror->next, *other; (other = *link);) {
        if (other->host >= mirror->host + mirror->bytes || mirror->host >= other->host + other->bytes) {
            link = &other->next;
            continue;
        }
        if (absorb(self, mirror, other) < 0) return NULL;
        *link = other->next;
        mirror_drop(self, other);
    }
    Py_RETURN_NONE;
}

PyObject *session_adopt_array(Session *self, Slot *slot, PyObject *object, bool is_written) {
    PyArrayObject *array = as_array(object);
    Mirror *mirror = array ? spanning(self, array) : NULL;
    if (!mirror) return NULL;
    mirror->device_is_stale = mirror->is_from_python = true;
    mirror->is_written = is_written;
    return bring_in(self, slot, array, mirror);
}

static PyObject *session_adopt(Session *self, PyObject *args) {
    Py_ssize_t index;
    PyObject *array;
    int is_written;
    Slot *slot = PyArg_ParseTuple(args, "nOp", &index, &array, &is_written) ? slot_at(self, index) : NULL;
    return slot ? session_adopt_array(self, slot, array, is_written) : NULL;
}

PyObject *session_borrow_array(Session *self, Slot *slot, PyObject *object, PyObject *stand_in) {
    PyArrayObject *shadow = as_array(object), *header = (PyArrayObject *)stand_in;
    Mirror *mirror = shadow ? spanning(self, shadow) : NULL;
    if (!mirror) return NULL;
    mirror->address = (uintptr_t)PyArray_BYTES(header) - (uint64_t)(PyArray_BYTES(shadow) - mirror->host);
    mirror->keeper = Py_NewRef(PyArray_BASE(header));
    mirror->host_is_stale = true;
    return bring_in(self, slot, shadow, mirror);
}

static PyObject *session_own(Session *self, PyObject *args) {
    PyArrayObject *array;
    Slot *slot = parse(self, args, &array);
    Mirror *mirror = slot ? spanning(self, array) : NULL;
    if (!mirror) return NULL;
    mirror->device_is_stale = true;
    slot_assign(self, slot, mirror, PyArray_BYTES(array) - mirror->host);
    Py_RETURN_NONE;
}

PyObject *session_share_array(Session *self, Slot *slot, PyObject *object) {
    PyArrayObject *array = as_array(object);
    if (!array) return NULL;
    if (slot->mirror) enlist(self, slot->mirror, array);
    Py_RETURN_NONE;
}

static PyObject *session_share(Session *self, PyObject *args) {
    PyArrayObject *array;
    Slot *slot = parse(self, args, &array);
    return slot ? session_share_array(self, slot, (PyObject *)array) : NULL;
}

static PyObject *session_lend(Session *self, PyObject *args) {
    Py_ssize_t index;
    PyArrayObject *array;
    int reads, writes;
    if (!PyArg_ParseTuple(args, "nO!pp", &index, &PyArray_Type, &array, &reads, &writes)) return NULL;
    Slot *slot = slot_at(self, index);
    if (!slot) return NULL;
    Mirror *mirror = slot->mirror;
    if (!mirror) Py_RETURN_NONE;
    mirror->device_is_stale &= reads;
    Py_BEGIN_ALLOW_THREADS
    if (!mirror_to_device(self, mirror)) session_submit(self);
    Py_END_ALLOW_THREADS
    if (self->status) Py_RETURN_NONE;
    mirror->host_is_stale |= writes;
    return Py_BuildValue("KnnO", (unsigned long long)mirror->address, (Py_ssize_t)mirror->bytes,
                         (Py_ssize_t)(PyArray_BYTES(array) - mirror->host), Py_None);
}

/* The device's address of a mirror that a vendor's library is about to use, or 0 after a failure. */
static uint64_t ready_address(Session *self, Mirror *mirror) {
    Py_BEGIN_ALLOW_THREADS
    if (!mirror_to_device(self, mirror)) session_submit(self);
    Py_END_ALLOW_THREADS
    return self->status ? 0 : mirror->address;
}

uint64_t session_locate(Session *self, Slot *slot, bool writes) {
    if (!slot->mirror) return 0;
    uint64_t address = ready_address(self, slot->mirror);
    slot->mirror->host_is_stale |= writes;
    return address + (uint64_t)slot->offset;
}

/* The block is spare at once, since whatever takes it next comes later in the stream. */
static PyObject *session_reserve(Session *self, PyObject *size) {
    size_t bytes = PyLong_AsSize_t(size);
    if (PyErr_Occurred()) return NULL;
    Mirror scratch = {.bytes = bytes};
    uint64_t address = ready_address(self, &scratch);
    mirror_drop_block(self, &scratch);
    return PyLong_FromUnsignedLongLong(address);
}

static PyObject *session_download(Session *self, PyObject *args) {
    Py_buffer to;
    unsigned long long address;
    if (!PyArg_ParseTuple(args, "w*K", &to, &address)) return NULL;
    Mirror span = {.host = to.buf, .bytes = (size_t)to.len, .address = address, .host_is_stale = true};
    Py_BEGIN_ALLOW_THREADS
    mirror_to_host(self, &span);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&to);
    Py_RETURN_NONE;
}

/* The graph may be in the middle of writing the host's copy, so the device's stays suspect. */
static void refresh_device(Session *self, Mirror *mirror) {
    bool is_stale = mirror->device_is_stale;
    mirror_to_device(self, mirror);
    mirror->device_is_stale = is_stale;
}

static void recycle_exported(PyObject *capsule) {
    Device *device = PyCapsule_GetContext(capsule);
    device_recycle(device, PyCapsule_GetPointer(capsule, "device memory"));
    Py_DECREF(device);
}

PyObject *session_export_array(Session *self, Slot *slot, PyObject *object) {
    PyArrayObject *array = as_array(object);
    if (!array) return NULL;
    Mirror *mirror = slot->mirror;
    if (!mirror || mirror->is_from_python) Py_RETURN_NONE;
    Py_BEGIN_ALLOW_THREADS
    refresh_device(self, mirror);
    Py_END_ALLOW_THREADS
    if (self->status) Py_RETURN_NONE;
    enlist(self, mirror, array);
    if (!mirror->keeper) {
        mirror->keeper = PyCapsule_New(mirror->block, "device memory", recycle_exported);
        if (!mirror->keeper) return NULL;
        PyCapsule_SetContext(mirror->keeper, Py_NewRef(self->device));
        mirror->block = NULL;
    }
    return Py_BuildValue("KnnO", (unsigned long long)mirror->address, (Py_ssize_t)mirror->bytes,
                         (Py_ssize_t)(PyArray_BYTES(array) - mirror->host), mirror->keeper);
}

static bool is_forgotten(const Mirror *mirror) {
    return mirror->references == 1 && !mirror->keeper && Py_REFCNT(mirror->owner) == 1 &&
           PyArray_Check(mirror->owner) &&
           PyArray_CHKFLAGS((PyArrayObject *)mirror->owner, NPY_ARRAY_OWNDATA);
}

PyObject *session_flush(Session *self, PyObject *unused) {
    (void)unused;
    for (Mirror **link = &self->shared, *mirror; (mirror = *link);) {
        if (is_forgotten(mirror)) {
            *link = mirror->next;
            mirror_drop(self, mirror);
        } else {
            link = &mirror->next;
        }
    }
    Py_BEGIN_ALLOW_THREADS
    for (Mirror *mirror = self->shared; mirror; mirror = mirror->next) {
        if (mirror->keeper)
            refresh_device(self, mirror);
        else
            mirror_to_host(self, mirror);
    }
    session_submit(self);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

void session_wait_for(Session *self, void *stream) {
    Py_BEGIN_ALLOW_THREADS
    if (!session_submit(self))
        session_fail(self, self->device->driver.synchronise(stream), "running kernels");
    Py_END_ALLOW_THREADS
}

static PyObject *session_wait(Session *self, PyObject *handle) {
    void *stream = PyLong_AsVoidPtr(handle);
    if (PyErr_Occurred()) return NULL;
    session_wait_for(self, stream);
    Py_RETURN_NONE;
}

static PyObject *session_failure(Session *self, void *unused) {
    (void)unused;
    if (!self->status) Py_RETURN_NONE;
    return Py_BuildValue("isn", self->status, self->failed_step, (Py_ssize_t)self->failed_bytes);
}

static PyObject *session_address(Session *self, void *unused) {
    (void)unused;
    return PyLong_FromVoidPtr(self);
}

static PyObject *session_stream(Session *self, void *unused) {
    (void)unused;
    return PyLong_FromVoidPtr(self->stream);
}

static PyObject *session_stream_key(Session *self, void *unused) {
    (void)unused;
    return PyLong_FromSize_t(self->stream_key);
}

static PyMethodDef session_methods[] = {
    {"take", (PyCFunction)session_take, METH_O, "Mirror or borrow the inputs. Gives the graph's."},
    {"give", (PyCFunction)session_give, METH_VARARGS, "Hand over an exit's values."},
    {"finish", (PyCFunction)session_finish, METH_NOARGS, "Flush, and wait if the call has to."},
    {"device_array", (PyCFunction)session_device_array, METH_VARARGS, "The library's array for ours."},
    {"adopt", (PyCFunction)session_adopt, METH_VARARGS, "Mirror an array that Python has."},
    {"own", (PyCFunction)session_own, METH_VARARGS, "Mirror an array that a routine just made."},
    {"share", (PyCFunction)session_share, METH_VARARGS, "Note that Python can reach an array."},
    {"lend", (PyCFunction)session_lend, METH_VARARGS, "An array's device memory, for one routine's call."},
    {"reserve", (PyCFunction)session_reserve, METH_O, "The address of scratch memory for one call."},
    {"download", (PyCFunction)session_download, METH_VARARGS, "Fill a buffer from a device's address."},
    {"flush", (PyCFunction)session_flush, METH_NOARGS, "Update every array that Python can reach."},
    {"wait", (PyCFunction)session_wait, METH_O, "Submit the launches, and wait for a stream."},
    {"close", (PyCFunction)session_close, METH_NOARGS, "Drop every mirror."},
    {NULL, NULL, 0, NULL},
};

static PyGetSetDef session_attributes[] = {
    {"failure", (getter)session_failure, NULL, "None, or the status, the step and the bytes.", NULL},
    {"address", (getter)session_address, NULL, "What the entry points take first.", NULL},
    {"stream", (getter)session_stream, NULL, "Its handle.", NULL},
    {"stream_key", (getter)session_stream_key, NULL, "What the memory cache knows it by.", NULL},
    {NULL, NULL, NULL, NULL, NULL},
};

static PyMemberDef session_members[] = {
    {"interface", T_OBJECT_EX, offsetof(Session, common), READONLY, NULL},
    {"library", T_OBJECT_EX, offsetof(Session, library), READONLY, NULL},
    {"waits", T_BOOL, offsetof(Session, waits), 0, NULL},
    {NULL, 0, 0, 0, NULL},
};

PyTypeObject SessionType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "framejit.codegen_gpu._launch.Session",
    .tp_basicsize = sizeof(Session),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)session_init,
    .tp_dealloc = (destructor)session_dealloc,
    .tp_methods = session_methods,
    .tp_members = session_members,
    .tp_getset = session_attributes,
};
