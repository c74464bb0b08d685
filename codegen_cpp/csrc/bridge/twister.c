/* Draws from a `random.Random`, made on its own state, and so in exactly its stream.
 *
 * Each distribution takes the steps of its method in `random.py`, with the same C library. Tracing
 * those methods would be shorter, but our own `log` and `cos` round differently, and one rejection
 * that went the other way would shift every later number. `natives.py` uses a form only once it has
 * seen it agree with the method. Parameters with which Python might raise or warn are left to it.
 */
#include "natives.h"

#include "python_math.h"

enum { WORDS = 624, SHIFT = 397 };

typedef struct {
    PyObject_HEAD
    int index;
    uint32_t state[WORDS];
} Twister;

typedef union {
    double real;
    int64_t whole;
} Number;

/* The class, and a dict of the methods that others call, as they were when we agreed with them. */
static struct {
    PyTypeObject *type;
    PyObject *methods, *spare_name;
    unsigned version;
} known;

static inline uint32_t twisted(uint32_t word, uint32_t next, uint32_t far) {
    uint32_t joined = (word & 0x80000000u) | (next & 0x7FFFFFFFu);
    return far ^ joined >> 1 ^ (-(joined & 1) & 0x9908B0DFu);
}

static void refill(Twister *g) {
    uint32_t *s = g->state;
    for (int k = 0; k < WORDS - SHIFT; k++) s[k] = twisted(s[k], s[k + 1], s[k + SHIFT]);
    for (int k = WORDS - SHIFT; k < WORDS - 1; k++)
        s[k] = twisted(s[k], s[k + 1], s[k + SHIFT - WORDS]);
    s[WORDS - 1] = twisted(s[WORDS - 1], s[0], s[SHIFT - 1]);
    g->index = 0;
}

static inline uint32_t next_word(Twister *g) {
    if (FJ_UNLIKELY(g->index >= WORDS)) refill(g);
    uint32_t word = g->state[g->index++];
    word ^= word >> 11;
    word ^= word << 7 & 0x9D2C5680u;
    word ^= word << 15 & 0xEFC60000u;
    return word ^ word >> 18;
}

static inline double unit(Twister *g) {
    int64_t high = next_word(g) >> 5;
    return (double)(high << 26 | next_word(g) >> 6) * 0x1p-53;
}

/* From 1 to 64 of them. */
static inline uint64_t bits(Twister *g, int count) {
    uint64_t low = next_word(g);
    if (count <= 32) return low >> (32 - count);
    return low | (uint64_t)(next_word(g) >> (64 - count)) << 32;
}

static inline int64_t between(Twister *g, int64_t start, int64_t stop) {
    uint64_t span = (uint64_t)stop - (uint64_t)start, drawn;
    do drawn = bits(g, 64 - __builtin_clzll(span));
    while (drawn >= span);
    return (int64_t)((uint64_t)start + drawn);
}

static inline double exponential(Twister *g) { return -log(1.0 - unit(g)); }

static double by_ratio_of_uniforms(Twister *g) {
    for (;;) {
        double first = unit(g), second = 1.0 - unit(g);
        double z = 1.7155277699214135 * (first - 0.5) / second; /* 4 / sqrt(2 e) */
        if (z * z / 4.0 <= -log(second)) return z;
    }
}

/* A pair is made at once, and the generator keeps the second in an attribute. */
static int by_box_muller(Twister *g, double *z) {
    PyObject *spare = PyObject_GetAttr((PyObject *)g, known.spare_name), *kept = NULL;
    if (spare && PyFloat_CheckExact(spare)) {
        *z = PyFloat_AS_DOUBLE(spare);
        kept = Py_NewRef(Py_None);
    } else if (spare == Py_None && (kept = PyFloat_FromDouble(0))) {
        /* Twice, or the compiler calls `sincos`, which need not round as the two do. */
        volatile double angle = unit(g) * 6.283185307179586;
        double radius = sqrt(-2.0 * log(1.0 - unit(g)));
        *z = cos(angle) * radius;
        ((PyFloatObject *)kept)->ob_fval = sin(angle) * radius;
    }
    int is_done = kept && PyObject_SetAttr((PyObject *)g, known.spare_name, kept) == 0;
    if (!is_done) PyErr_Clear();
    Py_XDECREF(kept);
    Py_XDECREF(spare);
    return is_done;
}

/* Cheng's method above 1, and Ahrens and Dieter's below. */
static double standard_gamma(Twister *g, double shape) {
    if (shape == 1.0) return exponential(g);
    if (shape > 1.0) {
        double root = sqrt(2.0 * shape - 1.0), offset = shape - 1.3862943611198906; /* log 4 */
        for (;;) {
            double first = unit(g);
            if (!(1e-7 < first && first < 0.9999999)) continue;
            double second = 1.0 - unit(g), v = log(first / (1.0 - first)) / root;
            double x = shape * exp(v), z = first * first * second;
            double r = offset + (shape + root) * v - x;
            if (r + 2.504077396776274 - 4.5 * z >= 0.0 || r >= log(z)) return x; /* 1 + log 4.5 */
        }
    }
    for (double top = (M_E + shape) / M_E;;) {
        double p = top * unit(g);
        double x = p <= 1.0 ? pow(p, 1.0 / shape) : -log((top - p) / shape);
        if (unit(g) <= (p <= 1.0 ? exp(-x) : pow(x, shape - 1.0))) return x;
    }
}

/* These mirror `natives.py`. */
enum {
    RANDOM,
    GETRANDBITS,
    RANDRANGE,
    RANDINT,
    UNIFORM,
    EXPOVARIATE,
    NORMALVARIATE,
    GAUSS,
    LOGNORMVARIATE,
    GAMMAVARIATE,
    BETAVARIATE,
    PARETOVARIATE,
    WEIBULLVARIATE
};

