// What parallel regions need. Without OpenMP the pragmas are ignored, and there is one thread.
#ifndef SDFLOW_THREADS_H
#define SDFLOW_THREADS_H
#include "runtime.h"
#include "scalar.h"

#ifdef _OPENMP
extern "C" int omp_get_max_threads() noexcept;
extern "C" int omp_get_num_threads() noexcept;
extern "C" int omp_get_thread_num() noexcept;
#else
static inline int omp_get_max_threads() { return 1; }
static inline int omp_get_num_threads() { return 1; }
static inline int omp_get_thread_num() { return 0; }
#endif

namespace sd {

// How many iterations of uneven cost a thread takes at a time.
inline int64_t chunk_size(int64_t trips) { return max(trips / (32 * omp_get_num_threads()), 1); }

inline bool has_room(sdflow_runtime* rt) { return !rt->is_crowded || !rt->is_crowded(); }

// The end of a region in which another thread may still have far to go.
inline void finish_watching(sdflow_runtime* rt, int& finished) {
    __atomic_add_fetch(&finished, 1, __ATOMIC_RELAXED);
    if (omp_get_thread_num() == 0 && rt->poll_until) rt->poll_until(rt, &finished, omp_get_num_threads());
}

// An array of partial results for each thread. No two share a page, within which a core prefetches.
template <class T> struct Partials {
    sdflow::Buffer<T> memory;
    int64_t size = 0, pitch = 0;
    int threads = 0;

    explicit Partials(sdflow_runtime* rt) : memory(rt) {}

    int allocate(int64_t elements) {
        size = elements;
        pitch = (size + 63) / 64 * 64 + 4096 / sizeof(T);
        return memory.allocate(pitch * omp_get_max_threads());
    }

    T* of(int thread) const { return memory.data + thread * pitch; }

    // The calling thread's array, filled with the identity.
    T* claim(T identity) {
        if (omp_get_thread_num() == 0) threads = omp_get_num_threads();
        T* mine = of(omp_get_thread_num());
        for (int64_t at = 0; at < size; ++at) mine[at] = identity;
        return mine;
    }
};

// target = combine(target), as one indivisible step.
template <class T, class Combine> SD_INLINE void atomically(T& target, Combine combine) {
    if constexpr (sizeof(T) <= 8 && alignof(T) == sizeof(T)) {
        T old, wanted;
        __atomic_load(&target, &old, __ATOMIC_RELAXED);
        do wanted = combine(old);
        while (!__atomic_compare_exchange(&target, &old, &wanted, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
    } else {
        static struct { alignas(64) bool held; } locks[61];
        bool& lock = locks[reinterpret_cast<uint64_t>(&target) / sizeof(T) % 61].held;
        while (__atomic_test_and_set(&lock, __ATOMIC_ACQUIRE)) {}
        target = combine(target);
        __atomic_clear(&lock, __ATOMIC_RELEASE);
    }
}

}  // namespace sd

#endif
