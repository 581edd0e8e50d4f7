// All that tile kernels need of the GPU itself. tile_emulator.h has the same functions for the CPU.
// An address in shared memory is an unsigned offset.
#ifndef SDFLOW_TILE_DEVICE_H
#define SDFLOW_TILE_DEVICE_H

#include "device.h"

namespace sd {

SD_DEVICE unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// ---- Barriers that count arrivals and bytes, and that a thread waits on by the parity of their phase ----

SD_DEVICE void start_barrier(unsigned barrier, int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
#endif
}

// Without a branch, so that the compiler can schedule across it.
SD_DEVICE void arrive_if(bool arrives, unsigned barrier) {
    asm volatile("{ .reg .pred p; .reg .b64 state; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared.b64 state, [%0]; }"
                 ::"r"(barrier), "r"(int(arrives)) : "memory");
}

#if __CUDA_ARCH__ >= 900
#define SD_TEST_BARRIER "mbarrier.try_wait"
#else
#define SD_TEST_BARRIER "mbarrier.test_wait"
#endif

SD_DEVICE void wait_for_phase(unsigned barrier, unsigned parity) {
    asm volatile("{ .reg .pred over; AGAIN: " SD_TEST_BARRIER ".parity.shared.b64 over, [%0], %1; @!over bra AGAIN; }"
                 ::"r"(barrier), "r"(parity) : "memory");
}

// ---- Copies by threads ----

// Fills 16 bytes with the first `bytes` of the source, and zeros.
SD_DEVICE void copy_piece(unsigned target, const void* source, int bytes, unsigned /* barrier */) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source), "r"(bytes) : "memory");
}

SD_DEVICE void arrive_after_pieces(unsigned barrier) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

SD_DEVICE void finish_pieces() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// ---- Products by warps ----

// Four 8x8 matrices of halves. Lane l names row l % 8 of matrix l / 8.
template <bool Transposed> SD_DEVICE void load_matrices(unsigned (&m)[4], unsigned row) {
#define SD_LOAD_MATRICES(how) \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3]) : "r"(row) : "memory")
    if constexpr (Transposed) SD_LOAD_MATRICES(".trans");
    else SD_LOAD_MATRICES("");
}

// c[16x8] += a[16x16] b[16x8]
template <class T> SD_DEVICE void mma(float* c, const unsigned* a, const unsigned* b) {
#define SD_MMA(type) \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, " \
        "{%0, %1, %2, %3};" : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
    if constexpr (same<T, float16>) SD_MMA("f16");
    else SD_MMA("bf16");
}

template <class T> SD_DEVICE unsigned to_pair(float low, float high) {
    unsigned pair;
    if constexpr (same<T, float16>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// ---- sm_90a: the copy engine ----

struct alignas(128) Descriptor {
    unsigned words[32];
};

#define SD_DESCRIBE(field, operands, ...) \
    asm volatile("tensormap.replace.tile." field " [%0], " operands ";" ::"r"(draft), ##__VA_ARGS__ : "memory")

template <int At, int Rank>
SD_DEVICE void describe_dimensions(unsigned draft, const int64_t* limits, const int64_t* strides, int rows) {
    SD_DESCRIBE("global_dim.shared::cta.b1024.b32", "%1, %2", "n"(At), "r"(unsigned(limits[At])));
    SD_DESCRIBE("box_dim.shared::cta.b1024.b32", "%1, %2", "n"(At), "r"(At == 0 ? 64 : At == 1 ? rows : 1));
    SD_DESCRIBE("element_stride.shared::cta.b1024.b32", "%1, 1", "n"(At));
    if constexpr (At + 1 < Rank) {
        SD_DESCRIBE("global_stride.shared::cta.b1024.b64", "%1, %2", "n"(At), "l"(2 * strides[At + 1]));
        describe_dimensions<At + 1, Rank>(draft, limits, strides, rows);
    }
}

// By one whole warp: boxes of 64 halves by `rows`, swizzled in 128 bytes, with zeros beyond the limits.
// Doing it here, and not on the host, leaves the launch with plain pointers, which a replay can change.
template <int Rank>
SD_DEVICE void describe(Descriptor* place, unsigned draft, const void* data, const int64_t* limits,
                        const int64_t* strides, int rows) {
    asm volatile("st.shared.u32 [%0], 0;" ::"r"(draft + 4 * (threadIdx.x % 32)) : "memory");
    __syncwarp();
    if (threadIdx.x % 32 == 0) {
        SD_DESCRIBE("global_address.shared::cta.b1024.b64", "%1", "l"(data));
        SD_DESCRIBE("rank.shared::cta.b1024.b32", "%1", "n"(Rank - 1));
        describe_dimensions<0, Rank>(draft, limits, strides, rows);
        SD_DESCRIBE("elemtype.shared::cta.b1024.b32", "1");
        SD_DESCRIBE("swizzle_mode.shared::cta.b1024.b32", "3");
    }
    __syncwarp();
    asm volatile("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%0], [%1], 128;"
                 ::"l"(place), "r"(draft) : "memory");
    asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(place) : "memory");
    // The assembler leaves out a wait that this fence needs.
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
    __syncwarp();
}

SD_DEVICE void arrive_expecting(unsigned barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

template <int Rank> SD_DEVICE void copy_box(unsigned target, const Descriptor* source, const int* at, unsigned barrier) {
#define SD_COPY_BOX(rank, corner) \
    if constexpr (Rank == rank) \
        asm volatile("cp.async.bulk.tensor." #rank "d.shared::cluster.global.mbarrier::complete_tx::bytes " \
                     "[%0], [%1, {%3, %4" corner "}], [%2];" ::"r"(target), "l"(source), "r"(barrier), "r"(at[0]), \
                     "r"(at[1]), "r"(at[2 % Rank]), "r"(at[3 % Rank]), "r"(at[4 % Rank]) : "memory")
    SD_COPY_BOX(2, "");
    SD_COPY_BOX(3, ", %5");
    SD_COPY_BOX(4, ", %5, %6");
    SD_COPY_BOX(5, ", %5, %6, %7");
}

// ---- sm_90a: products by warpgroups ----

template <int Count> SD_DEVICE void give_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count)); }
template <int Count> SD_DEVICE void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count)); }

// Keeps the compiler from moving work on a register across this point.
SD_DEVICE void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
SD_DEVICE void pin(unsigned& value) { asm volatile("" : "+r"(value)::"memory"); }

// The instruction names each of its registers, so generated code defines this for the widths that it uses.
template <class T, int Columns> struct Wgmma;

struct Products {
    SD_DEVICE void open() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
    SD_DEVICE void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
    template <int Running> SD_DEVICE void wait() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Running) : "memory"); }

    // c[64 x Columns] = a[64x16] b[16 x Columns], plus c if `adds`. `a` is a matrix descriptor, or four registers.
    template <class T, int Columns, bool TurnedA, bool TurnedB, class A>
    SD_DEVICE void start(float* c, A a, uint64_t b, bool adds) {
        Wgmma<T, Columns>::template start<TurnedA, TurnedB>(c, a, b, adds);
    }
};

}  // namespace sd

#endif
