// Scalar types and operations with NumPy's names and semantics, for the host and for CUDA (C++17).
// These operations round exactly; elementary.h has those that approximate.
// No standard header is included: they would triple the time that a small program takes to compile.
#ifndef SDFLOW_SCALAR_H
#define SDFLOW_SCALAR_H

#if defined(__CUDACC_RTC__)
#define SD_INLINE __device__ __forceinline__
#elif defined(__CUDACC__)
#define SD_INLINE __host__ __device__ __forceinline__
#else
#define SD_INLINE inline __attribute__((always_inline))
#endif

#ifdef __CUDACC__
#define SD_LIBM(name) ::name
#define SD_UNROLL _Pragma("unroll")
#else
#define SD_LIBM(name) __builtin_##name
#define SD_UNROLL _Pragma("GCC unroll 64")
#endif

#define SD_LIKELY(condition) __builtin_expect(condition, 1)
#define SD_UNLIKELY(condition) __builtin_expect(condition, 0)

// The same types as <stdint.h> declares, so that both may be seen.
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
#ifdef __INT64_TYPE__
typedef __INT64_TYPE__ int64_t;
typedef __UINT64_TYPE__ uint64_t;
#else
typedef long long int64_t;
typedef unsigned long long uint64_t;
#endif

namespace sd {

// ---- Types ----

template <int MantissaBits> struct narrow { uint16_t bits; };
using float16 = narrow<10>;
using bfloat16 = narrow<7>;

template <class T> struct complex_of { T re, im; };
using complex64 = complex_of<float>;
using complex128 = complex_of<double>;

template <class... Fields> struct tuple;
#define SD_TUPLE(parameters, arguments, ...) \
    template <SD_SPREAD parameters> struct tuple<SD_SPREAD arguments> { __VA_ARGS__; };
#define SD_SPREAD(...) __VA_ARGS__
SD_TUPLE((class A), (A), A f0)
SD_TUPLE((class A, class B), (A, B), A f0; B f1)
SD_TUPLE((class A, class B, class C), (A, B, C), A f0; B f1; C f2)
SD_TUPLE((class A, class B, class C, class D), (A, B, C, D), A f0; B f1; C f2; D f3)
SD_TUPLE((class A, class B, class C, class D, class E), (A, B, C, D, E), A f0; B f1; C f2; D f3; E f4)
SD_TUPLE((class A, class B, class C, class D, class E, class F), (A, B, C, D, E, F),
         A f0; B f1; C f2; D f3; E f4; F f5)
SD_TUPLE((class A, class B, class C, class D, class E, class F, class G), (A, B, C, D, E, F, G),
         A f0; B f1; C f2; D f3; E f4; F f5; G f6)
SD_TUPLE((class A, class B, class C, class D, class E, class F, class G, class H), (A, B, C, D, E, F, G, H),
         A f0; B f1; C f2; D f3; E f4; F f5; G f6; H f7)

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <class T> constexpr bool is_float = same<T, float> || same<T, double>;
template <class T> constexpr bool is_narrow = same<T, float16> || same<T, bfloat16>;
template <class T> constexpr bool is_complex = same<T, complex64> || same<T, complex128>;
template <class T>
constexpr bool is_signed = same<T, int8_t> || same<T, int16_t> || same<T, int32_t> || same<T, int64_t>;
template <class T>
constexpr bool is_unsigned = same<T, uint8_t> || same<T, uint16_t> || same<T, uint32_t> || same<T, uint64_t>;
template <class T> constexpr bool is_integer = is_signed<T> || is_unsigned<T> || same<T, bool>;

template <bool Condition, class A, class B> struct choice { using type = A; };
template <class A, class B> struct choice<false, A, B> { using type = B; };
template <bool Condition, class A, class B> using choose = typename choice<Condition, A, B>::type;
template <int B> using int_of = choose<B == 1, int8_t, choose<B == 2, int16_t, choose<B == 4, int32_t, int64_t>>>;
template <int B> using uint_of = choose<B == 1, uint8_t, choose<B == 2, uint16_t, choose<B == 4, uint32_t, uint64_t>>>;
template <class T> using given = typename choice<true, T, T>::type;  // A parameter that is converted, not deduced.
template <class T> constexpr int mantissa_bits = sizeof(T) == 4 ? 23 : 52;
template <bool Condition> struct requirement {};
template <> struct requirement<true> { using met = int; };
#define SD_WHERE(...) typename requirement<(__VA_ARGS__)>::met = 0
#define SD_INTEGER template <class T, SD_WHERE(is_integer<T>)> SD_INLINE
#define SD_FLOAT template <class T, SD_WHERE(is_float<T>)> SD_INLINE
#define SD_BUILTIN template <class T, SD_WHERE(is_integer<T> || is_float<T>)> SD_INLINE
#define SD_NARROW template <int M> SD_INLINE

// The unsigned type in which arithmetic on T wraps round instead of being undefined.
template <class T> using wrapping = choose<sizeof(T) <= 4, uint32_t, uint64_t>;

template <class To, class From> SD_INLINE To bit_cast(From from) {
    static_assert(sizeof(To) == sizeof(From), "bit_cast keeps the size");
    To to;
    SD_LIBM(memcpy)(&to, &from, sizeof to);
    return to;
}

template <class T> SD_INLINE T infinity() { return T(bit_cast<float>(0x7f800000u)); }
template <class T> SD_INLINE T nan() { return T(bit_cast<float>(0x7fc00000u)); }

// ---- Index arithmetic, as in Python. Callers rule out a zero divisor. ----

template <class A, class B> SD_INLINE auto floordiv(A a, B b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }
template <class A, class B> SD_INLINE auto mod(A a, B b) { return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0); }
template <class A, class B> SD_INLINE auto min(A a, B b) { return a < b ? +a : +b; }
template <class A, class B> SD_INLINE auto max(A a, B b) { return a < b ? +b : +a; }

