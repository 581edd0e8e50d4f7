// Factorisations through LAPACK and BLAS, on our threads: a matrix each, or the panels of one large matrix.
// A matrix that cannot be factorised is declined, so that NumPy raises its own error.
#pragma once
#include "routines/cpu/stacks.h"

extern "C" int sched_yield() noexcept;

namespace sd {
namespace blas {

struct Lapack {
    Threads* threads;
    Fortran gemm, trsm, potrf, getrf;
};

inline int64_t panel_width(int64_t size, int threads) {
    return threads < 2 ? max(size, 1) : min(max(size / (3 * threads) / 16 * 16, 32), size < 2048 ? 96 : 192);
}

// Threads take panels in order. Each one is updated by all those before it, as they are finished, and then factorised.
struct Pipeline {
    sdflow_runtime* rt;
    int64_t dealt = 0, finished = 0;

    int64_t take() { return __atomic_fetch_add(&dealt, 1, __ATOMIC_RELAXED); }
    void finish(int64_t panel) { __atomic_store_n(&finished, panel + 1, __ATOMIC_RELEASE); }

    void await(int64_t panel) {
        while (__atomic_load_n(&finished, __ATOMIC_ACQUIRE) <= panel) sched_yield();
    }

    template <class Work> void run(int64_t panels, int threads, Work work) {
        share(rt, min(threads, panels), threads, [&](int64_t, int) {
            for (int64_t panel; (panel = take()) < panels;) work(panel);
        });
    }
};

template <class T> Matrix<T> columns_of(Matrix<T> a, int64_t first, int64_t count) {
    return {a.data + first * a.across, a.rows, count, a.down, a.across};
}

// In tiles, since one of the two is usually transposed.
template <class T> void copy(Matrix<T> from, Matrix<T> to) {
    for (int64_t top = 0; top < to.rows; top += 8)
        for (int64_t column = 0; column < to.columns; ++column)
            for (int64_t row = top; row < min(top + 8, to.rows); ++row) to(row, column) = from(row, column);
}

// In place in `out`, whose lower triangle is the upper one to Fortran. A panel is a band of its columns.
template <class T> bool cholesky(sdflow_runtime* rt, const Lapack* library, Matrix<T> a, Matrix<T> out, int threads) {
    const int64_t size = a.rows, width = panel_width(size, threads), pitch = out.down;
    const T one = cast<T>(1), minus_one = cast<T>(-1);
    int failed = 0;
    Pipeline pipeline{rt};
    pipeline.run((size + width - 1) / width, threads, [&](int64_t panel) {
        const int64_t first = panel * width, count = min(width, size - first), end = first + count;
        for (int64_t row = first; row < size; ++row) {
            const Line<T> from{&a(row, 0), a.across};
            T* to = &out(row, 0);
            #pragma omp simd
            for (int64_t column = first; column < end; ++column) to[column] = from[column];
        }
        for (int64_t earlier = 0; earlier < panel; ++earlier) {
            pipeline.await(earlier);
            T* done = &out(first, earlier * width);
            library->gemm('C', 'N', count, size - first, width, minus_one, done, pitch, done, pitch, one,
                          &out(first, first), pitch);
        }
        int status;
        library->potrf('U', count, &out(first, first), pitch, &status);
        if (status) __atomic_store_n(&failed, 1, __ATOMIC_RELAXED);
        if (end < size)
            library->trsm('L', 'U', 'C', 'N', count, size - end, one, &out(first, first), pitch, &out(end, first),
                          pitch);
        pipeline.finish(panel);
        for (int64_t row = first; row < end; ++row)
            __builtin_memset(&out(row, row + 1), 0, (size - row - 1) * sizeof(T));
    });
    return !failed;
}

// LU with row pivoting of `a`, in the column-major `work`. The columns of `b`, or of the identity if it has no data,
// follow as further panels, and their solutions go to `out`. Later exchanges are not applied to L, which none needs.
template <class T> bool eliminate(sdflow_runtime* rt, const Lapack* library, Matrix<T> a, Matrix<T> b, Matrix<T> out,
                                  Matrix<T> work, int* chosen, int threads) {
    const int64_t size = a.rows, sides = out.columns, width = panel_width(size, threads), pitch = work.across;
    const int64_t panels = (size + width - 1) / width, abreast = min(max((sides + threads - 1) / threads, 8), 256);
    const T one = cast<T>(1), minus_one = cast<T>(-1);
    int failed = 0;
    Pipeline pipeline{rt};
    pipeline.run(panels + (sides + abreast - 1) / abreast, threads, [&](int64_t panel) {
        const bool is_side = panel >= panels;
        const int64_t first = is_side ? (panel - panels) * abreast : panel * width;
        const int64_t count = is_side ? min(abreast, sides - first) : min(width, size - first);
        const Matrix<T> own = columns_of(work, is_side * size + first, count);
        if (!is_side || b.data) copy(columns_of(is_side ? b : a, first, count), own);
        else
            for (int64_t column = 0; column < count; ++column)
                __builtin_memset(&own(0, column), 0, size * sizeof(T)), own(first + column, column) = one;
        for (int64_t earlier = 0; earlier < min(panel, panels); ++earlier) {
            const int64_t top = earlier * width, height = min(width, size - top), end = top + height;
            pipeline.await(earlier);
            for (int64_t column = 0; column < count; ++column)
                for (int64_t row = top; row < end; ++row) swap(own(row, column), own(top + chosen[row] - 1, column));
            library->trsm('L', 'L', 'N', 'U', height, count, one, &work(top, top), pitch, &own(top, 0), pitch);
            if (end < size)
                library->gemm('N', 'N', size - end, count, height, minus_one, &work(end, top), pitch, &own(top, 0),
                              pitch, one, &own(end, 0), pitch);
        }
        if (is_side) {
            library->trsm('L', 'U', 'N', 'N', size, count, one, work.data, pitch, own.data, pitch);
            return copy(own, columns_of(out, first, count));
        }
        int status;
        library->getrf(size - first, count, &own(first, 0), pitch, chosen + first, &status);
        if (status) __atomic_store_n(&failed, 1, __ATOMIC_RELAXED);
        pipeline.finish(panel);
    });
    return !failed;
}

// Threads share out the members of a stack, or the panels of each one if the members are too few.
struct Team {
    Loan loan;
    int for_members, for_each;

