/* The paused frames of one call.
 *
 * A graph that leaves from within its functions hands over a *level* of frames for each call in the
 * chain. Continuations and graphs know only the innermost level, whose return value goes to the
 * next.
 */
#include "activation.h"

void drop_frames(Activation *activation)
{
    while (activation->frame_count > 0)
        frame_destroy(&activation->frames[--activation->frame_count]);
    PyMem_Free(activation->frames);
    activation->frames = NULL;
    Py_CLEAR(activation->patch);
}

/* How many frames are outside the innermost level. */
int outer_frames(const Activation *activation)
{
    int count = activation->frame_count;
    return count ? count - activation->frames[count - 1].continuation->frame_count : 0;
}

void drop_level(Activation *activation)
{
    for (int kept = outer_frames(activation); activation->frame_count > kept;)
        frame_destroy(&activation->frames[--activation->frame_count]);
}

static int create_frames(Activation *activation, Continuation *continuation, PyObject *const *slots)
{
    if (continuation->outer && create_frames(activation, continuation->outer, slots) < 0)
        return -1;
    slots += continuation->slot_count - continuation->own_slots;
    Frame *frame = &activation->frames[activation->frame_count];
    if (frame_create(frame, continuation, slots) < 0)
        return -1;
    frame->stand_ins =
        continuation->is_stand_in + (activation->frame_count++ ? frame[-1].stand_ins : 0);
    return 0;
}

/* Replaces the innermost level by those of the callers, and then that of this continuation. */
int replace_frames(Activation *activation, const Caller *callers, Py_ssize_t caller_count,
                   Continuation *at, PyObject *const *slots)
{
    drop_level(activation);
    size_t count = activation->frame_count + at->frame_count;
    for (Py_ssize_t i = 0; i < caller_count; i++)
        count += callers[i].route->continuation->frame_count;
    Frame *frames = PyMem_Realloc(activation->frames, count * sizeof(Frame));
    if (!frames)
        return PyErr_NoMemory(), -1;
    activation->frames = frames;
    for (Py_ssize_t i = 0; i < caller_count; i++) {
        if (create_frames(activation, callers[i].route->continuation, callers[i].slots) < 0)
            return -1;
    }
    return create_frames(activation, at, slots);
}

/* Stores new references to the slots of the innermost level and gives 1, as `frame_read` does. */
int read_frames(Activation *activation, PyObject **slots)
{
    Py_ssize_t filled = 0;
    for (int i = outer_frames(activation); i < activation->frame_count; i++) {
        int status = frame_read(&activation->frames[i], slots + filled);
        if (status != 1) {
            release_all(slots, filled);
            return status;
        }
        filled += activation->frames[i].continuation->own_slots;
    }
    return 1;
}