// Makes a negative index count from the end. False if the index is out of bounds, and it is then unchanged.
template <class Index, class Limit> SD_INLINE bool wrap(Index& index, Limit limit) {
    if (SD_LIKELY(uint64_t(index) < uint64_t(max(limit, 0)))) return true;
    if (index >= 0 || index < -limit) return false;
    index += limit;
    return true;
}

// The last of the segments `first` to `stop` that starts at or before a position; `first` if none does.
template <class Offset>
SD_INLINE int64_t search(const Offset* offsets, int64_t stride, int64_t first, int64_t stop, int64_t position) {
    for (int64_t count = stop - first; count > 1; count -= count / 2)
        if (int64_t(offsets[(first + count / 2) * stride]) <= position) first += count / 2;
    return first;
}

// Moves `segment` to the one that holds a position, trying the next one before a search. False if none holds it.
template <class Offset>
SD_INLINE bool seek(int64_t& segment, const Offset* offsets, int64_t stride, int64_t first, int64_t stop, int64_t position) {
    for (int tries = 0; tries < 2 && segment < stop; ++tries, ++segment)
        if (position < int64_t(offsets[(segment + 1) * stride]) && position >= int64_t(offsets[segment * stride])) return true;
    segment = search(offsets, stride, first, stop, position);
    return first < stop && int64_t(offsets[segment * stride]) <= position && position < int64_t(offsets[(segment + 1) * stride]);
}

template <class T> SD_INLINE void swap(T& a, T& b) {
    T old = a;
    a = b;
    b = old;
}

// ---- Conversions ----

SD_INLINE float widen(bfloat16 a) { return bit_cast<float>(uint32_t(a.bits) << 16); }

SD_INLINE float widen(float16 a) {
#if defined(__CUDA_ARCH__) && defined(__CUDACC__)
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(a.bits));
    return wide;
#elif defined(__F16C__) && !defined(__CUDACC__)
    typedef short halves __attribute__((vector_size(16)));
    float wide __attribute__((vector_size(16)));
    asm("vcvtph2ps %1, %0" : "=x"(wide) : "x"(halves{short(a.bits)}));  // recent clang has no builtin for it
    return wide[0];
