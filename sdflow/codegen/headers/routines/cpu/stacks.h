// Factorisations of many small real matrices, one to each lane of a vector. LAPACK would spend its time on the calls.
#pragma once
#include "routines/cpu/blas.h"
#include "routines/cpu/vectors.h"

namespace sd {
namespace blas {

enum Wanted { SOLUTION, INVERSE, PIVOTS, FACTOR };

template <class T> bool suit_lanes(const sdflow_view& a, int64_t sides) {
    const int64_t size = a.shape[a.rank - 1];
    return 2 * members_of(a) >= lanes<T> && size * (size + sides) <= 64 * 64;
}

// Between a matrix for each lane and a row-major matrix of vectors.
template <bool Loads, class T> __attribute__((noinline)) void move(Vector<T>* work, const Matrix<T>* matrices) {
    constexpr int width = lanes<T>;
    const Matrix<T> first = matrices[0];
    const int count = first.rows * first.columns;
    if (count >= width && (first.columns == 1 || first.across == 1) &&
        (first.rows == 1 || first.down == first.columns)) {
        for (int next = 0; next < count; next += width) {
            const int start = min(next, count - width);
            Vector<T> rows[width];
            SD_UNROLL
            for (int at = 0; at < width; ++at)
                rows[at] = Loads ? vector_at(matrices[at].data + start) : work[start + at];
            transpose<T>(rows);
            SD_UNROLL
            for (int at = 0; at < width; ++at)
                Loads ? void(work[start + at] = rows[at]) : put(matrices[at].data + start, rows[at]);
        }
        return;
    }
    for (int row = 0; row < first.rows; ++row)
        for (int column = 0; column < first.columns; ++column, ++work)
            for (int lane = 0; lane < width; ++lane)
                Loads ? void((*work)[lane] = matrices[lane](row, column))
                      : void(matrices[lane](row, column) = (*work)[lane]);
}

template <class T>
SD_INLINE void subtract_multiple(Vector<T>* row, Vector<T> factor, const Vector<T>* other, int count) {
    #pragma GCC unroll 2
    for (int at = 0; at < count; ++at) row[at] -= factor * other[at];
}

template <class Mask> bool any_lane(Mask mask) {
    bool found = false;
    for (unsigned lane = 0; lane < sizeof mask / sizeof mask[0]; ++lane) found |= mask[lane] != 0;
    return found;
}

// In place. `column` is room for one.
template <class T> bool cholesky_in_lanes(Vector<T>* a, Vector<T>* column, int size) {
    decltype(a[0] <= 0) failed{};
    for (int step = 0; step < size; ++step) {
        Vector<T>& root = a[step * size + step];
        failed |= root <= 0;
        for (int lane = 0; lane < lanes<T>; ++lane) root[lane] = sqrt(T(root[lane]));
        const Vector<T> inverse = 1 / root;
        for (int row = step + 1; row < size; ++row) {
            column[row] = a[row * size + step] *= inverse, a[step * size + row] = Vector<T>{};
            subtract_multiple<T>(a + row * size + step + 1, column[row], column + step + 1, row - step);
        }
    }
    return !any_lane(failed);
}

// Turns `b` into the solutions, and leaves the signed pivots.
template <class T> bool eliminate_in_lanes(Vector<T>* a, Vector<T>* b, Vector<T>* pivots, int size, int sides) {
    using Mask = decltype(a[0] == 0);
    Mask failed{};
    for (int step = 0; step < size; ++step) {
        Vector<T>*top = a + step * size, best = top[step] < 0 ? -top[step] : top[step];
        Mask chosen = Mask{} + step;
        for (int row = step + 1; row < size; ++row) {
            const Vector<T> entry = a[row * size + step], magnitude = entry < 0 ? -entry : entry;
            chosen = magnitude > best ? Mask{} + row : chosen, best = magnitude > best ? magnitude : best;
        }
        for (int lane = 0; lane < lanes<T>; ++lane) {
            auto exchange = [lane](Vector<T>* one, Vector<T>* other, int count) {
                for (int at = 0; at < count; ++at)
                    swap(reinterpret_cast<T*>(one + at)[lane], reinterpret_cast<T*>(other + at)[lane]);
            };
            if (const int row = chosen[lane]; row != step)
                exchange(top + step, a + row * size + step, size - step),
                    exchange(b + step * sides, b + row * sides, sides);
        }
        const Vector<T> pivot = top[step], divisor = pivot == 0 ? Vector<T>{} + 1 : pivot;
        failed |= pivot == 0, pivots[step] = chosen == step ? pivot : -pivot;
        for (int row = step + 1; row < size; ++row) {
            const Vector<T> factor = a[row * size + step] / divisor;
            subtract_multiple<T>(a + row * size + step + 1, factor, top + step + 1, size - step - 1);
            subtract_multiple<T>(b + row * sides, factor, b + step * sides, sides);
        }
    }
    for (int step = size - 1; step >= 0 && sides; --step) {
        const Vector<T> inverse = 1 / a[step * size + step];
        for (int side = 0; side < sides; ++side) b[step * sides + side] *= inverse;
        for (int row = 0; row < step; ++row)
            subtract_multiple<T>(b + row * sides, a[row * size + step], b + step * sides, sides);
    }
    return !sides || !any_lane(failed);
}

// Spare lanes repeat the last member.
template <class T> int in_lanes(sdflow_runtime* rt, const sdflow_view& a, const sdflow_view& b, const sdflow_view& out,
                                Wanted wanted, int sides) {
    constexpr int width = lanes<T>;
    const int64_t members = members_of(a), size = a.shape[a.rank - 1], groups = (members + width - 1) / width;
    const int threads = min(threads_for(groups * size * size * (size / 3 + sides + 8) / 2), groups);
    const bool is_vector = wanted == SOLUTION && b.rank == 1;
    const Scratch<Vector<T>> scratch(rt, size * (size + sides + 1), threads);
    if (!scratch) return SDFLOW_NO_MEMORY;
    int failed = 0;
    share(rt, groups, threads, [&](int64_t group, int thread) {
        Vector<T>*work = scratch.of(thread), *right = work + size * size, *pivots = right + size * sides;
        Matrix<T> matrices[width];
        auto of = [&](const sdflow_view& stack, bool has_columns) {
            for (int lane = 0; lane < width; ++lane) {
                const int64_t at = min(group * width + lane, members - 1);
                matrices[lane] = has_columns ? column<T>(stack, stack.rank > 1 ? at : 0) : member<T>(stack, at);
            }
            return matrices;
        };
        move<true>(work, of(a, false));
        if (wanted == SOLUTION) move<true>(right, of(b, is_vector));
        for (int at = 0; wanted == INVERSE && at < size * size; ++at) right[at] = Vector<T>{};
        for (int at = 0; wanted == INVERSE && at < size; ++at) right[at * size + at] += 1;
        if (!(wanted == FACTOR ? cholesky_in_lanes<T>(work, pivots, size)
                               : eliminate_in_lanes<T>(work, right, pivots, size, sides)))
            __atomic_store_n(&failed, 1, __ATOMIC_RELAXED);
        move<false>(wanted == FACTOR   ? work
                    : wanted == PIVOTS ? pivots
                                       : right,
                    of(out, is_vector || wanted == PIVOTS));
    });
    return failed ? SDFLOW_DECLINED : SDFLOW_OK;
}

}  // namespace blas
}  // namespace sd
