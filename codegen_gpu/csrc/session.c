/* What a compiled graph calls while it runs, without the GIL. A session is one run.
 *
 * Each function returns the session's status. After a failure none of them touches the device or
 * the user's arrays again.
 */
#include "launch.h"

#define SMALL_BYTES 16384

int session_fail(Session *session, int status, const char *step) {
    if (status && !session->status) {
        session->status = status;
        session->failed_step = step;
    }
    return session->status;
}

int session_submit(Session *session) {
    if (session->status || !session->batch || !session->batch->count) return session->status;
    int status = batch_submit(session->kernels, session->batch, session->stream);
    return session_fail(session, status, "replaying kernels");
}

/* Mirrors */

Mirror *mirror_new(Session *session, char *host, size_t bytes) {
    Mirror *mirror = malloc(sizeof *mirror);
    if (mirror)
        *mirror = (Mirror){.host = host, .bytes = bytes};
    else
        session_fail(session, HOST_OUT_OF_MEMORY, "allocating memory");
    return mirror;
}

void mirror_drop_block(Session *session, Mirror *mirror) {
    if (!mirror->block) return;
    mirror->block->next = session->spare;
    session->spare = mirror->block;
    mirror->block = NULL;
    mirror->address = 0;
}

/* A mirror that holds a Python object is shared, so its last reference goes under the GIL. */
void mirror_drop(Session *session, Mirror *mirror) {
    if (!mirror || --mirror->references) return;
    mirror_drop_block(session, mirror);
    Py_XDECREF(mirror->owner);
    Py_XDECREF(mirror->keeper);
    free(mirror->baseline);
    free(mirror);
}

void slot_assign(Session *session, Slot *slot, Mirror *mirror, int64_t offset) {
    if (mirror) mirror->references++;
    mirror_drop(session, slot->mirror);
    *slot = (Slot){mirror, offset};
}

static int download(Session *session, Mirror *mirror, int64_t start, size_t bytes) {
    if (!mirror->host_is_stale || !bytes || session_submit(session)) return session->status;
    int status = device_download(session->device, session->stream, mirror->host + start,
                                 mirror->address + (uint64_t)start, bytes,
                                 mirror->baseline ? mirror->baseline + start : NULL, mirror->unit);
    return session_fail(session, status, "running kernels, or copying their results");
}

int mirror_to_host(Session *session, Mirror *mirror) {
    if (!download(session, mirror, 0, mirror->bytes)) mirror->host_is_stale = false;
    return session->status;
}

/* Give back the cache, and move to the host the arrays that only a list still holds. */
static void make_room(Session *session) {
    for (Mirror *mirror = session->shared; mirror; mirror = mirror->next) {
        if (mirror->references > 1 || !mirror->block || mirror_to_host(session, mirror)) continue;
        mirror_drop_block(session, mirror);
        mirror->device_is_stale = true;
    }
    if (session_submit(session)) return;
    for (Block *block; (block = session->spare);) {
        session->spare = block->next;
        device_recycle(session->device, block);
    }
    session_fail(session, session->device->driver.synchronise(session->stream), "running kernels");
    device_trim(session->device);
}

static int allocate(Session *session, Mirror *mirror) {
    size_t capacity;
    int size_class = size_class_of(mirror->bytes, &capacity), status = 0;
    Block **link = &session->spare;
    while (*link && (*link)->size_class != size_class) link = &(*link)->next;
    if ((mirror->block = *link))
        *link = mirror->block->next;
    else
        status = device_allocate(session->device, session->stream_key, mirror->bytes, &mirror->block);
    if (status == OUT_OF_MEMORY) {
        make_room(session);
        status = device_allocate(session->device, session->stream_key, mirror->bytes, &mirror->block);
    }
    if (status)
        session->failed_bytes = mirror->bytes;
    else
        mirror->address = mirror->block->address;
    return session_fail(session, status, "allocating memory");
}

int mirror_to_device(Session *session, Mirror *mirror) {
    if (session->status || (!mirror->address && allocate(session, mirror))) return session->status;
    if (!mirror->device_is_stale || !mirror->bytes || session_submit(session)) return session->status;
    mirror->device_is_stale = false;
    const char *source = mirror->host;
    if (mirror->is_written) {
        if (!mirror->baseline && !(mirror->baseline = malloc(mirror->bytes))) {
            session->failed_bytes = mirror->bytes;
            return session_fail(session, HOST_OUT_OF_MEMORY, "allocating memory");
        }
        copy_in_parallel(mirror->baseline, mirror->host, mirror->bytes);
        source = mirror->baseline;
    }
    int status = device_upload(session->device, session->stream, mirror->address, source, mirror->bytes);
    return session_fail(session, status, "copying an array to the device");
}

