// All that kernels need of the GPU itself. emulator.h has the same functions for the CPU.
#ifndef SDFLOW_DEVICE_H
#define SDFLOW_DEVICE_H

#include "scalar.h"

#define SD_DEVICE __device__ __forceinline__

namespace sd {

SD_DEVICE char* shared_memory() {
    extern __shared__ __align__(16) char sdflow_shared[];
    return sdflow_shared;
}

// A bound that lets the compiler decide guards.
SD_DEVICE int at_most(unsigned index, unsigned highest) {
    __builtin_assume(index <= highest);
    return index;
}

SD_DEVICE float rough_reciprocal(float a) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(a));
    return a;
}

// ---- float16 without the way through float. These hide the templates of scalar.h, and give the same values. ----

#define SD_HALF_OPERATION(name, instruction) \
    SD_DEVICE float16 name(float16 a, float16 b) { \
        asm(instruction ".f16 %0, %0, %1;" : "+h"(a.bits) : "h"(b.bits)); \
        return a; \
    }
SD_HALF_OPERATION(add, "add.rn")
SD_HALF_OPERATION(subtract, "sub.rn")
SD_HALF_OPERATION(multiply, "mul.rn")
#if __CUDA_ARCH__ >= 800
SD_HALF_OPERATION(maximum, "max.NaN")
SD_HALF_OPERATION(minimum, "min.NaN")
#endif

#define SD_HALF_TEST(name, test) \
    SD_DEVICE bool name(float16 a, float16 b) { \
        unsigned holds; \
        asm("{ .reg .pred p; setp." test ".f16 p, %1, %2; selp.u32 %0, 1, 0, p; }" \
            : "=r"(holds) : "h"(a.bits), "h"(b.bits)); \
        return holds; \
    }
SD_HALF_TEST(equal, "eq")
SD_HALF_TEST(not_equal, "neu")
SD_HALF_TEST(less, "lt")
SD_HALF_TEST(less_equal, "le")
SD_HALF_TEST(greater, "gt")
SD_HALF_TEST(greater_equal, "ge")
SD_DEVICE bool isnan(float16 a) { return not_equal(a, a); }

// ---- Barriers. `line` is for the emulator, which reports threads that wait at different places. ----

SD_DEVICE void warp_barrier(unsigned lanes, int /* line */) { __syncwarp(lanes); }
SD_DEVICE void block_barrier(int /* line */) { __syncthreads(); }

// The number must be a constant, or the block would reserve all 16 barriers and few blocks would fit at once.
template <int Number, int Threads> SD_DEVICE void named_barrier(int /* line */) {
    asm volatile("bar.sync %0, %1;" ::"n"(Number), "n"(Threads) : "memory");
}

#if __CUDA_ARCH__ >= 900 || !defined(__CUDA_ARCH__)
SD_DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.release;" ::: "memory"); }
SD_DEVICE void cluster_arrive_relaxed() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
SD_DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait.acquire;" ::: "memory"); }

// The same place in the shared memory of another block of the cluster.
template <class T> SD_DEVICE T* in_block(T* address, int block) {
    T* mapped;
    asm("mapa.u64 %0, %1, %2;" : "=l"(mapped) : "l"(address), "r"(block));
    return mapped;
}
#endif

// ---- Shuffles of any type, within groups of `Width` neighbouring lanes ----

template <class T, class Move> SD_DEVICE T move_words(T value, Move move) {
    unsigned words[(sizeof(T) + 3) / 4] = {};
    memcpy(words, &value, sizeof(T));
#pragma unroll
    for (unsigned& word : words) word = move(word);
    memcpy(&value, words, sizeof(T));
    return value;
}

template <int Width, class T> SD_DEVICE T shuffle(unsigned lanes, T value, int source) {
    return move_words(value, [=](unsigned word) { return __shfl_sync(lanes, word, source, Width); });
}

// A lane with no neighbour that far up gets its own value.
template <int Width, class T> SD_DEVICE T shuffle_down(unsigned lanes, T value, int distance) {
    return move_words(value, [=](unsigned word) { return __shfl_down_sync(lanes, word, distance, Width); });
}

// ---- Accesses of 2, 4, 8 or 16 bytes at once ----

template <int Bytes>
using word = choose<Bytes == 16, uint4, choose<Bytes == 8, uint2, choose<Bytes == 4, uint32_t, uint16_t>>>;