#elif defined(__aarch64__) && !defined(__CUDACC__)
    return bit_cast<__fp16>(a);
#else
    uint32_t sign = uint32_t(a.bits & 0x8000) << 16, shifted = uint32_t(a.bits & 0x7fff) << 13;
    if (shifted >= 0x0f800000u) return bit_cast<float>(sign | shifted | 0x7f800000u);
    return bit_cast<float>(sign | bit_cast<uint32_t>(bit_cast<float>(shifted) * 0x1p112f));
#endif
}

SD_INLINE bfloat16 to_bfloat16(float a) {
#if defined(__CUDA_ARCH__) && defined(__CUDACC__) && __CUDA_ARCH__ >= 800
    uint16_t bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(a));
    return {bits};
#else
    uint32_t bits = bit_cast<uint32_t>(a);
    return {uint16_t((a != a ? bits | 0x400000u : bits + 0x7fffu + (bits >> 16 & 1)) >> 16)};
#endif
}

SD_INLINE float16 to_float16(float a) {
#if defined(__CUDA_ARCH__) && defined(__CUDACC__)
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(a));
    return {bits};
#elif defined(__F16C__) && !defined(__CUDACC__)
    typedef float floats __attribute__((vector_size(16)));
    return {uint16_t(__builtin_ia32_vcvtps2ph(floats{a}, 0)[0])};
#elif defined(__aarch64__) && !defined(__CUDACC__)
    return bit_cast<float16>(__fp16(a));
#else
    uint32_t sign = bit_cast<uint32_t>(a) >> 16 & 0x8000, size = bit_cast<uint32_t>(a) & 0x7fffffffu;
    if (size >= 0x47800000u) return {uint16_t(sign | (size > 0x7f800000u ? 0x7e00 : 0x7c00))};
    // Adding one half leaves a subnormal's bits at the low end, rounded by the hardware.
    if (size < 0x38800000u) return {uint16_t(sign | bit_cast<uint32_t>(bit_cast<float>(size) + 0.5f))};
    return {uint16_t(sign | (size - 0x38000000u + 0xfff + (size >> 13 & 1)) >> 13)};
#endif
}

// Rounding to an odd float first keeps the second rounding from seeing a false tie.
SD_INLINE float16 to_float16(double a) {
    float near = float(a);
    uint32_t bits = bit_cast<uint32_t>(near);
    if (near != a && a == a) bits = (bits - (a < 0 ? near < a : near > a)) | 1;
    return to_float16(bit_cast<float>(bits));
}

template <class To, class From> SD_INLINE To cast(From a) {
    if constexpr (same<To, From>) return a;
    else if constexpr (is_narrow<From>) return cast<To>(widen(a));
    else if constexpr (is_complex<From> && is_complex<To>) return {decltype(To::re)(a.re), decltype(To::re)(a.im)};
    else if constexpr (is_complex<From> && same<To, bool>) return a.re != 0 || a.im != 0;
    else if constexpr (is_complex<From>) return cast<To>(a.re);
    else if constexpr (is_complex<To>) return {decltype(To::re)(a), 0};
    else if constexpr (same<To, float16>) return to_float16(choose<same<From, double>, double, float>(a));
    else if constexpr (same<To, bfloat16>) return to_bfloat16(float(a));
    // Negative values wrap round in small and unsigned integers, where a GPU would saturate.
    else if constexpr (is_float<From> && same<To, uint64_t>) return a < 0 ? To(int64_t(a)) : To(a);
    else if constexpr (is_float<From> && same<To, uint32_t>) return To(int64_t(a));
    else if constexpr (is_float<From> && sizeof(To) < 4 && !same<To, bool>) return To(int32_t(a));
    else return To(a);
}

// ---- Every built-in type ----

template <class T> SD_INLINE T where(bool condition, T a, T b) { return condition ? a : b; }

#define SD_COMPARISONS(define) \
    define(equal, ==) define(not_equal, !=) define(less, <) define(less_equal, <=) \
    define(greater, >) define(greater_equal, >=)