/* Entry points. See host/residency.py. */

static int64_t create(Session *session, int64_t slot, char *host, int64_t bytes, int64_t filled) {
    Mirror *mirror = mirror_new(session, host, (size_t)bytes);
    if (mirror) mirror->device_is_stale = filled;
    slot_assign(session, &session->slots[slot], mirror, 0);
    return session->status;
}

static int64_t release(Session *session, int64_t slot) {
    slot_assign(session, &session->slots[slot], NULL, 0);
    return session->status;
}

/* A jump passes all its arrays before any is received, since they may trade places. */
static int64_t pass(Session *session, int64_t position, int64_t slot, int64_t offset) {
    Slot source = slot < 0 ? (Slot){0} : session->slots[slot];
    slot_assign(session, &session->passed[position], source.mirror, source.offset + offset);
    return session->status;
}

static int64_t receive(Session *session, int64_t slot, int64_t position) {
    Slot *passed = &session->passed[position];
    slot_assign(session, &session->slots[slot], passed->mirror, passed->offset);
    slot_assign(session, passed, NULL, 0);
    return session->status;
}

static int64_t alias(Session *session, int64_t slot, int64_t source) {
    slot_assign(session, &session->slots[slot], session->slots[source].mirror, session->slots[source].offset);
    return session->status;
}

/* This one returns no status. A mirror that has no address yet will be given an aligned one. */
static int64_t misalignment(Session *session, int64_t slot) {
    const Slot *source = &session->slots[slot];
    return source->mirror ? (int64_t)((source->mirror->address + (uint64_t)source->offset) % 16) : 0;
}

static int64_t to_host(Session *session, int64_t slot, int64_t writes) {
    Mirror *mirror = session->slots[slot].mirror;
    if (mirror && !mirror_to_host(session, mirror) && writes) mirror->device_is_stale = true;
    return session->status;
}

static int64_t peek(Session *session, int64_t slot, int64_t offset, int64_t bytes) {
    Slot *source = &session->slots[slot];
    /* Waiting is what costs, so a small array comes whole, and its other elements are then free. */
    if (source->mirror->bytes <= SMALL_BYTES) return mirror_to_host(session, source->mirror);
    return download(session, source->mirror, source->offset + offset, (size_t)bytes);
}

/* At a poll: flags and other small arrays that Python has are brought up to date, both ways. */
static int64_t refresh(Session *session) {
    for (Mirror *mirror = session->shared; mirror; mirror = mirror->next) {
        if (mirror->bytes > SMALL_BYTES || mirror->device_is_stale) continue;
        if (mirror->keeper) mirror->host_is_stale = true;
        else if (mirror->is_from_python && !mirror_to_host(session, mirror)) mirror->device_is_stale = true;
    }
    return session->status;
}

static int64_t status(Session *session) { return session->status; }

static uint64_t operand(Session *session, int64_t slot, bool is_written) {
    Mirror *mirror = session->slots[slot].mirror;
    if (!mirror || mirror_to_device(session, mirror)) return 0;
    mirror->host_is_stale |= is_written;
    return mirror->address + (uint64_t)session->slots[slot].offset;
}

