// Division by a number that the host knows, as a multiplication. A GPU has no instruction for integer division.
#ifndef SDFLOW_DIVISOR_H
#define SDFLOW_DIVISOR_H

#include "scalar.h"

namespace sd {

// The number may not be negative. Quotients are floored, and dividing by zero gives zero.
struct Divisor {
    int64_t value;
    uint64_t multiplier;  // 2 ** (63 + shift) / value, rounded up
    int64_t shift;

#ifndef __CUDACC_RTC__
    static Divisor of(int64_t value) {
        if (value < 1) return {0, 0, 0};
        const int shift = value == 1 ? 0 : 64 - __builtin_clzll(value - 1);
        return {value, uint64_t((((unsigned __int128)1 << (63 + shift)) + value - 1) / value), shift};
    }
#endif

    // `Signed` says whether the dividend can be negative.
    template <bool Signed> SD_INLINE int64_t floordiv(int64_t dividend) const {
        const int64_t sign = Signed && value ? dividend >> 63 : 0;
        const uint64_t doubled = uint64_t(dividend ^ sign) << 1;
#ifdef __CUDA_ARCH__
        const uint64_t high = __umul64hi(doubled, multiplier);
#else
        const uint64_t high = (unsigned __int128)doubled * multiplier >> 64;
#endif
        return int64_t(high >> int(shift)) ^ sign;
    }

    template <bool Signed> SD_INLINE int64_t mod(int64_t dividend) const {
        return value ? dividend - floordiv<Signed>(dividend) * value : 0;
    }
};

}  // namespace sd

#endif
