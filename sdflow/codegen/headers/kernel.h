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

// After Ctrl-C the host writes -1 to the fault, and the threads of a loop that might not end leave the kernel.
SD_DEVICE bool is_halted(const volatile Fault* fault) {
    interleave();
    return fault->number < 0;
}

__device__ __attribute__((noinline)) inline float divide_rarely(float a, float b) { return a / b; }

// a / b by the hardware's own steps, but with the reciprocal outside the branch, so that divisions by one `b` share it.
// The steps are exact unless their residual underflows, or the quotient is zero or not finite.
SD_DEVICE float divide_sharing(float a, float b) {
    const float rough = rough_reciprocal(b), reciprocal = fma(rough, fma(-b, rough, 1.0f), rough);
    const float least = absolute(b) > 0x1p-40f && absolute(b) < 0x1p100f ? 0x1p-60f : infinity<float>();
    const float estimate = a * reciprocal, quotient = fma(reciprocal, fma(-b, estimate, a), estimate);
    return SD_LIKELY(absolute(quotient) > least) ? quotient : divide_rarely(a, b);
}

// The same without a branch, for a quotient that is only rounded to float16. It is exact throughout that type's range.
SD_DEVICE float divide_for_float16(float a, float b) {
    const float scale = absolute(b) < 0x1p-60f ? 0x1p90f : absolute(b) > 0x1p100f ? 0x1p-64f : 1;
    a *= scale, b *= scale;
    const float rough = rough_reciprocal(b), refined = fma(rough, fma(-b, rough, 1.0f), rough);
    const float reciprocal = refined == refined ? refined : rough;
    const float estimate = a * reciprocal, quotient = fma(reciprocal, fma(-b, estimate, a), estimate);
    return absolute(quotient) > 0 ? quotient : estimate;  // The correction spoils infinities and the sign of zero.
}

}  // namespace sd

#endif
