// MatMul: products through BLAS, in tiles on our threads.
#pragma once
#include "routines/cpu/blas.h"

namespace sd {
namespace blas {

constexpr int64_t worth_a_thread = 1 << 17, least_side = 32;

struct Products {
    Threads* threads;
    Fortran gemm, syrk;
};

// To Fortran a row-major matrix is its transpose, so the factors change places.
template <class T> void general(const Products* library, Matrix<T> a, Matrix<T> b, Matrix<T> out) {
    library->gemm(b.by_rows() ? 'N' : 'T', a.by_rows() ? 'N' : 'T', out.columns, out.rows, a.columns, cast<T>(1),
                  b.data, b.pitch(), a.data, a.pitch(), cast<T>(0), out.data, out.down);
}

// The upper triangle of a times its transpose.
template <class T> void triangle(const Products* library, Matrix<T> a, Matrix<T> out) {
    library->syrk('L', a.by_rows() ? 'T' : 'N', a.rows, a.columns, cast<T>(1), a.data, a.pitch(), cast<T>(0), out.data,
                  out.down);
}

// Copies a tile to its mirror image. One on the diagonal is its own.
template <class T> void mirror(Matrix<T> from, Matrix<T> to) {
    for (int64_t first = 0; first < from.rows; first += 8)
        for (int64_t column = 0; column < from.columns; ++column)
            for (int64_t row = first; row < min(first + 8, from.data == to.data ? column : from.rows); ++row)
                to.data[column * to.down + row] = from.data[row * from.down + column];
}

// One tile of a product that is cut into `bands` by `strips`. A symmetric one takes half the work, as in NumPy.
template <class T> void tile(const Products* library, Matrix<T> a, Matrix<T> b, Matrix<T> out, bool symmetric,
                             int64_t at, int64_t bands, int64_t strips) {
    int64_t strip = strips - 1 - at % strips, band = at / strips;
    Matrix<T> part = out.band(band, bands).strip(strip, strips);
    if (!part.rows || !part.columns || (symmetric && strip < band)) return;
    if (symmetric && strip == band) triangle(library, a.band(band, bands), part);
    else general(library, a.band(band, bands), b.strip(strip, strips), part);
    if (symmetric) mirror(part, out.band(strip, bands).strip(band, strips));
}

// Each thread takes a part of a long sum. Tiles of so small a result would all read most of both factors.
template <class T> int by_depth(sdflow_runtime* rt, const Products* library, Matrix<T> a, Matrix<T> b, Matrix<T> out,
                                bool symmetric, int threads) {
    const Scratch<T> memory(rt, out.rows * out.columns, threads - 1);
    if (!memory) return SDFLOW_NO_MEMORY;
    auto partial = [&](int part) {
        return part ? Matrix<T>{memory.of(part - 1), out.rows, out.columns, out.columns, 1} : out;
    };
    share(rt, threads, threads, [&](int64_t part, int) {
        if (a.strip(part, threads).columns)
            tile(library, a.strip(part, threads), b.band(part, threads), partial(part), symmetric, 0, 1, 1);
    });
    share(rt, out.rows, threads_for(threads * out.rows * out.columns / 4), [&](int64_t row, int) {
        for (int part = 1; part < threads && a.strip(part, threads).columns; ++part) {
            T *total = &out(row, 0), *more = &partial(part)(row, 0);
            #pragma omp simd
            for (int64_t column = 0; column < out.columns; ++column) total[column] = add(total[column], more[column]);
        }
    });
    return SDFLOW_OK;
}

}  // namespace blas

// out = a @ b for stacks of one shape. Vectors, and layouts that BLAS cannot take, are declined.
template <class T> int matmul(sdflow_runtime* rt, const sdflow_view* operands, const void* context) {
    using namespace blas;
    const auto* library = static_cast<const Products*>(context);
    const sdflow_view &a = operands[0], &b = operands[1], &out = operands[2];
    if (a.rank < 2 || b.rank < 2) return SDFLOW_DECLINED;
    const int64_t members = members_of(out);
    if (!members) return SDFLOW_OK;
    const Matrix<T> left = member<T>(a, 0), right = member<T>(b, 0), whole = member<T>(out, 0);
    if (!left.suits_blas() || !right.suits_blas() || !whole.suits_blas()) return SDFLOW_DECLINED;
    const bool flip = !whole.by_rows();
    const bool symmetric = members == 1 && left.data == right.data && left.rows == right.columns &&
                           left.down == right.across && left.across == right.down;
    const int64_t rows = flip ? whole.columns : whole.rows, columns = flip ? whole.rows : whole.columns;
    Loan loan(library->threads);
    const bool shared = members * rows * columns * left.columns >= 2 * worth_a_thread && loan.threads > 1;
    if (shared && members == 1 && left.columns >= 4 * loan.threads * max(rows, columns))
        return by_depth(rt, library, flip ? right.flipped() : left, flip ? left.flipped() : right,
                        flip ? whole.flipped() : whole, symmetric, loan.threads);
    // The squarest tiles pack the least. A stack that divides evenly needs none.
    int64_t pieces = shared && members % loan.threads && members < 8 * loan.threads ? loan.threads : 1, bands = pieces;
    for (int64_t count = pieces - 1; count > 0; --count)
        if (pieces % count == 0 && count * columns + pieces / count * rows < bands * columns + pieces / bands * rows)
            bands = count;
    if (symmetric) bands = min(pieces, max(rows / least_side, min(pieces, 2)));
    const int64_t strips = symmetric ? bands : pieces / bands, tiles = bands * strips;
    share(rt, members * tiles, shared ? loan.threads : 1, [&](int64_t at, int) {
        Matrix<T> x = member<T>(a, at / tiles), y = member<T>(b, at / tiles), z = member<T>(out, at / tiles);
        tile(library, flip ? y.flipped() : x, flip ? x.flipped() : y, flip ? z.flipped() : z, symmetric, at % tiles,
             bands, strips);
    });
    return SDFLOW_OK;
}

}  // namespace sd
