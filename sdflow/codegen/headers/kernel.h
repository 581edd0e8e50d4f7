// What generated kernels are made of.
#ifndef SDFLOW_KERNEL_H
#define SDFLOW_KERNEL_H

#include "divisor.h"
#include "reductions.h"

namespace sd {

// The layout of sdflow_fault in runtime.h.
struct Fault {
    int64_t number, values[2];
};

SD_DEVICE void fail(Fault* fault, int number, int64_t first = 0, int64_t second = 0) {
    if (compare_and_swap<int64_t>(&fault->number, 0, number) == 0) fault->values[0] = first, fault->values[1] = second;
}

// The hardware's own steps, without the branch that stops it from sharing the work on `b` between lanes. The last bit
// may differ only for dividends or quotients at the ends of the range, so it is used for results that become halves.
SD_DEVICE float divide_for_half(float a, float b) {
    const float scale = absolute(b) < 0x1p-100f ? 0x1p64f : absolute(b) > 0x1p100f ? 0x1p-64f : 1;
    a *= scale, b *= scale;
    const float rough = rough_reciprocal(b), refined = SD_LIBM(fmaf)(rough, SD_LIBM(fmaf)(-b, rough, 1), rough);
    const float reciprocal = refined == refined ? refined : rough;
    const float estimate = a * reciprocal;
    const float quotient = SD_LIBM(fmaf)(reciprocal, SD_LIBM(fmaf)(-b, estimate, a), estimate);
    return absolute(quotient) > 0 ? quotient : estimate;  // The correction spoils infinities and the sign of zero.
}

}  // namespace sd

#endif
