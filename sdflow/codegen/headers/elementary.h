// The functions that are approximated. Most are written once for a float, a double and a vector of either, in steps that
// round exactly, so that a lane and a scalar get the same bits. They are within 4 ULP, with or without fused multiply-add.
// Each polynomial interpolates the function named above it at Chebyshev nodes. Rare arguments go to the C library.
#ifndef SDFLOW_ELEMENTARY_H
#define SDFLOW_ELEMENTARY_H
#include "scalar.h"

namespace sd {

// ---- The C library ----

#define SD_UNARY_OWN(define) \
    define(exp, exp) define(exp2, exp2) define(expm1, expm1) define(log, log) define(log2, log2) define(log10, log10) \
    define(log1p, log1p) define(sin, sin) define(cos, cos) define(tan, tan) define(arcsin, asin) define(arccos, acos) \
    define(arctan, atan) define(sinh, sinh) define(cosh, cosh) define(tanh, tanh) define(erf, erf)
#define SD_BINARY_OWN(define) define(power, pow) define(arctan2, atan2) define(hypot, hypot)
#define SD_UNARY_BORROWED(define) \
    define(cbrt, cbrt) define(arcsinh, asinh) define(arccosh, acosh) define(arctanh, atanh) define(erfc, erfc) \
    define(gamma, tgamma) define(lgamma, lgamma)

// Given a constant, the compiler would evaluate a library function itself, and may round it otherwise.
SD_FLOAT T opaque(T a) {
#ifndef __CUDA_ARCH__
    asm("" : "+g"(a));
#endif
    return a;
}

#define SD_UNARY_CALL(name, c) \
    SD_INLINE float name(float a) { return SD_LIBM(c##f)(opaque(a)); } \
    SD_INLINE double name(double a) { return SD_LIBM(c)(opaque(a)); }
#define SD_BINARY_CALL(name, c) \
    SD_INLINE float name(float a, float b) { return SD_LIBM(c##f)(opaque(a), b); } \
    SD_INLINE double name(double a, double b) { return SD_LIBM(c)(opaque(a), b); }
SD_UNARY_BORROWED(SD_UNARY_CALL)

namespace libm {
SD_UNARY_OWN(SD_UNARY_CALL)
SD_BINARY_OWN(SD_BINARY_CALL)
}

// CUDA's functions use the GPU's special units, and are faster there. These overloads hide the templates below.
#if defined(__CUDA_ARCH__) && defined(__CUDACC__) && !defined(SD_MATH_AS_ON_HOST)
SD_UNARY_OWN(SD_UNARY_CALL)
SD_BINARY_OWN(SD_BINARY_CALL)
__device__ __forceinline__ float rough_exp2(float a) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(a));
    return a;
}
#endif

// ---- Tools. V is a T or a vector of T. ----

template <class V> struct element_of : requirement<is_float<V>> { using type = V; };
template <template <class, int> class Vector, class T, int N> struct element_of<Vector<T, N>> : element_of<T> {};
#define SD_FUNCTION template <class V, typename element_of<V>::met = 0, class T = typename element_of<V>::type> SD_INLINE V

// What vector.h has for vectors.
template <class To, class T, SD_WHERE(is_float<T> || is_integer<T>)> SD_INLINE To reinterpret(T a) { return bit_cast<To>(a); }
SD_BUILTIN int_of<sizeof(T)> bits(T a) { return reinterpret<int_of<sizeof(T)>>(a); }
SD_FLOAT T smaller(T a, T b) { return a < b ? a : b; }
SD_FLOAT T larger(T a, T b) { return a > b ? a : b; }

// The result, or `exact` of x and y where they are rare.
template <class T, class Exact> SD_INLINE T unless(bool rare, T result, Exact exact, T x, T y) {
    return SD_UNLIKELY(rare) ? exact(x, y) : result;
}
#define SD_EXCEPT(rare, result, call, x, y) unless(rare, result, [](T a, [[maybe_unused]] T b) { return libm::call; }, x, y)

template <class T> SD_INLINE constexpr T by_type(double for_float, double for_double) { return T(sizeof(T) == 4 ? for_float : for_double); }
template <class T> constexpr int exponent_bias = sizeof(T) == 4 ? 127 : 1023;

// Constants in two parts. The first has half the bits, so that its product with another such number is exact.
template <class T> struct parts { T high, low; };
template <class T> SD_INLINE constexpr parts<T> ln_2() { return {by_type<T>(0x1.62ep-1, 0x1.62e43p-1), by_type<T>(3.1946184945309415e-5, -1.904654299957768e-9)}; }
template <class T> SD_INLINE constexpr parts<T> log2_e() { return {by_type<T>(0x1.716p0, 0x1.7154768p0), by_type<T>(-1.7605286103659264e-4, -1.0542692476429138e-8)}; }
template <class T> SD_INLINE constexpr parts<T> log10_e() { return {by_type<T>(0x1.bccp-2, 0x1.bcb7b18p-2), by_type<T>(-3.168997174817235e-5, -2.6524694553078553e-9)}; }
template <class T> SD_INLINE constexpr parts<T> log10_2() { return {by_type<T>(0x1.344p-2, 0x1.344135p-2), by_type<T>(4.605038981195214e-6, 5.801722962879576e-10)}; }
template <class T> SD_INLINE constexpr T whole(parts<T> constant) { return constant.high + constant.low; }
constexpr double pi = 3.14159265358979323846;

// Coefficients go from the constant term up. A long polynomial runs as two chains, which halves the wait for its result.
template <class V, int Terms, class T = typename element_of<V>::type> SD_INLINE V polynomial(V x, const double (&terms)[Terms]) {
    constexpr int chains = Terms > 8 ? 2 : 1;
    V sums[chains], step = chains == 2 ? x * x : x;
    SD_UNROLL for (int power = Terms - 1; power >= 0; --power)
        sums[power % chains] = power + chains >= Terms ? V(T(terms[power])) : fma(sums[power % chains], step, V(T(terms[power])));
    return chains == 2 ? fma(sums[chains - 1], x, sums[0]) : sums[0];
}

template <class V, int Few, int Many> SD_INLINE V polynomial(V x, const double (&for_float)[Few], const double (&for_double)[Many]) {
    if constexpr (same<typename element_of<V>::type, float>) return polynomial(x, for_float);
    else return polynomial(x, for_double);
}

// a * factor + c, for a factor that is the same in all lanes.
SD_FUNCTION scale_add(V a, given<typename element_of<V>::type> factor, given<V> c) { return fma(a, V(factor), c); }

// A number cut to its leading bits.
SD_FUNCTION leading(V x, int kept = (mantissa_bits<T> + 1) / 2) {
    return reinterpret<T>(bits(x) & -(int_of<sizeof(T)>(1) << (mantissa_bits<T> + 1 - kept)));
}

// These two leave NaN as it is.
SD_FUNCTION no_more_than(V x, typename element_of<V>::type limit) { return smaller(V(limit), x); }
SD_FUNCTION no_less_than(V x, typename element_of<V>::type limit) { return larger(V(limit), x); }

// The integer nearest to x * factor, which must be of modest size. Adding 1.5 * 2^mantissa_bits leaves it in the low
// bits, where `biased` has it with the exponent bias of two factors.
template <class V> struct nearest {
    using T = typename element_of<V>::type;
    static constexpr T shifter = T((int64_t(3) << (mantissa_bits<T> - 1)) + 2 * exponent_bias<T>);
    decltype(bits(V())) biased, integer;
    V real;

    SD_INLINE nearest(V x, T factor)
        : biased(bits(scale_add(x, factor, shifter))), integer(biased - bits(V(shifter))), real(reinterpret<T>(biased) - shifter) {}

    // x - real * ln(2), for the x that the number was found from.
    SD_INLINE V remainder_of(V x) const { return scale_add(real, -ln_2<T>().low, scale_add(real, -ln_2<T>().high, x)); }
};

// (1 + x) * 2^n, in two steps so that it overflows and underflows properly.
SD_FUNCTION scale_in_halves(V x, nearest<V> n) {
    auto half = bits(reinterpret<uint_of<sizeof(T)>>(n.biased) >> 1) << mantissa_bits<T>;
    return fma(x, reinterpret<T>(half), reinterpret<T>(half)) * reinterpret<T>((n.biased << mantissa_bits<T>) - half);
}

SD_FLOAT T scale_one_plus(T x, nearest<T> n) { return scale_in_halves(x, n); }

// ---- Exponentials ----

// (exp(r) - 1 - r) / r^2, for |r| <= ln(2) / 2.
SD_FUNCTION exp_rest(V r) {
    return polynomial(r, {0.5, 0.16666576, 0.041666556, 0.008363195, 0.0013926204},
        {0.5, 0.1666666666666667, 0.04166666666666667, 0.00833333333332612, 0.0013888888888883737,
         0.00019841269874873975, 2.480158732558584e-05, 2.755725533255441e-06, 2.7557273594799413e-07,
         2.510524515390137e-08, 2.0914707069612355e-09});
}

SD_FUNCTION small_expm1(V r) { return fma(r * r, exp_rest(r), r); }

SD_FUNCTION exp(V x) {
    x = no_more_than(no_less_than(x, by_type<T>(-104, -746)), by_type<T>(89, 710));
    nearest<V> n(x, whole(log2_e<T>()));
    return scale_one_plus(small_expm1(n.remainder_of(x)), n);
}

SD_FUNCTION exp2(V x) {
    x = no_more_than(no_less_than(x, by_type<T>(-151, -1076)), by_type<T>(129, 1025));
    nearest<V> n(x, 1);
    return scale_one_plus(small_expm1((x - n.real) * whole(ln_2<T>())), n);
}

SD_FUNCTION rough_exp2(V x) { return where(x < -126, V(T(0)), exp2(x)); }

SD_FUNCTION expm1(V x) {
    x = no_more_than(no_less_than(x, -40), by_type<T>(89, 710));
    nearest<V> n(x, whole(log2_e<T>()));
    V small = small_expm1(n.remainder_of(x)), half = reinterpret<T>((n.integer + (exponent_bias<T> - 1)) << mantissa_bits<T>);
    return copysign(where(n.real == 0, small, 2 * fma(half, small, half - T(0.5))), x);
}

SD_FUNCTION tanh(V x) {
    V e = expm1(2 * no_more_than(absolute(x), 20));
    return copysign(e / (e + 2), x);
}

SD_FUNCTION sinh(V x) {
    V e = expm1(absolute(x)), result = copysign(T(0.5) * (e + e / (e + 1)), x);
    return SD_EXCEPT(isinf(e), result, sinh(a), x, x);
}

SD_FUNCTION cosh(V x) {
    V e = exp(absolute(x)), result = scale_add(e, 0.5, T(0.5) / e);
    return SD_EXCEPT(isinf(e), result, cosh(a), x, x);
}

// Below 1, from erf(x) / x - 1 in x^2. Above, from erfc(x) * exp(x^2) in (x - 3) / (x + 3).
SD_FUNCTION erf(V x) {
    V a = no_more_than(absolute(x), by_type<T>(4, 6));
    V near = polynomial(a * a,
        {0.12837917, -0.37612626, 0.11283594, -0.026854211, 0.0051890872, -0.00080168643, 7.875875e-05},
        {0.1283791670955126, -0.3761263890318375, 0.11283791670954879, -0.026866170645076792, 0.0052239776248180145,
         -0.000854832698083379, 0.0001205533111164271, -1.4925595266831182e-05, 1.6461000484121361e-06,
         -1.6350312701054618e-07, 1.4659775274046955e-08, -1.1372848856789924e-09, 5.957176147746114e-11});
    V far = polynomial((a - 3) / (a + 3),
        {0.17900114, -0.32623369, 0.24560599, -0.15009834, 0.07160351, -0.025079638, 0.0027427492},
        {0.17900115118138996, -0.3262335600430372, 0.24560380171233487, -0.15011593650077898, 0.07166583719747308,
         -0.024392499318915004, 0.004269136356961225, 0.0007077464666941425, -0.0005970624964924544,
         4.525434558991009e-05, 6.406279226046039e-05, -1.2845780030775907e-05, -8.00978093907608e-06,
         2.0135111426447427e-06, 1.275581894962448e-06, 3.381355142042937e-09});
    return copysign(where(a < 1, fma(a, near, a), fma(-far, exp(-a * a), V(T(1)))), x);
}

// ---- Logarithms and powers ----

// A positive number as 2^exponent * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
template <class V> struct factored {
    using T = typename element_of<V>::type;
    V exponent, f;

    SD_INLINE factored(V x) {
        constexpr T shifter = nearest<V>::shifter;
        auto subnormal = x < by_type<T>(0x1p-126, 0x1p-1022);
        auto all = bits(where(subnormal, x * T(0x1p60), x));
        auto power = (all - bits(V(T(0.70710678118654752440)))) >> mantissa_bits<T>;
        exponent = reinterpret<T>(power + bits(V(shifter))) - where(subnormal, V(shifter + 60), V(shifter));
        f = reinterpret<T>(all - (power << mantissa_bits<T>)) - 1;
    }

    // log(1 + f) - f + f^2 / 2 + small. With s = f / (2 + f), from (2 artanh(s) / s - 2) / s^2 in s^2.
    SD_INLINE V cubic_rest_plus(V small) const {
        V s = f / (2 + f), z = s * s;
        V series = polynomial(z, {0.66666687, 0.39988777, 0.29580045},
            {0.666666666666667, 0.3999999999989945, 0.28571428626001427, 0.22222211130560723, 0.18182889433757676,
             0.15331711346668644, 0.14616576421689886});
        return fma(s, fma(z, series, T(0.5) * f * f), small);
    }
};

SD_FUNCTION with_log_limits(V x, V result) {
    return where((x > 0) & (x < infinity<T>()), result, where(x == 0, V(-infinity<T>()), where(x < 0, V(nan<T>()), x)));
}

SD_FUNCTION log(V x) {
    factored<V> p = x;
    V rest = fma(T(-0.5) * p.f, p.f, p.cubic_rest_plus(p.exponent * ln_2<T>().low));
    return with_log_limits(x, scale_add(p.exponent, ln_2<T>().high, p.f + rest));
}

// Extra precision makes the result exact at whole powers of the base, where people take its floor.
SD_FUNCTION log_in_base(V x, parts<typename element_of<V>::type> of_e, parts<typename element_of<V>::type> of_2) {
    factored<V> p = x;
    V half_square = T(0.5) * p.f * p.f, high = leading(p.f - half_square);
    V low = p.cubic_rest_plus(p.f - high - half_square);
    V major = p.exponent * of_2.high, minor = high * of_e.high, sum = major + minor;
    V rest = scale_add(low, of_e.high, scale_add(low + high, of_e.low, p.exponent * of_2.low)) + (major - sum + minor);
    return with_log_limits(x, sum + rest);
}

SD_FUNCTION log2(V x) { return log_in_base(x, log2_e<T>(), {1, 0}); }
SD_FUNCTION log10(V x) { return log_in_base(x, log10_e<T>(), log10_2<T>()); }

SD_FUNCTION log1p(V x) {
    V sum = 1 + x, lost = where((sum > 0) & (sum < T(0x1p60)), (x - (sum - 1)) / sum, V(T(0)));
    return where(sum == 1, x, log(sum) + lost);
}

// x^y for finite x > 0, in double precision. The logarithm is carried in two parts, since exp magnifies its error up to
// 700 times. A result that a double can hold, such as 10^22, is exact.
SD_FUNCTION power_of_doubles(V x, V y) {
    constexpr parts<T> ln2 = ln_2<T>();
    factored<V> p = x;
    V inverse = 1 / (2 + p.f), s_high = leading(p.f * inverse, 17), f_high = leading(p.f);
    V s_low = fma(-s_high, p.f - f_high, fma(-s_high, f_high, scale_add(s_high, -2, p.f))) * inverse, s = s_high + s_low;
    V z = s * s, cube = s_high * s_high * s_high, third = leading(cube * (2. / 3));
    // 2 artanh(s) = 2 s + 2 s^3 / 3 + s^5 * this, in s^2.
    V fifth = polynomial(z, {0.4, 0.28571428571429364, 0.22222222221655907, 0.181818183353876, 0.1538459496307413,
                             0.13334804663624544, 0.11706237148811655, 0.11723170160841832});
    V lost_of_cube = fma(2 * s_low, fma(s + s_high, s_high, z), scale_add(third, -3, 2 * cube));
    V major = p.exponent * ln2.high, minor = 2 * s_high + third, sum = major + minor;
    V rest = scale_add(lost_of_cube, 1. / 3, 2 * s_low) + (major - sum + minor) + (2 * s_high - minor + third);
    rest = fma(s * z * z, fifth, scale_add(p.exponent, ln2.low, rest));
    V log_high = leading(sum + rest), log_low = sum - log_high + rest, y_high = leading(y);
    V high = y_high * log_high, low = where(absolute(high) < 750, fma(y - y_high, log_high, y * log_low), V(T(0)));
    high = no_more_than(no_less_than(high, -750), 750);
    nearest<V> n(high + low, whole(log2_e<T>()));
    V r_high = scale_add(n.real, -ln2.high, high), r_low = scale_add(n.real, -ln2.low, low);
    V r = r_high + r_low, lost = r_high - r + r_low;
    return scale_one_plus(r + fma(r * r, exp_rest(r), fma(lost, r, lost)), n);
}

SD_FUNCTION power_of_floats(V x, V y) { return cast<float>(exp(cast<double>(y) * log(cast<double>(x)))); }

SD_FLOAT T positive_power(T x, T y) {
    if constexpr (same<T, double>) return power_of_doubles(x, y);
    else return power_of_floats(x, y);
}

SD_FUNCTION power(V x, V y) {
    V of_zero = where(y > 0, V(T(0)), where(y == 0, V(T(1)), V(infinity<T>())));
    V size = where(x == 0, of_zero, positive_power(absolute(x), y));
    V signed_size = where(rint(y * T(0.5)) * 2 == y, size, copysign(size, x));
    V result = where(rint(y) == y, signed_size, where(x < 0, V(nan<T>()), size));
    return SD_EXCEPT(!(isfinite(x) & isfinite(y)), result, power(a, b), x, y);
}

// A fused multiply-add would make the result depend on the order of x and y.
SD_FUNCTION hypot(V x, V y) {
    V square = x * x + y * y, result = sqrt(square);
    auto safe = ((square > by_type<T>(0x1p-100, 0x1p-960)) & (square < infinity<T>())) | ((x == 0) & (y == 0));
    return SD_EXCEPT(!safe, result, hypot(a, b), x, y);
}

// ---- Trigonometry ----

// The sine and cosine of what is left of an angle after whole quarter turns. Right unless the angle is `huge`.
template <class V> struct quartered {
    using T = typename element_of<V>::type;
    decltype(V() > V()) huge;
    decltype(bits(V())) turns;
    V sine, cosine;

    SD_INLINE quartered(V x) : huge(absolute(x) > by_type<T>(6400, 1e8)) {
        nearest<V> n(x, T(2 / pi));
        turns = n.integer;
        V r = scale_add(n.real, -by_type<T>(0x1.922p0, 0x1.921fb54p0), x);
        r = scale_add(n.real, -by_type<T>(-0x1.2aep-18, 0x1.10b461p-30), r);
        r = scale_add(n.real, -by_type<T>(-0x1.deap-31, 0x1.a62633p-58), r);
        r = scale_add(n.real, -by_type<T>(6.223372e-14, 1.6446256936324258e-26), r);
        V z = r * r;
        // (sin(r) / r - 1) / r^2 and (cos(r) - 1 + r^2 / 2) / r^4, in r^2.
        V odd = polynomial(z, {-0.16666664, 0.008332747, -0.00019587626},
            {-0.16666666666666666, 0.008333333333330936, -0.0001984126983673957, 2.7557316092699366e-06,
             -2.505112979254902e-08, 1.5917981501403893e-10});
        V even = polynomial(z, {0.041666664, -0.0013888301, 2.4547677e-05},
            {0.041666666666666664, -0.0013888888888887389, 2.48015872987538e-05, -2.755731726556589e-07,
             2.0876144984413913e-09, -1.1382539967177316e-11});
        sine = fma(r * z, odd, r), cosine = fma(z, fma(z, even, V(T(-0.5))), V(T(1)));
    }

    SD_INLINE V sine_after(int more_turns) const {
        V size = where(((turns + more_turns) & 1) == 0, sine, cosine);
        return reinterpret<T>(bits(size) ^ ((turns + more_turns) & 2) << (8 * sizeof(T) - 2));
    }
};

SD_FUNCTION sin(V x) {
    quartered<V> angle = x;
    V result = where(x == 0, x, angle.sine_after(0));
    return SD_EXCEPT(angle.huge, result, sin(a), x, x);
}

SD_FUNCTION cos(V x) {
    quartered<V> angle = x;
    V result = angle.sine_after(1);
    return SD_EXCEPT(angle.huge, result, cos(a), x, x);
}

SD_FUNCTION tan(V x) {
    quartered<V> angle = x;
    V result = where(x == 0, x, angle.sine_after(0) / angle.sine_after(1));
    return SD_EXCEPT(angle.huge, result, tan(a), x, x);
}

SD_FUNCTION arctan2(V y, V x) {
    auto steep = absolute(y) > absolute(x);
    V low = absolute(where(steep, x, y)), high = absolute(where(steep, y, x));
    auto past_sixteenth = low > high * T(0.41421356237309504880);
    V t = where(past_sixteenth, low - high, low) / where(past_sixteenth, low + high, where(high == 0, V(T(1)), high));
    // (arctan(t) / t - 1) / t^2, in t^2.
    V series = polynomial(t * t, {-0.3333333, 0.1999954, -0.14263946, 0.107436314, -0.06451597},
        {-0.3333333333333333, 0.19999999999995513, -0.1428571428466518, 0.11111111015146714, -0.09090904573669059,
         0.07692183087342018, -0.06664509989817952, 0.058581362519054436, -0.05085383488839586, 0.039229744536528326,
         -0.019174543571928365});
    V angle = fma(t * t * t, series, t);
    angle = where(past_sixteenth, T(pi / 4) + angle, angle);
    angle = where(steep, T(pi / 2) - angle, angle);
    V result = copysign(where(signbit(x), T(pi) - angle, angle), y);
    return SD_EXCEPT(isinf(low + high) | ((high < by_type<T>(0x1p-120, 0x1p-1000)) & (high > 0)), result, arctan2(a, b), y, x);
}

SD_FUNCTION arctan(V x) { return arctan2(x, V(T(1))); }
SD_FUNCTION arcsin(V x) { return arctan2(x, sqrt((1 - x) * (1 + x))); }
SD_FUNCTION arccos(V x) { return arctan2(sqrt((1 - x) * (1 + x)), x); }

// ---- For scalars only ----

SD_FLOAT T logaddexp(T a, T b) {
    return a == b ? a + T(0.693147180559945309417) : maximum(a, b) + log1p(exp(-absolute(a - b)));
}

SD_FLOAT T logaddexp2(T a, T b) {
    return a == b ? a + 1 : maximum(a, b) + T(1.44269504088896340736) * log1p(exp2(-absolute(a - b)));
}

SD_UNARY_OWN(SD_NARROW_UNARY)
SD_UNARY_BORROWED(SD_NARROW_UNARY)
SD_BINARY_OWN(SD_NARROW_BINARY)
SD_NARROW_UNARY(rough_exp2, )
SD_NARROW_BINARY(logaddexp, )
SD_NARROW_BINARY(logaddexp2, )

}  // namespace sd

#endif
