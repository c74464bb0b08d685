/* Memory for arrays. A loop that allocates and frees the same sizes reaches the system only once.
 *
 * Small blocks are kept on per-thread lists by size class. Large ones are mappings in one shared
 * cache, since a fresh mapping costs a page fault per page and results are freed by any thread.
 * The tiles of a threaded loop would queue for its lock, and get blocks that are in another core's
 * cache. So each thread keeps the last few that it freed in such a loop.
 */
#include "../runtime.h"

#include <string.h>

#define SMALL_LIMIT ((size_t)128 << 10)
#define CLASSES 44
#define THREAD_CACHE_LIMIT ((size_t)4 << 20)
#define UNTOUCHED_ZEROS ((size_t)32 << 20)
#define PAGE ((size_t)4096)
#define LARGE_BLOCKS 128
#define KEPT_BLOCKS 8
#define KEPT_LIMIT ((size_t)4 << 20)
#define SLACK ((size_t)16 << 20)

_Static_assert(sizeof(Buffer) <= FJ_HEADER, "the header must fit before the data");

typedef struct {
    Buffer *lists[CLASSES];
    size_t bytes;
    Buffer *kept[KEPT_BLOCKS]; /* large ones, oldest first, which count as live */
    size_t kept_bytes;
    int kept_count, registered;
} ThreadCache;

static _Thread_local ThreadCache thread_cache;

static struct {
    Lock lock;
    Buffer *blocks[LARGE_BLOCKS]; /* oldest first */
    int count;
    size_t cached, live, peak, limit;
    unsigned colour;
} large = {.lock = FJ_NEW_LOCK};

static void empty_thread_cache(ThreadCache *cache) {
    for (int size_class = 0; size_class < CLASSES; size_class++) {
        for (Buffer *block; (block = cache->lists[size_class]);) {
            cache->lists[size_class] = block->parent;
            fj_aligned_free(block->start);
        }
    }
    cache->bytes = 0;
}

static void recycle_large(Buffer *);

static Buffer *take_kept(ThreadCache *cache, int index) {
    Buffer *block = cache->kept[index];
    for (cache->kept_count--; index < cache->kept_count; index++)
        cache->kept[index] = cache->kept[index + 1];
    cache->kept_bytes -= block->mapped;
    return block;
}

static void return_kept(ThreadCache *cache) {
    while (cache->kept_count) recycle_large(take_kept(cache, 0));
}

static void end_thread_cache(void *cache) {
    empty_thread_cache(cache);
    return_kept(cache);
    ((ThreadCache *)cache)->registered = 0;
}

static void lock_large(void) { fj_lock(&large.lock); }
static void unlock_large(void) { fj_unlock(&large.lock); }

FJ_ON_LOAD(initialise) {
    fj_at_fork(lock_large, unlock_large, unlock_large);
    size_t share = fj_memory_bytes() / 16;
    large.limit = share < ((size_t)1 << 30) ? share : (size_t)1 << 30;
}

/* Multiples of 64 up to 256 bytes, then four classes per doubling. */
static inline int class_of(size_t bytes, size_t *capacity) {
    size_t last = bytes ? bytes - 1 : 0;
    int shift = last < 256 ? 6 : 61 - __builtin_clzll(last);
    *capacity = ((last >> shift) + 1) << shift;
    return 4 * (shift - 6) + (int)(last >> shift);
}

static Buffer *new_small(int size_class, size_t capacity) {
    Buffer *block = fj_aligned_malloc(FJ_HEADER, FJ_HEADER + capacity);
    if (block) *block = (Buffer){.start = block, .capacity = capacity, .size_class = size_class};
    return block;
}

static Buffer *take_large(int index) {
    Buffer *block = large.blocks[index];
    for (large.count--; index < large.count; index++) large.blocks[index] = large.blocks[index + 1];
    large.cached -= block->mapped;
    return block;
}

static void unmap_large(Buffer *block) { fj_unmap(block->start, block->mapped); }
static void evict_oldest(void) { unmap_large(take_large(0)); }

