// Vectors of any power-of-two length on the compiler's vector extensions, with the operations of scalar.h.
// The few x86 instructions that the extensions cannot express are inline assembly, which g++ and clang++ share.
#ifndef SDFLOW_VECTOR_H
#define SDFLOW_VECTOR_H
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
template <int B> using int_of = choose<B == 1, int8_t, choose<B == 2, int16_t, choose<B == 4, int32_t, int64_t>>>;
template <int B> using uint_of = choose<B == 1, uint8_t, choose<B == 2, uint16_t, choose<B == 4, uint32_t, uint64_t>>>;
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
template <class T> using given = typename choice<true, T, T>::type;  // A parameter that is converted, not deduced.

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

// ---- Conversions ----

template <class To, class T, int N> SD_INLINE vec<To, N> convert(vec<T, N> a) {
    return vec<To, N>(resized<To, T, N>(a.v));
}

template <int N> SD_INLINE vec<float, N> widen(vec<bfloat16, N> a) { return reinterpret<float>(convert<uint32_t>(a) << 16); }

template <int N> SD_INLINE vec<float, N> widen(vec<float16, N> a) {
    vec<float, N> wide;
#ifdef __F16C__
    if constexpr (N >= 8 && fills_register<float, N>) asm("vcvtph2ps %1, %0" : "=v"(wide.v) : "v"(a.v));
    else if constexpr (N < 8) wide = split(widen(join(a, a))).low;
    else wide = join(widen(split(a).low), widen(split(a).high));
#elif defined(__aarch64__)
    wide.v = __builtin_convertvector(raw<__fp16, N>(a.v), raw<float, N>);
#else
    wide = collect<N>([&](int lane) SD_LAMBDA { return widen(a[lane]); });
#endif
    return wide;
}

template <int N> SD_INLINE vec<bfloat16, N> to_bfloat16(vec<float, N> a) {
    auto all = reinterpret<uint32_t>(a);
    return convert<bfloat16>(where(a != a, all | 0x400000u, all + 0x7fffu + (all >> 16 & 1)) >> 16);
}

template <int N> SD_INLINE vec<float16, N> to_float16(vec<float, N> a) {
    vec<float16, N> half;
#ifdef __F16C__
    if constexpr (N >= 8 && fills_register<float, N>) asm("vcvtps2ph $0, %1, %0" : "=v"(half.v) : "v"(a.v));
    else if constexpr (N < 8) half = split(to_float16(join(a, a))).low;
    else half = join(to_float16(split(a).low), to_float16(split(a).high));
#elif defined(__aarch64__)
    half.v = raw<float16, N>(__builtin_convertvector(a.v, raw<__fp16, N>));
#else
    half = collect<N>([&](int lane) SD_LAMBDA { return to_float16(a[lane]); });
#endif
    return half;
}

// Before AVX-512, x86 converts between doubles and 64-bit integers only one lane at a time.
#if defined(__x86_64__) && !defined(__AVX512DQ__)
constexpr bool converts_long_lanes = false;
#else
constexpr bool converts_long_lanes = true;
#endif

// Each half becomes the mantissa of a large power of two. Taking those away is exact, so only the sum rounds.
template <int N> SD_INLINE vec<double, N> to_double(vec<int64_t, N> a) {
    auto all = reinterpret<uint64_t>(a);
    auto low = reinterpret<double>((all & 0xffffffffu) | bit_cast<uint64_t>(0x1p52));
    auto high = reinterpret<double>(all >> 32 ^ bit_cast<uint64_t>(0x1p84 + 0x1p63));
    return (high - (0x1p84 + 0x1p63 + 0x1p52)) + low;
}

SD_VEC vec<int64_t, N> to_int64(vec<T, N> a) {
    if (SD_UNLIKELY(any(!((a > T(-0x1p31)) & (a < T(0x1p31)))))) return convert<int64_t>(a);
    return convert<int64_t>(convert<int32_t>(a));
}

template <class To, class T, int N> SD_INLINE auto cast(vec<T, N> a) {
    if constexpr (same<To, T>) return a;
    else if constexpr (!converts_long_lanes && N > 2 && same<T, int64_t> && same<To, double>) return to_double(a);
    else if constexpr (!converts_long_lanes && N > 2 && (same<T, float> || same<T, double>) && same<To, int64_t>) return to_int64(a);
    else if constexpr (is_narrow<T>) return cast<To>(widen(a));
    else if constexpr (same<To, bool>) return a != T(0);
    else if constexpr ((same<T, double> && same<To, float16>) || (is_float<T> && same<To, uint64_t>))
        return collect<N>([&](int lane) SD_LAMBDA { return cast<To>(a[lane]); });
    else if constexpr (same<To, float16>) return to_float16(cast<float>(a));
    else if constexpr (same<To, bfloat16>) return to_bfloat16(cast<float>(a));
    else if constexpr (is_float<T> && same<To, uint32_t>) return convert<To>(convert<int64_t>(a));
    else if constexpr (is_float<T> ? sizeof(To) < 4 : is_float<To> && sizeof(T) < 4) return convert<To>(convert<int32_t>(a));
    else return convert<To>(a);
}

template <class To, int B, int N> SD_INLINE vec<To, N> cast(mask<B, N> a) {
    return where(a, vec<To, N>(cast<To>(true)), cast<To>(false));
}

