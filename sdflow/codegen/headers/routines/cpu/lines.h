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
template <class Work> void share(sdflow_runtime* rt, int64_t items, int threads, Work work) {
    int64_t dealt = 0;
    const int64_t chunk = threads > 1 ? max(items / (8 * threads), 1) : max(items, 1);
    auto take = [&](int thread) __attribute__((noinline)) {
        for (int64_t first; (first = __atomic_fetch_add(&dealt, chunk, __ATOMIC_RELAXED)) < items;)
            for (int64_t item = first; item < min(first + chunk, items); ++item) work(item, thread);
    };
    if (threads < 2 || items < 2 || !has_room(rt)) return take(0);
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

    Scratch(sdflow_runtime* rt, int64_t count, int threads = 1)
        : memory(rt), pitch((count * sizeof(T) + 127) / 128 * 128) {
        if (pitch * threads > on_stack) memory.allocate(pitch * threads), data = memory.data;
    }

    explicit operator bool() const { return data; }
    T* of(int thread) const { return reinterpret_cast<T*>(data + thread * pitch); }
};

// Calls work(line of x, line of out, thread) for each line. Lines that lie side by side in memory are first copied into
// rows, a cache line's worth of them at a time.
template <class In, class Out, class Work>
int each_line(sdflow_runtime* rt, const sdflow_view& x, const sdflow_view& out, int axis, int threads, Work work) {
    const int64_t lines = lines_of(x, axis), last = x.rank - 1, length = x.shape[axis], results = out.shape[axis];
    const bool is_across =
        axis != last && x.strides[last] == 1 && out.strides[last] == 1 && x.shape[last] >= 8 && lines >= 16 * threads;
    const int64_t abreast = is_across ? 16 : 1, side = is_across ? x.shape[last] : 1,
                  bundles = (side + abreast - 1) / abreast;
    const Scratch<In> inputs(rt, is_across * abreast * (length | 16), threads);
    const Scratch<Out> outputs(rt, is_across * abreast * (results | 16), threads);
    if (!inputs || !outputs) return SDFLOW_NO_MEMORY;
    share(rt, lines / side * bundles, threads, [&](int64_t item, int thread) {
        const int64_t first = is_across ? item % bundles * abreast : 0, count = min(abreast, side - first);
        const int64_t at = is_across ? item / bundles * side + first : item;
        const Line<const In> from = line<const In>(x, axis, at);
        const Line<Out> to = line<Out>(out, axis, at);
        In* rows = inputs.of(thread);
        Out* found = outputs.of(thread);
        for (int64_t k = 0; is_across && k < length; ++k) {
            __builtin_prefetch(&from[k] + 2 * abreast);
            for (int own = 0; own < count; ++own) rows[own * (length | 16) + k] = (&from[k])[own];
        }
        for (int own = 0; own < count; ++own)
            work(is_across ? Line<const In>{rows + own * (length | 16), 1} : from,
                 is_across ? Line<Out>{found + own * (results | 16), 1} : to, thread);
        for (int64_t k = 0; is_across && k < results; ++k) {
            __builtin_prefetch(&to[k] + 2 * abreast, 1);
            for (int own = 0; own < count; ++own) (&to[k])[own] = found[own * (results | 16) + k];
        }
    });
    return SDFLOW_OK;
}

}  // namespace sd
