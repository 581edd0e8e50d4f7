// Matrices as BLAS takes them. It runs on our threads where it allows that, since two sets of threads that both wait
// by spinning would take the cores from each other.
#pragma once
#include "complex.h"
#include "routines/cpu/lines.h"

namespace sd {
namespace blas {

constexpr int64_t largest_index = (int64_t(1) << 31) - 1;

// One serves the process. The functions are null unless the library has threads of its own that can be set aside.
struct Threads {
    int (*get)();
    void (*set)(int);
    int loans, own;
    bool locked;
};

// While any of these exists, the library works on the thread that calls it, and we may use as many as it had.
struct Loan {
    Threads* library;
    int threads = 1;

    explicit Loan(Threads* from) : library(from->set && omp_get_max_threads() > 1 ? from : nullptr) {
        if (library) threads = min(omp_get_max_threads(), count(1));
    }

    ~Loan() {
        if (library) count(-1);
    }

    int count(int change) {
        while (__atomic_test_and_set(&library->locked, __ATOMIC_ACQUIRE)) {
        }
        if (!library->loans) library->own = library->get(), library->set(1);
        int own = library->own;
        if (!(library->loans += change)) library->set(own);
        __atomic_clear(&library->locked, __ATOMIC_RELEASE);
        return own;
    }
};

// A function with Fortran's convention: arrays are passed as they are, and all else by its address.
struct Fortran {
    void* address;

    template <class... Arguments> void operator()(Arguments... arguments) const {
        reinterpret_cast<void (*)(decltype(passed(arguments))...)>(address)(passed(arguments)...);
    }

    template <class T> static const void* passed(T*& array) { return array; }
    template <class T> static const void* passed(T& value) { return &value; }
    static const void* passed(int64_t& count) { return &(reinterpret_cast<int&>(count) = count); }
};

template <class T> struct Matrix {
    T* data;
    int64_t rows, columns, down, across;

    T& operator()(int64_t row, int64_t column) const { return data[row * down + column * across]; }
    Matrix flipped() const { return {data, columns, rows, across, down}; }
    bool by_rows() const { return across == 1 && down >= columns; }
    int64_t pitch() const { return by_rows() ? down : across; }

    bool suits_blas() const {
        return rows && columns && (by_rows() || flipped().by_rows()) && (rows | columns | pitch()) <= largest_index;
    }

    // One of `count` bands of rows.
    Matrix band(int64_t at, int64_t count) const {
        int64_t height = ((rows + count - 1) / count + 7) / 8 * 8, first = min(at * height, rows);
        return {data + first * down, min(height, rows - first), columns, down, across};
    }

    Matrix strip(int64_t at, int64_t count) const { return flipped().band(at, count).flipped(); }
};

inline int64_t members_of(const sdflow_view& stack) {
    int64_t members = 1;
    for (int axis = 0; axis < stack.rank - 2; ++axis) members *= stack.shape[axis];
    return members;
}

template <class T> Matrix<T> member(const sdflow_view& stack, int64_t at) {
    T* data = static_cast<T*>(const_cast<void*>(stack.data));
    const int64_t rank = stack.rank, *shape = stack.shape, *strides = stack.strides;
    for (int axis = rank - 3; axis >= 0; at /= shape[axis--]) data += at % shape[axis] * strides[axis];
    return {data, shape[rank - 2], shape[rank - 1], strides[rank - 2], strides[rank - 1]};
}

// The vectors along the last axis, as a stack of columns.
template <class T> Matrix<T> column(const sdflow_view& stack, int64_t at) {
    const Line<T> own = line<T>(stack, stack.rank - 1, at);
    return {own.data, stack.shape[stack.rank - 1], 1, own.step, 0};
}

}  // namespace blas
}  // namespace sd
