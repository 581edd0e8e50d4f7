// The kernels behind the runtime's own routines on the device. runtime/gpu/routines.py launches them.
#pragma once

#include "kernel.h"

#define SD_EACH(i, count, blocks) \
    for (int64_t i = int64_t(blockIdx.x) * 256 + threadIdx.x; i < (count); i += (blocks) * 256)

// Two layouts of one shape, innermost axis first. Strides count bytes.
struct Layouts {
    int64_t rank, shape[32], to[32], from[32];
};

// Copies `count` units of 1, 2, 4 or 8 bytes.
extern "C" __global__ void copy_strided(int64_t blocks, int64_t count, int64_t unit, char* to, const char* from,
                                        Layouts layouts) {
    SD_EACH(i, count, blocks) {
        char* target = to;
        const char* source = from;
        for (int64_t axis = 0, rest = i; axis < layouts.rank; rest /= layouts.shape[axis++]) {
            target += rest % layouts.shape[axis] * layouts.to[axis];
            source += rest % layouts.shape[axis] * layouts.from[axis];
        }
        if (unit == 8) *(uint64_t*)target = *(const uint64_t*)source;
        else if (unit == 4) *(uint32_t*)target = *(const uint32_t*)source;
        else if (unit == 2) *(uint16_t*)target = *(const uint16_t*)source;
        else *target = *source;
    }
}

SD_DEVICE uint64_t bits_at(const void* x, int64_t i, int64_t size) {
    if (size == 8) return ((const uint64_t*)x)[i];
    if (size == 4) return ((const uint32_t*)x)[i];
    return size == 2 ? ((const uint16_t*)x)[i] : ((const uint8_t*)x)[i];
}

// Keys that sort as unsigned integers in NumPy's order: the zeros tie, and NaNs come last.
// `sign` is the type's sign bit and `infinity` its infinity, or 0 where it has none.
extern "C" __global__ void sort_keys(int64_t blocks, int64_t count, int64_t length, int64_t size, uint64_t sign,
                                     uint64_t infinity, const void* x, uint64_t* keys, int64_t* order) {
    SD_EACH(i, count, blocks) {
        uint64_t bits = bits_at(x, i, size), magnitude = bits & ~sign;
        if (!infinity) keys[i] = bits ^ sign;
        else if (magnitude > infinity) keys[i] = ~uint64_t(0);
        else keys[i] = bits & sign ? sign - magnitude : sign + magnitude;
        order[i] = i % length;
    }
}

// Merges the sorted runs of `width` in each row, in pairs: each key finds its rank in the other run.
extern "C" __global__ void sort_merge(int64_t blocks, int64_t count, int64_t length, int64_t width,
                                      const uint64_t* keys, const int64_t* order, uint64_t* new_keys,
                                      int64_t* new_order) {
    SD_EACH(i, count, blocks) {
        int64_t at = i % length, row = i - at, other = (at & -width) ^ width;
        int64_t low = other, high = other + width < length ? other + width : length;
        uint64_t key = keys[i];
        while (low < high) {
            int64_t middle = (low + high) / 2;
            bool goes_before = other < at ? keys[row + middle] <= key : keys[row + middle] < key;
            if (goes_before) low = middle + 1;
            else high = middle;
        }
        int64_t place = row + (at & ~width) + (low - other);
        new_keys[place] = key;
        new_order[place] = order[i];
    }
}

extern "C" __global__ void sort_gather(int64_t blocks, int64_t count, int64_t length, int64_t size,
                                       const int64_t* order, const char* x, char* out) {
    SD_EACH(i, count, blocks) {
        const char* source = x + (i - i % length + order[i]) * size;
        for (int64_t byte = 0; byte < size; byte++) out[i * size + byte] = source[byte];
    }
}

// Sets `broken` if a value is outside [low, high] or, where rows have a `length`, less than the one before it.
extern "C" __global__ void check_indices(int64_t blocks, int64_t count, int64_t length, int64_t size, uint64_t sign,
                                         uint64_t low, uint64_t high, const void* x, int64_t* broken) {
    SD_EACH(i, count, blocks) {
        uint64_t key = bits_at(x, i, size) ^ sign;
        if (key < low || key > high) *broken = 1;
        if (length && i % length && key < (bits_at(x, i - 1, size) ^ sign)) *broken = 1;
    }
}
