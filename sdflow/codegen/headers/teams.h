// Teams: neighbouring threads that run one iteration of a map together.
#ifndef SDFLOW_TEAMS_H
#define SDFLOW_TEAMS_H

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

}  // namespace sd

#endif
