/* Tensor maps, by which Hopper's copy engine finds the tiles of an array.
 *
 * The driver encodes one on the host without a system call, so each launch makes its own, and
 * passes them by value. Nothing is cached, and nothing is kept on the device.
 */
#include "launch.h"

enum { INVALID_VALUE = 1, L2_PROMOTION_128_BYTES = 2 };

static uint64_t word(const char *words, int64_t position) {
    uint64_t value;
    memcpy(&value, words + position * CELL_BYTES, sizeof value);
    return value;
}

int tensor_map_encode(Device *device, void *map, const MapLayout *layout, uint64_t root,
                      const char *words) {
    _Alignas(64) char encoded[MAP_CELLS * CELL_BYTES] = {0};
    uint64_t shape[MAX_RANK], strides[MAX_RANK];
    uint32_t box[MAX_RANK], steps[MAX_RANK];
    int64_t rank = layout->rank;
    bool is_empty = false;
    for (int64_t k = 0; k < rank; k++) {
        shape[k] = word(words, rank - k);
        strides[k] = k + 1 < rank ? word(words, 2 * rank - 1 - k) : 0;
        steps[k] = (uint32_t)layout->steps[k];
        box[k] = (uint32_t)layout->box[k] * steps[k];
        is_empty |= !shape[k];
        if (shape[k] > INT32_MAX) return INVALID_VALUE;
    }
    int status = 0;
    if (!is_empty) /* The driver refuses an empty array, and no kernel copies from one. */
        status = device->driver.encode_tensor_map(
            encoded, (int)layout->type, (uint32_t)rank, (void *)(uintptr_t)(root + word(words, 0)), shape,
            strides, box, steps, 0, (int)layout->swizzle, L2_PROMOTION_128_BYTES, 0);
    memcpy(map, encoded, sizeof encoded);
    return status;
}
