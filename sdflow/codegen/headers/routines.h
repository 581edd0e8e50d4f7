// The kernels with which the runtime copies and checks arrays. runtime/gpu/transfers.py launches them.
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

// Sets `broken` if a value is outside [low, high] or, where rows have a `length`, less than the one before it.
extern "C" __global__ void check_indices(int64_t blocks, int64_t count, int64_t length, int64_t size, uint64_t sign,
                                         uint64_t low, uint64_t high, const void* x, int64_t* broken) {
    SD_EACH(i, count, blocks) {
        uint64_t key = bits_at(x, i, size) ^ sign;
        if (key < low || key > high) *broken = 1;
        if (length && i % length && key < (bits_at(x, i - 1, size) ^ sign)) *broken = 1;
    }
}
