// Forward Fourier transforms of as many lines at once as a vector has lanes, in a buffer that stays in the cache.
#pragma once
#include "routines/cpu/vectors.h"
#include "runtime.h"

namespace sd {
namespace fourier {

// Beyond this prime factor, a convolution of twice the length takes less time than the direct sums.
constexpr int largest_radix = 151;
constexpr int64_t most_table_bytes = 64 << 20;

template <class V> struct Complex {
    V re, im;

    SD_INLINE Complex operator+(Complex b) const { return {re + b.re, im + b.im}; }
    SD_INLINE Complex operator-(Complex b) const { return {re - b.re, im - b.im}; }
    template <class U> SD_INLINE Complex operator*(Complex<U> b) const {
        return {re * b.re - im * b.im, re * b.im + im * b.re};
    }
    template <class U> SD_INLINE Complex times(U factor) const { return {re * factor, im * factor}; }
    SD_INLINE Complex conjugate() const { return {re, -im}; }
    SD_INLINE Complex over_i() const { return {im, -re}; }
};

template <class T> using Point = Complex<Vector<T>>;

// exp(-2 pi i k / n)
template <class T> Complex<T> root_of_unity(int64_t k, int64_t n) {
    const long double angle = -6.283185307179586476925286766559L * k / n;
    return {T(__builtin_cosl(angle)), T(__builtin_sinl(angle))};
}

// The tables of one length, which are made once and kept. Null if there is no room: any thread may be using the
// older ones, so none can go.
template <class Tables> __attribute__((noinline)) const Tables* tables_for(int64_t length) {
    struct Entry {
        Tables tables;
        Entry* next;
    };
    static Entry* buckets[61];
    Entry*& head = buckets[length % 61];
    for (Entry* entry = __atomic_load_n(&head, __ATOMIC_ACQUIRE); entry; entry = entry->next)
        if (entry->tables.length == length) return &entry->tables;
    static int64_t bytes;
    if (__atomic_add_fetch(&bytes, Tables::bytes(length), __ATOMIC_RELAXED) > most_table_bytes) return nullptr;
    auto* entry = static_cast<Entry*>(__builtin_calloc(1, sizeof(Entry) + Tables::bytes(length)));
    if (!entry) return nullptr;
    entry->tables.length = length;
    if (!entry->tables.make(entry + 1)) return __builtin_free(entry), nullptr;
    while (!__atomic_compare_exchange_n(&head, &entry->next, entry, true, __ATOMIC_RELEASE, __ATOMIC_ACQUIRE)) {
    }
    return &entry->tables;
}

// All the roots of a long length, as products of two short tables.
struct Roots {
    static constexpr int fine_count = 512;
    int64_t length;
    Complex<double>*fine, *coarse;

    static int64_t bytes(int64_t length) { return (fine_count + length / fine_count + 1) * sizeof(Complex<double>); }

    bool make(void* memory) {
        fine = static_cast<Complex<double>*>(memory), coarse = fine + fine_count;
        for (int k = 0; k < min(fine_count, length); ++k) fine[k] = root_of_unity<double>(k, length);
        for (int64_t k = 0; k * fine_count < length; ++k) coarse[k] = root_of_unity<double>(k * fine_count, length);
        return true;
    }

