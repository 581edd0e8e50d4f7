// Fourier. Neighbouring lines go through the butterflies together; a lone or long line is first folded into a matrix.
// An inverse transform is a forward one between two conjugations.
#pragma once
#include "routines/cpu/butterflies.h"
#include "routines/cpu/lines.h"

namespace sd {
namespace fourier {

// Lines side by side. Distances count real numbers: between elements, between lines, and to an imaginary part if any.
template <class T> struct Lines {
    T* data;
    int64_t step, apart, to_imag;

    Lines from(int64_t line) const { return {data + line * apart, step, apart, to_imag}; }
    Lines paired() const { return {data, 2 * step, apart, step}; }  // real elements, two to a complex one
    Complex<T> get(int64_t k) const { return {data[k * step], to_imag ? data[k * step + to_imag] : 0}; }

    void set(int64_t k, Complex<T> value) const {
        data[k * step + to_imag] = value.im;
        data[k * step] = value.re;
    }
};

// The first `count` elements of `used` lines, with their imaginary parts times `sign`.
template <class T>
__attribute__((noinline)) void load(Point<T>* work, const int* slots, const Lines<T> x, int count, int used, T sign) {
    constexpr int width = lanes<T>, tile = width / 2;
    if (x.step == 2 && x.to_imag == 1 && count >= tile) {
        for (int next = 0; next < count; next += tile) {
            const int k = min(next, count - tile);
            Vector<T> rows[width];
            SD_UNROLL
            for (int lane = 0; lane < width; ++lane)
                rows[lane] = vector_at(x.data + (lane < used ? lane : 0) * x.apart + 2 * k);
            transpose<T>(rows);
            SD_UNROLL
            for (int at = 0; at < tile; ++at) work[slots[k + at]] = {rows[2 * at], rows[2 * at + 1] * sign};
        }
        return;
    }
    for (int k = 0; k < count; ++k) {
        const T* at = x.data + k * x.step;
        Point<T>& point = work[slots[k]] = Point<T>{};
        if (used == width && x.apart == 2 && x.to_imag == 1) {
            const Halves<T> parts = mixed<false, T>(vector_at(at), vector_at(at + width));
            point = {parts.first, parts.second};
        } else if (used == width && x.apart == 1)
            point = {vector_at(at), x.to_imag ? vector_at(at + x.to_imag) : Vector<T>{}};
        else
            for (int lane = 0; lane < used; ++lane)
                point.re[lane] = x.from(lane).get(k).re, point.im[lane] = x.from(lane).get(k).im;
        point.im *= sign;
    }
}

template <class T>
__attribute__((noinline)) void store(const Point<T>* work, const Lines<T> out, int count, int used, T sign) {
    constexpr int width = lanes<T>, tile = width / 2;
    if (out.step == 2 && out.to_imag == 1 && count >= tile) {
        for (int next = 0; next < count; next += tile) {
            const int k = min(next, count - tile);
            Vector<T> rows[width];
            SD_UNROLL
            for (int at = 0; at < tile; ++at) rows[2 * at] = work[k + at].re, rows[2 * at + 1] = work[k + at].im * sign;
            transpose<T>(rows);
            SD_UNROLL
            for (int lane = 0; lane < width; ++lane)
                if (lane < used) put(out.data + lane * out.apart + 2 * k, rows[lane]);
        }
        return;
    }
    for (int k = 0; k < count; ++k) {
        T* at = out.data + k * out.step;
        const Point<T> point{work[k].re, work[k].im * sign};
        const Halves<T> zipped = mixed<true, T>(point.re, point.im);
        if (used == width && out.apart == 2 && out.to_imag == 1) put(at, zipped.first), put(at + width, zipped.second);
        else if (used == width && out.apart == 1) put(at + out.to_imag, point.im), put(at, point.re);
        else
            for (int lane = 0; lane < used; ++lane) out.from(lane).set(k, {point.re[lane], point.im[lane]});
    }
}

// Between frequencies k and n/2 - k of a real signal, and those of the complex one that is made of its pairs.
template <class V, class T> SD_INLINE void untangle(Complex<V>& low, Complex<V>& high, Complex<T> root, T scale) {
    const Complex<V> even = low + high.conjugate(), odd = (low - high.conjugate()).over_i() * root;
    high = (even - odd).conjugate().times(scale), low = (even + odd).times(scale);
}

enum Kind { COMPLEX, FROM_REAL, TO_REAL };

// The transform along one axis. A real signal of even `length` is paired: it is taken as half as many complex `points`.
// `plan` is for all the points, or for the `rows` that they are folded into, and `across` for the `columns`.
template <class T> struct Axis {
    static constexpr int width = lanes<T>, longest_unfolded = 4096, longest_plan = 1 << 15;
    sdflow_runtime* rt;
    Kind kind;
    T sign;
    int64_t length, points, rows, columns;
    bool is_paired;
    const Plan<T> *plan, *across;
    const Roots *of_length, *of_points;

    // With `columns`, the points are folded into rows of that length.
    int prepare(int64_t abreast) {
        is_paired = kind != COMPLEX && length % 2 == 0, rows = points = length >> is_paired, columns = 0;
        int64_t divisor = 1;
        if (points > longest_unfolded || (points >= width * width && abreast < width / 2))
            for (divisor = __builtin_sqrt(points); points % divisor;) --divisor;
        if (divisor >= width / 2 || (divisor > 1 && points > longest_plan)) rows = divisor, columns = points / divisor;
        if (max(rows, columns) > longest_plan) return SDFLOW_DECLINED;
        plan = tables_for<Plan<T>>(rows), across = columns ? tables_for<Plan<T>>(columns) : plan;
        of_length = tables_for<Roots>(is_paired ? length : 1), of_points = tables_for<Roots>(columns ? points : 1);
        return plan && across && of_length && of_points ? SDFLOW_OK : SDFLOW_DECLINED;
    }

    int64_t room() const { return max(plan->room, across->room); }

    __attribute__((noinline)) void side_by_side(Point<T>* work, Lines<T> x, Lines<T> out, int used) const {
        const int *slots = plan->slots, kept = length / 2 + 1;
        load(work, slots, kind == FROM_REAL && is_paired ? x.paired() : x, kind == TO_REAL ? kept : points, used, sign);
        if (kind == TO_REAL) {
            work[slots[0]].im = Vector<T>{};
            if (is_paired) work[points].im = Vector<T>{};
            for (int k = !is_paired; k <= points / 2; ++k)
                if (is_paired) untangle(work[slots[k]], work[slots[points - k]], of_length->at<T>(k), T(1));
                else work[slots[points - k]] = work[slots[k]].conjugate();
        }
        plan->run(work);
        if (kind == FROM_REAL && is_paired) {
            work[points] = work[0];
            for (int k = 0; k <= points / 2; ++k) untangle(work[k], work[points - k], of_length->at<T>(k), T(0.5));
        }
        store(work, kind == TO_REAL && is_paired ? out.paired() : out, kind == FROM_REAL ? kept : points, used, sign);
    }

    // The four-step method: down the columns, a twiddle for each element, and along the rows.
    __attribute__((noinline)) void folded(const Scratch<Point<T>>& scratch, int first, int threads,
                                          const Point<T>* twiddles, T* matrix, Lines<T> x, T x_sign,
                                          Lines<T> out) const {
        const int64_t pitch = 2 * padded_columns();
        share(rt, (columns + width - 1) / width, threads, [&](int64_t group, int thread) {
            const int64_t column = group * width;
            Point<T>* work = scratch.of(first + thread);
            load(work, plan->slots, Lines<T>{x.data, columns * x.step, x.step, x.to_imag}.from(column), rows,
                 min(width, columns - column), x_sign);
            plan->run(work);
            for (int64_t k = 1; k < rows; ++k) work[k] = work[k] * (twiddles[k] * of_points->at<T>(k * column));
            store(work, Lines<T>{matrix, pitch, 2, 1}.from(column), rows, width, T(1));
        });
        share(rt, (rows + width - 1) / width, threads, [&](int64_t group, int thread) {
            const int64_t row = group * width, used = min(width, rows - row);
            Point<T>* work = scratch.of(first + thread);
            load(work, across->slots, Lines<T>{matrix, 2, pitch, 1}.from(row), columns, used, T(1));
            across->run(work);
            store(work, Lines<T>{out.data, rows * out.step, out.step, out.to_imag}.from(row), columns, used, sign);
        });
    }

    // An odd number of vectors, so that a column's elements lie in different sets of the cache.
    int64_t padded_columns() const { return ((columns + width - 1) / width | 1) * width; }

    // `memory` has room for the matrix and for a line.
    void alone(const Scratch<Point<T>>& scratch, int first, int threads, const Point<T>* twiddles, T* memory,
               Lines<T> x, Lines<T> out) const {
        const Lines<T> spare{memory + 2 * rows * padded_columns(), 2, 0, 1};
        constexpr int chunk = 1024;
        auto each_pair = [&](Lines<T> from, Lines<T> to) {
            share(rt, points / 2 / chunk + 1, threads, [&](int64_t part, int) {
                for (int64_t k = part * chunk; k < min((part + 1) * chunk, points / 2 + 1); ++k) {
                    Complex<T> low = from.get(k),
                               high = is_paired ? from.get(k || kind == TO_REAL ? points - k : 0) : low.conjugate();
                    if (kind == TO_REAL) low.im = k ? -low.im : 0, high.im = k ? -high.im : 0;
                    if (is_paired) untangle(low, high, of_length->at<T>(k), T(kind == TO_REAL ? 1 : 0.5));
                    if (is_paired || kind == TO_REAL) to.set(points - k, high);
                    to.set(k, low);
                }
            });
        };
        if (kind == TO_REAL) each_pair(x, spare);
        const Lines<T> source = kind == TO_REAL ? spare : is_paired ? x.paired() : x;
        const Lines<T> target = kind == TO_REAL && is_paired      ? out.paired()
                                : kind == FROM_REAL && !is_paired ? spare
                                                                  : out;
        folded(scratch, first, threads, twiddles, memory, source, kind == TO_REAL ? 1 : sign, target);
        if (kind == FROM_REAL) each_pair(target, out);
    }
};

constexpr int most_axes = 64;

// Strides count real numbers.
template <class T> struct Array {
    T* data;
    bool is_complex;
    int64_t rank, shape[most_axes], strides[most_axes];

    Array(const sdflow_view& view, bool is_complex)
        : data(static_cast<T*>(const_cast<void*>(view.data))), is_complex(is_complex), rank(view.rank) {
        for (int axis = 0; axis < rank; ++axis)
            shape[axis] = view.shape[axis], strides[axis] = view.strides[axis] << is_complex;
    }
};

template <class T>
__attribute__((noinline)) int along(sdflow_runtime* rt, const Array<T>& x, const Array<T>& out, int axis, T sign) {
    constexpr int width = lanes<T>;
    // The other axes, innermost first, and merged where both arrays allow it. Lanes run along the first.
    struct Other {
        int64_t extent, x, out;
    } others[most_axes] = {{1, 0, 0}};
    int count = 0;
    int64_t lines = 1;
    for (int other = x.rank - 1; other >= 0; --other) {
        if (other == axis || x.shape[other] == 1) continue;
        const Other next{x.shape[other], x.strides[other], out.strides[other]};
        Other& last = others[max(count - 1, 0)];
        if (count && next.x == last.x * last.extent && next.out == last.out * last.extent) last.extent *= next.extent;
        else others[count++] = next;
        lines *= next.extent;
    }
    for (int at = 1; at < count; ++at)
        if (others[0].extent < width && others[at].extent > others[0].extent) swap(others[0], others[at]);
    Axis<T> transform{rt,
                      !x.is_complex    ? FROM_REAL
                      : out.is_complex ? COMPLEX
                                       : TO_REAL,
                      sign, (out.is_complex ? x : out).shape[axis]};
    if (!lines || !transform.length) return SDFLOW_OK;
    SDFLOW_TRY(transform.prepare(others[0].extent));
    const int threads = threads_for(lines * transform.points * sizeof(T) / 4), abreast = transform.columns ? 1 : width;
    const int64_t groups = (others[0].extent + abreast - 1) / abreast, items = lines / others[0].extent * groups;
    const bool is_split = transform.columns && lines < 2 * threads && lines % threads;
    const int sharers = is_split ? 1 : min(threads, items);
    const Scratch<Point<T>> scratch(rt, transform.room(), is_split ? threads : sharers),
        twiddles(rt, transform.columns ? transform.rows : 0);
    const int64_t spare = transform.kind == COMPLEX ? 0 : transform.points + 1;
    const Scratch<T> matrices(rt, transform.columns ? 2 * (transform.rows * transform.padded_columns() + spare) : 0,
                              sharers);
    if (!scratch || !twiddles || !matrices) return SDFLOW_NO_MEMORY;
    for (int64_t k = 0; transform.columns && k < transform.rows; ++k)
        for (int lane = 0; lane < min(width, transform.columns); ++lane) {
            const Complex<T> root = transform.of_points->template at<T>(k * lane);
            twiddles.of(0)[k].re[lane] = root.re, twiddles.of(0)[k].im[lane] = root.im;
        }
    share(rt, items, sharers, [&](int64_t item, int thread) {
        const int64_t first = item % groups * abreast;
        Lines<T> from = Lines<T>{x.data, x.strides[axis], others[0].x, x.is_complex}.from(first);
        Lines<T> to = Lines<T>{out.data, out.strides[axis], others[0].out, out.is_complex}.from(first);
        for (int64_t at = 1, rest = item / groups; at < count; rest /= others[at++].extent)
            from.data += rest % others[at].extent * others[at].x, to.data += rest % others[at].extent * others[at].out;
        if (transform.columns)
            transform.alone(scratch, thread, is_split ? threads : 1, twiddles.of(0), matrices.of(thread), from, to);
        else transform.side_by_side(scratch.of(thread), from, to, min(width, others[0].extent - first));
    });
    return SDFLOW_OK;
}

struct Context {
    int64_t kind, inverse, count, axes[1];
};

template <class T> int transform(sdflow_runtime* rt, const sdflow_view* operands, const void* given) {
    const auto* context = static_cast<const Context*>(given);
    const int64_t *axes = context->axes, last = context->count - 1;
    const Array<T> x(operands[0], context->kind != FROM_REAL), out(operands[1], context->kind != TO_REAL);
    const T sign = context->inverse ? -1 : 1;
    if (!x.is_complex && !x.strides[axes[last]]) return SDFLOW_DECLINED;  // its pairs would seem to be real
    if (context->kind != TO_REAL) {
        for (int at = last; at >= 0; --at) SDFLOW_TRY(along(rt, at == last ? x : out, out, axes[at], sign));
        return SDFLOW_OK;
    }
    Array<T> work = x;
    int64_t size = 2;
    for (int axis = x.rank - 1; axis >= 0; size *= x.shape[axis--]) work.strides[axis] = size;
    const Scratch<T> memory(rt, last ? size : 0);
    if (!(work.data = memory.data ? memory.of(0) : nullptr)) return SDFLOW_NO_MEMORY;
    for (int at = 0; at <= last; ++at) SDFLOW_TRY(along(rt, at ? work : x, at == last ? out : work, axes[at], sign));
    return SDFLOW_OK;
}

}  // namespace fourier
}  // namespace sd
