// A fake CUDA driver and HIP run time, whose "GPU" runs each thread of a group as a fiber.
//
// A module is the path of a shared library. Memory ends at a guard page and starts out as junk,
// copies are checked against the allocations, and a barrier that some thread never reaches is an
// error. A thread runs until it has to wait, in an order that changes, so a missing barrier shows.
#include <dlfcn.h>
#include <sys/mman.h>

#include <cstdint>
#include <cstdio>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <vector>

namespace {

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, NOT_FOUND = 500, LAUNCH_FAILED = 719, TOO_MANY_GROUPS };
constexpr size_t PAGE = 4096, STACK = 256 << 10, MAX_CLUSTER = 2, MAX_THREADS = 1024, CELL = 16;
using Entry = void (*)(void **);

std::recursive_mutex lock;
std::map<uint64_t, size_t> allocations;
size_t used;

// Fibers. `swapcontext` would make a system call for each switch.
extern "C" void switch_stack(void **from, void *to);
#if defined(__x86_64__)
constexpr int RETURN_SLOT = 6, FRAME = 8;
asm(".text\nswitch_stack: push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp, (%rdi); mov %rsi, %rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
#elif defined(__aarch64__)
constexpr int RETURN_SLOT = 11, FRAME = 20;
#define PAIRS(op) op " x19, x20, [sp]; " op " x21, x22, [sp, 16]; " op " x23, x24, [sp, 32]; " \
    op " x25, x26, [sp, 48]; " op " x27, x28, [sp, 64]; " op " x29, x30, [sp, 80]; " \
    op " d8, d9, [sp, 96]; " op " d10, d11, [sp, 112]; " op " d12, d13, [sp, 128]; " \
    op " d14, d15, [sp, 144]\n"
asm(".text\nswitch_stack: sub sp, sp, 160\n" PAIRS("stp") "mov x2, sp; str x2, [x0]; mov sp, x1\n"
    PAIRS("ldp") "add sp, sp, 160; ret");
#endif

enum State { READY, POLLING, AT_WAVE, AT_GROUP, AT_GRID, DONE };
struct Fiber {
    void *stack_pointer;
    State state;
    uint32_t offered;
    const std::function<bool()> *may_go_on;  // if it is polling
} fibers[MAX_THREADS];
alignas(64) char stacks[MAX_THREADS][STACK];
void *scheduler;
// The groups of a cluster run together: `group` is the first, and `current` counts all their threads.
unsigned current, group, group_threads, cluster, launches;
const char *fault;
std::map<void *, unsigned> shared_limits;
Entry entry;
void **arguments;

void wait_as(State state) {
    fibers[current].state = state;
    switch_stack(&fibers[current].stack_pointer, scheduler);
}

void wait_until(const std::function<bool()> &holds) {
    fibers[current].may_go_on = &holds;
    if (!holds()) wait_as(POLLING);
}

void require(bool holds, const char *problem) {
    if (!holds) fault = problem, wait_as(DONE);
}

// A constant that the module gives for a kernel.
int fact_of(void *function, const char *name, int otherwise) {
    Dl_info found;
    char symbol[200];
    dladdr(function, &found);
    snprintf(symbol, sizeof symbol, "%s_%s", found.dli_sname, name);
    void *module = dlopen(found.dli_fname, RTLD_NOW | RTLD_NOLOAD), *fact = dlsym(module, symbol);
    dlclose(module);
    return fact ? *(int *)fact : otherwise;
}

void start() {
    entry(arguments);
    wait_as(DONE);
}

bool release(unsigned first, unsigned count, State state) {
    for (unsigned k = first; k < first + count; k++)
        if (fibers[k].state != state) return false;
    for (unsigned k = first; k < first + count; k++) fibers[k].state = READY;
    return true;
}

}  // namespace

#include "tensor_cores.h"