    Team(const Lapack* library, int64_t members, int64_t size, int64_t sides) : loan(library->threads) {
        const int64_t nanoseconds = size * size * (size / 3 + sides + 20) / 16 + 300;
        const bool is_split = size >= 96 && members < 2 * loan.threads && members % loan.threads;
        for_members = is_split ? 1 : min(min(threads_for(members * nanoseconds), loan.threads), members);
        for_each = is_split ? min(threads_for(nanoseconds / 4), loan.threads) : 1;
    }
};

template <class T>
int by_elimination(sdflow_runtime* rt, const sdflow_view* operands, const void* context, Wanted wanted) {
    const auto* library = static_cast<const Lapack*>(context);
    const sdflow_view &a = operands[0], &b = operands[1], &out = operands[wanted == SOLUTION ? 2 : 1];
    const bool is_vector = wanted == SOLUTION && b.rank == 1;
    const int64_t members = members_of(a), size = a.shape[a.rank - 1],
                  sides = wanted == PIVOTS ? 0
                          : is_vector      ? 1
                                           : out.shape[out.rank - 1];
    if (!members || !size) return SDFLOW_OK;
    if constexpr (is_float<T>)
        if (suit_lanes<T>(a, sides)) return in_lanes<T>(rt, a, b, out, wanted, sides);
    const int64_t pitch =
        size < 64 ? size : (size + 15) / 16 * 16 + 8;  // columns that start in different sets of the cache
    const Team team(library, members, size, sides);
    Scratch<T> scratch(rt, pitch * (size + sides) + size, team.for_members);
    if (!scratch) return SDFLOW_NO_MEMORY;
    int failed = 0;
    share(rt, members, team.for_members, [&](int64_t at, int thread) {
        const Matrix<T> work{scratch.of(thread), size, size + sides, 1, pitch}, none{};
        int* chosen = reinterpret_cast<int*>(&work(0, size + sides));
        const Matrix<T> from = wanted != SOLUTION ? none : is_vector ? column<T>(b, 0) : member<T>(b, at);
        const Matrix<T> to = wanted == PIVOTS ? none : is_vector ? column<T>(out, at) : member<T>(out, at);
        const bool is_regular = eliminate(rt, library, member<T>(a, at), from, to, work, chosen, team.for_each);
        if (wanted != PIVOTS) return is_regular ? void() : __atomic_store_n(&failed, 1, __ATOMIC_RELAXED);
        const Matrix<T> pivots = column<T>(out, at);
        const int64_t width = panel_width(size, team.for_each);
        for (int64_t step = 0; step < size; ++step)
            pivots(step, 0) = chosen[step] == step % width + 1 ? work(step, step) : negative(work(step, step));
    });
    return failed ? SDFLOW_DECLINED : SDFLOW_OK;
}

}  // namespace blas

template <class T> int solve(sdflow_runtime* rt, const sdflow_view* operands, const void* context) {
    return blas::by_elimination<T>(rt, operands, context, blas::SOLUTION);
}

template <class T> int inverse(sdflow_runtime* rt, const sdflow_view* operands, const void* context) {
    return blas::by_elimination<T>(rt, operands, context, blas::INVERSE);
}

template <class T> int pivots(sdflow_runtime* rt, const sdflow_view* operands, const void* context) {
    return blas::by_elimination<T>(rt, operands, context, blas::PIVOTS);
}

template <class T> int cholesky(sdflow_runtime* rt, const sdflow_view* operands, const void* context) {
    using namespace blas;
    const auto* library = static_cast<const Lapack*>(context);
    const sdflow_view &a = operands[0], &out = operands[1];
    const int64_t members = members_of(a), size = a.shape[a.rank - 1];
    if (!members || !size) return SDFLOW_OK;
    if constexpr (is_float<T>)
        if (suit_lanes<T>(a, 0)) return in_lanes<T>(rt, a, a, out, FACTOR, 0);
    if (const Matrix<T> first = member<T>(out, 0); !first.by_rows() || !first.suits_blas()) return SDFLOW_DECLINED;
    const Team team(library, members, size, 0);
    int failed = 0;
    share(rt, members, team.for_members, [&](int64_t at, int) {
        if (!blas::cholesky(rt, library, member<T>(a, at), member<T>(out, at), team.for_each))
            __atomic_store_n(&failed, 1, __ATOMIC_RELAXED);
    });
    return failed ? SDFLOW_DECLINED : SDFLOW_OK;
}

}  // namespace sd
