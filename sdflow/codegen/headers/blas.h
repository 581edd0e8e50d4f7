// Matrix products through the runtime's BLAS. They run on our threads where it allows that, since two sets of
// threads that both wait by spinning would take the cores from each other.
#ifndef SDFLOW_BLAS_H
#define SDFLOW_BLAS_H
#include "threads.h"

namespace sd {
namespace blas {

enum { row_major = 101, plain = 111, transposed = 112, upper = 121 };
constexpr int64_t worth_a_thread = 1 << 17, least_side = 32;

// Real factors go by value and complex ones by address.
template <class T> struct kind { static constexpr int number = sizeof(T) == 8; using Factor = T; };
template <class T> struct kind<complex_of<T>> { static constexpr int number = 2 + (sizeof(T) == 8); using Factor = const T*; };

template <class T> typename kind<T>::Factor factor(bool one) {
    using Real = choose<kind<T>::number % 2, double, float>;
    static const Real values[] = {1, 0, 0};
    if constexpr (kind<T>::number < 2) return values[!one];
    else return values + !one;
}

template <class T> struct Matrix {
    T* data;
    int64_t rows, columns, down, across;

    Matrix flipped() const { return {data, columns, rows, across, down}; }
    bool by_rows() const { return across == 1 && down >= columns; }
    bool suits_blas() const { return rows && columns && (by_rows() || flipped().by_rows()); }
    int order() const { return by_rows() ? plain : transposed; }
    int64_t pitch() const { return by_rows() ? down : across; }

    // One of `count` bands of rows.
    Matrix band(int64_t at, int64_t count) const {
        int64_t height = ((rows + count - 1) / count + 7) / 8 * 8, first = min(at * height, rows);
        return {data + first * down, min(height, rows - first), columns, down, across};
    }

    Matrix strip(int64_t at, int64_t count) const { return flipped().band(at, count).flipped(); }
};

template <class T, int rank> Matrix<T> member(const sdflow::View<rank>& stack, int64_t at) {
    T* data = static_cast<T*>(const_cast<void*>(stack.data));
    for (int axis = rank - 3; axis >= 0; at /= stack.shape[axis--]) data += at % stack.shape[axis] * stack.strides[axis];
    return {data, stack.shape[rank - 2], stack.shape[rank - 1], stack.strides[rank - 2], stack.strides[rank - 1]};
}

template <class T> void general(sdflow_blas* library, Matrix<T> a, Matrix<T> b, Matrix<T> out) {
    using F = typename kind<T>::Factor;
    using Gemm = void(int, int, int, int64_t, int64_t, int64_t, F, T*, int64_t, T*, int64_t, F, T*, int64_t);
    reinterpret_cast<Gemm*>(library->gemm[kind<T>::number])(
        row_major, a.order(), b.order(), out.rows, out.columns, a.columns, factor<T>(true), a.data, a.pitch(), b.data,
        b.pitch(), factor<T>(false), out.data, out.down);
}

// The upper triangle of a times its transpose.
template <class T> void triangle(sdflow_blas* library, Matrix<T> a, Matrix<T> out) {
    using F = typename kind<T>::Factor;
    using Syrk = void(int, int, int, int64_t, int64_t, F, T*, int64_t, F, T*, int64_t);
    reinterpret_cast<Syrk*>(library->syrk[kind<T>::number])(
        row_major, upper, a.order(), a.rows, a.columns, factor<T>(true), a.data, a.pitch(), factor<T>(false), out.data, out.down);
}

// Copies a tile to its mirror image. One on the diagonal is its own.
template <class T> void mirror(Matrix<T> from, Matrix<T> to) {
    for (int64_t first = 0; first < from.rows; first += 8)
        for (int64_t column = 0; column < from.columns; ++column)
            for (int64_t row = first; row < min(first + 8, from.data == to.data ? column : from.rows); ++row)
                to.data[column * to.down + row] = from.data[row * from.down + column];
}

// One tile of a product that is cut into `bands` by `strips`. A symmetric one takes half the work, as in NumPy.
template <class T>
void tile(sdflow_blas* library, Matrix<T> a, Matrix<T> b, Matrix<T> out, bool symmetric, int64_t at, int64_t bands, int64_t strips) {
    int64_t strip = strips - 1 - at % strips, band = at / strips;
    Matrix<T> part = out.band(band, bands).strip(strip, strips);
    if (!part.rows || !part.columns || (symmetric && strip < band)) return;
    if (symmetric && strip == band) triangle(library, a.band(band, bands), part);
    else general(library, a.band(band, bands), b.strip(strip, strips), part);
    if (symmetric) mirror(part, out.band(strip, bands).strip(band, strips));
}

// While any of these exists, the library works on the thread that calls it.
struct Loan {
    sdflow_blas* library;
    int threads = 1;

