// Vectors of any power-of-two length on the compiler's vector extensions, with the operations of scalar.h.
// The few x86 instructions that the extensions cannot express are inline assembly, which g++ and clang++ share.
// The exact operations are here, and vector_math.h adds the approximate ones.
#ifndef SDFLOW_VECTOR_H
#define SDFLOW_VECTOR_H
#include "vector_casts.h"
#include "vector_memory.h"

namespace sd {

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
        if constexpr (!is_float<T> || !fills_register<T, N>) result.v = a.v op b.v ? a.v : b.v; \
        else if constexpr (same<T, float>) asm(instruction "ps %2, %1, %0" : "=v"(result.v) : "v"(a.v), "v"(b.v)); \
        else asm(instruction "pd %2, %1, %0" : "=v"(result.v) : "v"(a.v), "v"(b.v)); \
        return result; \
    }
#else
#define SD_EXTREME(name, op, instruction) SD_VEC vec<T, N> name(vec<T, N> a, vec<T, N> b) { return where(a op b, a, b); }
#endif
SD_EXTREME(smaller, <, "vmin")
SD_EXTREME(larger, >, "vmax")

// As in scalar.h, a tie between 0.0 and -0.0 gives b.
SD_VEC vec<T, N> minimum(vec<T, N> a, vec<T, N> b) { return where(isnan(a), a, smaller(a, b)); }
SD_VEC vec<T, N> maximum(vec<T, N> a, vec<T, N> b) { return where(isnan(a), a, larger(a, b)); }
SD_VEC vec<T, N> fmin(vec<T, N> a, vec<T, N> b) { return where(isnan(b), a, smaller(a, b)); }
SD_VEC vec<T, N> fmax(vec<T, N> a, vec<T, N> b) { return where(isnan(b), a, larger(a, b)); }

SD_VEC vec<T, N> fma(vec<T, N> a, vec<T, N> b, vec<T, N> c) {
    using V = vec<T, N>;
    constexpr bool single = same<T, float>;
#if defined(__FMA__) && __clang_major__ >= 17
    return V(__builtin_elementwise_fma(a.v, b.v, c.v));
#elif defined(__FMA__)
    if constexpr (sizeof a > SD_WIDEST)
        return join(fma(split(a).low, split(b).low, split(c).low), fma(split(a).high, split(b).high, split(c).high));
    else if constexpr (sizeof a < 16) return split(fma(join(a, a), join(b, b), join(c, c))).low;
    else if constexpr (sizeof a == 16 && single) return V(__builtin_ia32_vfmaddps(a.v, b.v, c.v));
    else if constexpr (sizeof a == 16) return V(__builtin_ia32_vfmaddpd(a.v, b.v, c.v));
    else if constexpr (sizeof a == 32 && single) return V(__builtin_ia32_vfmaddps256(a.v, b.v, c.v));
    else if constexpr (sizeof a == 32) return V(__builtin_ia32_vfmaddpd256(a.v, b.v, c.v));
#ifdef SD_AVX512
    else if constexpr (single) return V(__builtin_ia32_vfmaddps512_mask(a.v, b.v, c.v, -1, 4));
    else return V(__builtin_ia32_vfmaddpd512_mask(a.v, b.v, c.v, -1, 4));
#endif
#elif defined(__x86_64__)
    return a * b + c;
#else
    return collect<N>([&](int lane) SD_LAMBDA { return fma(a[lane], b[lane], c[lane]); });
#endif
}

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
