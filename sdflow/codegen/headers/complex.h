// Operations on complex64 and complex128, with NumPy's branch cuts and its lexicographic order.
#ifndef SDFLOW_COMPLEX_H
#define SDFLOW_COMPLEX_H
#include "elementary.h"

namespace sd {

#define SD_COMPLEX template <class T> SD_INLINE complex_of<T>
#define SD_COMPLEX_TEST template <class T> SD_INLINE bool

template <class T, SD_WHERE(is_float<T>)> SD_INLINE complex_of<T> complex(T re, T im) { return {re, im}; }
template <class T> SD_INLINE T real(complex_of<T> z) { return z.re; }
template <class T> SD_INLINE T imag(complex_of<T> z) { return z.im; }
template <class T> SD_INLINE T absolute(complex_of<T> z) { return hypot(z.re, z.im); }

SD_COMPLEX_TEST isnan(complex_of<T> z) { return isnan(z.re) || isnan(z.im); }
SD_COMPLEX_TEST isinf(complex_of<T> z) { return isinf(z.re) || isinf(z.im); }
SD_COMPLEX_TEST isfinite(complex_of<T> z) { return isfinite(z.re) && isfinite(z.im); }
SD_COMPLEX_TEST equal(complex_of<T> a, complex_of<T> b) { return a.re == b.re && a.im == b.im; }
SD_COMPLEX_TEST not_equal(complex_of<T> a, complex_of<T> b) { return !equal(a, b); }
SD_COMPLEX_TEST less(complex_of<T> a, complex_of<T> b) {
    return (a.re < b.re && !isnan(a.im) && !isnan(b.im)) || (a.re == b.re && a.im < b.im);
}
SD_COMPLEX_TEST less_equal(complex_of<T> a, complex_of<T> b) { return less(a, b) || equal(a, b); }
SD_COMPLEX_TEST greater(complex_of<T> a, complex_of<T> b) { return less(b, a); }
SD_COMPLEX_TEST greater_equal(complex_of<T> a, complex_of<T> b) { return less_equal(b, a); }

SD_COMPLEX minimum(complex_of<T> a, complex_of<T> b) { return isnan(a) || less_equal(a, b) ? a : b; }
SD_COMPLEX maximum(complex_of<T> a, complex_of<T> b) { return isnan(a) || less_equal(b, a) ? a : b; }
SD_COMPLEX fmin(complex_of<T> a, complex_of<T> b) { return isnan(b) || less_equal(a, b) ? a : b; }
SD_COMPLEX fmax(complex_of<T> a, complex_of<T> b) { return isnan(b) || less_equal(b, a) ? a : b; }

SD_COMPLEX negative(complex_of<T> z) { return {-z.re, -z.im}; }
SD_COMPLEX conjugate(complex_of<T> z) { return {z.re, -z.im}; }
SD_COMPLEX rint(complex_of<T> z) { return {rint(z.re), rint(z.im)}; }
SD_COMPLEX scaled(complex_of<T> z, T factor) { return {z.re * factor, z.im * factor}; }
SD_COMPLEX times_i(complex_of<T> z) { return {-z.im, z.re}; }
SD_COMPLEX over_i(complex_of<T> z) { return {z.im, -z.re}; }
SD_COMPLEX add(complex_of<T> a, complex_of<T> b) { return {a.re + b.re, a.im + b.im}; }
SD_COMPLEX subtract(complex_of<T> a, complex_of<T> b) { return {a.re - b.re, a.im - b.im}; }
SD_COMPLEX multiply(complex_of<T> a, complex_of<T> b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

// Smith's method: scaling by the divisor's larger part avoids overflow in its squared length.
SD_COMPLEX divide(complex_of<T> a, complex_of<T> b) {
    if (b.re == 0 && b.im == 0) return scaled(a, infinity<T>());
    if (absolute(b.re) < absolute(b.im)) a = over_i(a), b = over_i(b);
    T ratio = b.im / b.re;
    return scaled(complex_of<T>{a.re + a.im * ratio, a.im - a.re * ratio}, 1 / (b.re + b.im * ratio));
}

SD_COMPLEX sign(complex_of<T> z) {
    if (isinf(z.re) != isinf(z.im)) return {isinf(z.re) ? sign(z.re) : 0, isinf(z.im) ? sign(z.im) : 0};
    T length = absolute(z);
    return length == 0 ? complex_of<T>{0, 0} : complex_of<T>{z.re / length, z.im / length};
}

SD_COMPLEX sqrt(complex_of<T> z) {
    if (isinf(z.im)) return {infinity<T>(), z.im};
    if (z.re == 0 && z.im == 0) return {0, z.im};
    bool large = absolute(z.re) > 1 || absolute(z.im) > 1;
    complex_of<T> safe = scaled(z, large ? T(0.25) : T(16));
    T major = sqrt((absolute(safe.re) + absolute(safe)) / 2) * (large ? T(2) : T(0.25));
    T minor = absolute(z.im) / (2 * major);
    return z.re < 0 ? complex_of<T>{minor, copysign(major, z.im)} : complex_of<T>{major, copysign(minor, z.im)};
}

SD_COMPLEX exp(complex_of<T> z) {
    if (z.im == 0) return {exp(z.re), z.im};
    if (z.re == -infinity<T>() && !isfinite(z.im)) return {0, 0};
    return scaled(complex_of<T>{cos(z.im), sin(z.im)}, exp(z.re));
}

SD_COMPLEX expm1(complex_of<T> z) {
    T half_sine = sin(z.im / 2);
    return {expm1(z.re) * cos(z.im) - 2 * half_sine * half_sine, exp(z.re) * sin(z.im)};
}

SD_COMPLEX log(complex_of<T> z) {
    T length = absolute(z), major = maximum(absolute(z.re), absolute(z.im));
    T minor = minimum(absolute(z.re), absolute(z.im));
    bool near_one = length > T(0.7) && length < T(1.5);
    return {near_one ? log1p((major - 1) * (major + 1) + minor * minor) / 2 : log(length), arctan2(z.im, z.re)};
}

SD_COMPLEX exp2(complex_of<T> z) { return exp(scaled(z, T(0.693147180559945309417))); }
SD_COMPLEX log2(complex_of<T> z) { return scaled(log(z), T(1.44269504088896340736)); }
SD_COMPLEX log10(complex_of<T> z) { return scaled(log(z), T(0.434294481903251827651)); }
SD_COMPLEX log1p(complex_of<T> z) { return log(complex_of<T>{1 + z.re, z.im}); }

SD_COMPLEX power(complex_of<T> base, complex_of<T> exponent) {
    complex_of<T> one{1, 0};
    if (exponent.re == 0 && exponent.im == 0) return one;
    if (base.re == 0 && base.im == 0) return exponent.re > 0 ? complex_of<T>{0, 0} : complex_of<T>{nan<T>(), nan<T>()};
    if (exponent.im != 0 || exponent.re != trunc(exponent.re) || absolute(exponent.re) >= 100)
        return exp(multiply(exponent, log(base)));
    complex_of<T> result = base;
    for (int rest = int(absolute(exponent.re)) - 1; rest; rest >>= 1, base = multiply(base, base))
        if (rest & 1) result = multiply(result, base);
    return exponent.re < 0 ? divide(one, result) : result;
}

SD_COMPLEX sinh(complex_of<T> z) { return {sinh(z.re) * cos(z.im), z.im == 0 ? z.im : cosh(z.re) * sin(z.im)}; }
SD_COMPLEX cosh(complex_of<T> z) { return {cosh(z.re) * cos(z.im), z.im == 0 ? z.im : sinh(z.re) * sin(z.im)}; }

SD_COMPLEX tanh(complex_of<T> z) {
    if (absolute(z.re) > 20) return {sign(z.re), 4 * sin(z.im) * cos(z.im) * exp(-2 * absolute(z.re))};
    T stretch = sinh(z.re), cosine = cos(z.im);
    return scaled(complex_of<T>{stretch * cosh(z.re), sin(z.im) * cosine}, 1 / (stretch * stretch + cosine * cosine));
}

SD_COMPLEX sin(complex_of<T> z) { return over_i(sinh(times_i(z))); }
SD_COMPLEX cos(complex_of<T> z) { return cosh(times_i(z)); }
SD_COMPLEX tan(complex_of<T> z) { return over_i(tanh(times_i(z))); }

// The inverse functions follow Kahan's formulas, which keep the sign of zero on each branch cut.
SD_COMPLEX arcsin(complex_of<T> z) {
    complex_of<T> a = sqrt(complex_of<T>{1 - z.re, -z.im}), b = sqrt(complex_of<T>{1 + z.re, z.im});
    return {arctan2(z.re, a.re * b.re - a.im * b.im), arcsinh(a.re * b.im - a.im * b.re)};
}

SD_COMPLEX arccos(complex_of<T> z) {
    complex_of<T> a = sqrt(complex_of<T>{1 - z.re, -z.im}), b = sqrt(complex_of<T>{1 + z.re, z.im});
    return {2 * arctan2(a.re, b.re), arcsinh(b.re * a.im - b.im * a.re)};
}

SD_COMPLEX arccosh(complex_of<T> z) {
    complex_of<T> a = sqrt(complex_of<T>{z.re - 1, z.im}), b = sqrt(complex_of<T>{z.re + 1, z.im});
    return {arcsinh(a.re * b.re + a.im * b.im), 2 * arctan2(a.im, b.re)};
}

SD_COMPLEX arctanh(complex_of<T> z) {
    T x = absolute(z.re), gap = 1 - x;
    T re = log1p(4 * x / (gap * gap + z.im * z.im)) / 4;
    return {copysign(re, z.re), arctan2(2 * z.im, gap * (1 + x) - z.im * z.im) / 2};
}

SD_COMPLEX arcsinh(complex_of<T> z) { return over_i(arcsin(times_i(z))); }
SD_COMPLEX arctan(complex_of<T> z) { return over_i(arctanh(times_i(z))); }

}  // namespace sd

#endif