extern "C" {

struct {
    size_t capacity = size_t(1) << 32;
    int wave = 32, devices = 1, threads = 2048, fail_launches, node_updates, live_graphs;
    void *last_stream, *last_awaited;
    int stream_waits, device_waits, pointer_device;
} settings;

unsigned emulated_thread() { return current % group_threads; }
unsigned emulated_group() { return group + own_member(); }
unsigned emulated_group_count() { return cluster; }  // only a cooperative kernel asks
void emulated_grid_barrier(uint32_t *counter) {
    require(!*counter, "the grid's counter was not cleared");
    wait_as(AT_GRID);
}
void emulated_barrier(int) { wait_as(AT_GROUP); }
void emulated_wave_barrier(int) { wait_as(AT_WAVE); }
uint32_t emulated_shuffle(int, uint32_t value, int lane, int) {
    fibers[current].offered = value;
    wait_as(AT_WAVE);
    value = fibers[current / settings.wave * settings.wave + lane % settings.wave].offered;
    wait_as(AT_WAVE);
    return value;
}

uint64_t emulated_ballot(int, int condition) {
    fibers[current].offered = condition & 1;
    wait_as(AT_WAVE);
    uint64_t votes = 0;
    for (int lane = 0; lane < settings.wave; lane++)
        votes |= uint64_t(fibers[current / settings.wave * settings.wave + lane].offered) << lane;
    wait_as(AT_WAVE);
    return votes;
}

static void start_cluster() {
    for (unsigned k = 0; k < cluster * group_threads; k++) {
        void **frame = (void **)(stacks[k] + STACK) - FRAME;
        frame[RETURN_SLOT] = (void *)start;
        fibers[k] = {frame, READY, 0};
    }
    reset_cluster();
}

// Runs some of the cluster's groups for as long as any of their threads can go on.
static void resume(unsigned first_group, unsigned groups) {
    unsigned base = first_group * group_threads, threads = groups * group_threads;
    unsigned wave = settings.wave, waves = (threads + wave - 1) / wave;
    bool backwards = (group / cluster + launches) % 2, has_moved;
    do {
        has_moved = false;
        for (unsigned w = 0; w < waves; w++) {
            unsigned first = (backwards ? waves - 1 - w : w) * wave;
            unsigned count = threads - first < wave ? threads - first : wave;
            do {
                for (unsigned k = 0; k < count && !fault; k++) {
                    Fiber &fiber = fibers[current = base + first + (backwards ? count - 1 - k : k)];
                    if (fiber.state == READY || (fiber.state == POLLING && (*fiber.may_go_on)()))
                        has_moved = true, switch_stack(&scheduler, fiber.stack_pointer);
                }
            } while (count == wave && release(base + first, count, AT_WAVE));
        }
        for (unsigned k = 0; k < groups; k++) has_moved |= release(base + k * group_threads, group_threads, AT_GROUP);
    } while (!fault && (has_moved || end_one_copy()));
}

static int end_cluster() {
    unsigned threads = cluster * group_threads;
    if (!fault && !release(0, threads, DONE)) fault = "threads wait for ever";
    if (!fault && !is_drained()) fault = "a group ends before its stores";
    if (fault) fprintf(stderr, "Kernel fault: %s.\n", fault);
    return fault ? LAUNCH_FAILED : 0;
}

int cuLaunchKernel(void *function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned ty,
                   unsigned tz, unsigned shared, void *stream, void **parameters, void **extra) {
    std::lock_guard guard(lock);
    cluster = shared ? fact_of(function, "cluster", 1) : 1;
    if (!x || x % cluster || y != 1 || z != 1 || !threads || cluster * threads > MAX_THREADS || ty != 1 || tz != 1 || extra)
        return INVALID_VALUE;
    if (shared && shared > shared_limits[function]) return INVALID_VALUE;
    int status = settings.fail_launches ? LAUNCH_FAILED : 0;
    entry = (Entry)function, arguments = parameters, settings.last_stream = stream, launches++;
    group_threads = threads, arena_bytes = shared, fault = nullptr;
    for (group = x; group && !status;) group -= cluster, start_cluster(), resume(0, cluster), status = end_cluster();
    return status;
}

int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *count, void *, int, size_t) { return *count = 8, 0; }

// Each group runs until the grid has to meet, in an order that changes, so a missing barrier shows.
int cuLaunchCooperativeKernel(void *function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned ty,
                              unsigned tz, unsigned shared, void *stream, void **parameters) {
    std::lock_guard guard(lock);
    if (!x || y != 1 || z != 1 || !threads || ty != 1 || tz != 1 || shared) return INVALID_VALUE;
    if (x > MAX_CLUSTER || x * threads > MAX_THREADS) return TOO_MANY_GROUPS;
    if (settings.fail_launches) return LAUNCH_FAILED;
    entry = (Entry)function, arguments = parameters, settings.last_stream = stream;
    group = 0, cluster = x, group_threads = threads, arena_bytes = 0, fault = nullptr;
    start_cluster();
    do {
        unsigned order = ++launches * 2654435761u >> 16;
        for (unsigned k = 0; k < x; k++) resume((k + order) % x, 1);
    } while (!fault && release(0, x * threads, AT_GRID));
    return end_cluster();
}