static Buffer *map_large(size_t bytes) {
    /* Arrays that start at the same offset in a page fight over cache sets and fool the check of
     * loads against earlier stores. */
    size_t offset = large.colour++ * 11 % 64 * 64;
    size_t page = fj_page_bytes();
    size_t length = (offset + FJ_HEADER + bytes + page - 1) / page * page;
    char *start = fj_map(length);
    if (!start) return NULL;
    Buffer *block = (Buffer *)(start + offset);
    *block = (Buffer){.start = start, .capacity = length - offset - FJ_HEADER, .mapped = length};
    return block;
}

/* A fresh block holds zeros, and has no pages until it is touched. */
static Buffer *allocate_large(size_t bytes, bool is_fresh) {
    if (bytes > (size_t)1 << 56) return NULL;
    lock_large();
    int best = -1;
    for (int index = large.count - 1; index >= 0; index--) {
        size_t capacity = large.blocks[index]->capacity;
        if (capacity < bytes || capacity > bytes + bytes / 2) continue;
        /* Among blocks that are about as good, the newest is the likeliest to be in cache. */
        if (best < 0 || capacity + 2 * PAGE < large.blocks[best]->capacity) best = index;
    }
    Buffer *block = best >= 0 ? take_large(best) : NULL;
    if (block && is_fresh) unmap_large(block);
    if (!block || is_fresh) {
        /* The cache may not raise the process's peak by much above what was really needed. */
        size_t needed = large.live + bytes > large.peak ? large.live + bytes : large.peak;
        while (large.count && large.live + large.cached + bytes > needed + needed / 4 + SLACK)
            evict_oldest();
        while (!(block = map_large(bytes)) && large.count) evict_oldest();
    }
    if (block) {
        large.live += block->mapped;
        if (large.live > large.peak) large.peak = large.live;
    }
    unlock_large();
    return block;
}

static void recycle_large(Buffer *block) {
    lock_large();
    large.live -= block->mapped;
    if (block->mapped > large.limit) {
        unmap_large(block);
    } else {
        while (large.count == LARGE_BLOCKS || large.cached + block->mapped > large.limit)
            evict_oldest();
        large.blocks[large.count++] = block;
        large.cached += block->mapped;
    }
    unlock_large();
}

static inline Buffer *handed_out(Buffer *block) {
    if (FJ_UNLIKELY(!block)) return NULL;
    block->references = 1;
    block->object = block->parent = NULL;
    block->lent = block->read_only = 0;
    return block;
}

static Buffer *find_kept(ThreadCache *cache, size_t bytes) {
    for (int index = cache->kept_count - 1; index >= 0; index--) {
        size_t capacity = cache->kept[index]->capacity;
        if (capacity >= bytes && capacity <= bytes + bytes / 2) return take_kept(cache, index);
    }
    return NULL;
}

static void keep(ThreadCache *cache, Buffer *block) {
    while (cache->kept_count == KEPT_BLOCKS || cache->kept_bytes + block->mapped > KEPT_LIMIT)
        recycle_large(take_kept(cache, 0));
    cache->kept[cache->kept_count++] = block;
    cache->kept_bytes += block->mapped;
}

Buffer *fj_allocate(size_t bytes) {
    Buffer *block;
    if (FJ_LIKELY(bytes <= SMALL_LIMIT)) {
        size_t capacity;
        int size_class = class_of(bytes, &capacity);
        ThreadCache *cache = &thread_cache;
        if (FJ_LIKELY(block = cache->lists[size_class])) {
            cache->lists[size_class] = block->parent;
            cache->bytes -= FJ_HEADER + capacity;
        } else {
            block = new_small(size_class, capacity);
        }
    } else if (!(block = find_kept(&thread_cache, bytes))) {
        block = allocate_large(bytes, false);
    }
    return handed_out(block);
}