#define SD_COMPARE(name, op) SD_BUILTIN bool name(T a, T b) { return a op b; }
SD_COMPARISONS(SD_COMPARE)

SD_BUILTIN bool isnan(T a) { return a != a; }
SD_BUILTIN T conjugate(T a) { return a; }
SD_BUILTIN T real(T a) { return a; }
SD_BUILTIN T imag(T) { return 0; }
SD_BUILTIN T minimum(T a, T b) { return a < b || a != a ? a : b; }
SD_BUILTIN T maximum(T a, T b) { return a > b || a != a ? a : b; }
SD_BUILTIN T fmin(T a, T b) { return a < b || b != b ? a : b; }
SD_BUILTIN T fmax(T a, T b) { return a > b || b != b ? a : b; }
SD_BUILTIN T sign(T a) { return a != a ? a : T((a > T(0)) - (a < T(0))); }

#if defined(__CUDA_ARCH__) && defined(__CUDACC__) && __CUDA_ARCH__ >= 800
SD_INLINE float minimum(float a, float b) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
SD_INLINE float maximum(float a, float b) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
#endif

template <class T> SD_INLINE auto logical_not(T a) { return !cast<bool>(a); }
template <class T> SD_INLINE auto logical_and(T a, T b) { return cast<bool>(a) && cast<bool>(b); }
template <class T> SD_INLINE auto logical_or(T a, T b) { return cast<bool>(a) || cast<bool>(b); }
template <class T> SD_INLINE auto logical_xor(T a, T b) { return cast<bool>(a) != cast<bool>(b); }

// ---- Integers ----

SD_INTEGER T add(T a, T b) { return T(wrapping<T>(a) + wrapping<T>(b)); }
SD_INTEGER T subtract(T a, T b) { return T(wrapping<T>(a) - wrapping<T>(b)); }
SD_INTEGER T multiply(T a, T b) { return T(wrapping<T>(a) * wrapping<T>(b)); }
SD_INTEGER T negative(T a) { return T(wrapping<T>(0) - wrapping<T>(a)); }
SD_INTEGER bool signbit(T a) { if constexpr (is_signed<T>) return a < 0; else return false; }
SD_INTEGER T absolute(T a) { return signbit(a) ? negative(a) : a; }
SD_INTEGER T bitwise_and(T a, T b) { return T(a & b); }
SD_INTEGER T bitwise_or(T a, T b) { return T(a | b); }
SD_INTEGER T bitwise_xor(T a, T b) { return T(a ^ b); }
SD_INTEGER T invert(T a) { if constexpr (same<T, bool>) return !a; else return T(~a); }
SD_INTEGER T left_shift(T a, T b) { return uint64_t(b) < 8 * sizeof(T) ? T(wrapping<T>(a) << b) : T(0); }
SD_INTEGER T right_shift(T a, T b) { return uint64_t(b) < 8 * sizeof(T) ? T(a >> b) : T(signbit(a) ? -1 : 0); }
SD_INTEGER T floor(T a) { return a; }
SD_INTEGER T ceil(T a) { return a; }
SD_INTEGER T trunc(T a) { return a; }
SD_INTEGER bool isinf(T) { return false; }
SD_INTEGER bool isfinite(T) { return true; }

// The hardware traps on a zero divisor, and on the lowest integer over minus one.
SD_INTEGER bool is_minus_one(T a) { return is_signed<T> && a == T(-1); }
SD_INTEGER T fmod(T a, T b) { return b == 0 || is_minus_one(b) ? T(0) : T(a % b); }

SD_INTEGER T floor_divide(T a, T b) {
    if (b == 0) return 0;
    if (is_minus_one(b)) return negative(a);
    return T(a / b - (a % b != 0 && signbit(a) != signbit(b)));
}

SD_INTEGER T remainder(T a, T b) {
    T rest = fmod(a, b);
    return rest != 0 && signbit(rest) != signbit(b) ? T(rest + b) : rest;
}

