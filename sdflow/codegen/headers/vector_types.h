// Vectors and masks, and the ways to make and rearrange their lanes.
#ifndef SDFLOW_VECTOR_TYPES_H
#define SDFLOW_VECTOR_TYPES_H
#include "scalar.h"

#if defined(__AVX512BW__) && defined(__AVX512VL__)
#define SD_AVX512 1
#define SD_WIDEST 64
#elif defined(__AVX2__)
#define SD_AVX2 1
#define SD_WIDEST 32
#else
#define SD_WIDEST 16
#endif

#define SD_LAMBDA __attribute__((always_inline))
#define SD_VEC template <class T, int N> SD_INLINE
#define SD_MASK template <int B, int N> SD_INLINE

namespace sd {

// ---- Types ----

template <class T, int N> struct extension { typedef T type __attribute__((vector_size(N * sizeof(T)))); };
template <class T, int N> using raw = typename extension<choose<is_narrow<T>, uint16_t, T>, N>::type;
template <class T, int N> constexpr bool fills_register = sizeof(T) * N >= 16 && sizeof(T) * N <= SD_WIDEST;

// Up to 16 bytes, in the low end of a register.
template <class Short> SD_INLINE raw<uint64_t, 2> padded(Short a) {
    if constexpr (sizeof a == 16) return raw<uint64_t, 2>(a);
    else return raw<uint64_t, 2>{bit_cast<uint_of<sizeof a>>(a)};
}

// Left to itself, g++ widens a vector in halves, and takes a long step of integer sizes one lane at a time.
template <class To, class T, int N> SD_INLINE raw<To, N> resized(raw<T, N> a) {
#if defined(__AVX2__) && !defined(__clang__)
    constexpr bool has_instruction = same<To, double> ? same<T, float> || same<T, int32_t> : !is_float<To> && !is_float<T>;
    if constexpr (has_instruction && sizeof(To) > sizeof(T) && fills_register<To, N>) {
        raw<To, N> wide;
        auto from = [&]() SD_LAMBDA { if constexpr (sizeof a > 16) return a; else return padded(a); }();
#define SD_WIDEN(test, instruction) if constexpr (test) asm(instruction " %1, %0" : "=v"(wide) : "v"(from));
#define SD_EXTEND(small, large, sizes) \
    SD_WIDEN(!is_float<To> && sizeof(T) == small && sizeof(To) == large && is_signed<T>, "vpmovsx" sizes) \
    SD_WIDEN(!is_float<To> && sizeof(T) == small && sizeof(To) == large && !is_signed<T>, "vpmovzx" sizes)
        SD_WIDEN(is_float<T>, "vcvtps2pd")
        SD_WIDEN(is_float<To> && !is_float<T>, "vcvtdq2pd")
        SD_EXTEND(1, 2, "bw") SD_EXTEND(1, 4, "bd") SD_EXTEND(1, 8, "bq")
        SD_EXTEND(2, 4, "wd") SD_EXTEND(2, 8, "wq") SD_EXTEND(4, 8, "dq")
        return wide;
    } else if constexpr (has_instruction && sizeof(To) > sizeof(T) && sizeof(To) * N > SD_WIDEST) {
        struct Narrow { raw<T, N / 2> low, high; };
        struct Wide { raw<To, N / 2> low, high; };
        auto [low, high] = bit_cast<Narrow>(a);
        return bit_cast<raw<To, N>>(Wide{resized<To, T, N / 2>(low), resized<To, T, N / 2>(high)});
    }
#endif
    if constexpr (is_float<To> || is_float<T> || (sizeof(To) <= 2 * sizeof(T) && sizeof(T) <= 2 * sizeof(To))) {
        return __builtin_convertvector(a, raw<To, N>);
    } else {
        constexpr int bytes = sizeof(To) > sizeof(T) ? 2 * sizeof(T) : sizeof(T) / 2;
        using Step = choose<is_signed<T>, int_of<bytes>, uint_of<bytes>>;
        return resized<To, Step, N>(__builtin_convertvector(a, raw<Step, N>));
    }
}

// A vector of bools. Each lane has B bytes, all ones or all zeros, as a comparison of B-byte values leaves it.
template <int B, int N> struct mask {
    raw<int_of<B>, N> v;

    mask() = default;
    SD_INLINE explicit mask(raw<int_of<B>, N> bits) : v(bits) {}
    SD_INLINE mask(bool all) : v(raw<int_of<B>, N>{} - int_of<B>(all)) {}
    template <int C> SD_INLINE mask(mask<C, N> other) : v(resized<int_of<B>, int_of<C>, N>(other.v)) {}
    SD_INLINE bool operator[](int lane) const { return v[lane]; }
    SD_INLINE void set(int lane, bool value) { v[lane] = -value; }
    SD_INLINE mask operator!() const { return mask(~v); }
    SD_INLINE mask operator&(mask other) const { return mask(v & other.v); }
    SD_INLINE mask operator|(mask other) const { return mask(v | other.v); }
    SD_INLINE mask operator^(mask other) const { return mask(v ^ other.v); }
};

template <class T, int N> struct vec {
    using Raw = raw<T, N>;
    using Lane = choose<is_narrow<T>, uint16_t, T>;
    using Wrapping = raw<choose<is_float<T>, T, uint_of<sizeof(T)>>, N>;
    using Mask = mask<sizeof(T), N>;
    Raw v;

    vec() = default;
    SD_INLINE explicit vec(Raw lanes) : v(lanes) {}
    SD_INLINE vec(T all) : v(bit_cast<Lane>(all) - Raw{}) {}
    SD_INLINE T operator[](int lane) const { return bit_cast<T>(Lane(v[lane])); }
    SD_INLINE void set(int lane, T value) { v[lane] = bit_cast<Lane>(value); }
    SD_INLINE vec operator-() const { return vec(Raw(-Wrapping(v))); }
    SD_INLINE vec operator<<(int bits) const { return vec(Raw(Wrapping(v) << bits)); }
    SD_INLINE vec operator>>(int bits) const { return vec(v >> bits); }
#define SD_VEC_OPERATOR(name, op) \
    friend SD_INLINE vec operator op(vec a, vec b) { return vec(Raw(Wrapping(a.v) op Wrapping(b.v))); }
#define SD_VEC_COMPARISON(name, op) \
    friend SD_INLINE Mask operator op(vec a, vec b) { return Mask(raw<int_of<sizeof(T)>, N>(a.v op b.v)); }
#define SD_BITWISE(define) define(bitwise_and, &) define(bitwise_or, |) define(bitwise_xor, ^)
    SD_ARITHMETIC(SD_VEC_OPERATOR)
    SD_BITWISE(SD_VEC_OPERATOR)
    SD_COMPARISONS(SD_VEC_COMPARISON)
};

template <class A, class B, class... More> tuple(A, B, More...) -> tuple<A, B, More...>;
template <class T, int N> using lanes_of = choose<same<T, bool>, mask<1, N>, vec<T, N>>;
template <class T, int N> using bits_of = vec<int_of<sizeof(T)>, N>;

template <class To, class T, int N> SD_INLINE vec<To, N> reinterpret(vec<T, N> a) { return vec<To, N>(raw<To, N>(a.v)); }
SD_VEC bits_of<T, N> bits(vec<T, N> a) { return reinterpret<int_of<sizeof(T)>>(a); }

// One accumulator for each register's worth of a vector map.
template <class T, int Count> struct several {
    T members[Count];

    several() = default;
    SD_INLINE several(T all) { SD_UNROLL for (int at = 0; at < Count; ++at) members[at] = all; }
    SD_INLINE T& operator[](int64_t at) { return members[at]; }
};

// ---- Making vectors ----

// The lanes from a function of their numbers.
template <int N, class Function> SD_INLINE auto collect(Function value_of) {
    lanes_of<decltype(value_of(0)), N> result{};
    SD_UNROLL for (int lane = 0; lane < N; ++lane) result.set(lane, value_of(lane));
    return result;
}

// The first `count` lanes, and zeros. Its loop stays a loop, so the function may be a long one.
template <int N, class Function> SD_INLINE auto collect(Function value_of, int count) {
    using T = decltype(value_of(0));
    struct { T lanes[N]; } all{};
    for (int lane = 0; lane < count && lane < N; ++lane) all.lanes[lane] = value_of(lane);
    if constexpr (same<T, bool>) return bit_cast<vec<int8_t, N>>(all) != 0;
    else return bit_cast<vec<T, N>>(all);
}

template <class T, int N> SD_INLINE vec<T, N> iota() { return collect<N>([](int lane) SD_LAMBDA { return T(lane); }); }

template <int B, int N, class T> SD_INLINE vec<T, N> where(mask<B, N> condition, vec<T, N> a, given<vec<T, N>> b) {
    return vec<T, N>(mask<sizeof(T), N>(condition).v ? a.v : b.v);
}

template <int C, int B, int N> SD_INLINE mask<B, N> where(mask<C, N> condition, mask<B, N> a, given<mask<B, N>> b) {
    return (a & condition) | (b & !condition);
}

// True in the first `count` lanes.
template <int N> SD_INLINE auto first(int count) {
    using Counter = int_of<N <= SD_WIDEST / 8 ? 8 : N <= SD_WIDEST / 4 ? 4 : N <= SD_WIDEST / 2 ? 2 : 1>;
    return iota<Counter, N>() < Counter(min(count, N));
}

// Lane i is lane `from[i]` of a and b laid end to end.
SD_VEC vec<T, N> permute(vec<T, N> a, vec<T, N> b, bits_of<T, N> from) {
#ifdef __clang__
    return collect<N>([&](int lane) SD_LAMBDA { return from[lane] & N ? b[from[lane] & (N - 1)] : a[from[lane]]; });
#else
    return vec<T, N>(__builtin_shuffle(a.v, b.v, from.v));
#endif
}

// Each lane changes place with the one whose number differs in the bit `distance`.
SD_VEC vec<T, N> exchange(vec<T, N> a, int distance) {
    return permute(a, a, iota<int_of<sizeof(T)>, N>() ^ int_of<sizeof(T)>(distance));
}

SD_MASK mask<B, N> exchange(mask<B, N> a, int distance) { return mask<B, N>(exchange(vec<int_of<B>, N>(a.v), distance).v); }

// The numbers from 0 up to a power of two.
template <int... All> struct numbers { using twice = numbers<All..., int(sizeof...(All)) + All...>; };
template <int N> struct counted { using type = typename counted<N / 2>::type::twice; };
template <> struct counted<1> { using type = numbers<0>; };

template <class Pattern, class T, int N, int... Lane> SD_INLINE auto shuffle(vec<T, N> a, vec<T, N> b, numbers<Lane...>) {
#if defined(__clang__) || __GNUC__ >= 12
    return vec<T, sizeof...(Lane)>(__builtin_shufflevector(a.v, b.v, Pattern::from(Lane)...));
#else
    return vec<T, sizeof...(Lane)>(raw<T, sizeof...(Lane)>{(Pattern::from(Lane) < N ? a : b).v[Pattern::from(Lane) % N]...});
#endif
}

// Like permute, for `Count` lanes whose sources `Pattern::from` gives at compile time.
template <class Pattern, int Count = 0, class T, int N> SD_INLINE auto shuffle(vec<T, N> a, vec<T, N> b) {
    return shuffle<Pattern>(a, b, typename counted<Count ? Count : N>::type{});
}

template <int First> struct starting_at { static constexpr int from(int lane) { return First + lane; } };
template <class T, int N> struct halves { vec<T, N / 2> low, high; };

SD_VEC halves<T, N> split(vec<T, N> a) {
    if constexpr (N > 2 && fills_register<T, N>) return {shuffle<starting_at<0>, N / 2>(a, a), shuffle<starting_at<N / 2>, N / 2>(a, a)};
    else return bit_cast<halves<T, N>>(a);
}

SD_VEC vec<T, 2 * N> join(vec<T, N> low, vec<T, N> high) {
    vec<T, 2 * N> both;
#if defined(__AVX2__) && !defined(__clang__)
    if constexpr (sizeof both == 32) {
        asm("vinsertf128 $1, %2, %t1, %0" : "=x"(both.v) : "x"(low.v), "xm"(high.v));
        return both;
    }
#endif
    if constexpr (sizeof both == 16) both.v = raw<T, 2 * N>(raw<uint64_t, 2>{bit_cast<uint64_t>(low), bit_cast<uint64_t>(high)});
    else if constexpr (fills_register<T, 2 * N>) both = shuffle<starting_at<0>, 2 * N>(low, high);
    else both = bit_cast<vec<T, 2 * N>>(halves<T, 2 * N>{low, high});
    return both;
}

SD_MASK bool any(mask<B, N> a) {
    if constexpr (B * N <= 8) {
        return bit_cast<uint_of<B * N>>(a) != 0;
    } else if constexpr (N == 2) {
        return a.v[0] | a.v[1];
    } else {
        auto [low, high] = split(vec<int_of<B>, N>(a.v));
        return any(mask<B, N / 2>((low | high).v));
    }
}

}  // namespace sd

#endif
