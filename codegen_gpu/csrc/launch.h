/* The launcher: device memory, mirrors of host arrays, launches, and their replay as graphs.
 *
 * It calls a driver only through a table of addresses. CUDA's and HIP's functions have the same
 * signatures, and Metal's are Python callbacks with those signatures.
 */
#ifndef FRAMEJIT_LAUNCH_H
#define FRAMEJIT_LAUNCH_H

#include "cpython_threads.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "system.h"

#define CELL_BYTES 16
#define MAX_PARAMETERS 512
#define SIZE_CLASSES 480

/* A driver's own codes are positive, and this one is the same in all. */
enum { OUT_OF_MEMORY = 2, HOST_OUT_OF_MEMORY = -1, NOT_COMPILED = -2, BLAS_FAILED = -3 };

/* CUDA_KERNEL_NODE_PARAMS. */
typedef struct {
    void *function;
    unsigned grid[3], block[3], shared_bytes;
    void **parameters, **extra, *kernel, *context;
} NodeParameters;

/* In the order of `ENTRY_POINTS` in devices/device.py. From `pin` on, they may be NULL. */
typedef struct {
    int (*allocate)(uint64_t *, size_t);
    int (*free)(uint64_t);
    int (*upload)(uint64_t, const void *, size_t, void *stream);
    int (*download)(void *, uint64_t, size_t, void *stream);
    int (*launch)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                  void *stream, void **parameters, void **extra);
    int (*synchronise)(void *stream);
    int (*pin)(void **, size_t, unsigned);
    int (*create_event)(void **, unsigned);
    int (*record_event)(void *, void *stream);
    int (*wait_for_event)(void *);
    int (*wait_for_device)(void);
    int (*create_graph)(void **, unsigned);
    int (*add_node)(void **, void *graph, void *const *after, size_t, const NodeParameters *);
    int (*instantiate)(void **, void *graph, unsigned long long);
    int (*update_node)(void *executable, void *node, const NodeParameters *);
    int (*launch_graph)(void *executable, void *stream);
    int (*destroy_executable)(void *);
    int (*destroy_graph)(void *);
    int (*encode_tensor_map)(void *, int type, uint32_t rank, void *address, const uint64_t *shape,
                             const uint64_t *strides, const uint32_t *box, const uint32_t *steps,
                             int interleave, int swizzle, int promotion, int fill);
    int (*launch_together)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                           unsigned, void *stream, void **parameters);
    int (*count_resident)(int *groups, void *function, int threads, size_t shared_bytes);
    int (*get_context)(void **);
} Driver;

typedef struct {
    void *handle;
    int (*set_stream)(void *, void *);
    /* cublasGemmStridedBatchedEx_64 */
    int (*gemm)(void *, int, int, int64_t, int64_t, int64_t, const void *, uint64_t, int, int64_t,
                long long, uint64_t, int, int64_t, long long, const void *, uint64_t, int, int64_t,
                long long, int64_t, int, int);
} Blas;

/* memory.c */

/* A block is reused only on the stream that last used it, so it needs no event. A stream goes by a
 * key: its handle, unless that means another stream in each thread. */
#define ANY_STREAM UINTPTR_MAX /* the key of a block whose work is all done */

typedef struct Block {
    uint64_t address;
    size_t capacity;
    int size_class;
    uintptr_t stream_key;
    struct Block *next;
} Block;

enum { UPLOADS, DOWNLOADS, LAUNCHES, REPLAYS, ALLOCATIONS, RESERVED_BYTES, COUNTERS };

typedef struct {
    PyObject_HEAD
    Driver driver;
    Blas blas;
    Lock cache_lock, staging_lock, blas_lock;
    Block *cache[SIZE_CLASSES];
    struct {
        void *memory, *event;
    } staging[2];
    int next_staging;
    _Atomic int64_t counters[COUNTERS];
} Device;

int size_class_of(size_t bytes, size_t *capacity);
int device_allocate(Device *, uintptr_t stream_key, size_t bytes, Block **);
void device_recycle(Device *, Block *);
void device_trim(Device *);
int device_upload(Device *, void *stream, uint64_t to, const char *from, size_t bytes);
/* With a `baseline`, only the items of `unit` bytes that differ from it are written, to both. */
int device_download(Device *, void *stream, char *to, uint64_t from, size_t bytes, char *baseline,
                    int unit);
void copy_in_parallel(char *to, const char *from, size_t bytes);

/* replay.c */

typedef struct {
    void *function;
    unsigned groups, threads;
    size_t first, count; /* its parameters among the batch's cells */
    unsigned shared_bytes;
} Launch;

#define BATCH_LAUNCHES 128

typedef struct {
    Launch launches[BATCH_LAUNCHES];
    size_t count, cell_count, cell_capacity;
    char *cells;
} Batch;

typedef struct Recording {
    Batch built, current; /* as the graph was made, and as its executable now is */
    void *graph, *executable, *nodes[BATCH_LAUNCHES];
    struct Recording *next;
} Recording;

enum { WRITTEN = 1, VECTORISED = 2 };

