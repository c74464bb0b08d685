/* Random numbers from NumPy's own distribution functions, and so in exactly its stream.
 *
 * For PCG64, the default, the commonest draws are made by `pcg.h` instead.
 */
#include "natives.h"
#include "pcg.h"

#include <math.h>

/* Taking the generator's lock costs ten scalar draws, so a run keeps it until Python code may run.
 */
void fj_unlock_generator(Run *run) {
    PyObject *type, *value, *traceback, *lock = run->generator_lock;
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(PyObject_CallMethod(lock, "release", NULL));
    run->generator_lock = NULL;
    Py_DECREF(lock);
    Py_CLEAR(run->generator);
    PyErr_Restore(type, value, traceback);
}

static int lock_generator(Run *run, PyObject *generator) {
    static PyObject *names[4];
    static const char *const texts[] = {"_bit_generator", "capsule", "lock", "acquire"};
    enter_python(run);
    for (int k = 0; k < 4; k++)
        if (!names[k] && !(names[k] = PyUnicode_InternFromString(texts[k]))) return -1;
    PyObject *source = PyObject_GetAttr(generator, names[0]);
    PyObject *capsule = source ? PyObject_GetAttr(source, names[1]) : NULL;
    run->bits = capsule ? PyCapsule_GetPointer(capsule, "BitGenerator") : NULL;
    PyObject *lock = run->bits ? PyObject_GetAttr(source, names[2]) : NULL;
    PyObject *taken = lock ? PyObject_CallMethodNoArgs(lock, names[3]) : NULL;
    if (taken) run->generator = Py_NewRef(generator), run->generator_lock = Py_NewRef(lock);
    Py_XDECREF(taken);
    Py_XDECREF(lock);
    Py_XDECREF(capsule);
    Py_XDECREF(source);
    return taken ? 0 : -1;
}

enum { FORM, FUNCTION, REAL_PARAMETERS, POSITIVE };
enum {
    STANDARD_UNIFORM,
    STANDARD_NORMAL,
    UNIFORM,
    NORMAL,
    REAL,
    SINGLE,
    POISSON,
    INTEGERS,
    MASKED_INTEGERS,
    MASKED_INT32
};

typedef union {
    double real;
    int64_t whole;
} Parameter;

/* Any parameters that NumPy might refuse are left to it. The uniform's second becomes its width. */
static inline int accepts(const int64_t *options, Parameter *p) {
    /* The older interface draws C's long, which has 32 bits on Windows. */
    if (options[FORM] == MASKED_INTEGERS && (p[0].whole < LONG_MIN || p[1].whole > LONG_MAX))
        return 0;
    if (options[FORM] == MASKED_INT32 && (p[0].whole < INT32_MIN || p[1].whole > INT32_MAX))
        return 0;
    if (options[FORM] >= INTEGERS) return p[0].whole < p[1].whole;
    for (int k = 0; k < options[REAL_PARAMETERS]; k++)
        if (!(fabs(p[k].real) < 1e18) || (options[POSITIVE] >> k & 1 && !(p[k].real > 0))) return 0;
    return options[FORM] != UNIFORM || (p[1].real -= p[0].real) > 0;
}

static inline void draw_with_numpy(const int64_t *options, bitgen_t *bits, const Parameter *p,
                                   int64_t count, void *out) {
    intptr_t function = (intptr_t)options[FUNCTION], form = options[FORM];
    if (form >= INTEGERS) {
        uint64_t low = (uint64_t)p[0].whole, span = (uint64_t)p[1].whole - low - 1;
        if (form == MASKED_INT32)
            ((void (*)(bitgen_t *, uint32_t, uint32_t, intptr_t, _Bool, void *))function)(
                bits, (uint32_t)low, (uint32_t)span, count, true, out);
        else
            ((void (*)(bitgen_t *, uint64_t, uint64_t, intptr_t, _Bool, void *))function)(
                bits, low, span, count, form == MASKED_INTEGERS, out);
        return;
    }
    double *reals = out, a = p[0].real, b = p[1].real;
    for (int64_t k = 0; k < count; k++) {
        if (form == SINGLE) ((float *)out)[k] = ((float (*)(bitgen_t *))function)(bits);
        else if (form == POISSON)
            ((int64_t *)out)[k] = ((int64_t (*)(bitgen_t *, double))function)(bits, a);
        else if (options[REAL_PARAMETERS] == 0) reals[k] = ((double (*)(bitgen_t *))function)(bits);
        else if (options[REAL_PARAMETERS] == 1)
            reals[k] = ((double (*)(bitgen_t *, double))function)(bits, a);
        else reals[k] = ((double (*)(bitgen_t *, double, double))function)(bits, a, b);
    }
}

static inline int draw_with_pcg(Run *run, int64_t form, const Parameter *p, int64_t count,
                                double *out) {
    bitgen_t *bits = run->bits;
    bool is_normal = form == STANDARD_NORMAL || form == NORMAL;
    const Scaling *scaling = form >= UNIFORM ? &(Scaling){p[0].real, p[1].real} : NULL;
    if (count != 1) {
        int stops = is_normal ? fj_draw_normals(&run->context, bits, scaling, count, out)
                              : fj_draw_uniforms(&run->context, bits, scaling, count, out);
        return stops ? EXTERN_STOPS : EXTERN_DONE;
    }
    if (is_normal) {
        fill_normal(bits, 1, out);
    } else {
        Pcg *pcg = *(Pcg **)bits->state;
        Wide state = reordered(pcg->state) * MULTIPLIER + reordered(pcg->increment);
        pcg->state = reordered(state);
        *out = to_unit(state);
    }
    rescale(scaling, 1, out);
    return EXTERN_DONE;
}

static inline __attribute__((always_inline)) int
draw(Run *run, const int64_t *options, const Parameter *p, int64_t count, void *out) {
    bitgen_t *bits = run->bits;
    if (options[FORM] <= NORMAL && bits->next_uint64 == fj_pcg.next)
        return draw_with_pcg(run, options[FORM], p, count, out);
    draw_with_numpy(options, bits, p, count, out);
    return EXTERN_DONE;
}

/* A shortcut (see texts.c) for one number from the generator whose lock we already hold. */
int fj_draw_one(Run *run, int64_t site, Buffer *generator, int64_t first, int64_t second) {
    const int64_t *options = run->sites[site].options;
    Parameter p[] = {{.whole = first}, {.whole = second}};
    if (!run->generator || !generator || fj_object_in(generator) != run->generator ||
        !accepts(options, p))
        return 0;
    draw(run, options, p, 1, run->words);
    return 1;
}

/* The operands are the generator and the parameters. */
int fj_draw(Run *run, const Site *site, const int64_t *words) {
    Parameter p[2] = {{0}, {0}};
    for (Py_ssize_t k = 1; k < site->native_operands; k++)
        memcpy(&p[k - 1], fj_operand(site, words, k).data, sizeof *p);
    if (!accepts(site->options, p)) return DECLINED;
    Array out;
    if (!fj_new_result(run, site, words, 0, &out)) return EXTERN_STOPS;
    int64_t count = fj_size(&out);
    PyObject *generator = fj_object(site, words, 0);
    if (run->generator != generator && lock_generator(run, generator) < 0)
        return fj_stop_with_error(run);
    /* No signal handler may run in the middle of a draw, when the state is not in its place. */
    run->is_drawing = 1;
    fj_charge(&run->context, 10 * (double)count);
    int status = draw(run, site->options, p, count, out.data);
    run->is_drawing = 0;
    if (count > 1000 && status == EXTERN_DONE && fj_poll(&run->context)) return EXTERN_STOPS;
    return status;
}