SD_INTEGER T power(T base, T exponent) {
    if (signbit(exponent) && base != 1 && !is_minus_one(base)) return 0;
    T result = 1;
    for (wrapping<T> rest = exponent; rest; rest >>= 1, base = multiply(base, base))
        if (rest & 1) result = multiply(result, base);
    return result;
}

SD_INTEGER wrapping<T> magnitude(T a) { return signbit(a) ? wrapping<T>(0) - wrapping<T>(a) : wrapping<T>(a); }

SD_INTEGER wrapping<T> common_divisor(T a, T b) {
    wrapping<T> larger = magnitude(a), smaller = magnitude(b);
    while (smaller) {
        wrapping<T> rest = larger % smaller;
        larger = smaller, smaller = rest;
    }
    return larger;
}

SD_INTEGER T gcd(T a, T b) { return T(common_divisor(a, b)); }
SD_INTEGER T lcm(T a, T b) { return a == 0 ? T(0) : T(magnitude(a) / common_divisor(a, b) * magnitude(b)); }

SD_INTEGER uint8_t bitwise_count(T a) {
#if defined(__CUDA_ARCH__) && defined(__CUDACC__)
    return __popcll(magnitude(a));
#else
    return __builtin_popcountll(magnitude(a));
#endif
}

// ---- float and double ----

#define SD_ARITHMETIC(define) define(add, +) define(subtract, -) define(multiply, *) define(divide, /)
#define SD_OPERATOR(name, op) SD_FLOAT T name(T a, T b) { return a op b; }
SD_ARITHMETIC(SD_OPERATOR)
SD_FLOAT T negative(T a) { return -a; }

#define SD_UNARY_LIBM(define) \
    define(absolute, fabs) define(sqrt, sqrt) define(floor, floor) define(ceil, ceil) define(trunc, trunc) define(rint, rint)
#define SD_BINARY_LIBM(define) define(fmod, fmod) define(copysign, copysign)

