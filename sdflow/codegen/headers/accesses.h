// One thread's wide accesses, searches and updates.
// An `Op` is a struct with `identity()`, `combine(a, b)` and `same(a, b)`, derived from `Combiner`.
#ifndef SDFLOW_ACCESSES_H
#define SDFLOW_ACCESSES_H

#include "teams.h"

namespace sd {

// ---- Wide accesses ----

// Copies `Count` elements, `Width` at a time. The address in memory must be aligned to that many.
template <int Count, int Width, class T> SD_DEVICE void load(T* registers, const T* address) {
#pragma unroll
    for (int at = 0; at < Count; at += Width) load_aligned<Width * sizeof(T)>(registers + at, address + at);
}

// The same for a chunk that may reach past a tensor of `span` elements, in part if that is `Ragged`.
template <int Count, int Width, bool Ragged, class T, class Offset, class Span>
SD_DEVICE void load_within(T* registers, const T* tensor, Offset offset, Span span) {
    constexpr int bytes = Width * sizeof(T);
#pragma unroll
    for (int at = 0; at < Count; at += Width) {
        const auto first = offset + at;
        if (first >= 0 && first <= span - Width) load_aligned<bytes>(registers + at, tensor + first);
        else if (Ragged && first >= 0 && first < span) {
            uint64_t words[2] = {};
#pragma unroll 1
            for (int last = span - first - 1; last >= 0; last--) {
                uint64_t bits = 0;
                const T element = tensor[first + last];
                SD_LIBM(memcpy)(&bits, &element, sizeof(T));
                words[1] = words[1] << 4 * sizeof(T) << 4 * sizeof(T) | words[0] >> (64 - 8 * sizeof(T));
                words[0] = words[0] << 4 * sizeof(T) << 4 * sizeof(T) | bits;
            }
            SD_LIBM(memcpy)(registers + at, words, bytes);
        }
    }
}

template <int Count, int Width, class T> SD_DEVICE void store(T* address, const T* registers) {
#pragma unroll
    for (int at = 0; at < Count; at += Width) store_aligned<Width * sizeof(T)>(address + at, registers + at);
}

// ---- Searches ----

template <class Offset>
SD_DEVICE bool in_a_segment(const Offset* offsets, int64_t stride, int64_t first, int64_t stop, int64_t position) {
    return first < stop && int64_t(offsets[first * stride]) <= position && position < int64_t(offsets[stop * stride]);
}

// The segment that holds a position. A thread's positions mostly rise, so the last one found and the next come first.
template <class Index, class Offset> struct Segment {
    Index number = 0;
    Offset start = 1, end = 0;

    SD_DEVICE bool find(const Offset* offsets, int64_t stride, Index first, Index stop, int64_t position) {
        if (first <= number && number < stop && start <= end && int64_t(start) <= position) {
            if (position < int64_t(end)) return true;
            if (number + 1 == stop) return false;
            start = end, end = offsets[(++number + 1) * stride];
            if (position < int64_t(end)) return true;
            first = number + 1;
        }
        if (first >= stop) return false;
        Offset low = offsets[first * stride], high = offsets[stop * stride];
        if (position < int64_t(low) || position >= int64_t(high)) return false;
        // Interpolation finds segments of like lengths at once. Halving now and then bounds the worst case.
        for (int round = 0;; round++) {
            const float share = float(Offset(position) - low) * rough_reciprocal(float(high - low));
            const Index count = stop - first, guess = Index(min(share, 0.999999f) * count);
            number = first + (round < 4 || round % 2 ? max(min(guess, count - 1), 0) : count / 2);
            start = offsets[number * stride], end = offsets[(number + 1) * stride];
            if (position < int64_t(start)) stop = number, high = start;
            else if (position >= int64_t(end)) first = number + 1, low = end;
            else return true;
        }
    }
};

// ---- Updates ----

template <class T> SD_DEVICE bool same_bits(T a, T b) {
    if constexpr (is_complex<T>) return same_bits(a.re, b.re) && same_bits(a.im, b.im);
    else if constexpr (is_narrow<T>) return a.bits == b.bits;
    else if constexpr (is_float<T>) {
        using Bits = choose<sizeof(T) == 4, uint32_t, uint64_t>;
        return bit_cast<Bits>(a) == bit_cast<Bits>(b);
    } else return a == b;
}

template <class Op, int Count> SD_DEVICE void clear(typename Op::Value* values) {
#pragma unroll
    for (int at = 0; at < Count; at++) values[at] = Op::identity();
}

template <class Op, class Team, class T> SD_DEVICE void clear(Team team, T* shared, int count) {
    for (int at = team.rank(); at < count; at += Team::size) shared[at] = Op::identity();
    team.sync();
}

// For an element in memory that no other thread updates.
template <class Op, class T> SD_DEVICE void update(T& element, T value) {
    const T old = element;
    interleave();
    element = Op::combine(old, value);
}

// The same for `Count` neighbouring elements, `Width` at a time.
template <class Op, int Count, int Width, class T> SD_DEVICE void update(T* elements, const T* values) {
    T totals[Count];
    load<Count, Width>(totals, elements);
    interleave();
#pragma unroll
    for (int at = 0; at < Count; at++) totals[at] = Op::combine(totals[at], values[at]);
    store<Count, Width>(elements, totals);
}

template <class Op, class T> SD_DEVICE void update_within_word(T* element, T value) {
    using Word = choose<sizeof(T) == 8, uint64_t, uint32_t>;
    const int offset = reinterpret_cast<uint64_t>(element) % sizeof(Word), shift = 8 * offset;
    const Word others = ~(~Word(0) >> 8 * (sizeof(Word) - sizeof(T)) << shift);
    Word* word = reinterpret_cast<Word*>(reinterpret_cast<char*>(element) - offset);
    for (Word seen = *const_cast<volatile Word*>(word);;) {
        Word bits = seen >> shift;
        T old;
        SD_LIBM(memcpy)(&old, &bits, sizeof(T));
        const T combined = Op::combine(old, value);
        SD_LIBM(memcpy)(&bits, &combined, sizeof(T));
        const Word expected = seen, wanted = (seen & others) | (bits << shift & ~others);
        interleave();
        if (Op::same(combined, old) || (seen = compare_and_swap(word, expected, wanted)) == expected) return;
    }
}

constexpr int LOCKS = 16381;
template <class T> __device__ uint32_t locks[LOCKS];

template <class Op, class T> SD_DEVICE void update_under_lock(T* element, T value) {
    // All blocks have their shared memory at the same addresses, and must not wait for one another there.
    const uint32_t salt = is_shared(element) ? blockIdx.x * 257 : 0;
    const uint32_t place = reinterpret_cast<uint64_t>(element) / sizeof(T) + salt;
    uint32_t* lock = &locks<T>[place % LOCKS];
    // The release decides the loop's exit, so that no lane can be made to wait for its warp while it holds a lock.
    for (unsigned delay = 32;; delay = min(2 * delay, 1u << 16)) {
        if (compare_and_swap(lock, 0u, 1u) == 0) {
            fence();
            update<Op>(*element, value);
            fence();
            if (compare_and_swap(lock, 1u, 0u) == 1) return;
        }
        pause(delay);
    }
}

// The base of every combiner. One that has an atomic instruction of its own hides `atomic`.
template <class Op, class T> struct Combiner {
    using Value = T;

    static SD_DEVICE bool is_identity(T value) { return Op::same(value, Op::identity()); }

    static SD_DEVICE void atomic(T* element, T value) {
        // Lanes that would only make one another try again send one of them with their total.
        const unsigned peers = lanes_with(element);
        T total = value;
        for (unsigned rest = peers & (peers - 1); rest; rest &= rest - 1)
            total = Op::combine(total, shuffle<WARP>(peers, value, first_lane(rest)));
        if (threadIdx.x % WARP != first_lane(peers)) return;
        if constexpr (8 % sizeof(T) == 0)
            if (sizeof(T) == alignof(T) || reinterpret_cast<uint64_t>(element) % sizeof(T) == 0)
                return update_within_word<Op>(element, total);
        update_under_lock<Op>(element, total);
    }
};

}  // namespace sd

#endif