void fj_recycle(Buffer *block) {
    if (block->mapped && (block->mapped > KEPT_LIMIT / 2 || !fj_pool_is_busy())) {
        recycle_large(block);
        return;
    }
    ThreadCache *cache = &thread_cache;
    if (FJ_UNLIKELY(!cache->registered)) {
        fj_at_thread_exit(end_thread_cache, cache);
        cache->registered = 1;
    }
    if (block->mapped) {
        keep(cache, block);
        return;
    }
    /* Start afresh, so that sizes which are no longer wanted do not keep the others out. */
    if (FJ_UNLIKELY(cache->bytes > THREAD_CACHE_LIMIT)) empty_thread_cache(cache);
    block->parent = cache->lists[block->size_class];
    cache->lists[block->size_class] = block;
    cache->bytes += FJ_HEADER + block->capacity;
}

void fj_trim(void) {
    empty_thread_cache(&thread_cache);
    return_kept(&thread_cache);
    lock_large();
    while (large.count) evict_oldest();
    large.peak = large.live;
    unlock_large();
}

size_t fj_cached_bytes(void) {
    lock_large();
    size_t bytes = large.cached + thread_cache.bytes + thread_cache.kept_bytes;
    unlock_large();
    return bytes;
}

int fj_has_room(int64_t bytes) {
    if (bytes <= (int64_t)(8 * SMALL_LIMIT)) return 1;
    lock_large();
    size_t cached = large.cached;
    unlock_large();
    return (size_t)bytes <= cached || fj_could_map((size_t)bytes - cached);
}

void fj_out_of_memory(Context *context, int64_t bytes) {
    int running = FJ_RUNNING;
    if (atomic_compare_exchange_strong(&context->stop, &running, FJ_OUT_OF_MEMORY))
        context->failed_bytes = bytes;
}

static inline void drop(Context *context, Buffer *buffer) {
    if (fj_is_object(buffer)) {
        context->drop_object(context, fj_object_in(buffer));
        return;
    }
    while (buffer && buffer->references > 0 && --buffer->references == 0) {
        Buffer *parent = buffer->parent;
        void *object = buffer->object;
        if (!buffer->lent) fj_recycle(buffer);
        if (object) context->drop_object(context, object);
        buffer = parent;
    }
}

void fj_retain(Buffer *buffer) {
    if (buffer && buffer->references > 0) buffer->references++;
}

int fj_is_boxed(Buffer *buffer) { return buffer && buffer->object; }

void fj_replace(Context *context, Buffer **slot, Buffer *retained) {
    Buffer *old = *slot;
    *slot = retained;
    drop(context, old);
}

static inline char *fill_slot(Context *context, Buffer **slot, int64_t bytes, bool is_fresh) {
    if (*slot) fj_replace(context, slot, NULL);
    *slot = is_fresh ? handed_out(allocate_large((size_t)bytes, true)) : fj_allocate((size_t)bytes);
    if (FJ_LIKELY(*slot)) return fj_data(*slot);
    fj_out_of_memory(context, bytes);
    return NULL;
}

char *fj_empty(Context *context, Buffer **slot, int64_t bytes) {
    return fill_slot(context, slot, bytes, false);
}

static void clear(Context *context, void *data, int64_t begin, int64_t end, void *unused) {
    (void)context, (void)unused;
    memset((char *)data + begin, 0, (size_t)(end - begin));
}

/* Like calloc, it leaves a large block's pages untouched, so a sparse use of it stays cheap. */
char *fj_zeros(Context *context, Buffer **slot, int64_t bytes) {
    if ((size_t)bytes >= UNTOUCHED_ZEROS) return fill_slot(context, slot, bytes, true);
    char *data = fj_empty(context, slot, bytes);
    if (!data) return NULL;
    if ((size_t)bytes <= SMALL_LIMIT) return memset(data, 0, (size_t)bytes);
    return fj_launch(context, clear, data, bytes, 1, 4096, 1, NULL, 0) < 0 ? NULL : data;
}

void fj_release_all(Context *context, Buffer **slots, int64_t count) {
    for (int64_t index = 0; index < count; index++) drop(context, slots[index]);
}