#define SD_UNARY(name, c) \
    SD_INLINE float name(float a) { return SD_LIBM(c##f)(a); } \
    SD_INLINE double name(double a) { return SD_LIBM(c)(a); }
#define SD_BINARY(name, c) \
    SD_INLINE float name(float a, float b) { return SD_LIBM(c##f)(a, b); } \
    SD_INLINE double name(double a, double b) { return SD_LIBM(c)(a, b); }
SD_UNARY_LIBM(SD_UNARY)
SD_BINARY_LIBM(SD_BINARY)
SD_BINARY(nextafter, nextafter)

// a * b + c with one rounding. A processor without the instruction would take a hundred times as long, and rounds twice.
#if defined(__CUDA_ARCH__) || defined(__FMA__) || defined(__ARM_FEATURE_FMA) || defined(__FP_FAST_FMA)
SD_INLINE float fma(float a, float b, float c) { return SD_LIBM(fmaf)(a, b, c); }
SD_INLINE double fma(double a, double b, double c) { return SD_LIBM(fma)(a, b, c); }
#else
SD_FLOAT T fma(T a, T b, T c) { return a * b + c; }
#endif

SD_FLOAT bool signbit(T a) { return bit_cast<int_of<sizeof(T)>>(a) < 0; }
SD_FLOAT bool isinf(T a) { return absolute(a) == infinity<T>(); }
SD_FLOAT bool isfinite(T a) { return absolute(a) < infinity<T>(); }
SD_FLOAT T heaviside(T a, T at_zero) { return a != a ? a : a == 0 ? at_zero : T(a > 0); }
SD_FLOAT T spacing(T a) { return isinf(a) ? nan<T>() : nextafter(a, a < 0 ? -infinity<T>() : infinity<T>()) - a; }

template <class Exponent> SD_INLINE int clamped_exponent(Exponent e) { return int(max(min(int64_t(e), 9999), -9999)); }
template <class Exponent> SD_INLINE float ldexp(float a, Exponent e) { return SD_LIBM(ldexpf)(a, clamped_exponent(e)); }
template <class Exponent> SD_INLINE double ldexp(double a, Exponent e) { return SD_LIBM(ldexp)(a, clamped_exponent(e)); }

// x to the power Halves / 2, for a scalar or a vector of T.
template <int Halves, class T, class Value> SD_INLINE Value small_power(Value x) {
    constexpr int size = Halves < 0 ? -Halves : Halves;
    Value result(T(1));
    if constexpr (size % 2) {
        x = where(x == -infinity<T>(), Value(infinity<T>()), x + T(0));  // As pow has it for -inf and -0.
        result = sqrt(x);
    }
    for (int power = 0; power < size / 2; ++power) result = result * x;
    return Halves < 0 ? T(1) / result : result;
}

SD_FLOAT T remainder(T a, T b) {
    T rest = fmod(a, b);
    if (rest == 0) return copysign(T(0), b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

SD_FLOAT T floor_divide(T a, T b) {
    if (b == 0) return a / b;
    T rest = fmod(a, b);
    T quotient = (a - rest) / b - T(rest != 0 && (rest < 0) != (b < 0));
    if (quotient == 0) return copysign(T(0), a / b);
    T whole = floor(quotient);  // The division above can fall just short of a whole number.
    return quotient - whole > T(0.5) ? whole + 1 : whole;
}

// ---- float16 and bfloat16: each operation runs in float and rounds once ----

#define SD_NARROW_UNARY(name, ...) SD_NARROW narrow<M> name(narrow<M> a) { return cast<narrow<M>>(name(widen(a))); }
#define SD_NARROW_BINARY(name, ...) \
    SD_NARROW narrow<M> name(narrow<M> a, narrow<M> b) { return cast<narrow<M>>(name(widen(a), widen(b))); }
#define SD_NARROW_TEST(name, ...) SD_NARROW bool name(narrow<M> a) { return name(widen(a)); }
#define SD_NARROW_COMPARE(name, op) SD_NARROW bool name(narrow<M> a, narrow<M> b) { return widen(a) op widen(b); }
#define SD_OTHER_UNARY(define) define(negative, ) define(sign, ) define(conjugate, ) define(real, ) define(imag, )
#define SD_OTHER_BINARY(define) \
    define(minimum, ) define(maximum, ) define(fmin, ) define(fmax, ) define(remainder, ) define(floor_divide, ) \
    define(heaviside, )
#define SD_TESTS(define) define(isnan, ) define(isinf, ) define(isfinite, ) define(signbit, )
SD_UNARY_LIBM(SD_NARROW_UNARY)
SD_OTHER_UNARY(SD_NARROW_UNARY)
SD_ARITHMETIC(SD_NARROW_BINARY)
SD_BINARY_LIBM(SD_NARROW_BINARY)
SD_OTHER_BINARY(SD_NARROW_BINARY)
SD_TESTS(SD_NARROW_TEST)
SD_COMPARISONS(SD_NARROW_COMPARE)

SD_NARROW narrow<M> fma(narrow<M> a, narrow<M> b, narrow<M> c) { return cast<narrow<M>>(fma(widen(a), widen(b), widen(c))); }

template <int M, class Exponent> SD_INLINE narrow<M> ldexp(narrow<M> a, Exponent e) {
    return cast<narrow<M>>(ldexp(widen(a), e));
}

SD_NARROW narrow<M> nextafter(narrow<M> a, narrow<M> toward) {
    float from = widen(a), to = widen(toward);
    if (from != from || to != to) return cast<narrow<M>>(from + to);
    if (from == to) return a;
    if (from == 0) return {uint16_t((toward.bits & 0x8000) | 1)};
    return {uint16_t((from < to) == (from > 0) ? a.bits + 1 : a.bits - 1)};
}

// Unlike the wider types, NumPy's float16 measures the step toward positive infinity.
SD_NARROW narrow<M> spacing(narrow<M> a) {
    if (isinf(a)) return cast<narrow<M>>(nan<float>());
    float toward = M == 7 && widen(a) < 0 ? -infinity<float>() : infinity<float>();
    return subtract(nextafter(a, cast<narrow<M>>(toward)), a);
}

}  // namespace sd

#endif
