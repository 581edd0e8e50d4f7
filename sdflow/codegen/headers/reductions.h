// Reductions over one thread's values, a team, a cluster and a grid.
// Every function that takes a team must be called by all of its threads. Each combines in a fixed order.
#ifndef SDFLOW_REDUCTIONS_H
#define SDFLOW_REDUCTIONS_H

#include "accesses.h"

namespace sd {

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
    using Wide = choose<same<V, bfloat16>, float, V>;
    Wide values[Count], best;
#pragma unroll
    for (int at = 0; at < Count; at++) {
        values[at] = cast<Wide>(pairs[at].f0);
        best = at == 0 ? values[0] : Greatest ? maximum(best, values[at]) : minimum(best, values[at]);
    }
    int found = Count - 1;
    // If there is a NaN, `best` is one and equals nothing. Few values are cheaper to test than to branch over.
    constexpr bool few = Count <= 4;
#pragma unroll
    for (int at = Count - 2; at >= 0; at--) found = equal(values[at], best) | (few && isnan(values[at])) ? at : found;
    if (!few && __builtin_expect(isnan(best), false)) {
#pragma unroll
        for (int at = Count - 2; at >= 0; at--) found = isnan(values[at]) ? at : found;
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
template <class Op, int Count, class Team, class T>
SD_DEVICE void all_reduce(Team team, T* values, T* shared = nullptr) {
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
                for (int warp = 1; warp < warps; warp++)
                    values[at] = Op::combine(values[at], of_warps[warp * Count + at]);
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
    static constexpr int64_t NONE = int64_t(1) << 62;
    T* tensor;  // With an offset, and not a pointer that may be null, the compiler sees which memory this is.
    int64_t offset = NONE;
    T value = Op::identity();

    SD_DEVICE void add(int64_t next, T more) {
        if (next == offset) {
            value = Op::combine(value, more);
            return;
        }
        if (offset != NONE) Op::atomic(tensor + offset, value);
        offset = next, value = more;
    }

    template <int Size> SD_DEVICE void finish(Lanes<Size> team) {
        const int lane = team.rank();
        const bool first = shuffle<Size>(team.lanes(), offset, lane + Size - 1) != offset || lane == 0;
        bool closed = shuffle_down<Size>(team.lanes(), first, 1) || lane == Size - 1;  // `value` reaches the run's end
#pragma unroll
        for (int distance = 1; distance < Size; distance *= 2) {
            const T further = shuffle_down<Size>(team.lanes(), value, distance);
            const bool further_closed = shuffle_down<Size>(team.lanes(), closed, distance);
            if (!closed) value = Op::combine(value, further), closed = further_closed;
        }
        if (first && offset != NONE) Op::atomic(tensor + offset, value);
    }
};

#if __CUDA_ARCH__ >= 900 || !defined(__CUDA_ARCH__)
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
            for (int block = 1; block < Blocks; block++)
                values[at] = Op::combine(values[at], shared[block * Count + at]);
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
