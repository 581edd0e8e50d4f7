// Nonzero. Threads count their shares of the mask first, and so know where their positions go.
#pragma once
#include "routines/cpu/lines.h"

namespace sd {

inline int64_t count_true(const uint8_t* mask, int64_t first, int64_t end) {
    int64_t total = 0;
    for (; first + 128 <= end; first += 128) {
        uint8_t some = 0;
        #pragma omp simd reduction(+ : some)
        for (int at = 0; at < 128; ++at) some += mask[first + at];
        total += some;
    }
    while (first < end) total += mask[first++];
    return total;
}

// It stops when `out` is full. Until then it may write a position too many, since a branch would be mispredicted.
inline void list_true(const uint8_t* mask, int64_t at, int64_t end, int64_t* out, int64_t* full) {
#ifdef __AVX512BW__
    typedef char Bytes __attribute__((vector_size(64), aligned(1), may_alias));
    typedef long long Positions __attribute__((vector_size(64), aligned(1), may_alias));
    for (; at + 64 <= end; at += 64) {
        uint64_t bits =
            __builtin_ia32_cmpb512_mask(*reinterpret_cast<const Bytes*>(mask + at), Bytes{}, 4 /* unequal */, -1);
        if (__builtin_popcountll(bits) < 2 || out + 72 > full) {
            for (; bits && out < full; bits &= bits - 1) *out++ = at + __builtin_ctzll(bits);
            continue;
        }
        Positions positions = Positions{0, 1, 2, 3, 4, 5, 6, 7} + at;
        SD_UNROLL
        for (int group = 0; group < 8; ++group, bits >>= 8, positions += 8) {
            *reinterpret_cast<Positions*>(out) = __builtin_ia32_compressdi512_mask(positions, positions, uint8_t(bits));
            out += __builtin_popcount(uint8_t(bits));
        }
    }
#endif
    for (; at < end && out < full; out += mask[at++]) *out = at;
}

inline int nonzero(sdflow_runtime* rt, const sdflow_view* operands, const void*) {
    const sdflow_view &x = operands[0], &out = operands[1];
    int64_t size = 1, room = out.shape[0];
    for (int axis = x.rank - 1; axis >= 0; size *= x.shape[axis--])
        if (x.shape[axis] > 1 && x.strides[axis] != size) return SDFLOW_DECLINED;
    if (room > 1 && out.strides[0] != 1) return SDFLOW_DECLINED;
    const auto* mask = static_cast<const uint8_t*>(x.data);
    int64_t* positions = line<int64_t>(out, 0, 0).data;
    const int parts = threads_for(size / 8);
    auto start = [=](int64_t part) { return part == parts ? size : size / parts * part / 64 * 64; };
    Scratch<int64_t> memory(rt, parts + 1);
    if (!memory) return SDFLOW_NO_MEMORY;
    int64_t* before = memory.of(0);
    before[0] = 0;
    share(rt, parts - 1, parts,
          [&](int64_t part, int) { before[part + 1] = count_true(mask, start(part), start(part + 1)); });
    for (int part = 1; part < parts; ++part) before[part] = min(before[part] + before[part - 1], room);
    before[parts] = room;
    share(rt, parts, parts, [&](int64_t part, int) {
        list_true(mask, start(part), start(part + 1), positions + before[part], positions + before[part + 1]);
    });
    return SDFLOW_OK;
}

}  // namespace sd