template <int Bytes> SD_DEVICE void load_aligned(void* registers, const void* address) {
    const word<Bytes> value = *static_cast<const word<Bytes>*>(address);
    memcpy(registers, &value, Bytes);
}

template <int Bytes> SD_DEVICE void store_aligned(void* address, const void* registers) {
    word<Bytes> value;
    memcpy(&value, registers, Bytes);
    *static_cast<word<Bytes>*>(address) = value;
}

// ---- Atomics ----

// Marks the moment at which an update that is not atomic could be lost.
SD_DEVICE void interleave() {}
SD_DEVICE void fence() { __threadfence(); }
SD_DEVICE void pause(unsigned nanoseconds) { __nanosleep(nanoseconds); }
SD_DEVICE bool is_shared(const void* address) { return __isShared(address); }

// Some lanes of this warp that are here with the same address, this one among them.
SD_DEVICE unsigned lanes_with(const void* address) {
    return __match_any_sync(__activemask(), reinterpret_cast<unsigned long long>(address));
}

SD_DEVICE int first_lane(unsigned lanes) { return __ffs(lanes) - 1; }

// All the lanes of this warp whose value has the same lowest bits. Ballots take less time than the match instruction.
template <int Bits> SD_DEVICE unsigned lanes_with_same(unsigned value) {
    unsigned lanes = ~0u;
#pragma unroll
    for (int bit = 0; bit < Bits; ++bit) {
        unsigned agreeing;
        asm volatile("{ .reg .pred p; and.b32 %0, %1, %2; setp.ne.u32 p, %0, 0; vote.sync.ballot.b32 %0, p, 0xffffffff;"
                     " @!p not.b32 %0, %0; }" : "=r"(agreeing) : "r"(value), "r"(1u << bit));
        lanes &= agreeing;
    }
    return lanes;
}

// Accesses of a word that another block writes or waits for.
SD_DEVICE unsigned load_fresh(const unsigned* address) {
    unsigned value;
    asm volatile("ld.relaxed.gpu.u32 %0, [%1];" : "=r"(value) : "l"(address));
    return value;
}

SD_DEVICE uint64_t load_fresh(const uint64_t* address) {
    uint64_t value;
    asm volatile("ld.relaxed.gpu.u64 %0, [%1];" : "=l"(value) : "l"(address));
    return value;
}

SD_DEVICE void store_fresh(unsigned* address, unsigned value) { asm volatile("st.relaxed.gpu.u32 [%0], %1;" ::"l"(address), "r"(value)); }
SD_DEVICE void store_fresh(uint64_t* address, uint64_t value) { asm volatile("st.relaxed.gpu.u64 [%0], %1;" ::"l"(address), "l"(value)); }
SD_DEVICE unsigned fetch_add(unsigned* address, unsigned value) { return atomicAdd(address, value); }

// CUDA has its 64-bit atomics for `long long`, which int64_t may not be.
template <class T> using atomic_word = choose<sizeof(T) == 8, unsigned long long, unsigned>;
template <class T> using atomic_integer = choose<is_signed<T>, choose<sizeof(T) == 8, long long, int>, atomic_word<T>>;

template <class T> SD_DEVICE T compare_and_swap(T* address, T expected, T value) {
    return atomicCAS(reinterpret_cast<atomic_word<T>*>(address), expected, value);
}

SD_DEVICE void atomic_add(float* address, float value) { atomicAdd(address, value); }
SD_DEVICE void atomic_add(double* address, double value) { atomicAdd(address, value); }

#define SD_ATOMIC(name, native, as) \
    template <class T> SD_DEVICE void name(T* address, T value) { \
        native(reinterpret_cast<as<T>*>(address), as<T>(value)); \
    }
SD_ATOMIC(atomic_add, atomicAdd, atomic_word)
SD_ATOMIC(atomic_minimum, atomicMin, atomic_integer)
SD_ATOMIC(atomic_maximum, atomicMax, atomic_integer)
SD_ATOMIC(atomic_bitwise_and, atomicAnd, atomic_word)
SD_ATOMIC(atomic_bitwise_or, atomicOr, atomic_word)
SD_ATOMIC(atomic_bitwise_xor, atomicXor, atomic_word)

// Counts up to `last`, then back to zero. It publishes the block's earlier writes, and sees those of earlier takers.
SD_DEVICE unsigned take_ticket(unsigned* counter, unsigned last) {
    unsigned ticket;
    asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;" : "=r"(ticket) : "l"(counter), "r"(last) : "memory");
    return ticket;
}

}  // namespace sd

#endif
