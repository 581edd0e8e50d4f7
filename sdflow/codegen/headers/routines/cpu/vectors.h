// The processor's widest vectors, for routines that give each lane a problem of its own.
#pragma once
#include "scalar.h"

namespace sd {

#if defined(__AVX512F__)
constexpr int vector_bytes = 64;
#elif defined(__AVX__)
constexpr int vector_bytes = 32;
#else
constexpr int vector_bytes = 16;
#endif

template <class T> struct vector_of {
    typedef T type __attribute__((vector_size(vector_bytes)));
};
template <class T> using Vector = typename vector_of<T>::type;
template <class T> constexpr int lanes = vector_bytes / sizeof(T);

template <int... Lane> struct Indices {};
template <int Count, int... Lane> struct counted_to : counted_to<Count - 1, Count - 1, Lane...> {};
template <int... Lane> struct counted_to<0, Lane...> : Indices<Lane...> {};

// Half of the two vectors' lanes: zipped together, or every other one.
template <bool Zips, int Half, class V, int... Lane> SD_INLINE V mixed(V a, V b, Indices<Lane...>) {
    constexpr int count = sizeof...(Lane);
#ifdef __clang__
    return __builtin_shufflevector(a, b, (Zips ? (Half * count + Lane) / 2 + Lane % 2 * count : 2 * Lane + Half)...);
#else
    return __builtin_shuffle(
        a, b, decltype(a < b){(Zips ? (Half * count + Lane) / 2 + Lane % 2 * count : 2 * Lane + Half)...});
#endif
}

template <class T> struct Halves {
    Vector<T> first, second;
};

template <bool Zips, class T> SD_INLINE Halves<T> mixed(Vector<T> a, Vector<T> b) {
    return {mixed<Zips, 0>(a, b, counted_to<lanes<T>>()), mixed<Zips, 1>(a, b, counted_to<lanes<T>>())};
}

template <class T> SD_INLINE void transpose(Vector<T>* rows) {
    SD_UNROLL
    for (int size = 1; size < lanes<T>; size *= 2) {
        Halves<T> zipped[lanes<T> / 2];
        SD_UNROLL
        for (int at = 0; at < lanes<T> / 2; ++at) zipped[at] = mixed<true, T>(rows[at], rows[at + lanes<T> / 2]);
        SD_UNROLL
        for (int at = 0; at < lanes<T> / 2; ++at) rows[2 * at] = zipped[at].first, rows[2 * at + 1] = zipped[at].second;
    }
}

template <class T> SD_INLINE Vector<T> vector_at(const T* address) {
    Vector<T> values;
    return __builtin_memcpy(&values, address, vector_bytes), values;
}

template <class T> SD_INLINE void put(T* address, Vector<T> values) {
    __builtin_memcpy(address, &values, vector_bytes);
}

}  // namespace sd
