// One random number from a generator of NumPy's, exactly as its method of that name gives it.
// Parameters that NumPy would refuse are left to it, so that the error is its own.
#ifndef SDFLOW_DRAWS_H
#define SDFLOW_DRAWS_H

#include "runtime.h"

namespace sd {
namespace draws {

// NumPy's bitgen_t and aug_bitgen_t.
struct Bits {
    void* state;
    void* integers[2];
    double (*next_double)(void*);
};

struct Spare {
    Bits* bits;
    int is_held;
    double value;
};

struct Source {
    Bits* bits;
    Spare* spare;
    int64_t function;
    const sdflow_view* parameters;

    double unit() const { return bits->next_double(bits->state); }
    template <class T = double> T at(int position) const { return *static_cast<const T*>(parameters[position].data); }
    template <class Result, class... Arguments> Result numpy(Arguments... arguments) const {
        return reinterpret_cast<Result (*)(Bits*, Arguments...)>(function)(bits, arguments...);
    }
};

inline bool put(void* out, double value) { return *static_cast<double*>(out) = value, true; }

inline bool unit(Source s, void* out) { return put(out, s.unit()); }

inline bool uniform(Source s, void* out) {
    const double range = s.at(1) - s.at(0);
    return __builtin_isfinite(range) && !__builtin_signbit(range) && put(out, s.at(0) + range * s.unit());
}

inline bool normal(Source s, void* out) { return s.at(1) > 0 && put(out, s.numpy<double>(s.at(0), s.at(1))); }

// Marsaglia's method gives two values, and a RandomState keeps one for the next draw.
inline bool polar_normal(Source s, void* out) {
    if (!(s.at(1) > 0) || !s.spare) return false;
    double value = s.spare->value;
    s.spare->value = 0;
    if ((s.spare->is_held = !s.spare->is_held)) {
        double x, y, square;
        do {
            x = 2 * s.unit() - 1, y = 2 * s.unit() - 1;
            square = x * x + y * y;
        } while (square >= 1 || square == 0);
        const double factor = __builtin_sqrt(-2 * __builtin_log(square) / square);
        s.spare->value = factor * x, value = factor * y;
    }
    return put(out, s.at(0) + s.at(1) * value);
}

inline bool exponential(Source s, void* out) { return s.at(0) > 0 && put(out, s.numpy<double>(s.at(0))); }

inline bool inverse_exponential(Source s, void* out) {
    return s.at(0) > 0 && put(out, s.at(0) * -__builtin_log(1 - s.unit()));
}

inline bool bounded(Source s, void* out, bool by_masks) {
    const __UINT64_TYPE__ low = s.at<int64_t>(0), high = s.at<int64_t>(1);
    return s.at<int64_t>(0) < s.at<int64_t>(1) && (s.numpy<void>(low, high - low - 1, int64_t(1), by_masks, out), true);
}

inline bool integer(Source s, void* out) { return bounded(s, out, false); }
inline bool masked_integer(Source s, void* out) { return bounded(s, out, true); }

}  // namespace draws

// The context has the seal, and the address of NumPy's function.
template <bool distribution(draws::Source, void*), int... ranks>
__attribute__((always_inline)) inline bool drawn(const void* context, const sdflow::View<ranks>&... views) {
    const sdflow_view operands[] = {{views.data, ranks, views.shape, views.strides}...};
    const int64_t* words = static_cast<const int64_t*>(context);
    const sdflow_view &where = operands[1], &out = operands[sizeof...(ranks) - 1];
    const int64_t* place = static_cast<const int64_t*>(where.data);
    if (!words || where.rank != 1 || where.shape[0] != 3 || out.rank) return false;
    if ((place[0] ^ place[1] ^ place[2]) != words[0]) return false;
    const draws::Source source{reinterpret_cast<draws::Bits*>(place[0]), reinterpret_cast<draws::Spare*>(place[1]),
                               words[1], operands + 2};
    return distribution(source, const_cast<void*>(out.data));
}

}  // namespace sd

#endif
