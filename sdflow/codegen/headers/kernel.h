// What generated kernels are made of: teams of threads, their reductions, wide accesses and atomic updates.
//
// An `Op` is a combiner: a struct with `Value`, `identity()`, `is_identity(a)` and `combine(a, b)`.
// Every function that takes a team must be called by all of its threads. Each combines in a fixed order.
#ifndef SDFLOW_KERNEL_H
#define SDFLOW_KERNEL_H

#include "divisor.h"

#ifdef __CUDACC__
#include "device.h"
#define SD_LINE 0
#else
#include "emulator.h"
#define SD_LINE __builtin_LINE()
#endif

namespace sd {

constexpr int WARP = 32;

template <class T> SD_DEVICE T* shared_at(int offset) { return reinterpret_cast<T*>(shared_memory() + offset); }

// The layout of sdflow_fault in runtime.h.
struct Fault {
    int64_t number, values[2];
};

SD_DEVICE void fail(Fault* fault, int number, int64_t first = 0, int64_t second = 0) {
    if (compare_and_swap<int64_t>(&fault->number, 0, number) == 0) fault->values[0] = first, fault->values[1] = second;
}

// ---- Teams: neighbouring threads that run one iteration of a map together ----

// A power of two of lanes, up to a warp.
template <int Size> struct Lanes {
    static constexpr int size = Size;
    SD_DEVICE int rank() const { return threadIdx.x % Size; }
    SD_DEVICE unsigned lanes() const { return ~0u >> (WARP - Size) << (threadIdx.x & (WARP - Size)); }
    SD_DEVICE void sync(int line = SD_LINE) const { if (Size > 1) warp_barrier(lanes(), line); }
};

// Whole warps. A block has `Count` such teams, with a hardware barrier each.
template <int Size, int FirstBarrier, int Count> struct Warps {
    static constexpr int size = Size;
    int ordinal, position;
    SD_DEVICE int rank() const { return position; }

    template <int Candidate = 0> SD_DEVICE void sync(int line = SD_LINE) const {
        if constexpr (Candidate + 1 < Count)
            if (ordinal != Candidate) return sync<Candidate + 1>(line);
        named_barrier<FirstBarrier + Candidate, Size>(line);
    }
};

template <int Size> struct Block {
    static constexpr int size = Size;
    SD_DEVICE int rank() const { return threadIdx.x; }
    SD_DEVICE void sync(int line = SD_LINE) const { block_barrier(line); }
};

// ---- Wide accesses ----

// Copies `Count` elements, `Width` at a time. The address in memory must be aligned to that many.
template <int Count, int Width, class T> SD_DEVICE void load(T* registers, const T* address) {
#pragma unroll
    for (int at = 0; at < Count; at += Width) load_aligned<Width * sizeof(T)>(registers + at, address + at);
}

// The same for a chunk that may reach past a tensor of `span` elements, in part if that is `Ragged`.
template <int Count, int Width, bool Ragged, class T, class Offset, class Span>
SD_DEVICE void load_within(T* registers, const T* tensor, Offset offset, Span span) {
    constexpr int bytes = Width * sizeof(T);
#pragma unroll
    for (int at = 0; at < Count; at += Width) {
        const auto first = offset + at;
        if (first >= 0 && first <= span - Width) load_aligned<bytes>(registers + at, tensor + first);
        else if (Ragged && first >= 0 && first < span) {
            uint64_t words[2] = {};
#pragma unroll 1
            for (int last = span - first - 1; last >= 0; last--) {
                uint64_t bits = 0;
                const T element = tensor[first + last];
                SD_LIBM(memcpy)(&bits, &element, sizeof(T));
                words[1] = words[1] << 4 * sizeof(T) << 4 * sizeof(T) | words[0] >> (64 - 8 * sizeof(T));
                words[0] = words[0] << 4 * sizeof(T) << 4 * sizeof(T) | bits;
            }
            SD_LIBM(memcpy)(registers + at, words, bytes);
        }
    }
}

template <int Count, int Width, class T> SD_DEVICE void store(T* address, const T* registers) {
#pragma unroll
    for (int at = 0; at < Count; at += Width) store_aligned<Width * sizeof(T)>(address + at, registers + at);
}

// ---- Division ----

// The hardware's own steps, without the branch that stops it from sharing the work on `b` between lanes. The last bit
// may differ only for dividends or quotients at the ends of the range, so it is used for results that become halves.
SD_DEVICE float divide_for_half(float a, float b) {
    const float scale = absolute(b) < 0x1p-100f ? 0x1p64f : absolute(b) > 0x1p100f ? 0x1p-64f : 1;
    a *= scale, b *= scale;
    const float rough = rough_reciprocal(b), refined = SD_LIBM(fmaf)(rough, SD_LIBM(fmaf)(-b, rough, 1), rough);
    const float reciprocal = refined == refined ? refined : rough;
    const float estimate = a * reciprocal, quotient = SD_LIBM(fmaf)(reciprocal, SD_LIBM(fmaf)(-b, estimate, a), estimate);
    return absolute(quotient) > 0 ? quotient : estimate;  // The correction spoils infinities and the sign of zero.
}

// ---- Searches ----

// The segment that holds a position. A thread's positions mostly rise, so it gallops on from the last one found.
template <class Index, class Offset> struct Segment {
    Index number = 0;
    Offset start = 1, end = 0;

    SD_DEVICE bool holds(int64_t position) const { return int64_t(start) <= position && position < int64_t(end); }

    SD_DEVICE bool find(const Offset* offsets, int64_t stride, Index first, Index stop, int64_t position) {
        const bool known = first <= number && number < stop;
        if (known && holds(position)) return true;
        if (first >= stop) return false;
        if (known && start <= end && int64_t(end) <= position) {
            first = min(number + 1, stop - 1);
            Index reach = 1;
            while (reach < stop - first && int64_t(offsets[(first + reach) * stride]) <= position)
                first += reach, reach = min(reach, Index(1) << 29) * 2;
            stop = first + min(reach, stop - first);
        }
        number = search(offsets, stride, first, stop, position);
        start = offsets[number * stride], end = offsets[(number + 1) * stride];
        return holds(position);
    }
};

// ---- Updates ----

template <class T> SD_DEVICE bool same_bits(T a, T b) {
    if constexpr (is_complex<T>) return same_bits(a.re, b.re) && same_bits(a.im, b.im);
    else if constexpr (is_narrow<T>) return a.bits == b.bits;
    else if constexpr (is_float<T>) {
        using Bits = choose<sizeof(T) == 4, uint32_t, uint64_t>;
        return bit_cast<Bits>(a) == bit_cast<Bits>(b);
    } else return a == b;
}

template <class Op, int Count> SD_DEVICE void clear(typename Op::Value* values) {
#pragma unroll
    for (int at = 0; at < Count; at++) values[at] = Op::identity();
}

template <class Op, class Team, class T> SD_DEVICE void clear(Team team, T* shared, int count) {
    for (int at = team.rank(); at < count; at += Team::size) shared[at] = Op::identity();
    team.sync();
}

// For an element in memory that no other thread updates.
template <class Op, class T> SD_DEVICE void update(T& element, T value) {
    const T old = element;
    interleave();
    element = Op::combine(old, value);
}

// The same for `Count` neighbouring elements, `Width` at a time.
template <class Op, int Count, int Width, class T> SD_DEVICE void update(T* elements, const T* values) {
    T totals[Count];
    load<Count, Width>(totals, elements);
    interleave();
#pragma unroll
    for (int at = 0; at < Count; at++) totals[at] = Op::combine(totals[at], values[at]);
    store<Count, Width>(elements, totals);
}

template <class Op, class T> SD_DEVICE void update_within_word(T* element, T value) {
    using Word = choose<sizeof(T) == 8, uint64_t, uint32_t>;
    const int offset = reinterpret_cast<uint64_t>(element) % sizeof(Word), shift = 8 * offset;
    const Word others = ~(~Word(0) >> 8 * (sizeof(Word) - sizeof(T)) << shift);
    Word* word = reinterpret_cast<Word*>(reinterpret_cast<char*>(element) - offset);
    for (Word seen = *const_cast<volatile Word*>(word);;) {
        Word bits = seen >> shift;
        T old;
        SD_LIBM(memcpy)(&old, &bits, sizeof(T));
        const T combined = Op::combine(old, value);
        SD_LIBM(memcpy)(&bits, &combined, sizeof(T));
        const Word expected = seen, wanted = (seen & others) | (bits << shift & ~others);
        interleave();
        if (wanted == expected || (seen = compare_and_swap(word, expected, wanted)) == expected) return;
    }
}

constexpr int LOCKS = 1021;
template <class T> __device__ uint32_t locks[LOCKS];

template <class Op, class T> SD_DEVICE void update_under_lock(T* element, T value) {
    uint32_t* lock = &locks<T>[reinterpret_cast<uint64_t>(element) / sizeof(T) % LOCKS];
    for (bool done = false; !done; interleave())
        if (compare_and_swap(lock, 0u, 1u) == 0) {
            fence();
            update<Op>(*element, value);
            fence();
            compare_and_swap(lock, 1u, 0u);
            done = true;
        }
}

// The base of a combiner that has no atomic instruction of its own.
template <class Op, class T> struct Combiner {
    using Value = T;

    static SD_DEVICE void atomic(T* element, T value) {
        if constexpr (sizeof(T) == alignof(T)) update_within_word<Op>(element, value);
        else update_under_lock<Op>(element, value);
    }
};

// ---- Reductions ----

// Now and then this takes over a thread's running sums, leaving in them just the error of doing so.
template <class T, int Count> struct Carried {
    T totals[Count] = {};
    unsigned steps = 0;

    SD_DEVICE void step(T* sums) {
        if (++steps % 32) return;
#pragma unroll
        for (int at = 0; at < Count; at++) {
            const T total = totals[at] + sums[at];
            sums[at] = isfinite(total) ? sums[at] - (total - totals[at]) : 0;
            totals[at] = total;
        }
    }

    SD_DEVICE void finish(T* sums) const {
#pragma unroll
        for (int at = 0; at < Count; at++) sums[at] += totals[at];
    }
};

// The total of one thread's values. What is constant in them, such as a count, stays constant in a tree.
template <class Op, int Count, class T> SD_DEVICE T pairwise(const T* values) {
    if constexpr (Count == 1) return values[0];
    else return Op::combine(pairwise<Op, Count / 2>(values), pairwise<Op, Count - Count / 2>(values + Count / 2));
}

// The same for argmax and argmin over indices that rise by `Step`, in three instructions a value.
template <bool Greatest, int Count, int64_t Step, class V, class I>
SD_DEVICE tuple<V, I> first_extreme(const tuple<V, I>* pairs) {
    using Wide = choose<is_narrow<V>, float, V>;
    Wide values[Count], best;
#pragma unroll
    for (int at = 0; at < Count; at++) {
        values[at] = cast<Wide>(pairs[at].f0);
        best = at == 0 ? values[0] : Greatest ? maximum(best, values[at]) : minimum(best, values[at]);
    }
    int found = Count - 1;
#pragma unroll
    for (int at = Count - 2; at >= 0; at--) found = values[at] == best ? at : found;
    if (__builtin_expect(best != best, false)) {
#pragma unroll
        for (int at = Count - 2; at >= 0; at--) found = values[at] != values[at] ? at : found;
    }
    return {cast<V>(best), I(pairs[0].f1 + I(found) * I(Step))};
}

// The total of `Width` neighbouring lanes, in the first of them.
template <class Op, int Width, class T> SD_DEVICE T total_of_lanes(unsigned lanes, T value) {
#pragma unroll
    for (int distance = Width / 2; distance > 0; distance /= 2)
        value = Op::combine(value, shuffle_down<Width>(lanes, value, distance));
    return value;
}

// Leaves the team's total of each value in every thread. A broadcast, unlike a butterfly, gives all the same bits.
// A team of several warps needs room for `Count` values a warp of the block in `shared`.
template <class Op, int Count, class Team, class T> SD_DEVICE void all_reduce(Team team, T* values, T* shared = nullptr) {
    constexpr int warps = Team::size / WARP, width = Team::size < WARP ? Team::size : WARP;
    const unsigned lanes = Lanes<width>().lanes();
#pragma unroll
    for (int at = 0; at < Count; at++) {
        const T total = total_of_lanes<Op, width>(lanes, values[at]);
        if constexpr (warps <= 1) values[at] = width > 1 ? shuffle<width>(lanes, total, 0) : total;
        else if (threadIdx.x % WARP == 0) shared[threadIdx.x / WARP * Count + at] = total;
    }
    if constexpr (warps > 1) {
        team.sync();
        const T* of_warps = shared + (threadIdx.x - team.rank()) / WARP * Count;
        const int lane = threadIdx.x % WARP;
        constexpr int span = warps <= 8 ? 8 : warps <= 16 ? 16 : 32;
#pragma unroll
        for (int at = 0; at < Count; at++) {
            if constexpr (warps <= 4) {
                values[at] = of_warps[at];
#pragma unroll
                for (int warp = 1; warp < warps; warp++) values[at] = Op::combine(values[at], of_warps[warp * Count + at]);
            } else {
                const T mine = lane < warps ? of_warps[lane * Count + at] : Op::identity();
                values[at] = shuffle<WARP>(lanes, total_of_lanes<Op, span>(lanes, mine), 0);
            }
        }
    }
}

// Combines the rows of a table in shared memory, which the team has just filled, into its first row.
template <class Op, int Rows, int Columns, class Team, class T> SD_DEVICE void fold_rows(Team team, T* table) {
    team.sync();
    if constexpr (Rows > 1) {
        constexpr int most = Team::size / Columns > 1 ? Team::size / Columns : 1;
        constexpr int left = Rows <= 16 ? 1 : (Rows + 7) / 8 < most ? (Rows + 7) / 8 : most;
        for (int at = team.rank(); at < left * Columns; at += Team::size) {
            T total = table[at];
#pragma unroll 16
            for (int row = left; row < Rows; row += left)
                if (row * Columns + at < Rows * Columns) total = Op::combine(total, table[row * Columns + at]);
            table[at] = total;
        }
        fold_rows<Op, left, Columns>(team, table);
    }
}

// Whether this block is the last of `blocks` to get here. If so, it sees all that the others wrote before.
template <class Team> SD_DEVICE bool finishes_last(Team block, unsigned* counter, int64_t blocks, bool* shared) {
    block.sync();
    if (block.rank() == 0) *shared = take_ticket(counter, blocks - 1) == blocks - 1;
    block.sync();
    return *shared;
}

// The total of every `step`th value, with several loads in flight.
template <class Op, class T> SD_DEVICE T total_of(const T* values, int64_t first, int64_t end, int step) {
    constexpr int batch = sizeof(T) <= 8 ? 8 : 4;
    T total = Op::identity();
    for (int64_t at = first; at < end; at += batch * step) {
        T loaded[batch];
#pragma unroll
        for (int k = 0; k < batch; k++) loaded[k] = at + k * step < end ? values[at + k * step] : Op::identity();
#pragma unroll
        for (int k = 0; k < batch; k++) total = Op::combine(total, loaded[k]);
    }
    return total;
}

// Gives every thread the totals of `rows` partial results of `Count` values each.
template <class Op, int Count, class Team, class T>
SD_DEVICE void gather_to_registers(Team block, T* totals, const T* partials, int64_t rows, T* shared) {
#pragma unroll
    for (int at = 0; at < Count; at++)
        totals[at] = total_of<Op>(partials + at, block.rank() * Count, rows * Count, Team::size * Count);
    all_reduce<Op, Count>(block, totals, shared);
}

// The same into shared memory, which needs room for one value a thread if that is more than `Count`.
template <class Op, int Count, class Team, class T>
SD_DEVICE void gather_to_shared(Team block, T* totals, const T* partials, int64_t rows) {
    constexpr int groups = Team::size / Count > 1 ? Team::size / Count : 1;
    for (int at = block.rank(); at < groups * Count; at += Team::size)
        totals[at] = total_of<Op>(partials, at, rows * Count, groups * Count);
    fold_rows<Op, groups, Count>(block, totals);
}

// Atomic updates, of which those in a row to the same element become one: first in each thread, then across lanes.
template <class Op> struct Run {
    using T = typename Op::Value;
    T* element = nullptr;
    T value = Op::identity();

    SD_DEVICE void add(T* next, T more) {
        if (next == element) {
            value = Op::combine(value, more);
            return;
        }
        if (element) Op::atomic(element, value);
        element = next, value = more;
    }

    template <int Size> SD_DEVICE void finish(Lanes<Size> team) {
        const int lane = team.rank();
        const uint64_t key = reinterpret_cast<uint64_t>(element);
        const bool first = shuffle<Size>(team.lanes(), key, lane + Size - 1) != key || lane == 0;
        bool closed = shuffle_down<Size>(team.lanes(), first, 1) || lane == Size - 1;  // `value` reaches the run's end
#pragma unroll
        for (int distance = 1; distance < Size; distance *= 2) {
            const T further = shuffle_down<Size>(team.lanes(), value, distance);
            const bool further_closed = shuffle_down<Size>(team.lanes(), closed, distance);
            if (!closed) value = Op::combine(value, further), closed = further_closed;
        }
        if (first && element) Op::atomic(element, value);
    }
};

#if !defined(__CUDACC__) || __CUDA_ARCH__ >= 900
// The blocks of a cluster. None may touch another's shared memory before it knows that the other has started.
template <int Blocks> struct Cluster {
    bool started = false;

    SD_DEVICE Cluster() { cluster_arrive_relaxed(); }
    SD_DEVICE ~Cluster() { await_start(); }
    SD_DEVICE int rank() const { return blockIdx.x % Blocks; }

    SD_DEVICE void await_start() {
        if (!started) cluster_wait();
        started = true;
    }

    SD_DEVICE void sync() {
        await_start();
        cluster_arrive();
        cluster_wait();
    }

    // Every thread has its block's values, and gets the cluster's totals. `shared` holds `Count` values a block.
    template <class Op, int Count, class Team, class T> SD_DEVICE void all_reduce(Team, T* values, T* shared) {
        await_start();
        for (int block = threadIdx.x; block < Blocks; block += Team::size) {
            T* theirs = in_block(shared, block) + rank() * Count;
#pragma unroll
            for (int at = 0; at < Count; at++) theirs[at] = values[at];
        }
        sync();
#pragma unroll
        for (int at = 0; at < Count; at++) {
            values[at] = shared[at];
#pragma unroll
            for (int block = 1; block < Blocks; block++) values[at] = Op::combine(values[at], shared[block * Count + at]);
        }
    }

    // The same for values in shared memory. Each block totals a part of them, and tells the others.
    template <class Op, class Team, class T> SD_DEVICE void all_reduce(Team, T* shared, int count) {
        sync();
        for (int at = rank() * Team::size + threadIdx.x; at < count; at += Blocks * Team::size) {
            T total = *in_block(shared + at, 0);
            for (int block = 1; block < Blocks; block++) total = Op::combine(total, *in_block(shared + at, block));
            for (int block = 0; block < Blocks; block++) *in_block(shared + at, block) = total;
        }
        sync();
    }
};
#endif

}  // namespace sd

#endif
