// Finding the key of a given rank in a long row, one byte at a time from the highest. The includer defines Bits.
#pragma once
#include "routines/gpu/prefix.h"
#include "routines/keys.h"

constexpr int DIGITS = 256, THREADS = DIGITS, ITEMS = 16, MOST_RANKS = 8, PASSES = sizeof(Bits);

// One for each row. It starts as zeros.
struct Search {
    uint64_t counts[MOST_RANKS][DIGITS];
    uint64_t known_bytes[MOST_RANKS], keys_below[MOST_RANKS], nan;
    unsigned finished, unused;
};

struct Shared {
    uint64_t known_bytes[MOST_RANKS], of_warps[THREADS / sd::WARP];
    unsigned counts[MOST_RANKS][DIGITS];
    bool is_last;
};

// Each row has `shares` blocks, which count the next byte of the keys that agree with what is known of a wanted one.
// The last of them to finish chooses that byte. A row with a NaN gives that for every rank.
extern "C" __global__ void __launch_bounds__(THREADS)
    select_pass(const Bits* x, Bits* out, const int64_t* ranks, Search* searches, int64_t length, int64_t count,
                int64_t shares, int64_t pass, uint64_t sign, uint64_t infinity) {
    using namespace sd;
    const Order<Bits> order{Bits(sign), Bits(infinity)};
    const int64_t row = blockIdx.x / unsigned(shares);
    const int shift = 8 * (PASSES - 1 - pass);
    const Bits known = pass ? Bits(~uint64_t(0) << shift << 8) : 0;
    Search& search = searches[row];
    Shared& shared = *shared_at<Shared>(0);
    for (int rank = 0; rank < count; ++rank) shared.counts[rank][threadIdx.x] = 0;
    if (threadIdx.x < count) shared.known_bytes[threadIdx.x] = search.known_bytes[threadIdx.x];
    Block<THREADS>().sync();

    // Ranks whose keys agree so far share the counts of the first of them.
    auto first_like = [&](int rank) {
        int first = 0;
        while (shared.known_bytes[first] != shared.known_bytes[rank]) ++first;
        return first;
    };
    unsigned counted = 0;
    for (int rank = 0; rank < count; ++rank) counted |= 1 << first_like(rank);
    for (int64_t start = blockIdx.x % unsigned(shares) * int64_t(THREADS * ITEMS); start < length;
         start += shares * THREADS * ITEMS) {
        const int size = sd::min(length - start, THREADS * ITEMS);
        Bits keys[ITEMS];
#pragma unroll
        for (int item = 0, at = threadIdx.x; item < ITEMS; ++item, at += THREADS)
            keys[item] = at < size ? x[row * length + start + at] : 0;
#pragma unroll
        for (Bits& key : keys) {
            if (order.is_nan(key)) search.nan = key;
            key = order.key(key);
        }
        for (int rank = 0; rank < count; ++rank) {
            if (!(counted >> rank & 1)) continue;
            const Bits wanted = shared.known_bytes[rank];
#pragma unroll
            for (int item = 0, at = threadIdx.x; item < ITEMS; ++item, at += THREADS)
                if (at < size && (keys[item] & known) == wanted)
                    atomic_add(&shared.counts[rank][keys[item] >> shift & 255], 1u);
        }
    }
    Block<THREADS>().sync();
    for (int rank = 0; rank < count; ++rank)
        if (const uint64_t own = shared.counts[first_like(rank)][threadIdx.x])
            atomic_add(&search.counts[rank][threadIdx.x], own);
    if (!finishes_last(Block<THREADS>(), &search.finished, shares, &shared.is_last)) return;

    for (int rank = 0; rank < count; ++rank) {
        const uint64_t own = load_fresh(&search.counts[rank][threadIdx.x]);
        const uint64_t wanted = sd::min(uint64_t(ranks[rank]), uint64_t(length - 1)) - search.keys_below[rank];
        uint64_t total;
        const uint64_t below = earlier_threads<Sum<uint64_t>, THREADS>(own, uint64_t(0), shared.of_warps, total);
        search.counts[rank][threadIdx.x] = 0;
        if (below <= wanted && wanted < below + own) {
            const Bits key = search.known_bytes[rank] |= uint64_t(threadIdx.x) << shift, nan = load_fresh(&search.nan);
            search.keys_below[rank] += below;
            out[row * count + rank] = nan ? nan : order.value(key);
        }
        Block<THREADS>().sync();
    }
}

// The same results from rows that are sorted.
extern "C" __global__ void pick(const Bits* x, Bits* out, const int64_t* ranks, int64_t rows, int64_t length,
                                int64_t count, uint64_t sign, uint64_t infinity) {
    const int64_t at = int64_t(blockIdx.x) * THREADS + threadIdx.x;
    if (at >= rows * count) return;
    const Bits* row = x + at / count * length;
    const bool has_nan = sd::Order<Bits>{Bits(sign), Bits(infinity)}.is_nan(row[length - 1]);
    out[at] = row[has_nan ? length - 1 : sd::min(uint64_t(ranks[at % count]), uint64_t(length - 1))];
}