    template <class T> SD_INLINE Complex<T> at(uint64_t k) const {
        const Complex<double> root = coarse[k / fine_count] * fine[k % fine_count];
        return {T(root.re), T(root.im)};
    }
};

template <class P> SD_INLINE void four_points(P& a, P& b, P& c, P& d) {
    const P even = a + c, odd = b + d, even_gap = a - c, odd_gap = (b - d).over_i();
    a = even + odd, b = even_gap + odd_gap, c = even - odd, d = even_gap - odd_gap;
}

// Joins each `radix` transforms of length `span`, in place. A Radix of 0 stands for any odd one.
template <int Radix, class T> __attribute__((noinline)) void join(Point<T>* work, int count, int given_radix, int span,
                                                                  const Complex<T>* roots, int length) {
    using P = Point<T>;
    const int radix = Radix ? Radix : given_radix, step = length / (radix * span), half = radix / 2;
    Complex<T> turns[Radix ? Radix : largest_radix];
    for (int q = 0; q < radix; ++q) turns[q] = roots[q * step * span];
    for (P* block = work; block < work + count; block += radix * span)
        for (int k = 0; k < span; ++k) {
            P x[Radix ? Radix : largest_radix], *at = block + k;
            #pragma GCC unroll 8
            for (int q = 0; q < radix; ++q) x[q] = q && k ? at[q * span] * roots[q * k * step] : at[q * span];
            if constexpr (Radix == 2) {
                at[0] = x[0] + x[1], at[span] = x[0] - x[1];
            } else if constexpr (Radix == 4) {
                four_points(x[0], x[1], x[2], x[3]);
                at[0] = x[0], at[span] = x[1], at[2 * span] = x[2], at[3 * span] = x[3];
            } else if constexpr (Radix == 8) {
                four_points(x[0], x[2], x[4], x[6]), four_points(x[1], x[3], x[5], x[7]);
                x[3] = (x[3] + x[3].over_i()).times(turns[1].re), x[5] = x[5].over_i();
                x[7] = (x[7].over_i() - x[7]).times(turns[1].re);
                SD_UNROLL
                for (int q = 0; q < 4; ++q)
                    at[q * span] = x[2 * q] + x[2 * q + 1], at[(q + 4) * span] = x[2 * q] - x[2 * q + 1];
            } else {
                P total = x[0];
                #pragma GCC unroll 8
                for (int q = 1; q <= half; ++q) {
                    const P sum = x[q] + x[radix - q];
                    x[radix - q] = (x[q] - x[radix - q]).over_i(), x[q] = sum, total = total + sum;
                }
                at[0] = total;
                #pragma GCC unroll 8
                for (int j = 1; j <= half; ++j) {
                    P even = x[0] + x[1].times(turns[j].re), odd = x[radix - 1].times(turns[j].im);
                    #pragma GCC unroll 8
                    for (int q = 2, turn = j; q <= half; ++q) {
                        turn += turn + j < radix ? j : j - radix;
                        even = even + x[q].times(turns[turn].re), odd = odd + x[radix - q].times(turns[turn].im);
                    }
                    at[j * span] = even - odd, at[(radix - j) * span] = even + odd;
                }
            }
        }
}

// Element i of the input goes to work[slots[i]], and the result is in order. There is one slot more than the length.
template <class T> struct Plan {
    int64_t length, room;
    int radices[32], levels, *slots;
    Complex<T>* roots;
    // For Bluestein's convolution: its plan, and the spectrum of its filter. `roots` is then the chirp.
    const Plan* padded;
    Complex<T>* filter;

    static int64_t bytes(int64_t length) { return 5 * length * sizeof(Complex<T>) + (length + 1) * sizeof(int); }

    // The outermost first. False if a prime factor is too large.
    bool factorise() {
        int rest = length;
        for (int radix = 8; radix > 1; radix /= 2)
            for (; rest % radix == 0 && !(radix == 8 && rest % 32 == 16); rest /= radix) radices[levels++] = radix;
        for (int radix = 3; radix <= largest_radix; radix += 2)
            for (; rest % radix == 0; rest /= radix) radices[levels++] = radix;
        return rest == 1;
    }

    __attribute__((cold)) bool make(void* memory) {
        roots = static_cast<Complex<T>*>(memory), filter = roots + length,
        slots = reinterpret_cast<int*>(roots + 5 * length);
        room = length + 1;
        for (int at = 0; at <= length; ++at) slots[at] = at;
        if (!factorise()) return make_convolution();
        for (int at = 0; at < length; ++at) {
            roots[at] = root_of_unity<T>(at, length), slots[at] = 0;
            for (int level = 0, rest = at, span = length; level < levels; rest /= radices[level++])
                slots[at] += rest % radices[level] * (span /= radices[level]);
        }
        return true;
    }

    // 2 j k = j^2 + k^2 - (k - j)^2
    __attribute__((cold)) bool make_convolution() {
        int64_t size = 1;
        while (size < 2 * length - 1) size *= 2;
        for (int eighths = 5; eighths < 7 && size % 3 && size % 5; ++eighths)
            if (size / 8 * eighths >= 2 * length - 1) size = size / 8 * eighths;
        sdflow_runtime without_pool{};
        sdflow::Buffer<Point<T>> work(&without_pool);
        if (!(padded = tables_for<Plan>(size)) || work.allocate(size)) return false;
        room += 2 * size;
        __builtin_memset(work.data, 0, size * sizeof(Point<T>));
        for (int64_t k = 0; k < length; ++k) {
            roots[k] = root_of_unity<T>(k * k % (2 * length), 2 * length);
            work.data[padded->slots[k]] =
                work.data[padded->slots[(size - k) % size]] = {Vector<T>{} + roots[k].re, Vector<T>{} - roots[k].im};
        }
        padded->run(work.data);
        for (int64_t k = 0; k < size; ++k) filter[k] = {work.data[k].re[0] / size, work.data[k].im[0] / size};
        return true;
    }

    __attribute__((noinline)) void run(Point<T>* work) const {
        if (!padded) return from_level(work, length, 0);
        Point<T>*first = work + length + 1, *second = first + padded->length;
        for (int k = 0; k < padded->length; ++k) first[padded->slots[k]] = k < length ? work[k] * roots[k] : Point<T>{};
        padded->run(first);
        for (int k = 0; k < padded->length; ++k) second[padded->slots[k]] = (first[k] * filter[k]).conjugate();
        padded->run(second);
        for (int k = 0; k < length; ++k) work[k] = second[k].conjugate() * roots[k];
    }

    // Depth first, down to blocks that fit the nearest cache.
    __attribute__((noinline)) void from_level(Point<T>* work, int count, int level) const {
        const bool is_small = count * sizeof(Point<T>) <= 24 << 10 || level + 1 >= levels;
        int span = is_small ? 1 : count / radices[level];
        for (int part = 0; !is_small && part < count; part += span) from_level(work + part, span, level + 1);
        for (int at = is_small ? levels - 1 : level; at >= level; span *= radices[at--]) {
            const int radix = radices[at];
            auto* joiner = radix == 8   ? join<8, T>
                           : radix == 4 ? join<4, T>
                           : radix == 2 ? join<2, T>
                           : radix == 3 ? join<3, T>
                           : radix == 5 ? join<5, T>
                                        : join<0, T>;
            joiner(work, count, radix, span, roots, length);
        }
    }
};

}  // namespace fourier
}  // namespace sd
