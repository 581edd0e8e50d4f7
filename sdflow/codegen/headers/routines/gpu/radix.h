// Sorting long rows by one byte of the keys at a time, lowest first. Each pass reads and writes the keys once: a tile
// learns where they go from the counts of the tiles before it. Bytes in which all keys agree take no pass.
// The includer defines Bits, WITH_ORDER, THREADS, ITEMS, RESIDENT_BLOCKS, and Count, which holds a length and two bits.
#pragma once
#include "routines/gpu/prefix.h"
#include "routines/keys.h"

constexpr int DIGITS = 256, PASSES = sizeof(Bits), TILE = THREADS * ITEMS, WARPS = THREADS / sd::WARP;
constexpr int PROGRESS_SHIFT = 8 * sizeof(Count) - 2;

// It starts as zeros, and so do the counts that follow it: one for each row, pass and digit.
struct Plan {
    uint64_t differing_bits, next_tile[8];

    SD_DEVICE Count* counts(int64_t row, int pass) {
        return reinterpret_cast<Count*>(this + 1) + (row * PASSES + pass) * DIGITS;
    }
    SD_DEVICE bool needs(int pass) const { return pass == 0 || (differing_bits >> 8 * pass & 255); }

    SD_DEVICE int passes_before(int end) const {
        int count = 0;
#pragma unroll
        for (int pass = 0; pass < PASSES; ++pass) count += pass < end && needs(pass);
        return count;
    }
};

SD_DEVICE Bits key_of(Bits bits, sd::Order<Bits> order) { return WITH_ORDER ? order.tied_key(bits) : order.key(bits); }

// Each row has `shares` blocks. They also clear the first pass's notices.
extern "C" __global__ void __launch_bounds__(THREADS)
    count_digits(const Bits* x, Plan* plan, Count* notices, int64_t length, int64_t shares, uint64_t sign,
                 uint64_t infinity) {
    const sd::Order<Bits> order{Bits(sign), Bits(infinity)};
    const int64_t row = blockIdx.x / unsigned(shares), tiles = (length + TILE - 1) / TILE;
    unsigned* counts = sd::shared_at<unsigned>(0);
    for (int at = threadIdx.x; at < PASSES * DIGITS; at += THREADS) counts[at] = 0;
    sd::Block<THREADS>().sync();
    const Bits any = key_of(x[0], order);
    Bits differing = 0;
    for (int64_t tile = blockIdx.x % unsigned(shares); tile < tiles; tile += shares) {
        const Bits* source = x + row * length + tile * TILE;
        const int size = sd::min(length - tile * TILE, TILE);
        Bits loaded[ITEMS];
#pragma unroll
        for (int item = 0, at = threadIdx.x; item < ITEMS; ++item, at += THREADS)
            loaded[item] = at < size ? source[at] : 0;
#pragma unroll
        for (int item = 0, at = threadIdx.x; item < ITEMS; ++item, at += THREADS) {
            if (at >= size) continue;
            const Bits key = key_of(loaded[item], order);
            differing |= key ^ any;
#pragma unroll
            for (int pass = 0; pass < PASSES; ++pass)
                sd::atomic_add(counts + pass * DIGITS + (key >> 8 * pass & 255), 1u);
        }
        if (threadIdx.x < DIGITS) notices[(row * tiles + tile) * DIGITS + threadIdx.x] = 0;
    }
    if (differing & ~sd::load_fresh(&plan->differing_bits))
        sd::atomic_bitwise_or(&plan->differing_bits, uint64_t(differing));
    sd::Block<THREADS>().sync();
    for (int at = threadIdx.x; at < PASSES * DIGITS; at += THREADS)
        if (counts[at]) sd::atomic_add(plan->counts(row, 0) + at, Count(counts[at]));
}

struct Shared {
    union {
        Bits keys[TILE];
        sd::choose<WITH_ORDER, Count, Bits> positions[TILE];
    };
    Count shifts[DIGITS], of_warps[2][WARPS];
    unsigned counts[WARPS][DIGITS], number;
};

// How many keys with a thread's digit the earlier tiles of a row have.
SD_DEVICE Count look_back(const Count* notice) {
    constexpr int at_once = 4;
    for (Count before = 0;;) {
        Count words[at_once];
#pragma unroll
        for (int back = 0; back < at_once; ++back) words[back] = sd::load_fresh(notice - (back + 1) * DIGITS);
#pragma unroll
        for (int back = 0; back < at_once; ++back) {
            const unsigned progress = words[back] >> PROGRESS_SHIFT;
            if (progress == sd::NOTHING) break;
            before += words[back] << 2 >> 2, notice -= DIGITS;
            if (progress == sd::RUNNING_TOTAL) return before;
        }
        sd::interleave();
    }
}

