// Scan, along rows. The includer defines the types In, State and Out, OPERATION, THREADS and ITEMS.
#pragma once
#include "elementary.h"
#include "routines/gpu/prefix.h"

static_assert(ITEMS % 2, "with an odd count, the threads' runs of a tile start in different banks");

struct Combine {
    template <class T> static SD_DEVICE T combine(T a, T b) { return sd::OPERATION(a, b); }
};

// The tiles' totals are added one by one, which would drift in single precision.
using Carry = sd::choose<sd::same<State, float>, double, State>;

struct Shared {
    Carry window[sd::WINDOW];
    State tile[THREADS * ITEMS], of_warps[THREADS / sd::WARP];
    unsigned number;
};

// `zeros` holds a counter and then a notice for each tile. Rows of one tile need neither.
extern "C" __global__ void __launch_bounds__(THREADS)
    scan(const In* x, Out* out, uint64_t* zeros, int64_t length, int64_t identity_bits) {
    using namespace sd;
    constexpr int size = THREADS * ITEMS;
    Shared& shared = *shared_at<Shared>(0);
    State identity;
    SD_LIBM(memcpy)(&identity, &identity_bits, sizeof identity);
    const unsigned tiles = (length + size - 1) / size;
    const unsigned number = tiles > 1 ? next_tile<THREADS>(zeros, &shared.number) : blockIdx.x;
    const int64_t earlier = number % tiles, start = number / tiles * length + earlier * size;
    const int count = sd::min(length - earlier * size, size);
    State values[ITEMS];
#pragma unroll
    for (int item = 0, at = threadIdx.x; item < ITEMS; ++item, at += THREADS)
        values[item] = at < count ? cast<State>(x[start + at]) : identity;
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) shared.tile[item * THREADS + threadIdx.x] = values[item];
    Block<THREADS>().sync();
    State *run = shared.tile + threadIdx.x * ITEMS, own = run[0], total;
#pragma unroll
    for (int item = 1; item < ITEMS; ++item) run[item] = own = Combine::combine(own, run[item]);
    State before = earlier_threads<Combine, THREADS>(own, identity, shared.of_warps, total);
    if (tiles > 1) {
        Notice<Carry>* notice = reinterpret_cast<Notice<Carry>*>(zeros + 1) + number;
        const Carry carried = earlier_tiles<Combine, THREADS, Carry>(notice, earlier, total, identity, shared.window);
        before = Combine::combine(State(carried), before);
    }
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) run[item] = Combine::combine(before, run[item]);
    Block<THREADS>().sync();
#pragma unroll
    for (int item = 0, at = threadIdx.x; item < ITEMS; ++item, at += THREADS)
        if (at < count) out[start + at] = cast<Out>(shared.tile[at]);
}
