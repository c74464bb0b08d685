/* `mode="reduce-overhead"`: the launches between two waits are submitted as one graph.
 *
 * The host's code still runs on every call, so branches, sizes and addresses may all change. A
 * graph is found by its sequence of kernels, and only the nodes whose operands differ are updated.
 */
#include "launch.h"

#define MAX_RECORDINGS 32
#define TOO_MANY_GROUPS 720 /* CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE */

static NodeParameters describe(const Launch *launch, const char *cells, void **pointers) {
    for (size_t k = 0; k < launch->count; k++)
        pointers[k] = (void *)(cells + (launch->first + k) * CELL_BYTES);
    return (NodeParameters){.function = launch->function,
                            .grid = {launch->groups, 1, 1},
                            .block = {launch->threads, 1, 1},
                            .shared_bytes = launch->shared_bytes,
                            .parameters = pointers};
}

int launch_now(Device *device, void *stream, const Launch *launch, const char *cells) {
    void *pointers[MAX_PARAMETERS];
    describe(launch, cells, pointers);
    return device->driver.launch(launch->function, launch->groups, 1, 1, launch->threads, 1, 1,
                                 launch->shared_bytes, stream, pointers, NULL);
}

/* With no more groups than can run at once, since they wait for each other. */
int launch_together(Device *device, void *stream, const Launch *launch, const char *cells,
                    int sharing, int processors) {
    void *pointers[MAX_PARAMETERS];
    describe(launch, cells, pointers);
    int fitting;
    int status = device->driver.count_resident(&fitting, launch->function, (int)launch->threads, 0);
    if (status) return status;
    unsigned most = (unsigned)((fitting < sharing ? fitting : sharing) * processors);
    /* A process may have been given only a part of the GPU. */
    for (unsigned groups = launch->groups < most ? launch->groups : most;; groups /= 2) {
        status = device->driver.launch_together(launch->function, groups, 1, 1, launch->threads, 1, 1,
                                                0, stream, pointers);
        if (status != TOO_MANY_GROUPS || groups <= 1) return status;
    }
}

int batch_add(Batch *batch, Launch launch, const char *cells) {
    size_t needed = batch->cell_count + launch.count;
    if (needed >= batch->cell_capacity) {
        char *larger = realloc(batch->cells, 2 * (needed + 1) * CELL_BYTES);
        if (!larger) return HOST_OUT_OF_MEMORY;
        batch->cells = larger;
        batch->cell_capacity = 2 * (needed + 1);
    }
    launch.first = batch->cell_count;
    memcpy(batch->cells + launch.first * CELL_BYTES, cells, launch.count * CELL_BYTES);
    batch->cell_count = needed;
    batch->launches[batch->count++] = launch;
    return 0;
}

static int copy_batch(Batch *to, const Batch *from) {
    int status = 0;
    to->count = to->cell_count = 0;
    for (size_t k = 0; k < from->count && !status; k++)
        status = batch_add(to, from->launches[k], from->cells + from->launches[k].first * CELL_BYTES);
    return status;
}

static bool has_same_kernels(const Batch *a, const Batch *b) {
    for (size_t k = 0; k < a->count && a->count == b->count; k++)
        if (a->launches[k].function != b->launches[k].function) return false;
    return a->count == b->count;
}

int recording_instantiate(Device *device, Recording *recording) {
    void *executable;
    int status = device->driver.instantiate(&executable, recording->graph, 0);
    if (status) return status;
    if (recording->executable) device->driver.destroy_executable(recording->executable);
    recording->executable = executable;
    return copy_batch(&recording->current, &recording->built);
}

void recording_destroy(Device *device, Recording *recording) {
    if (recording->executable) device->driver.destroy_executable(recording->executable);
    if (recording->graph) device->driver.destroy_graph(recording->graph);
    free(recording->built.cells);
    free(recording->current.cells);
    free(recording);
}

static int record(Device *device, const Batch *batch, Recording **result) {
    Recording *recording = calloc(1, sizeof *recording);
    if (!recording) return HOST_OUT_OF_MEMORY;
    int status = copy_batch(&recording->built, batch);
    if (!status) status = device->driver.create_graph(&recording->graph, 0);
    for (size_t k = 0; k < batch->count && !status; k++) {
        void *pointers[MAX_PARAMETERS], **node = &recording->nodes[k];
        NodeParameters parameters = describe(&batch->launches[k], batch->cells, pointers);
        status = device->driver.add_node(node, recording->graph, k ? node - 1 : NULL, k > 0, &parameters);
    }
    if (!status) status = recording_instantiate(device, recording);
    if (status)
        recording_destroy(device, recording);
    else
        *result = recording;
    return status;
}

static int replay(Device *device, Recording *recording, const Batch *batch, void *stream) {
    for (size_t k = 0; k < batch->count; k++) {
        const Launch *wanted = &batch->launches[k];
        Launch *current = &recording->current.launches[k];
        size_t start = wanted->first * CELL_BYTES, bytes = wanted->count * CELL_BYTES;
        char *cells = recording->current.cells + start;
        if (wanted->groups == current->groups && !memcmp(cells, batch->cells + start, bytes)) continue;
        void *pointers[MAX_PARAMETERS];
        NodeParameters parameters = describe(wanted, batch->cells, pointers);
        int status = device->driver.update_node(recording->executable, recording->nodes[k], &parameters);
        if (status) return status;
        current->groups = wanted->groups;
        memcpy(cells, batch->cells + start, bytes);
    }
    device->counters[REPLAYS]++;
    return device->driver.launch_graph(recording->executable, stream);
}

int batch_submit(Kernels *kernels, Batch *batch, void *stream) {
    int status = 0, known = 0;
    fj_lock(&kernels->lock);
    Recording **link = &kernels->recordings;
    for (; *link && !has_same_kernels(&(*link)->built, batch); link = &(*link)->next) known++;
    if (!*link && batch->count > 1 && known < MAX_RECORDINGS)
        status = record(kernels->device, batch, link);
    if (*link) status = replay(kernels->device, *link, batch, stream);
    for (size_t k = 0; !*link && k < batch->count && !status; k++)
        status = launch_now(kernels->device, stream, &batch->launches[k], batch->cells);
    fj_unlock(&kernels->lock);
    batch->count = batch->cell_count = 0;
    return status;
}
