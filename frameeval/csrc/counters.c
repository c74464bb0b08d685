/* Measures the work that CPython does, and foresees how much more is to come.
 *
 * Which code is compiled, and from which trip on, can change a result's last bits. So work is not
 * timed but added up from counts, in nominal nanoseconds: each frame and each trip of a loop has
 * the weight of its instructions, and each array that NumPy allocates has the weight of its size.
 * A continuation that has no graph learns its work per arrival. The iterators of the loops around
 * it say how many arrivals remain. `frameeval/tiering/policy.py` is asked once the product is
 * large.
 *
 * Counting has a cost too, which a `Budget` keeps to a first allowance plus a share of the work.
 * Finding the callees that have graphs is far cheaper, and is paid for by what those save.
 */
#include "frames.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>
#include <structmember.h>

#define ALLOWANCE 8000000 /* nanoseconds of counting */
#define RENEWALS 6
#define SHARE 50           /* counting may take this fraction of the work */
#define SHORTEST_RUN 20000 /* it starts again only once it has saved up this much */
#define LARGEST_RESERVE 32000000
#define EARLY_CALLS 3 /* of a decorated function, each of which may have an allowance */
#define MOST_FRUITLESS 15

#define ALLOCATION_WORK 700
#define BYTES_PER_NANOSECOND 6

/* For each arrival seen, so many more are believed at most; fewer if the loop may leave early. */
#define LONGEST_SIGHT 1024
#define LEAST_SEEN 2000000 /* work; with less, even that sight falls short of a long loop's end */
#define CALLEE_LAG 0.66 /* one review */
#define LEAST_RATE_TO_WAIT 200
#define UNSURE_SIGHT 16
/* Where nothing says how many remain, so many are guessed. */
#define GUESS 2
#define GUESS_IN_OPEN_LOOP 8
#define GUESS_OF_CALLS 16 /* for a decorated function, or a callback that has had many */
#define MANY_CALLS 2000
#define USUAL_CALLS 20 /* as in `policy.py` */
/* A loop with short trips cannot be counted for long, and is quick to compile. */
#define GUESS_IN_LONG_LOOP 64
#define LONG_LOOP 10000 /* trips in one run */
#define LONG_RECURSION 2000 /* calls within one */
#define TRIPS_FOR_RENEWAL 100
/* A loop of unknown length that is left after so many trips is taken to have had a share of them. */
#define OUTLASTING_TRIPS 1000
#define UNSEEN_PER_SEEN 16

static _Thread_local struct {
    int64_t work;
    Outlook outlook;
    bool counts_arrays;
} own;

int64_t work_done(void)
{
    return own.work;
}

void work_add(int64_t amount)
{
    own.work += amount;
}

void work_rewind(int64_t work)
{
    own.work = work;
}

/* Arrays. NumPy keeps its allocator in a context variable, and each array keeps the one that made
 * it. Ours passes for the default, to which it forwards. */

static PyDataMem_Handler counting_handler;
static PyObject *counting_capsule;
static void *(*default_malloc)(void *context, size_t size);

static void *counting_malloc(void *context, size_t size)
{
    void *data = default_malloc(context, size);
    own.work += data ? ALLOCATION_WORK + size / BYTES_PER_NANOSECOND : 0;
    return data;
}

int counters_setup(void)
{
    import_array1(-1);
    PyDataMem_Handler *handler = PyCapsule_GetPointer(PyDataMem_DefaultHandler, "mem_handler");
    if (!handler)
        return -1;
    counting_handler = *handler;
    default_malloc = handler->allocator.malloc;
    counting_handler.allocator.malloc = counting_malloc;
    counting_capsule = PyCapsule_New(&counting_handler, "mem_handler", NULL);
    return counting_capsule ? 0 : -1;
}

/* The program's own allocator is left alone. So is a pending exception. */
static void replace_handler(PyObject *old, PyObject *new)
{
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyObject *current = PyDataMem_GetHandler();
    if (current == old)
        Py_XDECREF(PyDataMem_SetHandler(new));
    Py_XDECREF(current);
    PyErr_Restore(type, error, traceback);
}

