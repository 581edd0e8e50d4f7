// Factorisations of matrices that fit in shared memory, a block to each, and what cuSOLVER needs round larger ones.
// The includer defines T and THREADS.
#pragma once
#include "complex.h"

using Real = decltype(sd::real(T()));
constexpr int ACROSS = THREADS > 64 ? 16 : 8, DOWN = THREADS / ACROSS;

template <class U> SD_DEVICE U less_product(U from, U a, U b) {
    if constexpr (sd::is_complex<U>) return sd::subtract(from, sd::multiply(a, b));
    else return sd::fma(-a, b, from);
}

struct Greatest {
    static SD_DEVICE uint64_t combine(uint64_t a, uint64_t b) { return a < b ? b : a; }
};

// The first of the rows from `step` on whose entry in that column is largest. Its number rides in the last bits.
SD_DEVICE int pivot_row(const T* work, int pitch, int size, int step) {
    uint64_t best = 0;
    for (int row = step + threadIdx.x % sd::WARP; row < size; row += sd::WARP) {
        const T entry = work[row * pitch + step];
        const double magnitude = sd::absolute(sd::real(entry)) + sd::absolute(sd::imag(entry));
        best = Greatest::combine(best, ((sd::bit_cast<uint64_t>(magnitude) + 255) & ~uint64_t(255)) | (255 - row));
    }
    return 255 - sd::shuffle<sd::WARP>(~0u, sd::total_of_lanes<Greatest, sd::WARP>(~0u, best), 0) % 256;
}

// Solves for `sides` right sides, which are the identity if `b` is null. With none, it writes the signed pivots.
extern "C" __global__ void __launch_bounds__(THREADS)
    eliminate(const T* a, const T* b, T* out, int64_t wide_size, int64_t wide_sides, int64_t b_stride, sd::Fault* fault,
              int64_t failure) {
    using namespace sd;
    const int size = wide_size, sides = wide_sides, width = size + sides, pitch = width | 1;
    const int down = threadIdx.x / ACROSS, across = threadIdx.x % ACROSS;
    const int64_t member = blockIdx.x;
    const T zero = cast<T>(0);
    T *work = shared_at<T>(0), *factors = work + size * pitch, *pivots = factors + size;
    for (int at = threadIdx.x; at < size * size; at += THREADS)
        work[at / size * pitch + at % size] = a[member * size * size + at];
    for (int at = threadIdx.x; at < size * sides; at += THREADS)
        work[at / sides * pitch + size + at % sides] =
            b ? b[member * b_stride + at] : cast<T>(at / sides == at % sides);
    Block<THREADS>().sync();
    for (int step = 0; step < size; ++step) {
        // The column itself is not exchanged, so other warps may still be searching it.
        const int chosen = pivot_row(work, pitch, size, step);
        const T pivot = work[chosen * pitch + step];
        if (threadIdx.x == 0) {
            if (!sides) out[member * size + step] = chosen == step ? pivot : negative(pivot);
            else if (equal(pivot, zero)) fail(fault, failure);
            pivots[step] = pivot;
        }
        for (int row = step + 1 + threadIdx.x; row < size; row += THREADS)
            factors[row] = equal(pivot, zero) ? zero : divide(work[(row == chosen ? step : row) * pitch + step], pivot);
        for (int column = step + 1 + threadIdx.x; column < width && chosen != step; column += THREADS)
            swap(work[step * pitch + column], work[chosen * pitch + column]);
        Block<THREADS>().sync();
        for (int column = step + 1 + across; column < width; column += ACROSS) {
            const T above = work[step * pitch + column];
            for (int row = step + 1 + down; row < size; row += DOWN)
                work[row * pitch + column] = less_product(work[row * pitch + column], factors[row], above);
        }
        Block<THREADS>().sync();
    }
    const int abreast = sides < 4 ? 1 : ACROSS;
    for (int step = size - 1; step >= 0 && sides; --step) {
        for (int side = threadIdx.x % abreast; side < sides; side += abreast) {
            const T solved = divide(work[step * pitch + size + side], pivots[step]);
            if (threadIdx.x < abreast) out[(member * size + step) * sides + side] = solved;
            for (int row = threadIdx.x / abreast; row < step; row += THREADS / abreast)
                work[row * pitch + size + side] =
                    less_product(work[row * pitch + size + side], work[row * pitch + step], solved);
        }
        Block<THREADS>().sync();
    }
}