static int64_t launch(Session *session, int64_t number, int64_t groups, int64_t misaligned,
                      const char *scalars) {
    if (groups <= 0) return session->status;
    Kernels *kernels = session->kernels;
    const int64_t *row = kernels->table + kernels->table[number], *arrays = row + 7;
    uint64_t cells[MAX_PARAMETERS][CELL_BYTES / 8];
    for (int64_t k = 0; k < row[1]; k++) {
        cells[k][0] = operand(session, arrays[2 * k], arrays[2 * k + 1] & WRITTEN);
        cells[k][1] = 0;
        if (arrays[2 * k + 1] & VECTORISED) misaligned |= (int64_t)(cells[k][0] % 16);
    }
    /* The unused part of a cell is cleared, because a replay compares whole cells. */
    memset(cells[row[1]], 0, (size_t)row[2] * CELL_BYTES);
    for (int64_t k = 0; k < row[2]; k++)
        memcpy(cells[row[1] + k], scalars + k * CELL_BYTES, (size_t)arrays[2 * row[1] + k]);
    /* The maps are one parameter, which runs on through the cells after its first. */
    size_t count = (size_t)(row[1] + row[2]);
    const MapLayout *map = (const MapLayout *)(arrays + 2 * row[1] + row[2]);
    const char *words = scalars + row[2] * CELL_BYTES;
    for (int64_t k = 0; k < row[3] && !session->status; k++, count += MAP_CELLS) {
        int encoded = tensor_map_encode(session->device, cells[count], &map[k], cells[map[k].array][0], words);
        session_fail(session, encoded, "describing an array's tiles");
        words += 2 * map[k].rank * CELL_BYTES;
    }
    void **function = &kernels->functions[number + (misaligned ? kernels->count : 0)];
    if (!session->status && !*function) {
        PyGILState_STATE state = PyGILState_Ensure();
        if (kernels_load(kernels, !misaligned) < 0) {
            PyErr_WriteUnraisable(kernels->load);
            session_fail(session, NOT_COMPILED, "compiling kernels for unaligned arrays");
        }
        PyGILState_Release(state);
    }
    if (session->status) return session->status;

    Launch next = {*function, (unsigned)groups, (unsigned)row[0], 0, count, (unsigned)row[4]};
    session->device->counters[LAUNCHES]++;
    if (row[5]) { /* Such a kernel is never in a batch. */
        int result = launch_together(session->device, session->stream, &next, (char *)cells,
                                     (int)row[5], (int)row[6]);
        return session_fail(session, result, "launching a loop");
    }
    int result = session->batch ? batch_add(session->batch, next, (char *)cells)
                                : launch_now(session->device, session->stream, &next, (char *)cells);
    if (session->batch && session->batch->count == BATCH_LAUNCHES) session_submit(session);
    return session_fail(session, result, "launching a kernel");
}

/* In the order of `blas_arguments` in library/matmul.py. */
typedef struct {
    int64_t slots[3], offsets[3], type, result_type, precision, m, n, k;
    struct {
        int64_t is_transposed, leading;
    } operands[2];
    int64_t leading, steps[3], batch;
} Product;

static int64_t at_least_one(int64_t size) { return size < 1 ? 1 : size; }

static int64_t gemm(Session *session, const Product *p) {
    static const float singles[] = {1, 0};
    static const double doubles[] = {1, 0};
    if (p->m <= 0 || p->n <= 0 || p->batch <= 0) return session->status;
    uint64_t at[3];
    for (int k = 0; k < 3; k++) at[k] = operand(session, p->slots[k], k == 2) + (uint64_t)p->offsets[k];
    if (session_submit(session)) return session->status;

    Device *device = session->device;
    int type = (int)p->type, is_double = p->precision == 70;
    _Alignas(16) char one[16], zero[16] = {0};
    memcpy(one, is_double ? (const void *)doubles : singles, is_double ? 16 : 8);
    fj_lock(&device->blas_lock);
    int result = device->blas.set_stream(device->blas.handle, session->stream);
    if (!result)
        result = device->blas.gemm(
            device->blas.handle, (int)p->operands[0].is_transposed, (int)p->operands[1].is_transposed,
            p->m, p->n, p->k, one, at[0], type, at_least_one(p->operands[0].leading), p->steps[0],
            at[1], type, at_least_one(p->operands[1].leading), p->steps[1], zero, at[2], (int)p->result_type,
            at_least_one(p->leading), p->steps[2], p->batch, (int)p->precision, -1);
    fj_unlock(&device->blas_lock);
    device->counters[LAUNCHES]++;
    return session_fail(session, result ? BLAS_FAILED : 0, "multiplying matrices");
}

PyObject *entry_points(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
#define ENTRY(name) #name, (unsigned long long)(uintptr_t)name
    return Py_BuildValue("{sKsKsKsKsKsKsKsKsKsKsKsK}", ENTRY(create), ENTRY(release), ENTRY(pass),
                         ENTRY(receive), ENTRY(to_host), ENTRY(peek), ENTRY(status), ENTRY(launch),
                         ENTRY(gemm), ENTRY(refresh), ENTRY(alias), ENTRY(misalignment));
}
