/* The half of the run time that touches Python: boxing, externs and the callable. */
#ifndef FRAMEJIT_BRIDGE_H
#define FRAMEJIT_BRIDGE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL framejit_runtime_array_api
#define PY_UFUNC_UNIQUE_SYMBOL framejit_runtime_ufunc_api
#ifndef FJ_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#define NO_IMPORT_UFUNC
#endif
#include <numpy/arrayobject.h>
#include <numpy/arrayscalars.h>
#include <numpy/ufuncobject.h>

#include "../../../guards/csrc/polling.h"
#include "../runtime.h"

/* These mirror `sites.py`, which also describes the words of each kind. */
enum {
    CONSTANT,
    PYTHON_BOOL,
    PYTHON_INT,
    PYTHON_FLOAT,
    PYTHON_COMPLEX,
    NUMPY_SCALAR,
    OBJECT,
    ROOT,
    STACK_ROOT,
    VIEW
};
enum { EXTERN_DONE, EXTERN_LEAVES, EXTERN_STOPS };
#define ANY_SIZE INT64_MIN
#define CELL_WORDS 4

typedef struct {
    int kind, at, ndim, writeable;
    int link;         /* a view's root among the items; a result's slot */
    PyObject *detail; /* the constant, the dtype, or an object's class or None; borrowed */
} Item;

typedef struct Run Run;
typedef struct Site Site;

/* Does an extern's work without its Python function, and returns an EXTERN_ code. It may instead
 * return DECLINED before it has had any effect. */
typedef int (*Native)(Run *, const Site *, const int64_t *words);
#define DECLINED (-1)

/* A place where values cross between native code and Python. */
struct Site {
    Py_ssize_t word_count, dynamic_count, item_count, output_count, result_count;
    int64_t *words;   /* with what is known at compile time filled in */
    int64_t *dynamic; /* where the words that generated code writes go among those */
    int64_t *outputs; /* the items that make up the snapshot or the operands */
    Item *items, *results;
    PyObject *target; /* the exit's number, or the function to call; borrowed */
    int pure;
    Native native;
    int64_t *options;           /* for `native` */
    Py_ssize_t native_operands; /* the first outputs; `target` takes them all */
};

/* What a graph shares with other threads and with signal handlers. */
typedef struct {
    int has_polls, publishes, is_atomic;
    int64_t *watched; /* among the inputs */
    Py_ssize_t watched_count;
} Sharing;

/* See polls.c. It starts as zeros. */
typedef struct {
    int64_t now, next_tick, next_poll, fell_due;
    int64_t drains;          /* since when a loop has been coming to a pause */
    int64_t handled, shared; /* when signal handlers and other threads last had their turn */
    int64_t held_since;
    uint64_t digest; /* of the watched inputs */
    char has_company, is_watched, is_stale, has_deferred;
    Ledger *ledger;
    PyObject *published; /* the start of the outcome, as the poll under way has shown it */
    PyObject *interrupt; /* what a signal handler raised, while it waits for a checkpoint */
    int64_t deadline;
    const Site *left_by;
} Polls;

struct Run {
    Context context;
    PyThreadState *released; /* not NULL while we do not hold the GIL */
    int retaken;
    const Site *sites;
    const Sharing *sharing;
    PyObject *const *inputs;
    Py_ssize_t input_count;
    Buffer **slots;
    int64_t *words;
    int64_t *checkpoint_words; /* apart from the others, which are written while a window is open */
    PyObject *exception;       /* to follow the snapshot's values */
    PyObject *unwound;         /* the outcomes of the functions that have left, innermost first */
    int64_t *field_offsets;    /* what the graph's functions have learnt: see tables.c */
    Polls polls;
    PyObject *generator, *generator_lock; /* the random generator whose lock we hold, if any */
    void *bits;
    int is_drawing;
    PyObject *twister; /* a `random.Random` that has been found unpatched; borrowed */
};

static inline void hold_gil(Run *run) {
    if (FJ_UNLIKELY(run->released)) {
        PyEval_RestoreThread(run->released);
        run->released = NULL;
        run->retaken = 1;
    }
}

static inline void release_gil(Run *run) {
    if (!run->released) run->released = PyEval_SaveThread();
}

void fj_unlock_generator(Run *);

