/* The steps of an embedded Runge-Kutta pair, for the innermost callback.
 *
 * SciPy takes these in Python, at many times the cost of a compiled callback. It still supplies the
 * tables, the limits and the first step: see `interop/scipy_integrate.py`. A sum of stages is the
 * `np.dot` that it would make, so the steps are its own to the last bit, as a chaotic system needs.
 */
#include "bridge.h"

#include "python_math.h"

typedef struct {
    double t, end, direction, step, longest_step, exponent, safety, least_factor, most_factor;
    /* `sums` holds the operands of a product for each later stage, and then for the error. */
    PyObject *sums, *slopes; /* the second holds a row for each stage */
    PyArrayObject *nodes, *interpolant, *rtol, *atol;
    PyArrayObject *y, *trial, *sum;
    npy_intp size, stages;
    int64_t evaluations;
} Stepper;

static double *values(void *array) { return PyArray_DATA((PyArrayObject *)array); }

static double *slope(const Stepper *s, npy_intp stage) {
    return values(PyTuple_GET_ITEM(s->slopes, stage));
}

static int sum_stages(Stepper *s, npy_intp which) {
    PyObject *const *operands = PySequence_Fast_ITEMS(s->sums) + 2 * which;
    PyObject *sum = PyArray_MatrixProduct2(operands[0], operands[1], s->sum);
    Py_XDECREF(sum);
    return sum ? 0 : -1;
}

static int fail(const char *why) { return PyErr_SetString(PyExc_ArithmeticError, why), -1; }

/* Leaves the step's end in `trial`, and gives its error as a share of what is allowed. */
static int try_step(Stepper *s, double h, double *error) {
    double *y = values(s->y), *trial = values(s->trial), *sum = values(s->sum);
    for (npy_intp stage = 1; stage < s->stages; stage++) {
        if (sum_stages(s, stage - 1) < 0) return -1;
        for (npy_intp k = 0; k < s->size; k++) trial[k] = y[k] + sum[k] * h;
        double time = s->t + values(s->nodes)[stage] * h;
        if (fj_call_back_into(time, s->trial, PyTuple_GET_ITEM(s->slopes, stage)) < 0) return -1;
        s->evaluations++;
    }
    if (sum_stages(s, s->stages - 1) < 0) return -1;
    for (npy_intp k = 0; k < s->size; k++) {
        double largest = fmax(fabs(y[k]), fabs(trial[k]));
        if (!isfinite(trial[k])) return fail("the solution is not finite");
        sum[k] = sum[k] * h / (values(s->atol)[k] + largest * values(s->rtol)[k]);
    }
    PyObject *square = PyArray_MatrixProduct2((PyObject *)s->sum, (PyObject *)s->sum, NULL);
    if (!square) return -1;
    *error = sqrt(PyFloat_AsDouble(square)) / pow((double)s->size, 0.5);
    Py_DECREF(square);
    return isfinite(*error) ? 0 : fail("the error is not finite");
}

/* Shortens a step until it is accurate enough, and gives the time at its end. */
static int find_step(Stepper *s, double *reached) {
    double shortest = 10 * fabs(nextafter(s->t, s->direction * INFINITY) - s->t);
    double length = s->step > s->longest_step ? s->longest_step : fmax(s->step, shortest);
    for (double most_factor = s->most_factor;; most_factor = 1) {
        if (length < shortest) return fail("the step is too short");
        *reached = s->t + length * s->direction;
        if (s->direction * (*reached - s->end) > 0) *reached = s->end;
        double h = *reached - s->t, error;
        if (try_step(s, h, &error) < 0) return -1;
        double factor = error == 0 ? most_factor : s->safety * pow(error, s->exponent);
        if (error < 1) {
            s->step = fabs(h) * fmin(factor, most_factor);
            return 0;
        }
        length = fabs(h) * fmax(factor, s->least_factor);
    }
}

/* Fills one column of the states, for a time within the step that has just been found. */
static void interpolate(const Stepper *s, double h, double time, double *column, npy_intp stride) {
    npy_intp degree = PyArray_DIM(s->interpolant, 1);
    double share = (time - s->t) / h, *change = values(s->sum);
    memset(change, 0, (size_t)s->size * sizeof *change);
    for (npy_intp stage = 0; stage < s->stages; stage++) {
        double weight = 0;
        for (npy_intp power = degree - 1; power >= 0; power--)
            weight = (weight + values(s->interpolant)[stage * degree + power]) * share;
        for (npy_intp k = 0; k < s->size; k++) change[k] += weight * slope(s, stage)[k];
    }
    for (npy_intp k = 0; k < s->size; k++) column[k * stride] = values(s->y)[k] + h * change[k];
}

static int append(PyObject *list, PyObject *item) {
    int status = item ? PyList_Append(list, item) : -1;
    Py_XDECREF(item);
    return status;
}

/* If `times` and `states` are lists, each step is added to them. Otherwise they are arrays, and the
 * second is filled in. */
static int integrate(Stepper *s, PyObject *times, PyObject *states) {
    size_t bytes = (size_t)s->size * sizeof(double);
    npy_intp wanted = PyList_Check(times) ? 0 : PyArray_SIZE((PyArrayObject *)times), done = 0;
    while (s->direction * (s->t - s->end) < 0) {
        double reached;
        if (find_step(s, &reached) < 0) return -1;
        for (; done < wanted && s->direction * (values(times)[done] - reached) <= 0; done++)
            interpolate(s, reached - s->t, values(times)[done], values(states) + done, wanted);
        s->t = reached;
        memcpy(values(s->y), values(s->trial), bytes);
        memcpy(slope(s, 0), slope(s, s->stages - 1), bytes);
        if (PyList_Check(times) && (append(times, PyFloat_FromDouble(reached)) < 0 ||
                                    append(states, PyArray_NewCopy(s->y, NPY_CORDER)) < 0))
            return -1;
    }
    return 0;
}

/* Gives the number of evaluations. Its caller vouches for the arrays: all are C-contiguous float64,
 * and of the sizes that go with `y` and `slopes`. */
PyObject *fj_runge_kutta(PyObject *module, PyObject *args) {
    (void)module;
    Stepper s = {0};
    PyObject *times, *states;
    PyTypeObject *array = &PyArray_Type;
    if (!PyArg_ParseTuple(args, "(ddddd)(dddd)(O!O!O!O!)(O!O!)(O!O!O!)OO", &s.t, &s.end,
                          &s.direction, &s.step, &s.longest_step, &s.exponent, &s.safety,
                          &s.least_factor, &s.most_factor, &PyTuple_Type, &s.sums, &PyTuple_Type,
                          &s.slopes, array, &s.nodes, array, &s.interpolant, array, &s.rtol, array,
                          &s.atol, array, &s.y, array, &s.trial, array, &s.sum, &times, &states))
        return NULL;
    s.size = PyArray_SIZE(s.y);
    s.stages = PyTuple_GET_SIZE(s.slopes);
    return integrate(&s, times, states) < 0 ? NULL : PyLong_FromLongLong(s.evaluations);
}
