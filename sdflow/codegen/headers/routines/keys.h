// The bits of numbers as unsigned keys in NumPy's order, in which NaNs come last.
#pragma once
#include "scalar.h"

namespace sd {

// `sign` is the type's sign bit and `infinity` the bits of its infinity, or 0 where it has none.
template <class Bits> struct Order {
    Bits sign, infinity;

    SD_INLINE bool is_nan(Bits bits) const { return infinity && Bits(bits & ~sign) > infinity; }

    // `value` undoes it, but for the sign of a NaN.
    SD_INLINE Bits key(Bits bits) const {
        if (!infinity) return bits ^ sign;
        return (bits & sign) && !is_nan(bits) ? Bits(~bits) : Bits(bits | sign);
    }

    SD_INLINE Bits value(Bits key) const { return !infinity || (key & sign) ? Bits(key ^ sign) : Bits(~key); }

    // The two zeros tie, and so do all NaNs, as they must for a stable order.
    SD_INLINE Bits tied_key(Bits bits) const {
        return is_nan(bits) ? Bits(sign | (sign - 1)) : infinity && bits == sign ? sign : key(bits);
    }
};

}  // namespace sd