/* spares.c */
extern int fj_keeps_instances;
void fj_drop_spare_instances(void);
void fj_drop_spares(void);

/* Before any Python code may run. */
static inline void enter_python(Run *run) {
    hold_gil(run);
    run->twister = NULL;
    if (FJ_UNLIKELY(run->generator)) fj_unlock_generator(run);
    if (FJ_UNLIKELY(fj_keeps_instances)) fj_drop_spare_instances(); /* Classes may change. */
}

static inline void expand(const Site *site, const int64_t *written, int64_t *words) {
    memcpy(words, site->words, (size_t)site->word_count * sizeof *words);
    for (Py_ssize_t k = 0; k < site->dynamic_count; k++) words[site->dynamic[k]] = written[k];
}

static inline Buffer *handle_of(const Item *item, const int64_t *words) {
    return (Buffer *)(intptr_t)words[item->at];
}
static inline char *data_of(const Item *item, const int64_t *words) {
    return (char *)(intptr_t)words[item->at + 1];
}
static inline const int64_t *shape_of(const Item *item, const int64_t *words) {
    return words + item->at + 2;
}
static inline const int64_t *strides_of(const Item *item, const int64_t *words) {
    return words + item->at + 2 + item->ndim;
}
static inline npy_intp item_size(const Item *item) {
    return PyDataType_ELSIZE((PyArray_Descr *)item->detail);
}

/* boxing.c */
int fj_boxing_initialise(void);
int fj_box_outputs(const Site *, const int64_t *words, Py_ssize_t count, PyObject **outputs);
PyObject *fj_box_word(const Item *, const int64_t *own);
int fj_has_type(PyObject *, const Item *, const int64_t *words);
int fj_fill_cell(PyObject *, const Item *, int64_t *cell);
int fj_view(Run *, int64_t site, Buffer **slot);

/* externs.c */
int fj_extern(Run *, int64_t site);
int fj_finish_extern(Run *, const Site *, const int64_t *words, PyObject *returned);
int fj_stop_with_error(Run *);
/* Clears the exception, unless a replay would not raise it again. */
void fj_keep_interrupt(Run *);
int fj_no_memory(Run *);
PyObject *fj_evaluate(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *fj_unless_new(PyObject *module, PyObject *const *args, Py_ssize_t count);

/* module.c */
PyObject *fj_outcome(Run *, int32_t status);

/* calls.c */
int64_t fj_recursion_room(Run *);
int32_t fj_unwind(Run *, int32_t status);

/* callbacks.c */
int fj_extern_with_callback(Run *, int64_t site, void *thunk, void *environment, int64_t count,
                            const int64_t *lengths);
PyObject *fj_call_back(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *fj_callback_address(PyObject *module, PyObject *unused);
int fj_call_back_into(double time, PyArrayObject *state, PyObject *result);

/* runge_kutta.c */
PyObject *fj_runge_kutta(PyObject *module, PyObject *args);

/* polls.c */
extern const PollingApi *fj_capture;
int fj_polls_initialise(void);
/* After Python code has run: whether what the guards have read is different now. */
int fj_have_loads_changed(Run *);
void fj_poll_interpreter(Context *, int long_work);
void fj_keep_time(Run *);
void fj_note_python_ran(Run *);
int fj_checkpoint(Run *, int64_t site);
void fj_reserve(Run *, int64_t bytes);
/* After a stop: the checkpoint to leave by, with any exception for it in the run, or NULL. */
const Site *fj_way_out(Run *);

/* process.c */
int fj_process_initialise(PyObject *module);
int fj_is_main_thread(void);
int fj_thread_count(void);

/* natives.c */
Native fj_find_native(const char *name);

/* draws.c, pcg.c */
int fj_draw_one(Run *, int64_t site, Buffer *generator, int64_t first, int64_t second);
PyObject *fj_learn_generator(PyObject *module, PyObject *args);

/* texts.c: shortcuts */
int fj_text_length(Run *, int64_t site, Buffer *text);
int fj_code_point(Run *, int64_t site, Buffer *text, int64_t index);

/* twister.c */
int fj_twister_draw(Run *, int64_t site, Buffer *generator, int64_t first, int64_t second);
PyObject *fj_learn_twister(PyObject *module, PyObject *args);
PyObject *fj_try_twister(PyObject *module, PyObject *args);

#endif
