/* What the parts of one call share. `activation.c` has its loop. */
#ifndef FRAMEJIT_ACTIVATION_H
#define FRAMEJIT_ACTIVATION_H

#include "frames.h"

#define CREDIT_LIMIT 5000000 /* nanoseconds of saving that a call can set against later losses */

typedef struct {
    PyThreadState *thread;
    const Invocation *invocation;
    Frame *frames; /* outermost first */
    int frame_count;
    int64_t balance; /* since a loop was last left to CPython */
    int64_t total;
    int64_t unproven; /* of that: what rests on a guess of trips, beyond what the counters saw */
    int waited;                            /* instructions stepped through while a frame was held */
    bool shuns_hook;                       /* since it has been to a continuation that does */
    enum { UNCOUNTED, COLD, DUE } arrival; /* at the present pause */
    PyObject *patch; /* owned: the last that the innermost frame ran */
    Tally *tally;
    Profile profile;
} Activation;

/* The frames that were waiting at one of a graph's `call` nodes. */
typedef struct {
    const Route *route;
    PyObject **slots; /* and then the objects that its callee was given */
} Caller;

/* Where a graph left off. */
typedef struct {
    Entry *entry; /* owned */
    const Route *route;
    PyObject *value;  /* the result, or the exception to raise */
    PyObject **slots; /* of the route's continuation */
    Caller *callers;  /* outermost first, if it left from a function */
    Py_ssize_t caller_count;
} Departure;

typedef enum { FAILED = -1, DECLINED, RESTING, DEPARTED } Attempt;

static inline void earn(Activation *activation, int64_t amount)
{
    activation->balance = Py_MIN(activation->balance + amount, CREDIT_LIMIT);
    activation->total += amount;
}

static inline Tally *tally_of(Activation *activation)
{
    if (!activation->tally->is_begun)
        tally_begin(activation->tally);
    return activation->tally;
}

static inline bool is_observed(PyThreadState *thread)
{
    return monitoring_tools || thread->c_profilefunc;
}

/* attempts.c */

bool is_due(Activation *activation, Continuation *at);
Attempt consult_observers(Activation *activation, PyObject *const *functions, Py_ssize_t count,
                          bool will_rest);
Attempt attempt(Activation *activation, Continuation *continuation, PyObject *const *slots,
                Departure *departure);

/* departures.c */

int collect_departure(Entry *entry, Run *run, Departure *departure);
void release_callers(Departure *departure);

/* levels.c */

int outer_frames(const Activation *activation);
int read_frames(Activation *activation, PyObject **slots);
int replace_frames(Activation *activation, const Caller *callers, Py_ssize_t caller_count,
                   Continuation *at, PyObject *const *slots);
void drop_level(Activation *activation);
void drop_frames(Activation *activation);

#endif
