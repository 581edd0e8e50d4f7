// The half spectra of real signals of up to three axes. The includer defines the complex type T.
#pragma once
#include "complex.h"

// A copy in which the frequencies that are their own mirror image along the last axis are symmetric along the others.
extern "C" __global__ void hermitian(const T* x, T* out, int64_t count, int64_t planes, int64_t rows, int64_t length) {
    const int64_t at = int64_t(blockIdx.x) * 256 + threadIdx.x, kept = length / 2 + 1;
    if (at >= count) return;
    const int64_t line = count >> 32 ? at / kept : unsigned(at) / unsigned(kept), k = at - line * kept;
    T value = x[at];
    if (k == 0 || 2 * k == length) {
        const int64_t row = line % rows, plane = line / rows % planes;
        const T mirrored = x[at + (((planes - plane) % planes - plane) * rows + (rows - row) % rows - row) * kept];
        value = {value.re / 2 + mirrored.re / 2, rows * planes > 1 ? value.im / 2 - mirrored.im / 2 : 0};
    }
    out[at] = value;
}
