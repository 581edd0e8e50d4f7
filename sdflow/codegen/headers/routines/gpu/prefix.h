// Running totals over the threads of a block, and over the tiles of a grid in one pass.
#pragma once

namespace sd {

constexpr unsigned ALL_LANES = ~0u;

template <class T> struct Sum {
    static SD_DEVICE T combine(T a, T b) { return a + b; }
};

template <class T> struct Least {
    static SD_DEVICE T combine(T a, T b) { return a < b ? a : b; }
};

// The total of the earlier threads' values. `total` gets that of all. `of_warps` is shared memory.
template <class Op, int Threads, class T> SD_DEVICE T earlier_threads(T value, T identity, T* of_warps, T& total) {
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
        const T earlier = shuffle<WARP>(ALL_LANES, value, (lane - distance) & (WARP - 1));
        if (lane >= distance) value = Op::combine(earlier, value);
    }
    if (lane == WARP - 1) of_warps[warp] = value;
    const T in_warp = shuffle<WARP>(ALL_LANES, value, (lane - 1) & (WARP - 1));
    Block<Threads>().sync();
    T before = total = identity;
#pragma unroll
    for (int other = 0; other < Threads / WARP; ++other) {
        if (other == warp) before = total;
        total = Op::combine(total, of_warps[other]);
    }
    return lane ? Op::combine(before, in_warp) : before;
}

// Blocks take tiles in the order in which they start, so none waits for one that is not running.
template <int Threads> SD_DEVICE unsigned next_tile(uint64_t* counter, unsigned* shared) {
    if (threadIdx.x == 0) *shared = fetch_add(reinterpret_cast<unsigned*>(counter), 1);
    Block<Threads>().sync();
    return *shared;
}

enum Progress : unsigned { NOTHING, OWN_TOTAL, RUNNING_TOTAL };

// What a tile tells later ones. It starts as zeros. Each word holds the progress too, so no fence is needed.
template <class T> struct Notice {
    static constexpr int size = (sizeof(T) + 3) / 4;
    uint64_t words[size];

    SD_DEVICE void post(Progress progress, T value) {
        unsigned parts[size] = {};
        SD_LIBM(memcpy)(parts, &value, sizeof(T));
#pragma unroll
        for (int at = 0; at < size; ++at) store_fresh(words + at, uint64_t(progress) << 32 | parts[at]);
    }

    SD_DEVICE unsigned read(T& value) const {
        unsigned parts[size], progress;
#pragma unroll
        for (int at = 0; at < size; ++at) {
            const uint64_t word = load_fresh(words + at);
            parts[at] = word, progress = at == 0 || progress == word >> 32 ? word >> 32 : NOTHING;
        }
        SD_LIBM(memcpy)(&value, parts, sizeof(T));
        return progress;
    }
};

constexpr int WINDOW = 128;

// The total of the `earlier` tiles before the one that `own` stands for. `window` is shared memory.
// It adds their totals in order to the nearest running total, so its bits do not depend on which one that is.
template <class Op, int Threads, class T>
SD_DEVICE T earlier_tiles(Notice<T>* own, int64_t earlier, T total, T identity, T* window) {
    if (threadIdx.x == 0) own->post(earlier ? OWN_TOTAL : RUNNING_TOTAL, total);
    if (!earlier) return identity;
    if (threadIdx.x < WARP) {
        int nearest;  // twice the distance to a tile that ends the search, plus one if that tile has nothing yet
        do {
            interleave();
            nearest = 2 * WINDOW + 1;
#pragma unroll
            for (int round = WINDOW / WARP - 1; round >= 0; --round) {
                const int back = round * WARP + threadIdx.x;
                const unsigned progress = back < earlier ? own[-1 - back].read(window[back]) : NOTHING;
                if (progress != OWN_TOTAL) nearest = 2 * back + (progress == NOTHING);
            }
            nearest = shuffle<WARP>(ALL_LANES, total_of_lanes<Least<int>, WARP>(ALL_LANES, nearest), 0);
        } while (nearest % 2);
        Lanes<WARP>().sync();
        if (threadIdx.x == 0) {
            T before = window[nearest / 2];
#pragma unroll 8
            for (int back = nearest / 2 - 1; back >= 0; --back) before = Op::combine(before, window[back]);
            own->post(RUNNING_TOTAL, Op::combine(before, total));
            window[0] = before;
        }
    }
    Block<Threads>().sync();
    return window[0];
}

}  // namespace sd
