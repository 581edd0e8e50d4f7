// Loads and stores of vectors. With a count, only that many lanes (at least one) are touched, and the others load as zeros.
#ifndef SDFLOW_VECTOR_MEMORY_H
#define SDFLOW_VECTOR_MEMORY_H
#include "vector_types.h"

namespace sd {

template <int N, class T> SD_INLINE vec<T, N> load(const T* from) {
    vec<T, N> a;
    __builtin_memcpy(&a.v, from, sizeof a);
    return a;
}

SD_VEC void store(T* to, vec<T, N> a) { __builtin_memcpy(to, &a.v, sizeof a); }

// A store that goes past the caches. Other threads see it only after finish_streams.
SD_VEC void stream(T* to, vec<T, N> a) {
#ifdef __AVX__
    if constexpr (fills_register<T, N>) {
        if (SD_LIKELY(reinterpret_cast<uint64_t>(to) % sizeof a == 0)) {
            asm("vmovntps %1, %0" : "=m"(*reinterpret_cast<raw<T, N>*>(to)) : "v"(a.v));
            return;
        }
    }
#endif
    store(to, a);
}

SD_INLINE void finish_streams() {
#ifdef __AVX__
    asm volatile("sfence" ::: "memory");
#endif
}

#ifdef SD_AVX512
template <class T, int N> SD_INLINE uint64_t first_bytes(int count) { return __builtin_ia32_bzhi_di(~0ull, min(count, N) * sizeof(T)); }
#endif

// These two move `count % N` lanes, in one piece for each bit of that number.
template <int N, class T> SD_INLINE vec<T, N> load_pieces(const T* from, int count) {
    if constexpr (sizeof(T) * N <= 8 || N == 1) {
        uint64_t all = 0;
        SD_UNROLL for (int piece = 1; piece < N; piece *= 2) {
            uint64_t part = 0;
            if (count & piece) __builtin_memcpy(&part, from + (count & (N - 2 * piece)), piece * sizeof(T));
            all = count & piece ? all << 8 * piece * sizeof(T) | part : all;
        }
        return bit_cast<vec<T, N>>(uint_of<sizeof(T) * N>(all));
    } else {
        vec<T, N / 2> rest = load_pieces<N / 2>(from + (count & N / 2), count);
        return count & N / 2 ? join(load<N / 2>(from), rest) : join(rest, vec<T, N / 2>{});
    }
}

SD_VEC void store_pieces(T* to, vec<T, N> a, int count) {
    if constexpr (N > 1) {
        auto [low, high] = split(a);
        if (count & N / 2) store(to, low), low = high;
        store_pieces(to + (count & N / 2), low, count);
    }
}

template <int N, class T> SD_INLINE vec<T, N> load(const T* from, int count) {
    if (__builtin_constant_p(count) && count >= N) return load<N>(from);
    vec<T, N> a;
#if defined(SD_AVX512)
    if constexpr (fills_register<T, N>) {
        auto& memory = *reinterpret_cast<const char(*)[sizeof a]>(from);
        asm("vmovdqu8 %1, %0%{%2%}%{z%}" : "=v"(a.v) : "m"(memory), "Yk"(first_bytes<T, N>(count)));
        return a;
    }
    if constexpr (sizeof a < 16) return split(load<2 * N>(from, min(count, N))).low;
#elif defined(SD_AVX2)
    if constexpr (fills_register<T, N> && sizeof(T) >= 4) {
        auto& memory = *reinterpret_cast<const char(*)[sizeof a]>(from);
        asm("vmaskmovps %1, %2, %0" : "=x"(a.v) : "m"(memory), "x"(mask<sizeof(T), N>(first<N>(count)).v));
        return a;
    }
#endif
    return count >= N ? load<N>(from) : load_pieces<N>(from, count);
}

SD_VEC void store(T* to, vec<T, N> a, int count) {
    if (__builtin_constant_p(count) && count >= N) return store(to, a);
#if defined(SD_AVX512)
    if constexpr (fills_register<T, N>) {
        auto& memory = *reinterpret_cast<char(*)[sizeof a]>(to);
        asm("vmovdqu8 %1, %0%{%2%}" : "+m"(memory) : "v"(a.v), "Yk"(first_bytes<T, N>(count)));
        return;
    }
#endif
    count >= N ? store(to, a) : store_pieces(to, a, count);
}

// A bool in memory is a byte, and any byte but zero is true.
template <int N, class... Count> SD_INLINE mask<1, N> load_bools(const bool* from, Count... count) {
    return load<N>(reinterpret_cast<const int8_t*>(from), count...) != 0;
}

template <int B, int N, class... Count> SD_INLINE void store(bool* to, mask<B, N> a, Count... count) {
    store(reinterpret_cast<int8_t*>(to), -vec<int8_t, N>(mask<1, N>(a).v), count...);
}

// Every Stride-th element, by whole loads and permutations. It reads nothing beyond the first and the last lane.
template <int N, int Stride, class T> SD_INLINE vec<T, N> load_strided(const T* from) {
    using Number = int_of<sizeof(T)>;
    constexpr int step = Stride < 0 ? -Stride : Stride, span = (N - 1) * step + 1, lowest = Stride < 0 ? 1 - span : 0;
    vec<T, N> a{};
    SD_UNROLL for (int done = 0; done < span; done += N) {
        const int start = lowest + min(done, span - N);
        auto picks = collect<N>([=](int lane) SD_LAMBDA {
            int offset = lane * Stride - start;
            return Number(offset >= 0 && offset < N ? N + offset : lane);
        });
        a = permute(a, load<N>(from + start), picks);
    }
    return a;
}

// One member of each of N neighbouring records. The loads are the same for all members, so that they are shared.
template <int N, int Members, class T> SD_INLINE vec<T, N> load_member(const T* records, int member) {
    using Number = int_of<sizeof(T)>;
    vec<T, N> a{};
    SD_UNROLL for (int start = 0; start < N * Members; start += 2 * N) {
        auto picks = collect<N>([=](int lane) SD_LAMBDA { return Number((lane * Members + member) & (2 * N - 1)); });
        auto reached = collect<N>([=](int lane) SD_LAMBDA { return Number(lane * Members + member >= start); });
        vec<T, N> pair = permute(load<N>(records + start), load<N>(records + min(start + N, N * Members - N)), picks);
        a = where(reached != 0, pair, a);
    }
    return a;
}

// The elements at offsets that the compiler can work out, for the first Count lanes. Near ones take a single load.
template <int N, int Count, class T, class Offsets> SD_INLINE vec<T, N> load_pattern(const T* from, Offsets offset_of) {
    int64_t lowest = offset_of(0), highest = lowest;
    SD_UNROLL for (int lane = 1; lane < Count; ++lane) lowest = min(lowest, offset_of(lane)), highest = max(highest, offset_of(lane));
    auto offset = [=](int lane) SD_LAMBDA { return offset_of(min(lane, Count - 1)); };
    if (highest - lowest >= N) return collect<N>([=](int lane) SD_LAMBDA { return from[offset(lane)]; }, N);
    vec<T, N> near = load<N>(from + lowest, highest - lowest + 1);
    return permute(near, near, collect<N>([=](int lane) SD_LAMBDA { return int_of<sizeof(T)>(offset(lane) - lowest); }));
}

// Asks for the line of an element some way ahead, which need not exist.
template <class T> SD_INLINE void prefetch(const T* here, int64_t ahead) {
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uint64_t>(here) + ahead * sizeof(T)), 0, 2);
}

// Complex numbers are kept as a vector of real parts and a vector of imaginary parts.
SD_VEC void store(complex_of<T>* to, complex_of<vec<T, N>> z, int count = N) {
    auto lane = iota<int_of<sizeof(T)>, N>();
    auto picks = (lane >> 1) + (lane & 1) * N;
    store(&to->re, permute(z.re, z.im, picks), 2 * count);
    if (count > N / 2) store(&to[N / 2].re, permute(z.re, z.im, picks + N / 2), 2 * count - N);
}

}  // namespace sd

#endif
