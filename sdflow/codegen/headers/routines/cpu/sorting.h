// Sorts and selections. Every type becomes signed integer keys, which NumPy's vector sort takes.
#pragma once
#include "routines/cpu/lines.h"
#include "routines/keys.h"

namespace sd {
namespace sorting {

struct Context {
    int (*sorts[2])(void* keys, int64_t count, void* unused);  // of int32 and of int64
    int64_t axis;
};

template <class Key> constexpr Key lowest = Key(uint64_t(1) << (8 * sizeof(Key) - 1));

// Moves the keys up to `high` to the front, in place, and the others to `rest`. Returns how many stay.
template <class Key> int64_t split(Key* keys, int64_t count, Key high, Key* rest) {
    int64_t at = 0, kept = 0;
#ifdef __AVX512F__
    using Lane = choose<sizeof(Key) == 4, int, long long>;
    typedef Lane Vector __attribute__((vector_size(64), aligned(1), may_alias));
    constexpr int lanes = 64 / sizeof(Key), at_most = 2;
    auto packed = [](Vector keys, unsigned mask) {
        if constexpr (lanes == 16) return __builtin_ia32_compresssi512_mask(keys, keys, mask);
        else return __builtin_ia32_compressdi512_mask(keys, keys, mask);
    };
    for (; at + lanes <= count; at += lanes) {
        const Vector some = *reinterpret_cast<Vector*>(keys + at), limit = Vector{} + Lane(high);
        unsigned inside;
        if constexpr (lanes == 16) inside = __builtin_ia32_cmpd512_mask(some, limit, at_most, -1);
        else inside = __builtin_ia32_cmpq512_mask(some, limit, at_most, -1);
        *reinterpret_cast<Vector*>(rest + at - kept) = packed(some, ~inside);
        *reinterpret_cast<Vector*>(keys + kept) = packed(some, inside);
        kept += __builtin_popcount(inside);
    }
#endif
    for (; at < count; ++at) {
        const Key key = keys[at];
        rest[at - kept] = key;
        keys[kept] = key;
        kept += key <= high;
    }
    return kept;
}

// Calls work(at, element) for each of `count` elements of a line, in vectors if they are contiguous.
template <class T, class Work> SD_INLINE void each(Line<T> line, int64_t first, int64_t count, Work work) {
    if (line.step == 1) {
        #pragma omp simd
        for (int64_t at = 0; at < count; ++at) work(at, line.data[first + at]);
    } else {
        for (int64_t at = 0; at < count; ++at) work(at, line[first + at]);
    }
}

// The keys of a line's values. Keys that differ only in the bits of `unsure` may still be in the wrong order.
template <class B, B Sign, B Infinity> struct Values {
    using Bits = B;
    using Out = Bits;
    using Key = choose<sizeof(Bits) == 8, int64_t, int32_t>;
    static constexpr Order<Bits> order{Sign, Infinity};
    static constexpr Key unsure = 0;
    const Context* context;
    Line<const Bits> x;

    Values(const Context* context, Line<const Bits> x, int64_t) : context(context), x(x) {}

    void fill(Key* keys, int64_t first, int64_t count) const {
        each(x, first, count, [=](int64_t at, Bits bits) { keys[at] = Key(order.key(bits)) ^ lowest<Key>; });
    }

    void sort(Key* keys, int64_t count) const { context->sorts[sizeof(Key) == 8](keys, count, nullptr); }
    static Out result(Key key) { return order.value(key ^ lowest<Key>); }
};

// Keys that end in the element's position, which makes the order stable. Low bits of a wide value may have to give way.
template <class B, B Sign, B Infinity> struct Positions {
    using Bits = B;
    using Out = int64_t;
    using Key = int64_t;
    static constexpr Order<Bits> order{Sign, Infinity};
    const Context* context;
    Line<const Bits> x;
    Bits least = 0;
    int position_bits, dropped_bits = 0;
    Key unsure = 0;

    Positions(const Context* context, Line<const Bits> x, int64_t length)
        : context(context), x(x), position_bits(64 - __builtin_clzll(length)) {
        if (sizeof(Bits) < 8) return;
        Bits low = ~Bits(0), high = 0;
        #pragma omp simd reduction(min : low) reduction(max : high)
        for (int64_t at = 0; at < length; ++at) {
            const Bits key = order.tied_key(x[at]);
            low = key < low ? key : low, high = key > high ? key : high;
        }
        least = low, dropped_bits = max(position_bits + 1 - __builtin_clzll((high - low) | 1), 0);
        if (dropped_bits) unsure = (Key(1) << position_bits) - 1;
    }

    void fill(Key* keys, int64_t first, int64_t count) const {
        each(x, first, count, [keys, first, own = *this](int64_t at, Bits bits) {
            keys[at] =
                uint64_t(order.tied_key(bits) - own.least) >> own.dropped_bits << own.position_bits | (first + at);
        });
    }

    // Keys that tie in the bits that they kept are sorted again by those that they dropped.
    void sort(Key* keys, int64_t count) const {
        context->sorts[1](keys, count, nullptr);
        for (int64_t first = 0, end; unsure && first < count; first = end) {
            for (end = first + 1; end < count && (keys[end] ^ keys[first]) <= unsure;) ++end;
            if (end == first + 1) continue;
            for (int64_t at = first; at < end; ++at) {
                const uint64_t dropped =
                    (order.tied_key(x[result(keys[at])]) - least) & ((uint64_t(1) << dropped_bits) - 1);
                keys[at] = dropped << position_bits | result(keys[at]);
            }
            context->sorts[1](keys + first, end - first, nullptr);
        }
    }

    Out result(Key key) const { return key & ((Key(1) << position_bits) - 1); }
};

template <class Keys> void write(const Keys line, const typename Keys::Key* keys, int64_t first, int64_t count,
                                 Line<typename Keys::Out> out) {
    each(out, first, count, [=](int64_t at, typename Keys::Out& to) { to = line.result(keys[at]); });
}

// Sorted keys from all over a line. The steps are uneven, so that a period in the data does not meet them.
template <class Key, class Fetch>
void take_sample(const Context* context, Key* sample, int size, int64_t length, Fetch fetch) {
    const int64_t step = length / size;
    for (int at = 0; at < size; ++at)
        fetch(sample + at, at * step + (uint64_t(uint32_t(at * 0x9e3779b9u)) * step >> 32));
    context->sorts[sizeof(Key) == 8](sample, size, nullptr);
}

// Orders the keys from `edges[first]` to `edges[end]` by the part that they belong to, and sets the edges between.
template <class Key> void deal(Key* keys, int64_t* edges, int first, int end, const Key* highest, Key* spare) {
    if (end - first < 2) return;
    const int middle = (first + end) / 2;
    edges[middle] = edges[first] + split(keys + edges[first], edges[end] - edges[first], highest[middle - 1], spare);
    __builtin_memcpy(keys + edges[middle], spare, (edges[end] - edges[middle]) * sizeof(Key));
    deal(keys, edges, first, middle, highest, spare), deal(keys, edges, middle, end, highest, spare);
}

// A sample divides the keys into a range for each thread. Blocks of the line are dealt into those ranges while they
// are in the cache, and then each thread gathers and sorts its own.
template <class Keys> bool sort_together(sdflow_runtime* rt, const Keys line, int64_t length, typename Keys::Key* keys,
                                         Line<typename Keys::Out> out, int parts) {
    using Key = typename Keys::Key;
    constexpr int samples = 2048;
    const int64_t block = min(1024 * parts, 16384), blocks = (length + block - 1) / block;
    const Scratch<Key> dealt(rt, length), spare(rt, block, parts), highest(rt, samples);
    const Scratch<int64_t> table(rt, blocks * (parts + 1));
    if (!dealt || !spare || !highest || !table) return false;
    take_sample(line.context, highest.of(0), samples, length, [&](Key* to, int64_t at) { line.fill(to, at, 1); });
    for (int part = 0; part + 1 < parts; ++part)
        highest.of(0)[part] = highest.of(0)[(part + 1) * samples / parts] | line.unsure;
    auto edges = [&](int64_t at) { return table.of(0) + at * (parts + 1); };
    share(rt, blocks, parts, [&](int64_t at, int thread) {
        edges(at)[0] = at * block, edges(at)[parts] = min((at + 1) * block, length);
        line.fill(dealt.of(0) + at * block, at * block, edges(at)[parts] - at * block);
        deal(dealt.of(0), edges(at), 0, parts, highest.of(0), spare.of(thread));
    });
    share(rt, parts, parts, [&](int64_t part, int) {
        int64_t first = 0, count = 0;
        for (int64_t at = 0; at < blocks; ++at) first += edges(at)[part] - edges(at)[0];
        for (int64_t at = 0; at < blocks; count += edges(at)[part + 1] - edges(at)[part], ++at)
            __builtin_memcpy(keys + first + count, dealt.of(0) + edges(at)[part],
                             (edges(at)[part + 1] - edges(at)[part]) * sizeof(Key));
        line.sort(keys + first, count);
        write(line, keys + first, first, count, out);
    });
    return true;
}

// Partitions the keys from `first` to `end` at each of some ascending ranks, which lie in that range.
template <class Keys, class Key> void partition(const Keys& line, Key* keys, int64_t first, int64_t end,
                                                const int64_t* ranks, const int64_t* last, Key* spare, int depth) {
    constexpr int shortest = 512 / sizeof(Key);
    while (ranks < last) {
        const int64_t count = end - first;
        if (count <= shortest || !depth--) return line.sort(keys + first, count);
        // The pivot lies a little to the middle from the rank, so that the rank most likely ends in the smaller part.
        Key sample[255];
        const int samples = count > 32768 ? 255 : count > 1024 ? 31 : 15;
        take_sample(line.context, sample, samples, count, [&](Key* to, int64_t at) { *to = keys[first + at]; });
        const float share = float(ranks[(last - ranks) / 2] - first) / count, place = share * (samples - 1);
        const float margin = 1 + 1.5f * __builtin_sqrtf(share * (1 - share) * samples);
        Key pivot =
            sample[share < 0.5f ? min(int(place + margin), samples / 2) : max(int(place - margin), samples / 2)] |
            line.unsure;
        int64_t low = split(keys + first, count, pivot, spare);
        const bool is_greatest = low == count;
        if (is_greatest && (pivot &= ~line.unsure) == lowest<Key>) return;
        if (is_greatest) low = split(keys + first, count, Key(pivot - 1), spare);
        __builtin_memcpy(keys + first + low, spare, (count - low) * sizeof(Key));
        const int64_t* later = ranks;
        while (later < last && *later < first + low) ++later;
        partition(line, keys, first, first + low, ranks, later, spare, depth);
        first += low, ranks = later;
        if (is_greatest) return line.unsure ? line.sort(keys + first, end - first) : void();
    }
}

// A position takes half a key at most.
template <class Keys> bool is_too_long(int64_t length) {
    return !same<typename Keys::Out, typename Keys::Bits> && length >> 31;
}

// The keys can lie in the output if that has their size and layout.
template <class Keys> bool fits_keys(const sdflow_view& out, int axis) {
    return sizeof(typename Keys::Out) == sizeof(typename Keys::Key) && out.strides[axis] == 1;
}

template <class Keys> int sort(sdflow_runtime* rt, const sdflow_view* operands, const void* given) {
    using Key = typename Keys::Key;
    const auto* context = static_cast<const Context*>(given);
    const sdflow_view &x = operands[0], &out = operands[1];
    const int64_t axis = context->axis, length = x.shape[axis], lines = lines_of(x, axis);
    if (!length || !lines) return SDFLOW_OK;
    if (is_too_long<Keys>(length)) return SDFLOW_DECLINED;
    const int threads = threads_for(lines * (length * sizeof(Key) / 4 + 20));
    const bool in_place = fits_keys<Keys>(out, axis),
               together = threads > 1 && length >= 16384 && lines < 4 * threads && lines % threads;
    const int sharers = together ? 1 : min(threads, lines);
    Scratch<Key> scratch(rt, in_place ? 0 : length, sharers);
    if (!scratch) return SDFLOW_NO_MEMORY;
    return each_line<typename Keys::Bits, typename Keys::Out>(
        rt, x, out, axis, sharers, [&](auto from, auto to, int thread) {
            const Keys own(context, from, length);
            Key* keys = in_place ? reinterpret_cast<Key*>(to.data) : scratch.of(thread);
            if (together && sort_together(rt, own, length, keys, to, min(threads, 256))) return;
            own.fill(keys, 0, length), own.sort(keys, length), write(own, keys, 0, length, to);
        });
}

// Partition and ArgPartition, or with `Selects` Select.
template <class Keys, bool Selects> int by_rank(sdflow_runtime* rt, const sdflow_view* operands, const void* given) {
    using Key = typename Keys::Key;
    const auto* context = static_cast<const Context*>(given);
    const sdflow_view &x = operands[0], &out = operands[2];
    const int64_t axis = context->axis, length = x.shape[axis], lines = lines_of(x, axis), count = operands[1].shape[0];
    if (!length || !lines) return SDFLOW_OK;
    if (is_too_long<Keys>(length)) return SDFLOW_DECLINED;
    auto rank = [&, wanted = line<const int64_t>(operands[1], 0, 0)](int64_t at) {
        return min(max(wanted[at], 0), length - 1);
    };
    const int threads = min(threads_for(lines * (length * sizeof(Key) / 8 + 30)), lines);
    const bool in_place = !Selects && fits_keys<Keys>(out, axis);
    Scratch<int64_t> ranks(rt, count);
    Scratch<Key> scratch(rt, (2 - in_place) * length, threads);
    if (!ranks || !scratch) return SDFLOW_NO_MEMORY;
    for (int64_t at = 0; at < count; ++at) ranks.of(0)[at] = rank(at);
    context->sorts[1](ranks.of(0), count, nullptr);
    return each_line<typename Keys::Bits, typename Keys::Out>(
        rt, x, out, axis, threads, [&](auto from, auto to, int thread) {
            const Keys own(context, from, length);
            Key *spare = scratch.of(thread), *keys = in_place ? reinterpret_cast<Key*>(to.data) : spare + length;
            own.fill(keys, 0, length);
            Key greatest = lowest<Key>;
            if (Selects && Keys::order.infinity) {
            #pragma omp simd reduction(max : greatest)
                for (int64_t k = 0; k < length; ++k) greatest = keys[k] > greatest ? keys[k] : greatest;
            }
            const bool has_nan = Selects && Keys::order.is_nan(own.result(greatest)) && greatest != lowest<Key>;
            if (!has_nan) partition(own, keys, 0, length, ranks.of(0), ranks.of(0) + count, spare, 64);
            if (!Selects) return write(own, keys, 0, length, to);
            for (int64_t k = 0; k < count; ++k) to[k] = own.result(has_nan ? greatest : keys[rank(k)]);
        });
}

}  // namespace sorting
}  // namespace sd