int cuFuncSetAttribute(void *function, int attribute, int value) {
    std::lock_guard guard(lock);
    return attribute == 8 && unsigned(value) <= ARENA_BYTES ? shared_limits[function] = value, 0 : INVALID_VALUE;
}

static size_t padded(size_t bytes) { return (bytes + PAGE - 1) / PAGE * PAGE; }

int cuMemAlloc_v2(uint64_t *address, size_t bytes) {
    std::lock_guard guard(lock);
    if (!bytes) return INVALID_VALUE;
    if (used + bytes > settings.capacity) return OUT_OF_MEMORY;
    char *start = (char *)mmap(nullptr, padded(bytes) + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
    mprotect(start, padded(bytes), PROT_READ | PROT_WRITE);
    memset(start, 0xA5, padded(bytes));
    *address = uint64_t(start + padded(bytes) - bytes) / 256 * 256;
    allocations[*address] = bytes;
    used += bytes;
    return 0;
}

int cuMemFree_v2(uint64_t address) {
    std::lock_guard guard(lock);
    auto found = allocations.find(address);
    if (found == allocations.end()) return INVALID_VALUE;
    munmap((void *)(address / PAGE * PAGE), padded(found->second) + PAGE);
    used -= found->second;
    allocations.erase(found);
    return 0;
}

static int copy(void *to, const void *from, size_t bytes, uint64_t on_device) {
    std::lock_guard guard(lock);
    auto after = allocations.upper_bound(on_device);
    if (after == allocations.begin() || (--after, on_device + bytes > after->first + after->second))
        return INVALID_VALUE;
    memcpy(to, from, bytes);
    return 0;
}

int cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t bytes, void *) { return copy((void *)to, from, bytes, to); }
int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t bytes, void *) { return copy(to, (void *)from, bytes, from); }
int cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, void *) { return copy((void *)to, (void *)from, bytes, to); }
int cuMemHostAlloc(void **memory, size_t bytes, unsigned) { return *memory = new char[bytes], 0; }
int cuEventCreate(void **event, unsigned) { return *event = &settings, 0; }
int cuEventRecord(void *event, void *) { return event != &settings; }
int cuEventSynchronize(void *event) { return event != &settings; }
int cuStreamSynchronize(void *stream) { return settings.last_awaited = stream, settings.stream_waits++, 0; }
int cuCtxSynchronize() { return settings.device_waits++, 0; }
int cuPointerGetAttribute(int *value, int attribute, uint64_t) { return *value = settings.pointer_device, attribute != 9; }

int cuModuleLoadData(void **module, const char *path) {
    if (!(*module = dlopen(path, RTLD_NOW))) fprintf(stderr, "%s\n", dlerror());
    return *module ? 0 : INVALID_VALUE;
}

int cuModuleGetFunction(void **function, void *module, const char *name) {
    char symbol[200];
    snprintf(symbol, sizeof symbol, "enter_%s", name);
    return (*function = dlsym(module, symbol)) ? 0 : NOT_FOUND;
}

int cuModuleUnload(void *module) { return dlclose(module); }

static thread_local void *context;
static thread_local int selected;
int cuInit(unsigned) { return settings.devices ? 0 : NO_DEVICE; }
int cuDeviceGetCount(int *count) { return *count = settings.devices, cuInit(0); }
int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuDeviceGet(int *device, int number) { return *device = number, 0; }
int cuDeviceGetName(char *name, int length, int) { return snprintf(name, length, "Emulator"), 0; }
int cuDevicePrimaryCtxRetain(void **result, int) { return *result = &settings, 0; }
int cuCtxGetCurrent(void **result) { return *result = context, 0; }
int cuCtxSetCurrent(void *wanted) { return context = wanted, 0; }
const char *hipGetErrorString(int status) { return status == NO_DEVICE ? "no device" : "it went wrong"; }
int cuGetErrorString(int status, const char **text) { return *text = hipGetErrorString(status), 0; }

