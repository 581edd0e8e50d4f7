// Conversions between vectors of different element types.
#ifndef SDFLOW_VECTOR_CASTS_H
#define SDFLOW_VECTOR_CASTS_H
#include "vector_types.h"

namespace sd {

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

}  // namespace sd

#endif