/* Budgets */

void budget_earn(Budget *budget, int64_t amount)
{
    budget->credit = Py_MIN(budget->credit + amount, ALLOWANCE);
    budget->spent -= Py_MIN(amount, 0);
    bool was_counting = budget->is_counting;
    budget->is_counting = budget->credit > (was_counting ? 0 : SHORTEST_RUN);
    budget->lapses += was_counting != budget->is_counting;
}

/* What counting may cost for this work. It falls as calls go by with no new graph. */
static int64_t share_of(const Budget *budget, int64_t work)
{
    return work / (SHARE * (1 + budget->fruitless));
}

/* For a frame that the hook has seen. */
void budget_spend(Budget *budget, int64_t cost)
{
    if (budget->is_counting)
        budget_earn(budget, -cost);
    else
        budget->reserve -= cost;
}

/* With what the graphs of a caught frame have saved. */
void budget_repay(Budget *budget, int64_t saving)
{
    budget->reserve = Py_MIN(budget->reserve + saving / 2, LARGEST_RESERVE);
    budget->has_callees = true;
    budget_earn(budget, saving / SHARE);
}

/* The program may have gone on to other work. Each place can say so once. After a call that has
 * brought no graph, only one that is far longer is likely to. */
static void budget_renew(const Tally *tally, bool *has_renewed)
{
    Budget *budget = tally->budget;
    if (budget->fruitless && own.work - tally->started <= 2 * budget->fruitless_work)
        return;
    if (budget->credit < ALLOWANCE / 16 && budget->renewals > 0 && !*has_renewed) {
        *has_renewed = true;
        budget->renewals--;
        budget_earn(budget, ALLOWANCE);
    }
}

static PyObject *budget_refill(Budget *budget, PyObject *unused)
{
    budget->credit = ALLOWANCE;
    budget->calls = budget->long_calls = budget->reserve = budget->fruitless = 0;
    budget->renewals = RENEWALS;
    budget->has_callees = false;
    budget->is_counting = true;
    Py_RETURN_NONE;
}

static PyObject *budget_top_up(Budget *budget, PyObject *unused)
{
    budget->renewals = Py_MAX(budget->renewals, 1);
    budget_earn(budget, ALLOWANCE);
    Py_RETURN_NONE;
}

static PyObject *budget_listen(Budget *budget, PyObject *unused)
{
    hook_restore((Catcher){(Budget *)Py_NewRef(budget)});
    Py_RETURN_NONE;
}

static int budget_traverse(Budget *budget, visitproc visit, void *arg)
{
    Py_VISIT(budget->options);
    return 0;
}

static void budget_dealloc(Budget *budget)
{
    PyObject_GC_UnTrack(budget);
    Py_XDECREF(budget->options);
    Py_TYPE(budget)->tp_free(budget);
}

static int budget_init(Budget *budget, PyObject *args, PyObject *kwargs)
{
    PyObject *options;
    if (!PyArg_ParseTuple(args, "O:Budget", &options))
        return -1;
    Py_XSETREF(budget->options, options == Py_None ? NULL : Py_NewRef(options));
    return 0;
}

static PyMethodDef budget_methods[] = {
    {"refill", (PyCFunction)budget_refill, METH_NOARGS, "Grant the allowance for counting."},
    {"top_up", (PyCFunction)budget_top_up, METH_NOARGS, "Grant enough to count one more phase."},
    {"listen", (PyCFunction)budget_listen, METH_NOARGS, "Catch this thread's frames from now on."},
    {NULL},
};

static PyMemberDef budget_members[] = {
    {"compiles", T_INT, offsetof(Budget, compiles)},
    {"long_calls", T_LONGLONG, offsetof(Budget, long_calls), READONLY},
    {"calls", T_LONGLONG, offsetof(Budget, calls), READONLY},
    {"long_work", T_LONGLONG, offsetof(Budget, long_work), READONLY},
    {"reserve", T_LONGLONG, offsetof(Budget, reserve)},
    {"waits_for_heat", T_BOOL, offsetof(Budget, waits_for_heat)},
    {NULL},
};