// ---- Memory. With a count, only that many lanes (at least one) are touched, and the others load as zeros. ----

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

// ---- Operations that are exact ----

#define SD_VEC_BY_OPERATOR(name, op) SD_VEC auto name(vec<T, N> a, vec<T, N> b) { return a op b; }
SD_ARITHMETIC(SD_VEC_BY_OPERATOR)
SD_BITWISE(SD_VEC_BY_OPERATOR)
SD_COMPARISONS(SD_VEC_BY_OPERATOR)

SD_VEC vec<T, N> negative(vec<T, N> a) { return -a; }
SD_VEC vec<T, N> invert(vec<T, N> a) { return a ^ T(-1); }
SD_VEC auto isnan(vec<T, N> a) { return a != a; }
SD_VEC auto signbit(vec<T, N> a) { return bits(a) < 0; }
SD_VEC vec<T, N> sign(vec<T, N> a) { return where(isnan(a), a, cast<T>(a > T(0)) - cast<T>(a < T(0))); }

// These two give b where either is NaN, as the instructions do.
#ifdef __AVX__
#define SD_EXTREME(name, op, instruction) \
    SD_VEC vec<T, N> name(vec<T, N> a, vec<T, N> b) { \
        vec<T, N> result; \
        if constexpr (!is_float<T> || !fills_register<T, N>) result = where(a op b, a, b); \
        else if constexpr (same<T, float>) asm(instruction "ps %2, %1, %0" : "=v"(result.v) : "v"(a.v), "v"(b.v)); \
        else asm(instruction "pd %2, %1, %0" : "=v"(result.v) : "v"(a.v), "v"(b.v)); \
        return result; \
    }
#else
#define SD_EXTREME(name, op, instruction) SD_VEC vec<T, N> name(vec<T, N> a, vec<T, N> b) { return where(a op b, a, b); }
#endif
SD_EXTREME(smaller, <, "vmin")
SD_EXTREME(larger, >, "vmax")

SD_VEC vec<T, N> minimum(vec<T, N> a, vec<T, N> b) { return where(isnan(b), b, smaller(b, a)); }
SD_VEC vec<T, N> maximum(vec<T, N> a, vec<T, N> b) { return where(isnan(b), b, larger(b, a)); }
SD_VEC vec<T, N> fmin(vec<T, N> a, vec<T, N> b) { return where(isnan(a), b, smaller(b, a)); }
SD_VEC vec<T, N> fmax(vec<T, N> a, vec<T, N> b) { return where(isnan(a), b, larger(b, a)); }

SD_VEC auto is_shift(vec<T, N> a) { return reinterpret<uint_of<sizeof(T)>>(a) < 8 * sizeof(T); }

SD_VEC vec<T, N> left_shift(vec<T, N> a, vec<T, N> by) {
    using Wrapping = typename vec<T, N>::Wrapping;
    return where(is_shift(by), vec<T, N>(raw<T, N>(Wrapping(a.v) << Wrapping((by & T(8 * sizeof(T) - 1)).v))), 0);
}

SD_VEC vec<T, N> right_shift(vec<T, N> a, vec<T, N> by) {
    vec<T, N> shifted(a.v >> where(is_shift(by), by, T(8 * sizeof(T) - 1)).v);
    return is_signed<T> ? shifted : where(is_shift(by), shifted, 0);
}

SD_VEC vec<T, N> copysign(vec<T, N> size, vec<T, N> sign) {
    auto sign_bit = bits(vec<T, N>(T(-0.0)));
    return reinterpret<T>((bits(size) & invert(sign_bit)) | (bits(sign) & sign_bit));
}

SD_VEC vec<T, N> absolute(vec<T, N> a) {
    if constexpr (is_float<T>) return copysign(a, vec<T, N>(T(0)));
    else return where(a < T(0), -a, a);
}

SD_VEC auto isinf(vec<T, N> a) { return absolute(a) == infinity<T>(); }
SD_VEC auto isfinite(vec<T, N> a) { return absolute(a) < infinity<T>(); }

template <class T> constexpr int mantissa_bits = sizeof(T) == 4 ? 23 : 52;

// Adding 2^mantissa_bits pushes the fraction out of a number.
SD_VEC vec<T, N> rint(vec<T, N> a) {
    constexpr T whole = T(int64_t(1) << mantissa_bits<T>);
    return where(absolute(a) < whole, copysign(absolute(a) + whole - whole, a), a);
}

SD_VEC vec<T, N> floor(vec<T, N> a) { return where(rint(a) > a, rint(a) - 1, rint(a)); }
SD_VEC vec<T, N> ceil(vec<T, N> a) { return -floor(-a); }
SD_VEC vec<T, N> trunc(vec<T, N> a) { return copysign(floor(absolute(a)), a); }

SD_VEC vec<T, N> sqrt(vec<T, N> a) {
#ifdef __AVX__
    if constexpr (fills_register<T, N>) {
        if constexpr (same<T, float>) asm("vsqrtps %0, %0" : "+v"(a.v));
        else asm("vsqrtpd %0, %0" : "+v"(a.v));
        return a;
    }
#endif
    return collect<N>([&](int lane) SD_LAMBDA { return sqrt(a[lane]); });
}

}  // namespace sd

#endif