/* An int of this size is exact as a double, and nothing overflows or underflows beside it. */
static inline int is_moderate(double x) {
    return isless(fabs(x), 0x1p52) && (x == 0 || fabs(x) > 1e-200);
}

static inline int draw_real(Twister *g, int64_t form, double a, double b, double *out) {
    if (!is_moderate(a) || !is_moderate(b)) return 0;
    double z;
    switch (form) {
    case UNIFORM: *out = a + (b - a) * unit(g); return 1;
    case EXPOVARIATE:
        if (a == 0) return 0;
        *out = exponential(g) / a;
        return 1;
    case NORMALVARIATE: *out = a + by_ratio_of_uniforms(g) * b; return 1;
    case GAUSS:
        if (!by_box_muller(g, &z)) return 0;
        *out = a + z * b;
        return 1;
    case LOGNORMVARIATE:
        if (fabs(a) + 13 * fabs(b) > 700) return 0; /* no draw is 13 deviations out */
        *out = exp(a + by_ratio_of_uniforms(g) * b);
        return 1;
    case GAMMAVARIATE:
        if (a < 0.06 || b <= 0) return 0;
        *out = standard_gamma(g, a) * b;
        return 1;
    case BETAVARIATE:
        if (a < 0.06 || b < 0.06) return 0;
        z = standard_gamma(g, a);
        *out = z == 0 ? 0.0 : z / (z + standard_gamma(g, b));
        return 1;
    case PARETOVARIATE:
        if (a < 0.06) return 0;
        *out = pow(1.0 - unit(g), -1.0 / a);
        return 1;
    case WEIBULLVARIATE:
        if (b < 0.06) return 0;
        *out = a * pow(exponential(g), 1.0 / b);
        return 1;
    }
    return 0;
}

/* Returns 0, with the state as it was, to leave the draw to Python. */
static inline int draw(Twister *g, int64_t form, Number a, Number b, Number *out) {
    switch (form) {
    case RANDOM: out->real = unit(g); return 1;
    case GETRANDBITS:
        if (a.whole < 1 || a.whole > 63) return 0;
        out->whole = (int64_t)bits(g, (int)a.whole);
        return 1;
    case RANDINT:
    case RANDRANGE:
        if (b.whole == INT64_MAX || (b.whole += form == RANDINT) <= a.whole) return 0;
        out->whole = between(g, a.whole, b.whole);
        return 1;
    }
    return draw_real(g, form, a.real, b.real, &out->real);
}

/* A test may have patched a method, of the class or of this one generator. */
static int is_unpatched(PyObject *generator) {
    if (!Py_IS_TYPE(generator, known.type)) return 0;
    if (!known.version || known.type->tp_version_tag != known.version) {
        PyObject *name, *method;
        for (Py_ssize_t at = 0; PyDict_Next(known.methods, &at, &name, &method);) {
            PyObject *found = PyObject_GetAttr((PyObject *)known.type, name);
            if (!found) PyErr_Clear();
            Py_XDECREF(found);
            if (found != method) return 0;
        }
        known.version = known.type->tp_version_tag;
    }
    PyObject *own = PyObject_GenericGetDict(generator, NULL);
    if (!own) PyErr_Clear();
    int is_plain = own && PyDict_GET_SIZE(own) == 1 && PyDict_GetItem(own, known.spare_name);
    Py_XDECREF(own);
    return is_plain;
}

/* A shortcut: see texts.c. */
int fj_twister_draw(Run *run, int64_t site, Buffer *buffer, int64_t first, int64_t second) {
    hold_gil(run);
    PyObject *generator = buffer ? fj_object_in(buffer) : NULL;
    if (!generator || (generator != run->twister && !is_unpatched(generator))) return 0;
    run->twister = generator;
    Number drawn;
    int is_drawn;
    BEGIN_LOCKED(generator)
    is_drawn = draw((Twister *)generator, run->sites[site].options[0], (Number){.whole = first},
                    (Number){.whole = second}, &drawn);
    END_LOCKED
    if (is_drawn) run->words[0] = drawn.whole;
    return is_drawn;
}

/* `learn_twister(cls, methods)`: whether the class's instances have the size that we expect. */
PyObject *fj_learn_twister(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *type, *methods;
    if (!PyArg_ParseTuple(args, "O!O!", &PyType_Type, &type, &PyDict_Type, &methods)) return NULL;
    PyTypeObject *base = ((PyTypeObject *)type)->tp_base;
    if (!base || base->tp_basicsize != sizeof(Twister)) Py_RETURN_FALSE;
    if (!known.spare_name && !(known.spare_name = PyUnicode_InternFromString("gauss_next")))
        return NULL;
    Py_XSETREF(known.methods, Py_NewRef(methods));
    Py_XSETREF(known.type, (PyTypeObject *)Py_NewRef(type));
    known.version = 0;
    Py_RETURN_TRUE;
}

/* `try_twister(generator, form, a, b)`: one draw, or None. */
PyObject *fj_try_twister(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *generator;
    int form;
    Number a, b, drawn;
    if (!PyArg_ParseTuple(args, "Oidd", &generator, &form, &a.real, &b.real)) return NULL;
    int is_whole = form > RANDOM && form < UNIFORM;
    if (is_whole) a.whole = (int64_t)a.real, b.whole = (int64_t)b.real;
    if (!is_unpatched(generator) || !draw((Twister *)generator, form, a, b, &drawn)) Py_RETURN_NONE;
    return is_whole ? PyLong_FromLongLong(drawn.whole) : PyFloat_FromDouble(drawn.real);
}