PyTypeObject BudgetType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = FRAMES_MODULE ".Budget",
    .tp_doc = "Budget(options for the frames that the hook catches, or None to catch none)",
    .tp_basicsize = sizeof(Budget),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)budget_init,
    .tp_dealloc = (destructor)budget_dealloc,
    .tp_traverse = (traverseproc)budget_traverse,
    .tp_methods = budget_methods,
    .tp_members = budget_members,
};

/* Loops */

/* The trips that an iterator has left, or -1. None of the user's code is run to find out. */
static Py_ssize_t trips_left(PyObject *iterator)
{
    PyTypeObject *type = Py_TYPE(iterator);
    if (type == &PyRangeIter_Type || type == &PyListIter_Type || type == &PyTupleIter_Type ||
        type == &PyListRevIter_Type || type == &PyDictIterKey_Type ||
        type == &PyDictIterValue_Type || type == &PyDictIterItem_Type || type == &PySetIter_Type)
        return PyObject_LengthHint(iterator, -1);
    if (type != &PySeqIter_Type && type != &PyEnum_Type && type != &PyZip_Type &&
        type != &PyReversed_Type)
        return -1;
    /* Each of these is pickled as its class and then its arguments. */
    PyObject *parts = PyObject_CallMethod(iterator, "__reduce__", NULL);
    PyObject *arguments = parts ? PyTuple_GET_ITEM(parts, 1) : NULL;
    PyObject *first = arguments && Py_SIZE(arguments) ? PyTuple_GET_ITEM(arguments, 0) : Py_None;
    Py_ssize_t count = -1;
    if (type == &PyEnum_Type || type == &PyZip_Type)
        count = trips_left(first);
    else if (PyArray_CheckExact(first) || PyTuple_CheckExact(first))
        count = PyObject_LengthHint(iterator, -1);
    Py_XDECREF(parts);
    return count;
}

/* A progress bar is a generator that loops over the real iterator. */
static Py_ssize_t trips_left_in(const Frame *frame)
{
    PyObject *iterator = frame_iterator(frame);
    if (iterator && PyGen_CheckExact(iterator))
        Py_SETREF(iterator, generator_iterator(iterator));
    Py_ssize_t count = iterator ? trips_left(iterator) : -1;
    Py_XDECREF(iterator);
    PyErr_Clear();
    return Py_MIN(count, (Py_ssize_t)1 << 40);
}

static bool is_within(const Continuation *inner, const Continuation *header)
{
    while (inner && inner->neighbours != header->neighbours)
        inner = inner->outer;
    return inner && header->offset <= inner->offset && inner->offset < header->loop_end;
}

static Outlook further(Outlook a, Outlook b)
{
    return (Outlook){Py_MAX(a.foreseen, b.foreseen), Py_MAX(a.guessed, b.guessed)};
}

static Outlook outlook_around(const Tally *tally, int depth)
{
    return depth > 0 ? tally->loops[depth - 1].outlook : tally->base;
}

/* A trip whose calls were not all counted is taken to be like those that were. */
static void complete_trip(Tally *tally, const Loop *loop)
{
    const Budget *budget = tally->budget;
    const Heat *heat = &loop->header->heat;
    bool is_current = heat->compiles == budget->compiles && !loop->header->has_entries;
    if (is_current && !(budget->is_counting && loop->lapses == budget->lapses))
        work_add(Py_MAX(heat->rate - (own.work - loop->mark), 0));
}

/* What follows a call or a loop is not to blame if that has used the allowance up. */
static bool has_spent_much(const Tally *tally)
{
    return tally->budget->spent - tally->spent_before >= ALLOWANCE / 2;
}

