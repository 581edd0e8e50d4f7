// The functions of tile_device.h on the CPU, with the GPU's own layouts. A copy poisons its target and lands only when
// somebody waits for it, and a product is computed only at its wait. So a wait that is missing shows in the results.
#ifndef SDFLOW_TILE_EMULATOR_H
#define SDFLOW_TILE_EMULATOR_H

#include "emulator.h"

namespace sd {
namespace {
namespace emulator {

struct Phases {
    int bytes;
    short missing;
    unsigned short arrivals : 15, phase : 1;
};

struct Piece {
    unsigned target, barrier;
    const void* source;
    int bytes;
};

constexpr int MAX_PIECES = (256 << 10) / 16;
Piece pieces[MAX_PIECES];
int piece_count;

template <class T> T& shared(unsigned address) { return *reinterpret_cast<T*>(shared_memory() + address); }

// Tile kernels use no named barrier, so the last one lists the threads that wait for a phase.
Barrier& sleepers() { return blocks[current->block].named[15]; }

void count(unsigned barrier, int arrivals, int bytes) {
    Phases& state = shared<Phases>(barrier);
    state.missing -= arrivals, state.bytes += bytes;
    if (state.missing || state.bytes) return;
    state.missing = state.arrivals, state.phase ^= 1;
    release(sleepers());
}

unsigned swizzled(unsigned address) { return address ^ (address >> 7 & 7) << 4; }

template <class T> float half_of(const unsigned* pairs, int at) { return widen(T{uint16_t(pairs[at / 2] >> at % 2 * 16)}); }

// Row `h` of the two that this lane has results for, from the four registers of each lane of its quad.
template <class T> void gather_row(float (&row)[16], const unsigned* a, int h) {
    for (int lane = 0; lane < 4; lane++) {
        const uint64_t both = shuffle<4>(~0u, a[h] | uint64_t(a[2 + h]) << 32, lane);
        const unsigned pairs[2] = {unsigned(both), unsigned(both >> 32)};
        for (int at = 0; at < 4; at++) row[at / 2 * 8 + 2 * lane + at % 2] = half_of<T>(pairs, at);
    }
}

// The element of a matrix descriptor at a place along its side and its depth.
template <class T> float described(uint64_t matrix, bool turned, int side, int depth) {
    const unsigned start = (matrix & 0x3fff) << 4, leading = (matrix >> 16 & 0x3fff) << 4, stride = (matrix >> 32 & 0x3fff) << 4;
    const unsigned offset = turned ? side / 64 * leading + side % 64 * 2 + depth / 8 * stride + depth % 8 * 128
                                   : side / 8 * stride + side % 8 * 128 + depth * 2;
    return widen(shared<T>(swizzled(start + offset)));
}

}  // namespace emulator

inline unsigned shared_address(const void* pointer) { return static_cast<const char*>(pointer) - shared_memory(); }

inline void start_barrier(unsigned barrier, int arrivals) {
    emulator::shared<emulator::Phases>(barrier) = {0, short(arrivals), (unsigned short)arrivals, 0};
    emulator::piece_count = 0;
}

inline void arrive_if(bool arrives, unsigned barrier) {
    if (arrives) emulator::count(barrier, 1, 0);
    interleave();
}

inline void wait_for_phase(unsigned barrier, unsigned parity) {
    using namespace emulator;
    while (shared<Phases>(barrier).phase == parity) {
        current->next_waiting = sleepers().waiting, sleepers().waiting = current;
        suspend();
    }
    int left = 0;
    for (int at = 0; at < piece_count; at++) {
        const Piece piece = pieces[at];
        if (piece.barrier != barrier) pieces[left++] = piece;
        else __builtin_memcpy(__builtin_memset(&shared<char>(piece.target), 0, 16), piece.source, piece.bytes);
    }
    piece_count = left;
}

inline void copy_piece(unsigned target, const void* source, int bytes, unsigned barrier) {
    using namespace emulator;
    if (target % 16 || (bytes && reinterpret_cast<uint64_t>(source) % 16)) abandon(MISALIGNED);
    if (piece_count == MAX_PIECES) abandon(SHARED_OVERRUN);
    __builtin_memset(&shared<char>(target), POISON, 16);
    pieces[piece_count++] = {target, barrier, source, bytes};
}

inline void arrive_after_pieces(unsigned barrier) { arrive_if(true, barrier); }
inline void finish_pieces() {}

template <bool Transposed> void load_matrices(unsigned (&m)[4], unsigned row) {
    const int lane = threadIdx.x % 32;
    for (int matrix = 0; matrix < 4; matrix++) {
        m[matrix] = 0;
        for (int half = 0; half < 2; half++) {
            const int across = lane % 4 * 2 + half, down = lane / 4;
            const unsigned start = shuffle<32>(~0u, row, 8 * matrix + (Transposed ? across : down));
            m[matrix] |= emulator::shared<uint16_t>(start + 2 * (Transposed ? down : across)) << 16 * half;
        }
    }
}

template <class T> void mma(float* c, const unsigned* a, const unsigned* b) {
    float rows[2][16];
    for (int h = 0; h < 2; h++) emulator::gather_row<T>(rows[h], a, h);
    for (int e = 0; e < 2; e++)
        for (int lane = 0; lane < 4; lane++) {
            const uint64_t both = shuffle<32>(~0u, b[0] | uint64_t(b[1]) << 32, 4 * (threadIdx.x % 4 * 2 + e) + lane);
            const unsigned pairs[2] = {unsigned(both), unsigned(both >> 32)};
            for (int at = 0; at < 8; at++)
                c[at / 4 * 2 + e] += rows[at / 4][at / 2 % 2 * 8 + 2 * lane + at % 2] * emulator::half_of<T>(pairs, at % 4);
        }
}

template <class T> unsigned to_pair(float low, float high) { return cast<T>(low).bits | unsigned(cast<T>(high).bits) << 16; }

struct Descriptor {
    const char* data;
    int64_t limits[5], strides[5], rows, unused[4];
};

template <int Rank>
void describe(Descriptor* place, unsigned, const void* data, const int64_t* limits, const int64_t* strides, int rows) {
    *place = {static_cast<const char*>(data), {}, {}, rows};
    for (int at = 0; at < Rank; at++) place->limits[at] = limits[at], place->strides[at] = strides[at];
}

inline void arrive_expecting(unsigned barrier, int bytes) { emulator::count(barrier, 1, bytes); }

template <int Rank> void copy_box(unsigned target, const Descriptor* source, const int* at, unsigned barrier) {
    int64_t corner = 0;
    for (int axis = 0; axis < Rank; axis++) corner += at[axis] * source->strides[axis];
    for (int piece = 0; piece < 8 * source->rows; piece++) {
        const int row = piece / 8, column = piece % 8 * 8;
        const int64_t left = at[1] + row < source->limits[1] ? source->limits[0] - at[0] - column : 0;
        const char* data = source->data + 2 * (corner + row * source->strides[1] + column);
        copy_piece(emulator::swizzled(target + 16 * piece), data, 2 * max(int64_t(0), min(left, int64_t(8))), barrier);
    }
    emulator::count(barrier, 0, -128 * source->rows);
    interleave();
}

template <int Count> void give_registers() {}
template <int Count> void take_registers() {}
template <class T> void pin(T&) {}

struct Products {
    struct Started {
        void (*finish)(const Started&);
        float* c;
        const unsigned* registers;
        uint64_t a, b;
        int group;
        bool adds;
    } started[512];
    int count = 0, groups = 0;

