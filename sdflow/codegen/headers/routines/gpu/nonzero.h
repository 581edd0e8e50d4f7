// Nonzero. The includer defines THREADS, and ITEMS as 32 or 64.
#pragma once
#include "routines/gpu/prefix.h"

struct Shared {
    int64_t window[sd::WINDOW];
    unsigned of_warps[THREADS / sd::WARP], number;
    uint16_t places[THREADS * ITEMS];
};

// One bit for each of a thread's booleans.
SD_DEVICE uint64_t bits_of(const bool* mask, int64_t count) {
    uint64_t bits = 0;
    if (count < ITEMS || reinterpret_cast<uint64_t>(mask) % 16) {
        for (int at = 0; at < sd::min(count, ITEMS); ++at) bits |= uint64_t(mask[at]) << at;
        return bits;
    }
    unsigned words[ITEMS / 4];
#pragma unroll
    for (int at = 0; at < ITEMS; at += 16) sd::load_aligned<16>(words + at / 4, mask + at);
#pragma unroll
    for (int at = 0; at < ITEMS / 4; ++at) bits |= uint64_t((words[at] & 0x01010101) * 0x10204080 >> 28) << 4 * at;
    return bits;
}

// `zeros` holds a counter and then a notice for each tile. A lone tile needs neither. Spare blocks do nothing.
extern "C" __global__ void __launch_bounds__(THREADS)
    nonzero(const bool* mask, int64_t* out, uint64_t* zeros, int64_t length, int64_t room) {
    using namespace sd;
    Shared& shared = *shared_at<Shared>(0);
    if (int64_t(blockIdx.x) * THREADS * ITEMS >= length) return;
    const bool is_alone = length <= THREADS * ITEMS;
    const int64_t number = is_alone ? 0 : next_tile<THREADS>(zeros, &shared.number), start = number * THREADS * ITEMS;
    const int first = threadIdx.x * ITEMS;
    uint64_t bits = bits_of(mask + start + first, length - start - first);
    unsigned total,
        at = earlier_threads<Sum<unsigned>, THREADS>(unsigned(bitwise_count(bits)), 0u, shared.of_warps, total);
#pragma unroll
    for (int item = 0; item < ITEMS; ++item)
        if (bits >> item & 1) shared.places[at++] = first + item;
    Notice<int64_t>* notice = reinterpret_cast<Notice<int64_t>*>(zeros + 1) + number;
    const int64_t before =
        is_alone ? 0 : earlier_tiles<Sum<int64_t>, THREADS, int64_t>(notice, number, total, 0, shared.window);
    Block<THREADS>().sync();
    const int count = sd::min(int64_t(total), room - before);
    for (int at = threadIdx.x; at < count; at += THREADS) out[before + at] = start + shared.places[at];
}