static void enter_or_repeat(Tally *tally, Continuation *header, const Frame *frame)
{
    Heat *heat = &header->heat;
    Loop *loop = tally->depth > 0 ? &tally->loops[tally->depth - 1] : NULL;
    Py_ssize_t left = header->is_for_loop ? trips_left_in(frame) : -1;
    if (loop && loop->header == header) {
        if (heat->runs == 1 && heat->last_trip > heat->trips)
            left = heat->last_trip - heat->trips - 1;
        complete_trip(tally, loop);
        heat->trip_work = own.work - loop->mark;
        heat->trips += left >= 0 && loop->left > left ? loop->left - left : 1;
    } else if (tally->depth < DEEPEST_LOOP) {
        /* Where the first trip began is not known. That is worth a guess only if few follow. */
        bool is_guess = heat->trips == 0 && left >= 0 && left < UNSURE_SIGHT;
        int64_t mark = loop ? loop->mark : tally->started;
        heat->trip_work = is_guess ? own.work - mark : Py_MAX(heat->rate, header->weight);
        heat->runs++;
        heat->trips++;
        loop = &tally->loops[tally->depth++];
        loop->header = (Continuation *)Py_NewRef(header);
        loop->pauses = 0;
        heat->began = own.work - heat->trip_work;
    } else {
        return;
    }
    heat->ended = loop->mark = own.work;
    loop->left = left;
    loop->lapses = tally->budget->lapses;
    if (++loop->pauses >= TRIPS_FOR_RENEWAL || tally->is_outermost)
        budget_renew(tally, &heat->has_renewed);
    if (left == 0 && tally->depth == 1 && has_spent_much(tally))
        budget_renew(tally, &heat->has_renewed_at_end);
    int long_guess = loop->pauses >= LONG_LOOP ? GUESS_IN_LONG_LOOP : 0;
    double ratio = Py_MIN((double)Py_MAX(left, 0) / heat->trips, LONGEST_SIGHT);
    Outlook outlook = {ratio, ratio}, around = outlook_around(tally, tally->depth - 1);
    /* If it is known how many more runs there will be, the guess is only about this one. */
    double share = around.foreseen > 0 ? (double)loop->pauses / heat->trips : 1;
    if (left < 0)
        outlook = (Outlook){0, share * Py_MAX(GUESS_IN_OPEN_LOOP, long_guess)};
    else if (header->may_leave_early)
        outlook = (Outlook){0, Py_MIN(ratio, Py_MAX(UNSURE_SIGHT, long_guess))};
    loop->own = outlook;
    loop->outlook = further(outlook, around);
}

/* Tallies */

void tally_begin(Tally *tally)
{
    tally->is_begun = true;
    tally->depth = 0;
    tally->started = tally->settled = own.work;
    tally->inherited = tally->base = own.outlook;
    tally->call = tally->part = NULL;
    tally->counts_arrays = false;
    tally->spent_before = tally->budget->spent;
    tally->compiles_before = tally->budget->compiles;
    /* Only now is it known that what the first call did is worth knowing. */
    Budget *budget = tally->budget;
    bool is_early = tally->is_outermost && ++budget->calls <= EARLY_CALLS && budget->calls > 1;
    if (is_early && budget->lapses && !budget->waits_for_heat)
        budget_earn(budget, ALLOWANCE);
    /* Its parts are not all seen in one call, so each has to be judged by the calls to come. */
    if (tally->is_outermost && budget->long_calls) {
        double more = (double)Py_MAX(USUAL_CALLS - budget->calls, 0) / budget->calls;
        own.outlook = tally->base = further(own.outlook, (Outlook){more, GUESS_OF_CALLS});
    }
}

void tally_count_arrays(Tally *tally)
{
    if (!own.counts_arrays) {
        own.counts_arrays = tally->counts_arrays = true;
        replace_handler(PyDataMem_DefaultHandler, counting_capsule);
        budget_earn(tally->budget, -ALLOCATION_WORK);
    }
}

/* Only the outermost call earns from the work, which includes that of the calls within it. */
static void settle(Tally *tally)
{
    if (tally->is_outermost)
        budget_earn(tally->budget, share_of(tally->budget, own.work - tally->settled));
    tally->settled = own.work;
}

