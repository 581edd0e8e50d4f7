// Elementary functions on vectors of float and double, within 4 ULP with or without fused multiply-add.
// Each polynomial interpolates the function named above it at Chebyshev nodes. Rare arguments go to the C library.
#ifndef SDFLOW_VECTOR_MATH_H
#define SDFLOW_VECTOR_MATH_H
#include "vector.h"

#define SD_FUNCTION SD_VEC vec<T, N>

namespace sd {

// ---- Tools ----

template <class T> constexpr T by_type(double for_float, double for_double) { return T(sizeof(T) == 4 ? for_float : for_double); }
template <class T> constexpr int exponent_bias = sizeof(T) == 4 ? 127 : 1023;

// Constants in two parts. The first has half the bits, so that its product with another such number is exact.
template <class T> struct parts { T high, low; };
template <class T> constexpr parts<T> ln_2{by_type<T>(0x1.62ep-1, 0x1.62e43p-1), by_type<T>(3.1946184945309415e-5, -1.904654299957768e-9)};
template <class T> constexpr parts<T> log2_e{by_type<T>(0x1.716p0, 0x1.7154768p0), by_type<T>(-1.7605286103659264e-4, -1.0542692476429138e-8)};
template <class T> constexpr parts<T> log10_e{by_type<T>(0x1.bccp-2, 0x1.bcb7b18p-2), by_type<T>(-3.168997174817235e-5, -2.6524694553078553e-9)};
template <class T> constexpr parts<T> log10_2{by_type<T>(0x1.344p-2, 0x1.344135p-2), by_type<T>(4.605038981195214e-6, 5.801722962879576e-10)};
template <class T> constexpr T whole(parts<T> constant) { return constant.high + constant.low; }
constexpr double pi = 3.14159265358979323846;

// Coefficients go from the constant term up.
template <class T, int N, int Terms> SD_INLINE vec<T, N> polynomial(vec<T, N> x, const double (&terms)[Terms]) {
    vec<T, N> sum = T(terms[Terms - 1]);
    SD_UNROLL for (int power = Terms - 2; power >= 0; --power) sum = sum * x + T(terms[power]);
    return sum;
}

template <class T, int N, int Few, int Many>
SD_INLINE vec<T, N> polynomial(vec<T, N> x, const double (&for_float)[Few], const double (&for_double)[Many]) {
    if constexpr (same<T, float>) return polynomial(x, for_float);
    else return polynomial(x, for_double);
}

// A number cut to its leading bits.
SD_FUNCTION leading(vec<T, N> x, int kept = (mantissa_bits<T> + 1) / 2) {
    return reinterpret<T>(bits(x) & -(int_of<sizeof(T)>(1) << (mantissa_bits<T> + 1 - kept)));
}

// These two leave NaN as it is.
SD_FUNCTION at_most(vec<T, N> x, given<T> limit) { return smaller(vec<T, N>(limit), x); }
SD_FUNCTION at_least(vec<T, N> x, given<T> limit) { return larger(vec<T, N>(limit), x); }

// The integer nearest to a number of modest size. Adding 1.5 * 2^mantissa_bits leaves it in the low bits, where
// `biased` has it with the exponent bias of two factors.
template <class T, int N> struct nearest {
    static constexpr T shifter = T((int64_t(3) << (mantissa_bits<T> - 1)) + 2 * exponent_bias<T>);
    bits_of<T, N> biased, integer;
    vec<T, N> real;

    SD_INLINE nearest(vec<T, N> x)
        : biased(bits(x + shifter)), integer(biased - bits(vec<T, N>(shifter))), real(reinterpret<T>(biased) - shifter) {}
};

template <class T, int N> SD_INLINE vec<T, N> two_to(bits_of<T, N> n) {
    return reinterpret<T>((n + exponent_bias<T>) << mantissa_bits<T>);
}

// (1 + x) * 2^n, in two steps so that it overflows and underflows properly.
SD_FUNCTION scale_one_plus(vec<T, N> x, nearest<T, N> n) {
#ifdef SD_AVX512
    if constexpr (fills_register<T, N>) {
        x = x + 1;
        if constexpr (same<T, float>) asm("vscalefps %1, %0, %0" : "+v"(x.v) : "v"(n.real.v));
        else asm("vscalefpd %1, %0, %0" : "+v"(x.v) : "v"(n.real.v));
        return x;
    }
#endif
    auto half = bits(reinterpret<uint_of<sizeof(T)>>(n.biased) >> 1) << mantissa_bits<T>;
    return (x * reinterpret<T>(half) + reinterpret<T>(half)) * reinterpret<T>((n.biased << mantissa_bits<T>) - half);
}

template <class T, int N, class Function>
__attribute__((noinline, cold)) vec<T, N> redo(vec<T, N> result, mask<sizeof(T), N> rare, Function exact, vec<T, N> x, vec<T, N> y) {
    for (int lane = 0; lane < N; ++lane)
        if (rare[lane]) result.set(lane, exact(x[lane], y[lane]));
    return result;
}

// The result, with its rare lanes computed again as the scalar `expression` of a and b.
#define SD_EXCEPT(rare, result, expression, x, y) \
    (SD_LIKELY(!any(rare)) ? result : redo(result, rare, [](T a, [[maybe_unused]] T b) { return expression; }, x, y))

// ---- Exponentials ----

// exp(r) - 1 for |r| <= ln(2) / 2, from (exp(r) - 1 - r) / r^2.
SD_FUNCTION small_expm1(vec<T, N> r) {
    return r + r * r * polynomial(r, {0.5, 0.16666576, 0.041666556, 0.008363195, 0.0013926204},
        {0.5, 0.1666666666666667, 0.04166666666666667, 0.00833333333332612, 0.0013888888888883737,
         0.00019841269874873975, 2.480158732558584e-05, 2.755725533255441e-06, 2.7557273594799413e-07,
         2.510524515390137e-08, 2.0914707069612355e-09});
}

SD_FUNCTION exp(vec<T, N> x) {
    x = at_most(at_least(x, by_type<T>(-104, -746)), by_type<T>(89, 710));
    nearest<T, N> n = x * whole(log2_e<T>);
    return scale_one_plus(small_expm1(x - n.real * ln_2<T>.high - n.real * ln_2<T>.low), n);
}

SD_FUNCTION exp2(vec<T, N> x) {
    x = at_most(at_least(x, by_type<T>(-151, -1076)), by_type<T>(129, 1025));
    nearest<T, N> n = x;
    return scale_one_plus(small_expm1((x - n.real) * whole(ln_2<T>)), n);
}

SD_FUNCTION expm1(vec<T, N> x) {
    x = at_most(at_least(x, -40), by_type<T>(89, 710));
    nearest<T, N> n = x * whole(log2_e<T>);
    vec<T, N> small = small_expm1(x - n.real * ln_2<T>.high - n.real * ln_2<T>.low), half = two_to<T>(n.integer - 1);
    return copysign(where(n.real == 0, small, 2 * (half * small + (half - T(0.5)))), x);
}

SD_FUNCTION tanh(vec<T, N> x) {
    vec<T, N> e = expm1(2 * at_most(absolute(x), 20));
    return copysign(e / (e + 2), x);
}

SD_FUNCTION sinh(vec<T, N> x) {
    vec<T, N> e = expm1(absolute(x)), result = copysign(T(0.5) * (e + e / (e + 1)), x);
    return SD_EXCEPT(isinf(e), result, sinh(a), x, x);
}

SD_FUNCTION cosh(vec<T, N> x) {
    vec<T, N> e = exp(absolute(x)), result = T(0.5) * e + T(0.5) / e;
    return SD_EXCEPT(isinf(e), result, cosh(a), x, x);
}

// Below 1, from erf(x) / x - 1 in x^2. Above, from erfc(x) * exp(x^2) in (x - 3) / (x + 3).
SD_FUNCTION erf(vec<T, N> x) {
    vec<T, N> a = at_most(absolute(x), by_type<T>(4, 6));
    vec<T, N> near = polynomial(a * a,
        {0.12837917, -0.37612626, 0.11283594, -0.026854211, 0.0051890872, -0.00080168643, 7.875875e-05},
        {0.1283791670955126, -0.3761263890318375, 0.11283791670954879, -0.026866170645076792, 0.0052239776248180145,
         -0.000854832698083379, 0.0001205533111164271, -1.4925595266831182e-05, 1.6461000484121361e-06,
         -1.6350312701054618e-07, 1.4659775274046955e-08, -1.1372848856789924e-09, 5.957176147746114e-11});
    vec<T, N> far = polynomial((a - 3) / (a + 3),
        {0.17900114, -0.32623369, 0.24560599, -0.15009834, 0.07160351, -0.025079638, 0.0027427492},
        {0.17900115118138996, -0.3262335600430372, 0.24560380171233487, -0.15011593650077898, 0.07166583719747308,
         -0.024392499318915004, 0.004269136356961225, 0.0007077464666941425, -0.0005970624964924544,
         4.525434558991009e-05, 6.406279226046039e-05, -1.2845780030775907e-05, -8.00978093907608e-06,
         2.0135111426447427e-06, 1.275581894962448e-06, 3.381355142042937e-09});
    return copysign(where(a < 1, a + a * near, 1 - far * exp(-a * a)), x);
}

// ---- Logarithms and powers ----

// A positive number as 2^exponent * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
template <class T, int N> struct factored {
    vec<T, N> exponent, f;

    SD_INLINE factored(vec<T, N> x) {
        constexpr T shifter = nearest<T, N>::shifter;
        auto subnormal = x < by_type<T>(0x1p-126, 0x1p-1022);
        auto all = bits(where(subnormal, x * T(0x1p60), x));
        auto power = (all - bits(vec<T, N>(T(0.70710678118654752440)))) >> mantissa_bits<T>;
        exponent = reinterpret<T>(power + bits(vec<T, N>(shifter))) - where(subnormal, vec<T, N>(shifter + 60), shifter);
        f = reinterpret<T>(all - (power << mantissa_bits<T>)) - 1;
    }

    // log(1 + f) - f + f^2 / 2. With s = f / (2 + f), from (2 artanh(s) / s - 2) / s^2 in s^2.
    SD_INLINE vec<T, N> cubic_rest() const {
        vec<T, N> s = f / (2 + f), z = s * s;
        return s * (T(0.5) * f * f + z * polynomial(z, {0.66666687, 0.39988777, 0.29580045},
            {0.666666666666667, 0.3999999999989945, 0.28571428626001427, 0.22222211130560723, 0.18182889433757676,
             0.15331711346668644, 0.14616576421689886}));
    }
};

SD_FUNCTION with_log_limits(vec<T, N> x, vec<T, N> result) {
    return where((x > 0) & (x < infinity<T>()), result,
                 where(x == 0, vec<T, N>(-infinity<T>()), where(x < 0, vec<T, N>(nan<T>()), x)));
}

SD_FUNCTION log(vec<T, N> x) {
    factored<T, N> p = x;
    vec<T, N> rest = p.cubic_rest() + p.exponent * ln_2<T>.low - T(0.5) * p.f * p.f;
    return with_log_limits(x, p.exponent * ln_2<T>.high + (p.f + rest));
}

// Extra precision makes the result exact at whole powers of the base, where people take its floor.
SD_FUNCTION log_in_base(vec<T, N> x, parts<T> of_e, parts<T> of_2) {
    factored<T, N> p = x;
    vec<T, N> half_square = T(0.5) * p.f * p.f, high = leading(p.f - half_square);
    vec<T, N> low = p.f - high - half_square + p.cubic_rest();
    vec<T, N> major = p.exponent * of_2.high, minor = high * of_e.high, sum = major + minor;
    vec<T, N> rest = p.exponent * of_2.low + (low + high) * of_e.low + low * of_e.high + (major - sum + minor);
    return with_log_limits(x, sum + rest);
}

SD_FUNCTION log2(vec<T, N> x) { return log_in_base(x, log2_e<T>, {1, 0}); }
SD_FUNCTION log10(vec<T, N> x) { return log_in_base(x, log10_e<T>, log10_2<T>); }

SD_FUNCTION log1p(vec<T, N> x) {
    vec<T, N> sum = 1 + x, lost = where((sum > 0) & (sum < T(0x1p60)), (x - (sum - 1)) / sum, 0);
    return where(sum == 1, x, log(sum) + lost);
}

// x^y for finite x > 0. The logarithm is carried in two parts, since exp magnifies its error up to 700 times.
template <int N> SD_INLINE vec<double, N> positive_power(vec<double, N> x, vec<double, N> y) {
    using V = vec<double, N>;
    factored<double, N> p = x;
    V inverse = 1 / (2 + p.f), s_high = leading(p.f * inverse, 17), f_high = leading(p.f);
    V s_low = (p.f - 2 * s_high - s_high * f_high - s_high * (p.f - f_high)) * inverse, s = s_high + s_low, z = s * s;
    V cube = s_high * s_high * s_high, third = leading(cube * (2. / 3));
    // 2 artanh(s) = 2 s + 2 s^3 / 3 + s^5 * this, in s^2.
    V fifth = polynomial(z, {0.4, 0.28571428571429364, 0.22222222221655907, 0.181818183353876, 0.1538459496307413,
                             0.13334804663624544, 0.11706237148811655, 0.11723170160841832});
    V rest = 2 * s_low + (2 * cube - 3 * third + 2 * s_low * (z + s * s_high + s_high * s_high)) * (1. / 3);
    V major = p.exponent * ln_2<double>.high, minor = 2 * s_high + third, sum = major + minor;
    rest = rest + (major - sum + minor) + (2 * s_high - minor + third) + p.exponent * ln_2<double>.low + s * z * z * fifth;
    V log_high = leading(sum + rest), log_low = sum - log_high + rest, y_high = leading(y);
    V high = y_high * log_high, low = where(absolute(high) < 750, (y - y_high) * log_high + y * log_low, 0);
    high = at_most(at_least(high, -750), 750);
    nearest<double, N> n = (high + low) * whole(log2_e<double>);
    return scale_one_plus(small_expm1(high - n.real * ln_2<double>.high + (low - n.real * ln_2<double>.low)), n);
}

template <int N> SD_INLINE vec<float, N> positive_power(vec<float, N> x, vec<float, N> y) {
    if constexpr (8 * N > SD_WIDEST)
        return join(positive_power(split(x).low, split(y).low), positive_power(split(x).high, split(y).high));
    else return cast<float>(exp(cast<double>(y) * log(cast<double>(x))));
}

SD_FUNCTION power(vec<T, N> x, vec<T, N> y) {
    vec<T, N> size = where(x == 0, where(y > 0, vec<T, N>(T(0)), where(y == 0, vec<T, N>(T(1)), infinity<T>())),
                           positive_power(absolute(x), y));
    vec<T, N> signed_size = where(rint(y * T(0.5)) * 2 == y, size, copysign(size, x));
    vec<T, N> result = where(rint(y) == y, signed_size, where(x < 0, vec<T, N>(nan<T>()), size));
    return SD_EXCEPT(!(isfinite(x) & isfinite(y)), result, power(a, b), x, y);
}

SD_FUNCTION hypot(vec<T, N> x, vec<T, N> y) {
    vec<T, N> square = x * x + y * y, result = sqrt(square);
    auto safe = ((square > by_type<T>(0x1p-100, 0x1p-960)) & (square < infinity<T>())) | ((x == 0) & (y == 0));
    return SD_EXCEPT(!safe, result, hypot(a, b), x, y);
}

// ---- Trigonometry ----

// The sine and cosine of what is left of an angle after whole quarter turns. Right unless the angle is `huge`.
template <class T, int N> struct quartered {
    mask<sizeof(T), N> huge;
    bits_of<T, N> turns;
    vec<T, N> sine, cosine;

    SD_INLINE quartered(vec<T, N> x) : huge(absolute(x) > by_type<T>(6400, 1e8)) {
        nearest<T, N> n = x * T(2 / pi);
        turns = n.integer;
        vec<T, N> r = x - n.real * by_type<T>(0x1.922p0, 0x1.921fb54p0) - n.real * by_type<T>(-0x1.2aep-18, 0x1.10b461p-30)
            - n.real * by_type<T>(-0x1.deap-31, 0x1.a62633p-58) - n.real * by_type<T>(6.223372e-14, 1.6446256936324258e-26);
        vec<T, N> z = r * r;
        // (sin(r) / r - 1) / r^2 and (cos(r) - 1 + r^2 / 2) / r^4, in r^2.
        sine = r + r * z * polynomial(z, {-0.16666664, 0.008332747, -0.00019587626},
            {-0.16666666666666666, 0.008333333333330936, -0.0001984126983673957, 2.7557316092699366e-06,
             -2.505112979254902e-08, 1.5917981501403893e-10});
        cosine = 1 + z * (z * polynomial(z, {0.041666664, -0.0013888301, 2.4547677e-05},
            {0.041666666666666664, -0.0013888888888887389, 2.48015872987538e-05, -2.755731726556589e-07,
             2.0876144984413913e-09, -1.1382539967177316e-11}) - T(0.5));
    }

    SD_INLINE vec<T, N> sine_after(int more_turns) const {
        vec<T, N> size = where(((turns + more_turns) & 1) == 0, sine, cosine);
        return reinterpret<T>(bits(size) ^ ((turns + more_turns) & 2) << (8 * sizeof(T) - 2));
    }
};

SD_FUNCTION sin(vec<T, N> x) {
    quartered<T, N> angle = x;
    vec<T, N> result = where(x == 0, x, angle.sine_after(0));
    return SD_EXCEPT(angle.huge, result, sin(a), x, x);
}

SD_FUNCTION cos(vec<T, N> x) {
    quartered<T, N> angle = x;
    vec<T, N> result = angle.sine_after(1);
    return SD_EXCEPT(angle.huge, result, cos(a), x, x);
}

SD_VEC complex_of<vec<T, N>> exp(complex_of<vec<T, N>> z) {
    vec<T, N> length = exp(z.re), angle = where((z.re == -infinity<T>()) & !isfinite(z.im), vec<T, N>(T(0)), z.im);
    return {length * cos(angle), where(angle == 0, angle, length * sin(angle))};
}

SD_FUNCTION tan(vec<T, N> x) {
    quartered<T, N> angle = x;
    vec<T, N> result = where(x == 0, x, angle.sine_after(0) / angle.sine_after(1));
    return SD_EXCEPT(angle.huge, result, tan(a), x, x);
}

SD_FUNCTION arctan2(vec<T, N> y, vec<T, N> x) {
    auto steep = absolute(y) > absolute(x);
    vec<T, N> low = absolute(where(steep, x, y)), high = absolute(where(steep, y, x));
    auto past_sixteenth = low > high * T(0.41421356237309504880);
    vec<T, N> t = where(past_sixteenth, low - high, low) / where(past_sixteenth, low + high, where(high == 0, vec<T, N>(T(1)), high));
    // (arctan(t) / t - 1) / t^2, in t^2.
    vec<T, N> angle = t + t * t * t * polynomial(t * t, {-0.3333333, 0.1999954, -0.14263946, 0.107436314, -0.06451597},
        {-0.3333333333333333, 0.19999999999995513, -0.1428571428466518, 0.11111111015146714, -0.09090904573669059,
         0.07692183087342018, -0.06664509989817952, 0.058581362519054436, -0.05085383488839586, 0.039229744536528326,
         -0.019174543571928365});
    angle = where(past_sixteenth, T(pi / 4) + angle, angle);
    angle = where(steep, T(pi / 2) - angle, angle);
    vec<T, N> result = copysign(where(signbit(x), T(pi) - angle, angle), y);
    return SD_EXCEPT(isinf(low + high) | ((high < by_type<T>(0x1p-120, 0x1p-1000)) & (high > 0)), result, arctan2(a, b), y, x);
}

SD_FUNCTION arctan(vec<T, N> x) { return arctan2(x, vec<T, N>(T(1))); }
SD_FUNCTION arcsin(vec<T, N> x) { return arctan2(x, sqrt((1 - x) * (1 + x))); }
SD_FUNCTION arccos(vec<T, N> x) { return arctan2(sqrt((1 - x) * (1 + x)), x); }

}  // namespace sd

#endif
