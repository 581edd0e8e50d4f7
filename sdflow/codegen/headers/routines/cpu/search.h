// SearchSorted. Many searches take each step together, so that their loads overlap and none branches.
#pragma once
#include "routines/cpu/lines.h"

namespace sd {

template <class T, bool Right> int search_sorted(sdflow_runtime* rt, const sdflow_view* operands, const void*) {
    using Wide = choose<is_narrow<T>, float, T>;
    constexpr int abreast = 16, chunk = 32 * abreast;
    const sdflow_view &x = operands[1], &out = operands[2];
    const int64_t size = operands[0].shape[0], axis = x.rank - 1;
    if (!size || !x.rank || operands[0].strides[0] != 1) return SDFLOW_DECLINED;
    const T* sorted = static_cast<const T*>(operands[0].data);
    const int64_t length = x.shape[axis], chunks = (length + chunk - 1) / chunk, lines = lines_of(x, axis);
    auto comes_before = [](T element, Wide value) {
        return Right ? cast<Wide>(element) <= value : cast<Wide>(element) < value;
    };
    int64_t place_of_nan = size;
    if (!Right && isnan(sorted[size - 1]))
        for (int64_t low = 0; low < place_of_nan;) {
            const int64_t middle = (low + place_of_nan) / 2;
            isnan(sorted[middle]) ? place_of_nan = middle : low = middle + 1;
        }
    share(rt, lines * chunks, threads_for(lines * length * (64 - __builtin_clzll(size)) / 2), [&](int64_t item, int) {
        const auto values = line<const T>(x, axis, item / chunks);
        const auto to = line<int64_t>(out, axis, item / chunks);
        const int64_t end = min((item % chunks + 1) * chunk, length);
        for (int64_t first = item % chunks * chunk; first < end; first += abreast) {
            Wide wanted[abreast];
            const T* lows[abreast];
            SD_UNROLL
            for (int at = 0; at < abreast; ++at)
                wanted[at] = cast<Wide>(values[min(first + at, end - 1)]), lows[at] = sorted;
            for (int64_t left = size, half; left > 1; left -= half) {
                half = left / 2;
                SD_UNROLL
                for (int at = 0; at < abreast; ++at)
                    lows[at] += half & -int64_t(comes_before(lows[at][half - 1], wanted[at]));
            }
            for (int at = 0; at < min(abreast, end - first); ++at)
                to[first + at] =
                    isnan(wanted[at]) ? place_of_nan : lows[at] - sorted + comes_before(*lows[at], wanted[at]);
        }
    });
    return SDFLOW_OK;
}

}  // namespace sd
