// Transposition in registers, for lanes that each own a short run of neighbouring elements.
#ifndef SDFLOW_COLUMNS_H
#define SDFLOW_COLUMNS_H
#include "vector.h"

namespace sd {

// Within each group of K lanes, one half of a's in turns with the same half of b's.
template <int N, int K, int Half> struct zipped {
    static constexpr int from(int lane) { return lane / K * K + Half * K / 2 + lane % K / 2 + lane % 2 * N; }
};

// Transposes the K by K square in each group of K lanes. Shuffles within 16 bytes are the cheapest.
template <class T, int N, int K> SD_INLINE void transpose(vec<T, N> (&rows)[K]) {
    SD_UNROLL for (int done = 1; done < K; done *= 2) {
        vec<T, N> old[K];
        SD_UNROLL for (int at = 0; at < K; ++at) old[at] = rows[at];
        SD_UNROLL for (int at = 0; at < K / 2; ++at) {
            rows[2 * at] = shuffle<zipped<N, K, 0>>(old[at], old[at + K / 2]);
            rows[2 * at + 1] = shuffle<zipped<N, K, 1>>(old[at], old[at + K / 2]);
        }
    }
}

template <int N, int K, class T> SD_INLINE vec<T, N> load_groups(const T* from, int64_t step) {
    if constexpr (N == K) return load<K>(from);
    else return join(load_groups<N / 2, K>(from, step), load_groups<N / 2, K>(from + N / 2 / K * step, step));
}

template <int K, class T, int N> SD_INLINE void store_groups(T* to, int64_t step, vec<T, N> a) {
    if constexpr (N == K) {
        store(to, a);
    } else {
        store_groups<K>(to, step, split(a).low);
        store_groups<K>(to + N / 2 / K * step, step, split(a).high);
    }
}

// Up to `Most` columns of N rows that lie `pitch` apart. Only `length` columns of the `active` rows are touched.
template <class T, int N, int Most> struct Columns {
    static constexpr int widest = N * sizeof(T) < 16 ? N : 16 / sizeof(T);
    static constexpr int K = Most >= widest ? widest : Most >= 8 ? 8 : Most >= 4 ? 4 : 2;
    vec<T, N> members[Most];

    SD_INLINE vec<T, N>& operator[](int64_t column) { return members[column]; }

    SD_INLINE void read(const T* rows, int64_t pitch, int64_t length, int active = N) {
        if (Most < widest && pitch == Most && length == Most && active == N) {
            SD_UNROLL for (int at = 0; at < Most; ++at) members[at] = load_member<N, Most>(rows, at);
        } else if (SD_LIKELY(length >= K && active == N)) {
            each_square(length, [&](int first) SD_LAMBDA {
                vec<T, N> square[K];
                SD_UNROLL for (int at = 0; at < K; ++at) square[at] = load_groups<N, K>(rows + at * pitch + first, K * pitch);
                transpose(square);
                SD_UNROLL for (int at = 0; at < K; ++at) members[first + at] = square[at];
            });
        } else {
            for (int at = 0; at < length; ++at)
                members[at] = collect<N>([=](int lane) SD_LAMBDA { return rows[lane * pitch + at]; }, active);
        }
    }

    SD_INLINE void write(T* rows, int64_t pitch, int64_t length, int active = N) {
        if (Most < widest && pitch == Most && length == Most && active == N) {
            SD_UNROLL for (int at = 0; at < Most; ++at) store(rows + at * N, interleaved(at * N));
        } else if (SD_LIKELY(length >= K && active == N)) {
            each_square(length, [&](int first) SD_LAMBDA {
                vec<T, N> square[K];
                SD_UNROLL for (int at = 0; at < K; ++at) square[at] = members[first + at];
                transpose(square);
                SD_UNROLL for (int at = 0; at < K; ++at) store_groups<K>(rows + at * pitch + first, K * pitch, square[at]);
            });
        } else {
            for (int lane = 0; lane < active; ++lane)
                for (int at = 0; at < length; ++at) rows[lane * pitch + at] = members[at][lane];
        }
    }

    // The last square overlaps the one before it.
    template <class Visit> static SD_INLINE void each_square(int64_t length, Visit visit) {
        if constexpr (Most <= 4 * K) {
            SD_UNROLL for (int first = 0; first < Most; first += K)
                if (first < length) visit(min(first, length - K));
        } else {
            for (int first = 0; first < length; first += K) visit(min(first, length - K));
        }
    }

    // N elements of the rows laid end to end.
    SD_INLINE vec<T, N> interleaved(int start) {
        using Number = int_of<sizeof(T)>;
        auto rows = collect<N>([=](int lane) SD_LAMBDA { return Number((start + lane) / Most); });
        auto columns = collect<N>([=](int lane) SD_LAMBDA { return Number((start + lane) % Most); });
        vec<T, N> a{};
        SD_UNROLL for (int at = 0; at < Most; ++at) a = where(columns == Number(at), permute(members[at], members[at], rows), a);
        return a;
    }
};

}  // namespace sd

#endif