// The keys go back and forth between `even` and `odd`, and end in `even`; their positions likewise, and end in `order`.
// `notices` has two sets, one for this pass and one to clear for the next. It is preceded by a margin.
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    sort_pass(const Bits* x, Bits* even, Bits* odd, Count* positions, int64_t* order_out, Plan* plan, Count* notices,
              int64_t rows, int64_t length, int64_t pass, uint64_t sign, uint64_t infinity) {
    using namespace sd;
    if (!plan->needs(pass)) return;
    const Order<Bits> order{Bits(sign), Bits(infinity)};
    const int done = plan->passes_before(pass), left = plan->passes_before(PASSES) - done - 1, shift = 8 * pass;
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    auto digit_of = [&](Bits key) { return unsigned(key >> shift) & 255; };
    Shared& shared = *shared_at<Shared>(0);
    unsigned* counts = shared.counts[warp];
#pragma unroll
    for (int digit = 0; digit < DIGITS; digit += WARP) counts[digit + lane] = 0;
    const unsigned number = next_tile<THREADS>(plan->next_tile + pass, &shared.number),
                   tiles = (length + TILE - 1) / TILE;
    const int64_t row = number / tiles, start = int64_t(number % tiles) * TILE;
    const int size = sd::min(length - start, TILE), first = warp * WARP * ITEMS + lane;

    // The padding of a row's last tile has the highest digit, and so stays at its end.
    const Bits* source = (!done ? x : left % 2 ? even : odd) + row * length + start + first;
    Bits keys[ITEMS];
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) keys[item] = first + item * WARP < size ? source[item * WARP] : ~Bits(0);
    if (!done) {
#pragma unroll
        for (int item = 0; item < ITEMS; ++item)
            if (first + item * WARP < size) keys[item] = key_of(keys[item], order);
    }
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) atomic_add(counts + digit_of(keys[item]), 1u);
    Block<THREADS>().sync();

    // A thread for each digit tells later tiles its count, and finds where each warp's keys go within the tile.
    const bool has_digit = threadIdx.x < DIGITS;
    Count* notice = notices + (done % 2 * rows * tiles + number) * DIGITS + threadIdx.x;
    Count count = 0, before = 0, total;
    if (has_digit) {
#pragma unroll
        for (int other = 0; other < WARPS; ++other) count += shared.counts[other][threadIdx.x];
        if (start) store_fresh(notice, Count(OWN_TOTAL) << PROGRESS_SHIFT | count);
        notices[((done + 1) % 2 * rows * tiles + number) * DIGITS + threadIdx.x] = 0;
    }
    if (!start) {
        const Count in_row = has_digit ? plan->counts(row, pass)[threadIdx.x] : 0;
        before = earlier_threads<Sum<Count>, THREADS>(in_row, Count(0), shared.of_warps[1], total);
        if (has_digit) store_fresh(notice, Count(RUNNING_TOTAL) << PROGRESS_SHIFT | (before + count));
    }
    const unsigned in_tile = earlier_threads<Sum<Count>, THREADS>(count, Count(0), shared.of_warps[0], total);
    if (has_digit) {
        unsigned place = in_tile;
#pragma unroll
        for (int other = 0; other < WARPS; ++other) {
            const unsigned of_warp = shared.counts[other][threadIdx.x];
            shared.counts[other][threadIdx.x] = place, place += of_warp;
        }
    }
    Block<THREADS>().sync();

    unsigned places[ITEMS];
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
        const unsigned digit = digit_of(keys[item]), peers = lanes_with_same<8>(digit);
        const unsigned rank = bitwise_count(peers & ((1u << lane) - 1));
        const unsigned place = rank ? 0 : fetch_add(counts + digit, bitwise_count(peers));
        places[item] = shuffle<WARP>(ALL_LANES, place, first_lane(peers)) + rank;
        shared.keys[places[item]] = keys[item];
    }
    Count moved[ITEMS];
    if constexpr (WITH_ORDER) {
        const Count* from = positions + (!(left % 2) * rows + row) * length + start + first;
#pragma unroll
        for (int item = 0; item < ITEMS; ++item)
            moved[item] = done && first + item * WARP < size ? from[item * WARP] : start + first + item * WARP;
    }
    if (has_digit) {
        if (start)
            before = look_back(notice), store_fresh(notice, Count(RUNNING_TOTAL) << PROGRESS_SHIFT | (before + count));
        shared.shifts[threadIdx.x] = before - in_tile;
    }
    Block<THREADS>().sync();

    Bits* target = (left % 2 ? odd : even) + row * length;
    Count targets[ITEMS];
#pragma unroll
    for (int item = 0, at = threadIdx.x; item < ITEMS; ++item, at += THREADS) {
        const Bits key = shared.keys[at];
        targets[item] = shared.shifts[digit_of(key)] + at;
        if (at < size && (left || !WITH_ORDER)) target[targets[item]] = left ? key : order.value(key);
    }
    if constexpr (WITH_ORDER) {
        Block<THREADS>().sync();
#pragma unroll
        for (int item = 0; item < ITEMS; ++item) shared.positions[places[item]] = moved[item];
        Block<THREADS>().sync();
#pragma unroll
        for (int item = 0, at = threadIdx.x; item < ITEMS; ++item, at += THREADS) {
            if (at >= size) continue;
            if (left) positions[(left % 2 * rows + row) * length + targets[item]] = shared.positions[at];
            else order_out[row * length + targets[item]] = shared.positions[at];
        }
    }
}
