// Sorting short lines with a bitonic network, in the registers of a team of threads.
// The includer defines Bits, WITH_ORDER, THREADS, and the powers of two TEAM and ITEMS, whose product holds a line.
#pragma once
#include "routines/keys.h"

using Out = sd::choose<WITH_ORDER, int64_t, Bits>;

// A key and its position, which settles ties.
struct Pair {
    uint64_t key;
    unsigned position;
    SD_DEVICE bool operator<(Pair other) const {
        return key < other.key || (key == other.key && position < other.position);
    }
};

using Item =
    sd::choose<sizeof(Bits) == 8, sd::choose<WITH_ORDER, Pair, uint64_t>, sd::choose<WITH_ORDER, uint64_t, unsigned>>;

template <class I = Item> SD_DEVICE I item_of(Bits key, unsigned position) {
    if constexpr (sd::same<I, Pair>) return {key, position};
    else return WITH_ORDER ? uint64_t(key) << 32 | position : key;
}

template <class I> SD_DEVICE Out result_of(I item, sd::Order<Bits> order) {
    if constexpr (sd::same<I, Pair>) return item.position;
    else return WITH_ORDER ? Out(unsigned(item)) : Out(order.value(item));
}

SD_DEVICE Item lesser(Item a, Item b) { return b < a ? b : a; }
SD_DEVICE Item greater(Item a, Item b) { return b < a ? a : b; }

// Orders each item with the one whose index differs in the bits of Mask.
template <int Mask> SD_DEVICE void within_thread(Item* items) {
#pragma unroll
    for (int at = 0; at < ITEMS; ++at)
        if (at < (at ^ Mask)) {
            const Item a = items[at], b = items[at ^ Mask];
            items[at] = lesser(a, b), items[at ^ Mask] = greater(a, b);
        }
}

template <int Distance> SD_DEVICE void merge_within_thread(Item* items) {
    if constexpr (Distance > 0) within_thread<Distance>(items), merge_within_thread<Distance / 2>(items);
}

template <int Size> SD_DEVICE void sort_within_thread(Item* items) {
    if constexpr (Size > 1)
        sort_within_thread<Size / 2>(items), within_thread<Size - 1>(items), merge_within_thread<Size / 4>(items);
}

// The same with the thread whose index differs in the bits of `mask`, of which `top` is the highest.
template <bool Mirrored> SD_DEVICE void between_threads(Item* items, int mask, int top, Item* shared) {
    Item theirs[ITEMS];
    if (TEAM <= sd::WARP || top < sd::WARP) {
#pragma unroll
        for (int at = 0; at < ITEMS; ++at)
            theirs[at] = sd::shuffle<sd::WARP>(~0u, items[at], (threadIdx.x ^ mask) % sd::WARP);
    } else {
#pragma unroll
        for (int at = 0; at < ITEMS; ++at) shared[at * THREADS + threadIdx.x] = items[at];
        sd::Block<THREADS>().sync();
#pragma unroll
        for (int at = 0; at < ITEMS; ++at) theirs[at] = shared[at * THREADS + (threadIdx.x ^ mask)];
        sd::Block<THREADS>().sync();
    }
    const bool keeps_greater = threadIdx.x & top;
#pragma unroll
    for (int at = 0; at < ITEMS; ++at) {
        const Item other = theirs[Mirrored ? ITEMS - 1 - at : at];
        if constexpr (sizeof(Item) == 4)
            items[at] = keeps_greater ? greater(items[at], other) : lesser(items[at], other);
        else if ((other < items[at]) != keeps_greater) items[at] = other;
    }
}

// The arrays are row-major, and a line's elements are `inner` apart. A line of `out` has `count` of them: all, or else
// those of the given `ranks`, which are NaN if the line holds one.
extern "C" __global__ void __launch_bounds__(THREADS)
    sort_short(const Bits* x, Out* out, const int64_t* ranks, int64_t lines, int64_t length, int64_t inner,
               int64_t count, uint64_t sign, uint64_t infinity) {
    const sd::Order<Bits> order{Bits(sign), Bits(infinity)};
    const int64_t line = int64_t(blockIdx.x) * (THREADS / TEAM) + threadIdx.x / TEAM;
    const int64_t outer = inner == 1 ? line : line / inner, offset = line - outer * inner;
    const int rank = threadIdx.x % TEAM, size = line < lines ? length : 0;
    Item items[ITEMS], *shared = sd::shared_at<Item>(0);
    x += outer * length * inner + offset, out += outer * count * inner + offset;
#pragma unroll
    for (int item = 0, at = rank; item < ITEMS; ++item, at += TEAM) {
        const Bits bits = at < size ? x[at * inner] : 0, key = WITH_ORDER ? order.tied_key(bits) : order.key(bits);
        items[item] = item_of(at < size ? key : ~Bits(0), at);
    }
    sort_within_thread<ITEMS>(items);
#pragma unroll 1
    for (int half = 1; half < TEAM; half *= 2) {
        between_threads<true>(items, 2 * half - 1, half, shared);
#pragma unroll 1
        for (int distance = half / 2; distance; distance /= 2)
            between_threads<false>(items, distance, distance, shared);
        merge_within_thread<ITEMS / 2>(items);
    }
    // A spare place after each thread's run keeps the runs in different banks.
    Item* sorted = shared + (threadIdx.x - rank) * (ITEMS + 1);
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) sorted[rank * (ITEMS + 1) + item] = items[item];
    sd::Block<THREADS>().sync();
    if (!size) return;
    auto result = [&](unsigned at) { return result_of(sorted[at + at / ITEMS], order); };
    const bool has_nan = ranks && order.is_nan(result(size - 1));
    for (int at = rank; at < count; at += TEAM)
        out[at * inner] = result(!ranks ? at : has_nan ? size - 1 : sd::min(uint64_t(ranks[at]), uint64_t(size - 1)));
}
