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
inline int64_t chunk_size(int64_t trips, int threads = omp_get_num_threads()) { return max(trips / (32 * threads), 1); }

// False while other processes leave so little time that threads would only wait for each other.
inline bool has_room(sdflow_runtime* rt) { return !rt->begin_region || rt->begin_region(); }

// The threads of a parallel region, which it outlives.
struct CpuTeam {
    sdflow_runtime* rt;
    int64_t begun;
    int finished = 0;

    explicit CpuTeam(sdflow_runtime* rt, bool is_worth_threads = true)
        : rt(rt), begun(!is_worth_threads ? 0 : rt->begin_region ? rt->begin_region() : 1) {}
    ~CpuTeam() { if (begun && rt->end_region) rt->end_region(begun); }

    bool has_threads() const { return begun; }

    // For the end of a region in which another thread may still have far to go.
    void finish_watching() {
        __atomic_add_fetch(&finished, 1, __ATOMIC_RELAXED);
        if (omp_get_thread_num() == 0 && rt->poll_until) rt->poll_until(rt, &finished, omp_get_num_threads());
    }
};

// One of the parts into which a map with partial results is cut. A thread takes one, or several if the team is small,
// so the results have the same bits however many threads there really are.
struct Share {
    int count, number = omp_get_thread_num();

    bool is_left() const { return number < count; }
    void advance() { number += omp_get_num_threads(); }
};

// The iterations of a share, in a nest with these extents: one run, or else every `count`th of many short ones.
template <int rank> struct Iterations {
    int64_t extents[rank], at[rank], total = 1, first, length, step, left;

    SD_INLINE Iterations(Share share, const int64_t (&nest)[rank], bool in_chunks) {
        for (int axis = 0; axis < rank; ++axis) total *= extents[axis] = max(nest[axis], 0);
        const int64_t even = total / share.count, spare = total % share.count;
        length = in_chunks ? chunk_size(total, share.count) : even + (share.number < spare);
        first = in_chunks ? share.number * length : share.number * even + min(share.number, spare);
        step = in_chunks ? share.count * length : total;
        start_run();
    }

    SD_INLINE void start_run() {
        left = min(length, total - first);
        int64_t rest = first;
        for (int axis = rank - 1; axis > 0 && left > 0; rest /= extents[axis--]) at[axis] = rest % extents[axis];
        at[0] = rest;
    }

    SD_INLINE void advance() {
        if (!--left) return first += step, start_run();
        SD_UNROLL for (int axis = rank - 1; axis >= 0; --axis) {
            if (++at[axis] < extents[axis]) return;
            at[axis] = 0;
        }
    }
};

// An array of partial results for each share. No two lie in one page, within which a core prefetches.
template <class T> struct Partials {
    sdflow::Buffer<T> memory;
    int64_t size = 0, pitch = 0;
    int shares = 1;

    explicit Partials(sdflow_runtime* rt) : memory(rt) {}

    int allocate(int64_t elements, bool is_worth_threads = true) {
        size = elements, shares = is_worth_threads ? omp_get_max_threads() : 1;
        pitch = (size + 63) / 64 * 64 + 4096 / sizeof(T);
        return memory.allocate(pitch * shares);
    }

    T* of(int share) const { return memory.data + share * pitch; }

    // A share's array, filled with the identity.
    T* claim(Share share, T identity) {
        T* mine = of(share.number);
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