typedef struct {
    PyObject_HEAD
    Device *device;
    /* For each kernel, where its row starts. A row is the threads, the numbers of arrays, of
     * scalars and of tensor maps, the bytes of dynamic shared memory, its `sharing`, the device's
     * processors, a slot and flags for each array, the size of each scalar, and a `MapLayout` for
     * each map. */
    int64_t *table;
    Py_ssize_t count;
    void **functions; /* for aligned operands, and then for any, which are loaded on first need */
    PyObject *load;
    bool replays;
    Lock lock;
    Recording *recordings;
} Kernels;

int launch_now(Device *, void *stream, const Launch *, const char *cells);
int launch_together(Device *, void *stream, const Launch *, const char *cells, int sharing,
                    int processors);
int batch_add(Batch *, Launch, const char *cells);
int batch_submit(Kernels *, Batch *, void *stream);
int recording_instantiate(Device *, Recording *);
void recording_destroy(Device *, Recording *);

/* tensor_maps.c */

#define MAX_RANK 5
#define MAP_CELLS (128 / CELL_BYTES)

/* What is fixed when the kernel is compiled. Axes are fastest first, as the driver has them. */
typedef struct {
    int64_t array, type, swizzle, rank, box[MAX_RANK], steps[MAX_RANK];
} MapLayout;

/* `words` has a cell for each number that describes the array: see `TensorMap` in tensor_ops.py. */
int tensor_map_encode(Device *, void *map, const MapLayout *, uint64_t root, const char *words);

/* session.c */

typedef struct Mirror {
    int64_t references;
    char *host; /* NULL if the host never needs these elements */
    size_t bytes;
    uint64_t address; /* 0 until the device needs them */
    Block *block;
    bool host_is_stale, device_is_stale;
    /* Other threads may be writing the elements of a NumPy array that the graph does not. So if the
     * graph writes any, we keep what the device was given, and bring back only what has changed. */
    bool is_written;
    int unit; /* the size of the numbers in it */
    char *baseline;
    bool is_shared;       /* Python can reach it, so it is on the session's list */
    bool is_from_python;  /* it was a NumPy array before the run, and stays one */
    PyObject *owner;      /* of a shared mirror's host memory */
    PyObject *keeper;     /* of device memory that Python can reach, which is then the real array */
    struct Mirror *next;
} Mirror;

typedef struct {
    Mirror *mirror;
    int64_t offset; /* of the root's first element */
} Slot;

typedef struct {
    PyObject_HEAD
    Device *device;
    Kernels *kernels;
    void *stream;
    uintptr_t stream_key;
    Slot *slots, *passed;
    Py_ssize_t slot_count, passed_count;
    Mirror *shared;
    Block *spare; /* freed here; another thread must not have them before the batch is submitted */
    Batch *batch;
    int status;
    const char *failed_step;
    size_t failed_bytes;
    /* The rest is for calling.c. */
    PyObject *common;
    PyObject *library; /* whose arrays go in and come out, or NULL for NumPy's */
    PyObject *gpu;     /* its kind and number, as a library is told them */
    PyObject *known;   /* by identity, each host array that stands for a device array: both of them */
    bool is_plain;     /* as the library's */
    char waits;        /* whether the call has to wait for its kernels */
} Session;

int session_fail(Session *, int status, const char *step);
int session_submit(Session *);
void slot_assign(Session *, Slot *, Mirror *, int64_t offset);
Mirror *mirror_new(Session *, char *host, size_t bytes);
void mirror_drop(Session *, Mirror *);
void mirror_drop_block(Session *, Mirror *);
int mirror_to_device(Session *, Mirror *);
int mirror_to_host(Session *, Mirror *);
int kernels_load(Kernels *, bool aligned);
PyObject *entry_points(PyObject *, PyObject *);

/* sharing.c */

extern PyTypeObject DeviceType, KernelsType, SessionType;
int import_numpy(void);
Slot *slot_at(Session *, Py_ssize_t index);
PyObject *base_of_array(PyObject *); /* borrowed; NULL with no error if there is none */
/* As the methods of these names, which check that they are given NumPy arrays. */
PyObject *session_adopt_array(Session *, Slot *, PyObject *array, bool is_written);
PyObject *session_share_array(Session *, Slot *, PyObject *array);
/* Use a device array in place. `shadow` is its stand-in, or has host memory for a copy. */
PyObject *session_borrow_array(Session *, Slot *, PyObject *shadow, PyObject *stand_in);
/* Give Python an array's device memory: its start, size, the array's offset, and its keeper. */
PyObject *session_export_array(Session *, Slot *, PyObject *array);
/* The device's address of a root that a vendor's library is about to use. */
uint64_t session_locate(Session *, Slot *, bool writes);
PyObject *session_flush(Session *, PyObject *unused);
void session_wait_for(Session *, void *stream);

/* calling.c */

int intern_names(void);
int session_init(Session *, PyObject *args, PyObject *keywords);
PyObject *session_take(Session *, PyObject *inputs);
PyObject *session_device_array(Session *, PyObject *args);
PyObject *session_finish(Session *, PyObject *unused);
PyObject *session_give(Session *, PyObject *args);
PyObject *call_vendor(PyObject *module, PyObject *const *args, Py_ssize_t count);

#endif