static void count_interval(Heat *heat)
{
    heat->work += own.work - heat->mark;
    heat->mark = own.work;
    heat->began = heat->opened, heat->ended = own.work;
}

/* The calls of a recursion are within the first, which need not end for them to be counted. */
static void begin_interval(Continuation **interval, Continuation *from)
{
    Heat *heat = &from->heat;
    if (!heat->opener) {
        heat->opener = &own;
        heat->opened = heat->mark = own.work;
        *interval = (Continuation *)Py_NewRef(from);
    } else if (heat->opener == &own) {
        heat->recursions++;
        heat->has_recursed = true;
        count_interval(heat);
    }
}

static void end_interval(Continuation **interval)
{
    if (*interval) {
        Heat *heat = &(*interval)->heat;
        count_interval(heat);
        heat->opener = NULL;
        heat->recursions = 0;
        Py_CLEAR(*interval);
    }
}

/* Of the decorated function itself. */
static void end_call(Tally *tally)
{
    Budget *budget = tally->budget;
    int64_t work = own.work - tally->started;
    if (has_spent_much(tally) && budget->lapses) {
        budget->long_calls++;
        budget->long_work = work;
        budget->long_compiles = budget->compiles;
    }
    /* The graphs of callees are found by the hook, which counting helps to keep in. */
    if (budget->compiles != tally->compiles_before || budget->has_callees) {
        budget->fruitless = 0;
    } else if (budget->calls >= EARLY_CALLS && work >= LEAST_SEEN) {
        /* What is left of the allowance would only show the same again. */
        if (!budget->fruitless)
            budget_earn(budget, -Py_MAX(budget->credit, 0));
        budget->fruitless_work = Py_MAX(work, budget->fruitless ? budget->fruitless_work : 0);
        budget->fruitless = Py_MIN(budget->fruitless + 1, MOST_FRUITLESS);
    }
}

void tally_end(Tally *tally)
{
    if (tally->call && has_spent_much(tally))
        budget_renew(tally, &tally->call->heat.has_renewed_at_end);
    end_interval(&tally->part);
    end_interval(&tally->call);
    while (tally->depth > 0)
        Py_DECREF(tally->loops[--tally->depth].header);
    settle(tally);
    if (tally->is_outermost && !tally->budget->waits_for_heat)
        end_call(tally);
    own.outlook = tally->inherited;
    if (tally->counts_arrays) {
        own.counts_arrays = false;
        replace_handler(counting_capsule, PyDataMem_DefaultHandler);
    }
}

/* At each pause, whether or not a graph is to run. */
void tally_pause(Tally *tally, const Frame *frame)
{
    Continuation *at = frame->continuation;
    end_interval(&tally->part);
    while (tally->depth > 0 && !is_within(at, tally->loops[tally->depth - 1].header))
        Py_DECREF(tally->loops[--tally->depth].header);
    if (at->loop_end) {
        own.work += at->weight;
        enter_or_repeat(tally, at, frame);
    }
    own.outlook = outlook_around(tally, tally->depth);
    settle(tally);
}

/* The innermost loop will run to its end with no pause. */
void tally_leave_loop(Tally *tally)
{
    Loop *loop = tally->depth > 0 ? &tally->loops[tally->depth - 1] : NULL;
    if (!loop)
        return;
    Continuation *header = loop->header;
    Heat *heat = &header->heat;
    if (loop->left > 0 && !header->may_leave_early) {
        int64_t work = (int64_t)Py_MIN((double)loop->left * heat->rate, 1e12);
        work_add(work);
        heat->work += work;
        heat->trips += loop->left;
        BEGIN_LOCKED(header)
        heat->arrivals += loop->left;
        END_LOCKED
    } else if (loop->left < 0 && loop->pauses >= OUTLASTING_TRIPS) {
        work_add((int64_t)Py_MIN((double)UNSEEN_PER_SEEN * loop->pauses * heat->rate, 1e9));
    }
    own.outlook = outlook_around(tally, --tally->depth);
    Py_DECREF(header);
}

