/* The steps that every call of a graph takes: its arrays go in, and its results come out.
 *
 * In Python they took several times as long as a small kernel. What only some calls need is left to
 * the methods of the subclasses in sessions.py, whose records are read here by position.
 */
#include "launch.h"

/* `Interface` in sessions.py, and `ExitLayout` in host/residency.py. */
enum { DEVICE, KERNELS, SLOT_COUNT, PASSED_COUNT, INPUTS, WRITTEN_SLOTS, NEEDS_SHADOWS, INTERFACE_SIZE };
enum { EXIT_NUMBER, EXIT_LENGTH, EXIT_SLOTS, EXIT_FROM_ARRAYS, EXIT_SIZE };

#define FAILED_EXIT (-1)
#define PER_THREAD_STREAM 2 /* one handle, for another stream in each thread */

#define NAMES(X)                                                                                   \
    X(array) X(check) X(identity) X(is_plain) X(library) X(number) X(resident_class)               \
    X(shares_its_stream) X(stream) X(wrap) X(_admit) X(_deliver_scalars) X(_with_shadows) X(_wrapped)

#define DECLARE(name) PyObject *name;
static struct {
    NAMES(DECLARE)
} names;

int intern_names(void) {
#define INTERN(name)                                                                               \
    if (!(names.name = PyUnicode_InternFromString(#name))) return -1;
    NAMES(INTERN)
    return 0;
}

/* Each of these is -1 after an error. */

static int done(PyObject *result) {
    Py_XDECREF(result);
    return result ? 0 : -1;
}

static int has_flag(PyObject *owner, PyObject *name) {
    PyObject *flag = PyObject_GetAttr(owner, name);
    return done(flag) < 0 ? -1 : flag == Py_True;
}

static int check(Session *self) {
    return self->status ? done(PyObject_CallMethodNoArgs((PyObject *)self, names.check)) : 0;
}

static int require_record(PyObject *record, Py_ssize_t size) {
    if (PyTuple_Check(record) && PyTuple_GET_SIZE(record) == size) return 0;
    PyErr_Format(PyExc_TypeError, "expected a tuple of %zd items", size);
    return -1;
}

static PyObject *field(Session *self, int position) { return PyTuple_GET_ITEM(self->common, position); }

static Slot *slot_numbered(Session *self, PyObject *number) {
    Py_ssize_t index = PyNumber_AsSsize_t(number, PyExc_IndexError);
    return index == -1 && PyErr_Occurred() ? NULL : slot_at(self, index);
}

/* Starting */

static int join_stream(Session *self) {
    int shares = has_flag(self->library, names.shares_its_stream);
    int is_plain = shares < 0 ? -1 : has_flag(self->library, names.is_plain);
    self->waits = !shares;
    self->is_plain = is_plain;
    if (is_plain < 0 || !(self->known = PyDict_New()) ||
        !(self->gpu = PyObject_GetAttr(field(self, DEVICE), names.identity)) ||
        require_record(self->gpu, 2) < 0)
        return -1;
    PyObject *handle = PyObject_CallMethodOneArg(self->library, names.stream, PyTuple_GET_ITEM(self->gpu, 1));
    if (!handle) return -1;
    self->stream = PyLong_AsVoidPtr(handle);
    Py_DECREF(handle);
    self->stream_key = (uintptr_t)self->stream;
    if (self->stream_key == PER_THREAD_STREAM) /* An odd key is no stream's handle. */
        self->stream_key = (uintptr_t)(2 * PyThreadState_GetID(PyThreadState_Get()) + 3);
    return PyErr_Occurred() ? -1 : 0;
}

int session_init(Session *self, PyObject *args, PyObject *keywords) {
    (void)keywords;
    PyObject *common, *library = NULL;
    if (!PyArg_UnpackTuple(args, "Session", 1, 2, &common, &library) ||
        require_record(common, INTERFACE_SIZE) < 0)
        return -1;
    PyObject *kernels = PyTuple_GET_ITEM(common, KERNELS);
    Py_ssize_t slots = PyLong_AsSsize_t(PyTuple_GET_ITEM(common, SLOT_COUNT));
    Py_ssize_t passed = slots < 0 ? -1 : PyLong_AsSsize_t(PyTuple_GET_ITEM(common, PASSED_COUNT));
    if (self->kernels || passed < 0 || !Py_IS_TYPE(kernels, &KernelsType)) {
        PyErr_SetString(PyExc_ValueError, "a session starts once, with kernels and their counts");
        return -1;
    }
    slots++; /* for scalars on their way out */
    self->common = Py_NewRef(common);
    self->kernels = (Kernels *)Py_NewRef(kernels);
    self->device = self->kernels->device;
    self->slots = calloc((size_t)(slots + passed), sizeof(Slot));
    self->batch = self->kernels->replays ? calloc(1, sizeof(Batch)) : NULL;
    if (!self->slots || (self->kernels->replays && !self->batch)) return PyErr_NoMemory(), -1;
    self->passed = self->slots + slots;
    self->slot_count = slots;
    self->passed_count = passed;
    self->library = Py_XNewRef(library);
    return library ? join_stream(self) : 0;
}

static int require_started(Session *self) {
    if (self->slots && (!self->library || self->gpu)) return 0;
    PyErr_SetString(PyExc_ValueError, "the session has not started");
    return -1;
}

/* Arrays go in */

/* The entry keeps the host's array alive, and so its identity unique. */
static int remember(Session *self, PyObject *on_host, PyObject *on_device) {
    PyObject *key = PyLong_FromVoidPtr(on_host), *both = PyTuple_Pack(2, on_host, on_device);
    int status = key && both ? PyDict_SetItem(self->known, key, both) : -1;
    Py_XDECREF(key);
    Py_XDECREF(both);
    return status;
}

/* Whether it is of the session's own plain library, and on its GPU. */
static int is_at_home(Session *self, PyObject *resident) {
    PyObject *library = PyObject_GetAttr(resident, names.library);
    if (done(library) < 0) return -1;
    if (!self->is_plain || library != self->library) return 0;
    PyObject *number = PyObject_GetAttr(resident, names.number);
    int is_here = number ? PyObject_RichCompareBool(number, PyTuple_GET_ITEM(self->gpu, 1), Py_EQ) : -1;
    Py_XDECREF(number);
    return is_here;
}

static int take_resident(Session *self, Slot *slot, PyObject *operand, PyObject *stand_in) {
    PyObject *resident = base_of_array(stand_in);
    int at_home = is_at_home(self, resident);
    if (at_home < 0) return -1;
    if (!at_home && done(PyObject_CallMethodOneArg((PyObject *)self, names._admit, stand_in)) < 0) return -1;
    if (done(session_borrow_array(self, slot, operand, stand_in)) < 0) return -1;
    PyObject *array = PyObject_GetAttr(resident, names.array);
    int status = array ? remember(self, operand, array) : -1;
    Py_XDECREF(array);
    return status;
}

static int take_one(Session *self, PyObject *place, PyObject *inputs, PyObject *operands,
                    PyObject *resident_class) {
    if (require_record(place, 2) < 0) return -1;
    PyObject *position = PyTuple_GET_ITEM(place, 0), *number = PyTuple_GET_ITEM(place, 1);
    Slot *slot = slot_numbered(self, number);
    PyObject *input = slot ? PyObject_GetItem(inputs, position) : NULL;
    PyObject *operand = input ? PyObject_GetItem(operands, position) : NULL;
    PyObject *base = operand ? base_of_array(input) : NULL;
    int status = -1;
    if (base && (PyObject *)Py_TYPE(base) == resident_class) {
        status = take_resident(self, slot, operand, input);
    } else if (operand) {
        int is_written = PySet_Contains(field(self, WRITTEN_SLOTS), number);
        if (is_written >= 0) status = done(session_adopt_array(self, slot, operand, is_written));
    }
    Py_XDECREF(input);
    Py_XDECREF(operand);
    return status;
}

PyObject *session_take(Session *self, PyObject *inputs) {
    if (require_started(self) < 0) return NULL;
    PyObject *own = (PyObject *)self, *resident_class = PyObject_GetAttr(own, names.resident_class);
    PyObject *places = resident_class ? PySequence_Fast(field(self, INPUTS), "expected a list") : NULL;
    PyObject *operands = !places ? NULL
                         : self->library && field(self, NEEDS_SHADOWS) == Py_True
                             ? PyObject_CallMethodOneArg(own, names._with_shadows, inputs)
                             : Py_NewRef(inputs);
    for (Py_ssize_t k = 0; operands && k < PySequence_Fast_GET_SIZE(places); k++) {
        if (take_one(self, PySequence_Fast_GET_ITEM(places, k), inputs, operands, resident_class) < 0)
            Py_CLEAR(operands);
    }
    Py_XDECREF(places);
    Py_XDECREF(resident_class);
    return operands;
}

/* Arrays come out */

static PyObject *device_array(Session *self, Slot *slot, PyObject *array) {
    if (array == Py_None || !self->library) return Py_NewRef(array);
    PyObject *key = PyLong_FromVoidPtr(array);
    PyObject *both = key ? PyDict_GetItemWithError(self->known, key) : NULL;
    Py_XDECREF(key);
    if (both) return Py_NewRef(PyTuple_GET_ITEM(both, 1));
    PyObject *memory = PyErr_Occurred() ? NULL : session_export_array(self, slot, array), *result;
    if (!memory) return NULL;
    if (memory == Py_None)
        result = Py_NewRef(array);
    else if (self->is_plain)
        result = PyObject_CallMethodObjArgs(self->library, names.wrap, array, memory, self->gpu, NULL);
    else
        result = PyObject_CallMethodObjArgs((PyObject *)self, names._wrapped, array, memory, NULL);
    if (result && result != array && remember(self, array, result) < 0) Py_CLEAR(result);
    Py_DECREF(memory);
    return result;
}

PyObject *session_device_array(Session *self, PyObject *args) {
    PyObject *number, *array;
    if (require_started(self) < 0 || !PyArg_UnpackTuple(args, "device_array", 2, 2, &number, &array))
        return NULL;
    Slot *slot = slot_numbered(self, number);
    return slot ? device_array(self, slot, array) : NULL;
}

/* `place` is the value's slot, and the position of its root. */
static int deliver_one(Session *self, PyObject *position, PyObject *place, PyObject *values) {
    Slot *slot = require_record(place, 2) < 0 ? NULL : slot_numbered(self, PyTuple_GET_ITEM(place, 0));
    if (!slot) return -1;
    PyObject *array = PyObject_GetItem(values, self->library ? position : PyTuple_GET_ITEM(place, 1));
    int status = array ? 0 : -1;
    if (array && self->library) {
        PyObject *result = device_array(self, slot, array);
        status = result ? PyObject_SetItem(values, position, result) : -1;
        Py_XDECREF(result);
    } else if (array && array != Py_None) {
        status = done(session_share_array(self, slot, array));
    }
    Py_XDECREF(array);
    return status;
}

PyObject *session_finish(Session *self, PyObject *unused) {
    if (done(session_flush(self, unused)) < 0) return NULL;
    if (self->waits) session_wait_for(self, self->stream);
    Py_RETURN_NONE;
}

static int deliver(Session *self, PyObject *slots, PyObject *scalars, PyObject *values) {
    PyObject *position, *place;
    for (Py_ssize_t k = 0; PyDict_Next(slots, &k, &position, &place);)
        if (deliver_one(self, position, place, values) < 0) return -1;
    if (self->library && PySet_GET_SIZE(scalars) &&
        done(PyObject_CallMethodObjArgs((PyObject *)self, names._deliver_scalars, scalars, values, NULL)) < 0)
        return -1;
    return done(session_finish(self, NULL));
}

/* The values are followed by their roots, and then by the exception, if a routine raised one. */
PyObject *session_give(Session *self, PyObject *args) {
    PyObject *exit, *values, *slots, *scalars;
    Py_ssize_t number, length;
    if (require_started(self) < 0 || !PyArg_ParseTuple(args, "OO!", &exit, &PyList_Type, &values) ||
        require_record(exit, EXIT_SIZE) < 0 ||
        !PyArg_ParseTuple(exit, "nnO!O!", &number, &length, &PyDict_Type, &slots, &PyFrozenSet_Type, &scalars))
        return NULL;
    if ((number != FAILED_EXIT && deliver(self, slots, scalars, values) < 0) || check(self) < 0) return NULL;
    if (PyList_SetSlice(values, length, length + PyDict_GET_SIZE(slots), NULL) < 0) return NULL;
    if (number == FAILED_EXIT) {
        PyObject *error = PyList_GetItem(values, length);
        if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
        return NULL;
    }
    return PyList_Insert(values, 0, PyTuple_GET_ITEM(exit, EXIT_NUMBER)) < 0 ? NULL : PyList_AsTuple(values);
}

/* Calls of a vendor's library */

/* `place` is a slot, and whether it is written. */
static PyObject *address_in(Session *self, PyObject *place, PyObject *start) {
    Slot *slot = require_record(place, 2) < 0 ? NULL : slot_numbered(self, PyTuple_GET_ITEM(place, 0));
    int64_t bytes = slot ? PyLong_AsLongLong(start) : -1;
    if (PyErr_Occurred()) return NULL;
    uint64_t root = session_locate(self, slot, PyTuple_GET_ITEM(place, 1) == Py_True);
    return PyLong_FromUnsignedLongLong(root + (uint64_t)bytes);
}

/* (function, places, session, *starts, *sizes): see `gpu_ops.VendorCall`. */
PyObject *call_vendor(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    (void)module;
    if (count < 3 || !PyTuple_Check(args[1]) || !PyObject_TypeCheck(args[2], &SessionType))
        return PyErr_Format(PyExc_TypeError, "expected a function, its arrays' places and a session");
    Session *self = (Session *)args[2];
    PyObject *passed = PyTuple_New(count - 2), *result = NULL;
    if (passed) PyTuple_SET_ITEM(passed, 0, Py_NewRef(args[2]));
    for (Py_ssize_t k = 0; passed && k < count - 3; k++) {
        PyObject *item = k < PyTuple_GET_SIZE(args[1]) ? address_in(self, PyTuple_GET_ITEM(args[1], k), args[3 + k])
                                                       : PyNumber_Long(args[3 + k]);
        if (item)
            PyTuple_SET_ITEM(passed, k + 1, item);
        else
            Py_CLEAR(passed);
    }
    if (passed && check(self) == 0) result = PyObject_Call(args[0], passed, NULL);
    Py_XDECREF(passed);
    return result;
}
