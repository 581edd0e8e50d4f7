// The few steps of elementary.h that vectors take in their own way, with the same results.
#ifndef SDFLOW_VECTOR_MATH_H
#define SDFLOW_VECTOR_MATH_H
#include "elementary.h"
#include "vector.h"

namespace sd {

SD_VEC vec<T, N> scale_one_plus(vec<T, N> x, nearest<vec<T, N>> n) {
#ifdef SD_AVX512
    if constexpr (fills_register<T, N>) {
        x = x + 1;
        if constexpr (same<T, float>) asm("vscalefps %1, %0, %0" : "+v"(x.v) : "v"(n.real.v));
        else asm("vscalefpd %1, %0, %0" : "+v"(x.v) : "v"(n.real.v));
        return x;
    }
#endif
    return scale_in_halves(x, n);
}

template <class T, int N, class Exact>
__attribute__((noinline, cold)) vec<T, N> redo(mask<sizeof(T), N> rare, vec<T, N> result, Exact exact, vec<T, N> x, vec<T, N> y) {
    for (int lane = 0; lane < N; ++lane)
        if (rare[lane]) result.set(lane, exact(x[lane], y[lane]));
    return result;
}

template <class T, int N, class Exact>
SD_INLINE vec<T, N> unless(given<mask<sizeof(T), N>> rare, vec<T, N> result, Exact exact, vec<T, N> x, vec<T, N> y) {
    return SD_LIKELY(!any(rare)) ? result : redo(rare, result, exact, x, y);
}

SD_VEC vec<T, N> positive_power(vec<T, N> x, vec<T, N> y) {
    if constexpr (same<T, double>) return power_of_doubles(x, y);
    else if constexpr (8 * N <= SD_WIDEST) return power_of_floats(x, y);
    else return join(positive_power(split(x).low, split(y).low), positive_power(split(x).high, split(y).high));
}

SD_VEC complex_of<vec<T, N>> exp(complex_of<vec<T, N>> z) {
    vec<T, N> length = exp(z.re), angle = where((z.re == -infinity<T>()) & !isfinite(z.im), vec<T, N>(T(0)), z.im);
    return {length * cos(angle), where(angle == 0, angle, length * sin(angle))};
}

}  // namespace sd

#endif
