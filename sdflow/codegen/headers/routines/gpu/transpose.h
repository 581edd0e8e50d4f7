// Transposing the operands of other routines. The includer defines T.
#pragma once

// Each of a stack of row-major matrices, through tiles of 32 by 32 so that reads and writes are both contiguous.
// A `triangle` of 1 keeps only the lower one of `x`, and -1 the upper one; the rest becomes zeros.
extern "C" __global__ void transpose(const T* x, T* out, int64_t rows, int64_t columns, int64_t triangle) {
    auto* tile = sd::shared_at<T[33]>(0);
    const unsigned across = (columns + 31) / 32, down = (rows + 31) / 32, lane = threadIdx.x % 32;
    const int64_t left = blockIdx.x % across * int64_t(32), top = blockIdx.x / across % down * int64_t(32);
    const int64_t start = blockIdx.x / across / down * rows * columns;
#pragma unroll
    for (int step = 0, at = threadIdx.x / 32; step < 4; ++step, at += 8)
        if (const int64_t row = top + at, column = left + lane; row < rows && column < columns)
            tile[at][lane] = triangle * (column - row) > 0 ? T{} : x[start + row * columns + column];
    sd::Block<256>().sync();
#pragma unroll
    for (int step = 0, at = threadIdx.x / 32; step < 4; ++step, at += 8)
        if (left + at < columns && top + lane < rows) out[start + (left + at) * rows + top + lane] = tile[lane][at];
}
