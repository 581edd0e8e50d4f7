// What tile kernels are made of: fragments in registers, rings of swizzled tiles in shared memory, and products.
#ifndef SDFLOW_TILES_H
#define SDFLOW_TILES_H

#include "kernel.h"
#ifdef __CUDACC__
#include "tile_device.h"
#else
#include "tile_emulator.h"
#endif

namespace sd {

constexpr int WARPGROUP = 128, SLAB = 64, STEP = 16, PANEL = 64;

// The same in all lanes, which lets the compiler keep what follows from it in uniform registers.
SD_DEVICE int warpgroup() { return shuffle<WARP>(~0u, int(threadIdx.x / WARPGROUP), 0); }

// ---- Fragments ----

// Which elements of a tile a thread holds. Each warpgroup has `Slabs` slabs of 64 rows, and each warp 16 rows of a slab.
// Of those, lane l has rows l / 4 and l / 4 + 8, and of every 8 columns the pair at 2 * (l % 4).
template <int Slabs> struct Fragments {
    int first_slab;
    SD_DEVICE explicit Fragments(int group) : first_slab(group * Slabs) {}
    SD_DEVICE int first_row(int slab) const { return SLAB * (first_slab + slab) + threadIdx.x / WARP % 4 * 16; }
    SD_DEVICE int row(int slot) const { return first_row(slot / 2) + threadIdx.x % WARP / 4 + slot % 2 * 8; }
    template <int Columns> static SD_DEVICE int row_slot(int at) { return at / (Columns / 2) * 2 + at / 2 % 2; }
    template <int Columns> static SD_DEVICE int column(int at) { return at % (Columns / 2) / 4 * 8 + threadIdx.x % 4 * 2 + at % 2; }
    static SD_DEVICE bool leads_row() { return threadIdx.x % 4 == 0; }
};

// Fragments of halves, in the pairs that the tensor cores read.
template <class T, int Count> struct Halves {
    unsigned pairs[Count / 2];
    SD_DEVICE T operator[](int at) const { return {uint16_t(pairs[at / 2] >> at % 2 * 16)}; }
    SD_DEVICE void round(const float (&wide)[Count]) {
        SD_UNROLL for (int at = 0; at < Count / 2; at++) pairs[at] = to_pair<T>(wide[2 * at], wide[2 * at + 1]);
    }
};

// The instruction for one value is several times slower than that for a pair.
template <class T> SD_DEVICE T to_half(float value) { return {uint16_t(to_pair<T>(0, value) >> 16)}; }

// a / b without a branch, which would keep the elements of a tile from overlapping. It is exact unless |a| < 2^-100.
SD_DEVICE float divide_by_constant(float a, float b) {
    const float estimate = a * (1 / b), quotient = fma(fma(-b, estimate, a), 1 / b, estimate);
    return absolute(quotient) > 0 ? quotient : estimate;
}

template <class T, int Count> SD_DEVICE void pin_all(T (&values)[Count]) {
    SD_UNROLL for (int at = 0; at < Count; at++) pin(values[at]);
}
template <class T, int Count> SD_DEVICE void pin_all(Halves<T, Count>& values) { pin_all(values.pairs); }

// The value of the lane whose number in the quad differs in these bits.
template <class T> SD_DEVICE T from_quad(T value, int bits) { return shuffle<4>(~0u, value, threadIdx.x % 4 ^ bits); }

// Stores the first rows and columns of a tile. Its rows are aligned to 16 bytes, and `columns` fills whole pieces.
template <int Columns, int Slabs, class T>
SD_DEVICE void store_tile(Fragments<Slabs> own, const T* values, T* corner, int64_t pitch, int rows, int columns) {
    SD_UNROLL for (int at = 0; at < Slabs * Columns / 2; at += 2) {
        const int row = own.row(own.template row_slot<Columns>(at)), column = own.template column<Columns>(at);
        if (row < rows && column < columns) store_aligned<2 * sizeof(T)>(corner + row * pitch + column, values + at);
    }
}

// A quad first trades its pairs of halves, so that each lane has 16 bytes of a row.
template <int Columns, int Slabs, class T, int Count>
SD_DEVICE void store_tile(Fragments<Slabs> own, const Halves<T, Count>& values, T* corner, int64_t pitch, int rows, int columns) {
    const int lane = threadIdx.x % 4;
    SD_UNROLL for (int slot = 0; slot < 2 * Slabs; slot++)
        SD_UNROLL for (int first = 0; first < Columns; first += 32) {
            unsigned piece[4];
            SD_UNROLL for (int at = 0; at < 4; at++)
                piece[at] = first + 8 * at < Columns ? values.pairs[(slot / 2 * Columns + first) / 4 + 2 * at + slot % 2] : 0;
            SD_UNROLL for (int bit = 1; bit < 4; bit *= 2)
                SD_UNROLL for (int low = 0; low < 4; low++) {
                    if (low & bit) continue;
                    const unsigned got = from_quad(lane & bit ? piece[low] : piece[low + bit], bit);
                    piece[low] = lane & bit ? got : piece[low], piece[low + bit] = lane & bit ? piece[low + bit] : got;
                }
            const int row = own.row(slot), column = first + 8 * lane;
            if (row < rows && column < columns) store_aligned<16>(corner + row * pitch + column, piece);
        }
}

// ---- Shared tiles ----

// A tile as an operand. It lies in panels of 64 words of 16 bits, in whose rows the 16-byte pieces are permuted against bank
// conflicts. If it is `Turned`, its rows run along the product's side and not along its depth.
template <int Rows, bool Turned> struct Swizzled {
    static constexpr bool turned = Turned;
    unsigned address;

    SD_DEVICE unsigned at(int row, int column) const {
        return address + (column / PANEL * Rows + row) * 128 + (column % PANEL / 8 ^ row % 8) * 16;
    }

    SD_DEVICE uint64_t descriptor(int side, int depth) const {
        const unsigned start = address + (Turned ? side / PANEL * Rows + depth : depth / PANEL * Rows + side) * 128;
        const unsigned low = (start + (Turned ? 0 : depth % PANEL * 2)) / 16 + ((Turned ? Rows * 8 : 1) << 16);
        return low | uint64_t(1024 / 16) << 32 | uint64_t(1) << 62;
    }

    // Wider floats: a few neighbouring places along the side, by 16 bytes along the depth. Each coordinate comes as a
    // multiple of 8 and a rest, so that the swizzle leaves a few bases in registers and constants for all else.
    template <class T, int Sides, int Depths>
    SD_DEVICE void load(T (&values)[Sides][Depths], unsigned side, unsigned side_rest, unsigned depth, unsigned depth_rest) const {
        const char* tile = shared_memory() + (address - shared_address(shared_memory()));
        const auto element = [=](unsigned row, unsigned row_rest, unsigned column, unsigned column_rest) {
            const unsigned low = 8 * sizeof(T) - 1, swizzled = column * sizeof(T) % 128 ^ 16 * row_rest;
            const unsigned within = (column_rest * sizeof(T) ^ (swizzled & low)) + (swizzled & ~low);
            return tile + (128 * row_rest + within) + 128 * (column * sizeof(T) / 128 * Rows + row);
        };
        SD_UNROLL for (int line = 0; line < (Turned ? Depths : Sides); line++) {
            if constexpr (Turned) {
                T across[Sides];
                load_aligned<sizeof(across)>(across, element(depth, depth_rest + line, side, side_rest));
                SD_UNROLL for (int at = 0; at < Sides; at++) values[at][line] = across[at];
            } else {
                load_aligned<16>(values[line], element(side, side_rest + line, depth, depth_rest));
            }
        }
    }

    // 16 by 16 halves. Of the four matrices, the second is further along the side if `SideFirst`, else along the depth.
    template <bool SideFirst> SD_DEVICE void load(unsigned (&matrices)[4], int side, int depth) const {
        const int lane = threadIdx.x % WARP, second = lane / 8 % 2 * 8, third = lane / 16 * 8;
        side += SideFirst ? second : third, depth += SideFirst ? third : second;
        load_matrices<Turned>(matrices, Turned ? at(depth + lane % 8, side) : at(side + lane % 8, depth));
    }
};

// A tensor in words of 16 bits, with its fastest dimension first, and the one along a tile's rows second.
template <int Rank> struct Source {
    const void* data;
    int64_t limits[Rank], strides[Rank];
};

template <int Rank> SD_DEVICE const Descriptor* described(Descriptor* place, unsigned draft, int rows, Source<Rank> source) {
    describe<Rank>(place, draft, source.data, source.limits, source.strides, rows);
    return place;
}

// The stages of a shared tile. Each has a barrier that says that it is full, and one that says that it is empty.
// The threads that copy and those that compute each count through the stages in their own `Ring`.
template <int Rows, int Columns, int Stages> struct Ring {
    static constexpr int PANELS = (Columns + PANEL - 1) / PANEL, BYTES = PANELS * Rows * 128;
    unsigned tiles, barriers, taken = 0, released = 0;

    SD_DEVICE Ring(unsigned tiles, unsigned barriers) : tiles(tiles), barriers(barriers) {}
    SD_DEVICE unsigned tile(unsigned count) const { return tiles + count % Stages * BYTES; }
    SD_DEVICE unsigned full(unsigned count) const { return barriers + count % Stages * 16; }
    SD_DEVICE unsigned empty(unsigned count) const { return full(count) + 8; }

    SD_DEVICE void start(int copying_threads, int computing_warps) const {
        for (int stage = 0; stage < Stages; stage++)
            start_barrier(full(stage), copying_threads), start_barrier(empty(stage), computing_warps);
    }

    // By one thread, through the copy engine.
    template <int Rank> SD_DEVICE void fill(const Descriptor* source, const int (&corner)[Rank]) {
        wait_for_phase(empty(taken), taken / Stages % 2 ^ 1);
        arrive_expecting(full(taken), BYTES);
        SD_UNROLL for (int panel = 0; panel < PANELS; panel++) {
            int at[Rank];
            SD_UNROLL for (int axis = 0; axis < Rank; axis++) at[axis] = corner[axis] + (axis ? 0 : PANEL * panel);
            copy_box<Rank>(tile(taken) + panel * Rows * 128, source, at, full(taken));
        }
        taken++;
    }

    // By all threads of a warpgroup.
    template <int Rank> SD_DEVICE void fill(const Source<Rank>& source, const int (&corner)[Rank]) {
        const uint16_t* first = static_cast<const uint16_t*>(source.data);
        SD_UNROLL for (int axis = 0; axis < Rank; axis++) first += corner[axis] * source.strides[axis];
        const int rows = source.limits[1] - corner[1], columns = source.limits[0] - corner[0];
        wait_for_phase(empty(taken), taken / Stages % 2 ^ 1);
        SD_UNROLL for (unsigned done = 0; done < Rows * Columns / 8; done += WARPGROUP) {
            const unsigned piece = done + threadIdx.x % WARPGROUP, row = piece / (Columns / 8), column = piece % (Columns / 8) * 8;
            const int count = int(row) < rows ? max(0, min(columns - int(column), 8)) : 0;
            if (row < Rows)
                copy_piece(Swizzled<Rows, false>{tile(taken)}.at(row, column),
                           count ? first + row * source.strides[1] + column : source.data, 2 * count, full(taken));
        }
        arrive_after_pieces(full(taken++));
    }

    SD_DEVICE void take() {
        wait_for_phase(full(taken), taken / Stages % 2);
        taken++;
    }

    template <bool Turned> SD_DEVICE Swizzled<Rows, Turned> latest() const { return {tile(taken - 1)}; }

    // Gives back the oldest stage, unless only `kept` are held.
    SD_DEVICE void release(unsigned kept) {
        const bool is_due = taken - released > kept;
        warp_barrier(~0u, 0);
        arrive_if(is_due && threadIdx.x % WARP == 0, empty(released));
        released += is_due;
    }
};

// Where the tiles start. The swizzle follows the bits of the address, and repeats after 1,024 bytes.
SD_DEVICE unsigned tile_memory() { return (shared_address(shared_memory()) + 1023) / 1024 * 1024; }

// The blocks deal the tiles out forwards and backwards in turn, which evens out work that grows from tile to tile.
SD_DEVICE int64_t tile_in_turn(int64_t turn, int blocks) {
    return turn * blocks + (turn % 2 ? blocks - 1 - blockIdx.x : blockIdx.x);
}

// ---- Products: c = a b, plus c if `Adds`. `a` is `Swizzled`, or fragments. ----

template <class T> struct without_reference { using type = T; };
template <class T> struct without_reference<T&> { using type = T; };
template <class A> constexpr bool in_registers = false;
template <class T, int Count> constexpr bool in_registers<Halves<T, Count>> = true;
template <class T, int Count> constexpr bool in_registers<T[Count]> = true;

// It runs in the background, until `products` is told to wait.
template <class T, int Columns, int Depth, bool Adds, int Slabs, int Count, class A, class B>
SD_DEVICE void start_product(Products& products, Fragments<Slabs> own, float (&c)[Count], A&& a, B b) {
    using Left = typename without_reference<A>::type;
    if constexpr (Adds) pin_all(c);
    if constexpr (in_registers<Left>) pin_all(a);
    products.open();
    SD_UNROLL for (int depth = 0; depth < Depth; depth += STEP)
        SD_UNROLL for (int slab = 0; slab < Slabs; slab++) {
            float* sums = c + slab * Columns / 2;
            const uint64_t right = b.descriptor(0, depth);
            if constexpr (in_registers<Left>) {
                const unsigned* left = a.pairs + (slab * Depth + depth) / 4;
                products.start<T, Columns, false, B::turned>(sums, left, right, Adds || depth);
            } else {
                const uint64_t left = a.descriptor(SLAB * (own.first_slab + slab), depth);
                products.start<T, Columns, Left::turned, B::turned>(sums, left, right, Adds || depth);
            }
        }
    products.commit();
}

template <class T, int Columns, int Depth, bool Adds, int Slabs, int Count, class A, class B>
SD_DEVICE void multiply_by_warps(Fragments<Slabs> own, float (&c)[Count], const A& a, B b) {
    SD_UNROLL for (int at = 0; at < Count; at++) c[at] = Adds ? c[at] : 0;
    SD_UNROLL for (int depth = 0; depth < Depth; depth += STEP) {
        unsigned left[Slabs][4], right[4];
        SD_UNROLL for (int slab = 0; slab < Slabs; slab++) {
            if constexpr (in_registers<A>) {
                SD_UNROLL for (int at = 0; at < 4; at++) left[slab][at] = a.pairs[(slab * Depth + depth) / 4 + at];
            } else {
                a.template load<true>(left[slab], own.first_row(slab), depth);
            }
        }
        SD_UNROLL for (int column = 0; column < Columns; column += 16) {
            b.template load<false>(right, column, depth);
            SD_UNROLL for (int at = 0; at < 2 * Slabs; at++)
                mma<T>(c + (at / 2 * Columns + column) / 2 + at % 2 * 4, left[at / 2], right + at % 2 * 2);
        }
    }
}

// Each thread computes its own elements, by fused multiply-adds in the order of the depth.
template <class T, int Columns, int Depth, bool Adds, int Slabs, int Count, class A, class B>
SD_DEVICE void multiply_by_threads(Fragments<Slabs> own, T (&c)[Count], const A& a, B b) {
    constexpr int PIECE = 16 / sizeof(T);
    constexpr bool IN_REGISTERS = in_registers<A>;
    SD_UNROLL for (int at = 0; at < Count; at++) c[at] = Adds ? c[at] : 0;
    const auto eight_steps = [&](int first) {
        SD_UNROLL for (int step = 0; step < 8; step += PIECE) {
            T left[2 * Slabs][1][PIECE], right[2][PIECE];
            SD_UNROLL for (int slot = 0; slot < 2 * Slabs; slot++) {
                if constexpr (IN_REGISTERS) {
                    SD_UNROLL for (int k = step; k < step + PIECE; k++)
                        left[slot][0][k - step] = shuffle<4>(~0u, a[(slot / 2 * Depth + first) / 2 + slot % 2 * 2 + k % 2], k / 2);
                } else {
                    a.load(left[slot], own.first_row(slot / 2) + slot % 2 * 8, threadIdx.x % WARP / 4, first, step);
                }
            }
            SD_UNROLL for (int pair = 0; pair < Columns / 2; pair += 4) {
                b.load(right, 2 * pair, threadIdx.x % 4 * 2, first, step);
                SD_UNROLL for (int k = 0; k < PIECE; k++)
                    SD_UNROLL for (int at = 0; at < 4 * Slabs; at++) {
                        T& sum = c[at / 4 * Columns / 2 + pair + at % 4];
                        sum = fma(left[at / 2][0][k], right[at % 2][k], sum);
                    }
            }
        }
    };
    if constexpr (IN_REGISTERS) {
        SD_UNROLL for (int first = 0; first < Depth; first += 8) eight_steps(first);
    } else {
#pragma unroll 1
        for (int first = 0; first < Depth; first += 8) eight_steps(first);
    }
}

}  // namespace sd

#endif