    explicit Loan(sdflow_blas* from) : library(from->set_threads && omp_get_max_threads() > 1 ? from : nullptr) {
        if (library) threads = min(omp_get_max_threads(), count(1));
    }

    ~Loan() { if (library) count(-1); }

    int count(int change) {
        while (__atomic_test_and_set(&library->locked, __ATOMIC_ACQUIRE)) {}
        if (!library->loans) library->own_threads = library->get_threads(), library->set_threads(1);
        int own = library->own_threads;
        if (!(library->loans += change)) library->set_threads(own);
        __atomic_clear(&library->locked, __ATOMIC_RELEASE);
        return own;
    }
};

}  // namespace blas

// out = a @ b for stacks of one shape. Layouts that BLAS cannot take go to the external routine.
template <class T, int rank>
int matmul(sdflow_runtime* rt, int external, sdflow::View<rank> a, sdflow::View<rank> b, sdflow::View<rank> out) {
    using namespace blas;
    int64_t members = 1;
    for (int axis = 0; axis < rank - 2; ++axis) members *= out.shape[axis];
    if (!members) return SDFLOW_OK;
    const Matrix<T> left = member<T>(a, 0), right = member<T>(b, 0), whole = member<T>(out, 0);
    if (!rt->blas || !left.suits_blas() || !right.suits_blas() || !whole.suits_blas() ||
        (left.pitch() | right.pitch() | whole.pitch() | left.rows | left.columns | right.columns) > rt->blas->largest_index)
        return sdflow::call(rt, external, a, b, out);
    const bool flip = !whole.by_rows();
    const bool symmetric = members == 1 && left.data == right.data && left.rows == right.columns &&
                           left.down == right.across && left.across == right.down;
    const int64_t rows = flip ? whole.columns : whole.rows, columns = flip ? whole.rows : whole.columns;
    Loan loan(rt->blas);
    const bool shared = members * rows * columns * left.columns >= 2 * worth_a_thread && loan.threads > 1;
    // The squarest tiles pack the least. A stack that divides evenly needs none.
    int64_t pieces = shared && members % loan.threads && members < 8 * loan.threads ? loan.threads : 1, bands = pieces;
    for (int64_t count = pieces - 1; count > 0; --count)
        if (pieces % count == 0 && count * columns + pieces / count * rows < bands * columns + pieces / bands * rows) bands = count;
    if (symmetric) bands = min(pieces, max(rows / least_side, min(pieces, 2)));
    const int64_t strips = symmetric ? bands : pieces / bands, tiles = bands * strips;
    auto run = [&](int64_t at) {
        Matrix<T> x = member<T>(a, at / tiles), y = member<T>(b, at / tiles), z = member<T>(out, at / tiles);
        tile(rt->blas, flip ? y.flipped() : x, flip ? x.flipped() : y, flip ? z.flipped() : z, symmetric, at % tiles, bands, strips);
    };
    if (!shared) {
        for (int64_t at = 0; at < members; ++at) run(at);
        return SDFLOW_OK;
    }
    int64_t dealt = 0;
    #pragma omp parallel
    if (omp_get_thread_num() < loan.threads) {
        const int64_t team = min(omp_get_num_threads(), loan.threads), helping = max(members * tiles / (8 * team), 1);
        for (int64_t first; (first = __atomic_fetch_add(&dealt, helping, __ATOMIC_RELAXED)) < members * tiles;)
            for (int64_t at = first; at < min(first + helping, members * tiles); ++at) run(at);
    }
    return SDFLOW_OK;
}

}  // namespace sd

#endif