// The columns are scaled only at the end, so each step needs just one barrier.
extern "C" __global__ void __launch_bounds__(THREADS)
    cholesky(const T* a, T* out, int64_t wide_size, sd::Fault* fault, int64_t failure) {
    using namespace sd;
    const int size = wide_size, pitch = size | 1;
    const int64_t start = int64_t(blockIdx.x) * size * size;
    T* work = shared_at<T>(0);
    Real* roots = reinterpret_cast<Real*>(work + size * pitch);
    for (int at = threadIdx.x; at < size * size; at += THREADS) work[at / size * pitch + at % size] = a[start + at];
    Block<THREADS>().sync();
    for (int step = 0; step < size; ++step) {
        const T inverse_root = cast<T>(1 / sd::sqrt(real(work[step * pitch + step])));
        for (int row = step + 1 + threadIdx.x / ACROSS; row < size; row += DOWN) {
            const T factor = multiply(multiply(work[row * pitch + step], inverse_root), inverse_root);
            for (int column = step + 1 + threadIdx.x % ACROSS; column <= row; column += ACROSS)
                work[row * pitch + column] =
                    less_product(work[row * pitch + column], factor, conjugate(work[column * pitch + step]));
        }
        Block<THREADS>().sync();
    }
    for (int step = threadIdx.x; step < size; step += THREADS) {
        if (real(work[step * pitch + step]) <= 0) fail(fault, failure);
        roots[step] = sd::sqrt(real(work[step * pitch + step]));
    }
    Block<THREADS>().sync();
    for (int at = threadIdx.x; at < size * size; at += THREADS) {
        const int row = at / size, column = at % size;
        const T root = cast<T>(roots[column]);
        out[start + at] = column < row ? divide(work[row * pitch + column], root) : column == row ? root : cast<T>(0);
    }
}

#define SD_EACH(at, count) if (const int64_t at = int64_t(blockIdx.x) * THREADS + threadIdx.x; at < (count))

extern "C" __global__ void identities(T* out, int64_t count, int64_t size) {
    SD_EACH(at, count) out[at] = sd::cast<T>(at / size % size == at % size);
}

extern "C" __global__ void addresses(T* stack, T** out, int64_t members, int64_t stride) {
    SD_EACH(member, members) out[member] = stack + member * stride;
}

extern "C" __global__ void check(const int* statuses, int64_t members, sd::Fault* fault, int64_t failure) {
    SD_EACH(member, members) if (statuses[member]) sd::fail(fault, failure);
}

// NVIDIA's LU may call a matrix with a NaN singular, where LAPACK spreads the NaN. A block looks at each such member.
extern "C" __global__ void spread_nans(const T* a, T* factors, int* chosen, int* statuses, int64_t size) {
    const int64_t member = blockIdx.x, start = member * size * size;
    if (!statuses[member]) return;
    bool& has_nan = *sd::shared_at<bool>(0);
    if (threadIdx.x == 0) has_nan = false;
    sd::Block<THREADS>().sync();
    for (int64_t at = threadIdx.x; at < size * size; at += THREADS)
        if (sd::isnan(a[start + at])) has_nan = true;
    sd::Block<THREADS>().sync();
    for (int64_t step = threadIdx.x; has_nan && step < size; step += THREADS) {
        factors[start + step * size + step] = sd::cast<T>(sd::nan<Real>());
        chosen[member * size + step] = step + 1, statuses[member] = 0;
    }
}

extern "C" __global__ void signed_pivots(const T* factors, const int* chosen, T* out, int64_t count, int64_t size) {
    SD_EACH(at, count) {
        const T pivot = factors[at * size + at % size];
        out[at] = chosen[at] == at % size + 1 ? pivot : sd::negative(pivot);
    }
}
