// The lines of an array along one axis, and sharing work among threads.
#pragma once
#include "threads.h"

namespace sd {

template <class T> struct Line {
    T* data;
    int64_t step;

    T& operator[](int64_t at) const { return data[at * step]; }
};

inline int64_t lines_of(const sdflow_view& array, int axis) {
    int64_t count = 1;
    for (int other = 0; other < array.rank; ++other) count *= other == axis ? 1 : array.shape[other];
    return count;
}

template <class T> Line<T> line(const sdflow_view& array, int axis, int64_t at) {
    T* data = static_cast<T*>(const_cast<void*>(array.data));
    for (int other = array.rank - 1; at; --other) {
        if (other == axis) continue;
        const int64_t extent = array.shape[other], outer = at < extent ? 0 : at / extent;
        data += (at - outer * extent) * array.strides[other], at = outer;
    }
    return {data, array.strides[axis]};
}

// As many threads as pay for work that takes one of them about this long.
inline int threads_for(int64_t nanoseconds) { return min(max(nanoseconds / 10000, 1), omp_get_max_threads()); }

// Calls work(item, thread) for each item, on at most `threads` threads, which are numbered from zero.
template <class Work> void share(int64_t items, int threads, Work work) {
    int64_t dealt = 0;
    const int64_t chunk = threads > 1 ? max(items / (8 * threads), 1) : max(items, 1);
    auto take = [&](int thread) __attribute__((noinline)) {
        for (int64_t first; (first = __atomic_fetch_add(&dealt, chunk, __ATOMIC_RELAXED)) < items;)
            for (int64_t item = first; item < min(first + chunk, items); ++item) work(item, thread);
    };
    if (threads < 2 || items < 2) return take(0);
    #pragma omp parallel
    if (omp_get_thread_num() < threads) take(omp_get_thread_num());
}

// Memory for each of some threads. A little of it comes from the stack.
template <class T> struct Scratch {
    static constexpr int64_t on_stack = 8192;
    alignas(64) char small[on_stack];
    sdflow::Buffer<char> memory;
    char* data = small;
    int64_t pitch;

    Scratch(sdflow_runtime* rt, int64_t count, int threads = 1) : memory(rt), pitch((count * sizeof(T) + 127) / 128 * 128) {
        if (pitch * threads > on_stack) memory.allocate(pitch * threads), data = memory.data;
    }

    explicit operator bool() const { return data; }
    T* of(int thread) const { return reinterpret_cast<T*>(data + thread * pitch); }
};

}  // namespace sd