/* The rate is that since the last review, so that it forgets the first trips and what has been
 * compiled since. Reviews are far apart, so that a little more or less work seldom moves one. */
static bool review(Tally *tally, Continuation *at, bool has_news)
{
    Heat *heat = &at->heat;
    int64_t rate = heat->work / (heat->arrivals - heat->reviewed);
    /* Whatever this call has compiled before the news came here is not beneath it. */
    int compiles = has_news ? tally->budget->long_compiles : tally->budget->compiles;
    bool is_outdated = heat->compiles != compiles && heat->reviewed;
    bool saw_all = tally->budget->is_counting && heat->lapses == tally->budget->lapses;
    heat->rate = is_outdated ? 0 : saw_all ? rate : Py_MAX(rate, heat->rate);
    heat->rate = Py_MAX(heat->rate, heat->least_rate);
    heat->compiles = tally->budget->compiles;
    heat->saw_all = saw_all || (heat->saw_all && tally->budget->fruitless);
    heat->work = 0;
    heat->reviewed = heat->arrivals;
    heat->lapses = tally->budget->lapses;
    heat->long_calls = tally->budget->long_calls;

    bool is_usual_call = at->offset == 0 && (tally->is_outermost || heat->arrivals >= MANY_CALLS);
    int guess = is_usual_call ? GUESS_OF_CALLS : GUESS;
    if (heat->recursions >= LONG_RECURSION)
        guess = GUESS_IN_LONG_LOOP;
    Outlook outlook = further(own.outlook, (Outlook){0, guess});
    /* What is hot only for being reached often is better compiled with the code around it. */
    double keenness = at->offset == 0 ? 1 : 1.0 / (2 + tally->depth);
    if (at->loop_end && tally->depth > 0) {
        Outlook itself = tally->loops[tally->depth - 1].own;
        keenness = Py_MAX(itself.guessed / outlook.guessed, 1.0 / (1 + tally->depth));
    }
    heat->foreseen = outlook.foreseen * heat->arrivals;
    heat->guessed = outlook.guessed * heat->arrivals;
    /* What follows a break may hold all the rest of a long call. So does the start, whatever has
     * been compiled beneath it, if the call after that was long too. */
    if (tally->is_outermost && tally->budget->long_calls > !at->offset && !tally->depth)
        return true;
    /* A loop that does little but call a function has its turn first. */
    double work = heat->rate * (at->offset == 0 && own.outlook.guessed > 0 ? CALLEE_LAG : 1);
    /* If the counting can last that long, the code around it has its turn first too. */
    double seen = work * heat->arrivals * (work >= LEAST_RATE_TO_WAIT ? keenness : 1);
    return seen >= LEAST_SEEN && work * heat->guessed * keenness >= HOT;
}

/* CPython is to run on from here. Gives whether the policy should first be asked. */
bool tally_arrive(Tally *tally, Continuation *at)
{
    Heat *heat = &at->heat;
    if (!at->loop_end) {
        begin_interval(at->offset || at->outer ? &tally->part : &tally->call, at);
        own.work += at->weight;
    }
    bool is_hot;
    BEGIN_LOCKED(at)
    heat->work += heat->trip_work;
    heat->trip_work = 0;
    /* When a long call is repeated there is far more to come, which outer code should hear first. */
    bool has_news = heat->long_calls != tally->budget->long_calls && heat->long_calls < EARLY_CALLS - 1;
    is_hot = (2 * ++heat->arrivals >= 3 * heat->reviewed || has_news) && review(tally, at, has_news);
    END_LOCKED
    return is_hot;
}

/* What a pause at which no graph ran adds to the accounts of its call. */
int64_t tally_charge(Tally *tally, const Continuation *at, int cost)
{
    if (!tally->budget->is_counting || !tally->budget->options)
        return Py_MIN(share_of(tally->budget, at->heat.rate) - cost, 0);
    budget_earn(tally->budget, -cost);
    return 0;
}