int cuDeviceGetAttribute(int *value, int attribute, int) {
    std::map<int, int> values = {{16, 1}, {39, settings.threads}, {75, 12}, {76, 0}, {95, 1}, {97, 99 << 10}};
    return values.count(attribute) ? *value = values[attribute], 0 : INVALID_VALUE;
}

int hipDeviceGetAttribute(int *value, int attribute, int) {
    std::map<int, int> values = {{63, 1}, {57, settings.threads}, {87, settings.wave}};
    return values.count(attribute) ? *value = values[attribute], 0 : INVALID_VALUE;
}

int hipGetDeviceProperties(char *properties, int) {
    return strcpy(properties + 396, settings.wave == 64 ? "gfx90a:sramecc+:xnack-" : "gfx1201"), 0;
}

int hipGetDevice(int *number) { return *number = selected, 0; }
int hipSetDevice(int number) { return selected = number, 0; }

// Graphs. A node copies its parameters, whose number the module's table gives.
struct NodeParameters {
    void *function;
    unsigned grid[3], block[3], shared_bytes;
    void **parameters, **extra;
};
struct Node {
    NodeParameters launch;
    std::vector<char> cells;
};
using Graph = std::vector<Node>;

static Node node_for(const NodeParameters *launch) {
    Node node = {*launch, std::vector<char>(fact_of(launch->function, "count", 0) * CELL)};
    for (size_t k = 0; k < node.cells.size() / CELL; k++) memcpy(&node.cells[k * CELL], launch->parameters[k], CELL);
    return node;
}

int cuGraphCreate(Graph **graph, unsigned) { return settings.live_graphs++, *graph = new Graph, 0; }
int cuGraphDestroy(Graph *graph) { return settings.live_graphs--, delete graph, 0; }
int cuGraphExecDestroy(Graph *graph) { return cuGraphDestroy(graph); }

int cuGraphAddKernelNode(size_t *node, Graph *graph, const size_t *after, size_t count, const NodeParameters *launch) {
    if (count != !graph->empty() || (count && *after != graph->size())) return INVALID_VALUE;
    graph->push_back(node_for(launch));
    return *node = graph->size(), 0;
}

int cuGraphInstantiateWithFlags(Graph **executable, Graph *graph, unsigned long long) {
    return settings.live_graphs++, *executable = new Graph(*graph), 0;
}

int cuGraphExecKernelNodeSetParams(Graph *executable, size_t node, const NodeParameters *launch) {
    return settings.node_updates++, executable->at(node - 1) = node_for(launch), 0;
}

int cuGraphLaunch(Graph *executable, void *stream) {
    for (Node &node : *executable) {
        std::vector<void *> pointers;
        for (size_t at = 0; at < node.cells.size(); at += CELL) pointers.push_back(&node.cells[at]);
        const NodeParameters &p = node.launch;
        if (int status = cuLaunchKernel(p.function, p.grid[0], 1, 1, p.block[0], 1, 1, p.shared_bytes, stream, pointers.data(), nullptr))
            return status;
    }
    return 0;
}

// Stands for an expert's edit.
void repeat_last_node(Graph *graph) { graph->push_back(graph->back()); }

#define SAME(hip, cuda) decltype(cuda) hip __attribute__((alias(#cuda)));
SAME(hipMalloc, cuMemAlloc_v2)
SAME(hipFree, cuMemFree_v2)
SAME(hipMemcpyHtoDAsync, cuMemcpyHtoDAsync_v2)
SAME(hipMemcpyDtoHAsync, cuMemcpyDtoHAsync_v2)
SAME(hipModuleLaunchKernel, cuLaunchKernel)
SAME(hipStreamSynchronize, cuStreamSynchronize)
SAME(hipHostMalloc, cuMemHostAlloc)
SAME(hipEventCreateWithFlags, cuEventCreate)
SAME(hipEventRecord, cuEventRecord)
SAME(hipEventSynchronize, cuEventSynchronize)
SAME(hipGetDeviceCount, cuDeviceGetCount)
SAME(hipDeviceGetName, cuDeviceGetName)
SAME(hipDeviceSynchronize, cuCtxSynchronize)
SAME(hipModuleLoadData, cuModuleLoadData)
SAME(hipModuleGetFunction, cuModuleGetFunction)
SAME(hipModuleUnload, cuModuleUnload)
}