    void open() {}
    void commit() { groups++; }

    template <int Running> void wait() {
        int left = 0;
        for (int at = 0; at < count; at++)
            if (started[at].group < groups - Running) started[at].finish(started[at]);
            else started[left++] = started[at];
        count = left;
    }

    template <class T, int Columns, bool TurnedA, bool TurnedB, class A> void start(float* c, A a, uint64_t b, bool adds) {
        if constexpr (same<A, uint64_t>) started[count++] = {finish<T, Columns, TurnedA, TurnedB>, c, nullptr, a, b, groups, adds};
        else started[count++] = {finish<T, Columns, TurnedA, TurnedB>, c, a, 0, b, groups, adds};
    }

    template <class T, int Columns, bool TurnedA, bool TurnedB> static void finish(const Started& product) {
        for (int h = 0; h < 2; h++) {
            float row[16];
            const int side = threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4 + 8 * h;
            if (product.registers) emulator::gather_row<T>(row, product.registers, h);
            else for (int k = 0; k < 16; k++) row[k] = emulator::described<T>(product.a, TurnedA, side, k);
            for (int at = 0; at < Columns / 4; at++) {
                float& c = product.c[at / 2 * 4 + 2 * h + at % 2];
                if (!product.adds) c = 0;
                const int column = at / 2 * 8 + threadIdx.x % 4 * 2 + at % 2;
                for (int k = 0; k < 16; k++) c += row[k] * emulator::described<T>(product.b, TurnedB, column, k);
            }
        }
    }
};

}  // namespace
}  // namespace sd

#endif
