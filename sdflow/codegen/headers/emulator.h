// The functions of device.h on the CPU. Each thread is a fiber, and threads and clusters run in a shuffled order.
// It finds missing and divergent barriers, lost updates and misaligned accesses. It cannot see a missing fence.
#ifndef SDFLOW_EMULATOR_H
#define SDFLOW_EMULATOR_H

#include "scalar.h"

#define __global__
#define __device__
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define SD_DEVICE inline

static struct { unsigned x; } threadIdx, blockIdx;

// Saves the registers that a call preserves, stores the stack pointer at `from`, and resumes the stack `to`.
extern "C" void sdflow_switch(void** from, void* to) __asm__("sdflow_switch");

#if defined(__x86_64__)
#define SD_SAVED_WORDS 8  // six registers, the return address, and the slot of the fiber's own
#define SD_RETURN_WORD 6
__asm__(R"(.text
.p2align 4
sdflow_switch:
    pushq %rbp; pushq %rbx; pushq %r12; pushq %r13; pushq %r14; pushq %r15
    movq %rsp, (%rdi)
    movq %rsi, %rsp
    popq %r15; popq %r14; popq %r13; popq %r12; popq %rbx; popq %rbp
    popq %rax
    jmpq *%rax
)");
#elif defined(__aarch64__)
#define SD_SAVED_WORDS 20
#define SD_RETURN_WORD 11
__asm__(R"(.text
.p2align 4
sdflow_switch:
    sub sp, sp, #160
    stp x19, x20, [sp]
    stp x21, x22, [sp, #16]
    stp x23, x24, [sp, #32]
    stp x25, x26, [sp, #48]
    stp x27, x28, [sp, #64]
    stp x29, x30, [sp, #80]
    stp d8, d9, [sp, #96]
    stp d10, d11, [sp, #112]
    stp d12, d13, [sp, #128]
    stp d14, d15, [sp, #144]
    mov x2, sp
    str x2, [x0]
    mov sp, x1
    ldp x19, x20, [sp]
    ldp x21, x22, [sp, #16]
    ldp x23, x24, [sp, #32]
    ldp x25, x26, [sp, #48]
    ldp x27, x28, [sp, #64]
    ldp x29, x30, [sp, #80]
    ldp d8, d9, [sp, #96]
    ldp d10, d11, [sp, #112]
    ldp d12, d13, [sp, #128]
    ldp d14, d15, [sp, #144]
    add sp, sp, #160
    ret
)");
#else
#error "The emulator runs on x86-64 and aarch64."
#endif

namespace sd {
namespace {
namespace emulator {

// runtime/emulator.py has the same numbers and the same struct.
enum Fault { NONE, STUCK, DIFFERENT_BARRIERS, MISALIGNED, SHARED_OVERRUN, ABSENT_BLOCK, ABSENT_LANE };

struct Launch {
    int64_t blocks, threads, cluster, shared_bytes, stack_bytes, seed;
    const char* arguments;
    char* stacks;
    int64_t fault, block, thread, clusters_started, is_done;
};

constexpr int MAX_THREADS = 1024, MAX_CLUSTER = 16, MARGIN = 256, STEPS_AT_A_TIME = 512;
constexpr char POISON = -1;  // NaN as a float, and -1 as an integer

struct Fiber {
    void* saved;
    char* stack;
    int thread, block;
    int64_t cluster_arrivals;
    Fiber* next_waiting;
    // A shuffle in progress.
    const void* offered;
    void* received;
    int source;
};

struct Barrier {
    int arrived, line;
    Fiber* waiting;
};

struct Block {
    Barrier named[16], of_lanes[MAX_THREADS / 32][64];  // a warp's halves, quarters and so on, as a binary heap
    char* shared;
    int running;
};

Launch* launch;
void (*body)(const char*);
Fiber fibers[MAX_CLUSTER * MAX_THREADS], *ready[MAX_CLUSTER * MAX_THREADS], *current;
char* idle_stacks[MAX_CLUSTER * MAX_THREADS];
Block blocks[MAX_CLUSTER];
Barrier cluster_barrier;
int ready_count, idle_count, stacks_used;
int64_t first_block, cluster_phase;
uint64_t state;
void* scheduler;

uint32_t random_below(uint32_t limit) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 32) * limit >> 32;
}

void suspend() { sdflow_switch(&current->saved, scheduler); }

void note(Fault fault, const Fiber& fiber) {
    launch->fault = fault;
    launch->block = first_block + fiber.block, launch->thread = fiber.thread;
}

// The fiber is never resumed.
void abandon(Fault fault) {
    note(fault, *current);
    suspend();
}

void release(Barrier& barrier) {
    for (Fiber* fiber = barrier.waiting; fiber; fiber = fiber->next_waiting) ready[ready_count++] = fiber;
    barrier = {};
}

// Joins those who wait, and returns whether all `count` are now there.
bool arrive(Barrier& barrier, int count, int line) {
    if (barrier.arrived && barrier.line != line) abandon(DIFFERENT_BARRIERS);
    current->next_waiting = barrier.waiting;
    barrier = {barrier.arrived + 1, line, current};
    return barrier.arrived == count;
}

__attribute__((noinline)) void wait(Barrier& barrier, int count, int line) {
    if (arrive(barrier, count, line)) release(barrier);
    suspend();
}

Barrier& barrier_of(unsigned lanes) {
    if (!(lanes >> current->thread % 32 & 1)) abandon(ABSENT_LANE);
    const int group = (32 + __builtin_ctz(lanes)) / __builtin_popcount(lanes);
    return blocks[current->block].of_lanes[current->thread / 32][group];
}

__attribute__((noinline)) void exchange(unsigned lanes, void* received, const void* offered, int bytes, int source) {
    Barrier& barrier = barrier_of(lanes);
    if (!(lanes >> source & 1)) abandon(ABSENT_LANE);
    current->offered = offered, current->received = received, current->source = source - current->thread % 32;
    if (arrive(barrier, __builtin_popcount(lanes), 0)) {
        for (Fiber* fiber = barrier.waiting; fiber; fiber = fiber->next_waiting)
            __builtin_memcpy(fiber->received, fiber[fiber->source].offered, bytes);
        release(barrier);
    }
    suspend();
}

void run_fiber() {
    body(launch->arguments);
    blocks[current->block].running--;
    idle_stacks[idle_count++] = current->stack;
    current->stack = nullptr;
    suspend();
}

void give_stack(Fiber& fiber) {
    fiber.stack = idle_count ? idle_stacks[--idle_count] : launch->stacks + ++stacks_used * launch->stack_bytes;
    void** saved = reinterpret_cast<void**>(fiber.stack) - SD_SAVED_WORDS;
    __builtin_memset(saved, 0, SD_SAVED_WORDS * sizeof(void*));
    saved[SD_RETURN_WORD] = reinterpret_cast<void*>(run_fiber);
    fiber.saved = saved;
}

void start_cluster() {
    cluster_barrier = {}, cluster_phase = ready_count = 0;
    for (int block = 0; block < launch->cluster; block++) {
        blocks[block].running = launch->threads;
        __builtin_memset(blocks[block].shared - MARGIN, POISON, launch->shared_bytes + 2 * MARGIN);
        for (int thread = 0; thread < launch->threads; thread++) {
            fibers[ready_count] = {nullptr, nullptr, thread, block};
            ready[ready_count] = &fibers[ready_count];
            ready_count++;
        }
    }
}

void check_cluster() {
    for (int64_t at = 0; at < launch->cluster * launch->threads; at++)
        if (fibers[at].stack) return note(STUCK, fibers[at]);
    for (int block = 0; block < launch->cluster; block++)
        for (int at = 0; at < MARGIN; at++)
            if (blocks[block].shared[-1 - at] != POISON || blocks[block].shared[launch->shared_bytes + at] != POISON)
                return note(SHARED_OVERRUN, {nullptr, nullptr, 0, block});
}

// Runs fibers until the cluster has ended, or the steps that are left have been taken.
void run_cluster(int64_t& steps) {
    for (; ready_count && !launch->fault && steps; steps--) {
        // Favouring the newest lets some threads race far ahead of the others.
        Fiber*& chosen = ready[random_below(2) ? ready_count - 1 : random_below(ready_count)];
        current = chosen;
        chosen = ready[--ready_count];
        if (!current->stack) give_stack(*current);
        threadIdx.x = current->thread, blockIdx.x = first_block + current->block;
        sdflow_switch(&scheduler, current->saved);
    }
}

void start_launch() {
    static char* memory;
    state = launch->seed, idle_count = stacks_used = ready_count = 0;
    const int64_t pitch = (launch->shared_bytes + 15) / 16 * 16 + 2 * MARGIN;
    memory = static_cast<char*>(__builtin_realloc(memory, pitch * launch->cluster));
    for (int block = 0; block < launch->cluster; block++) {
        __builtin_memset(&blocks[block], 0, sizeof(Block));
        blocks[block].shared = memory + block * pitch + MARGIN;
    }
    first_block = random_below(launch->blocks / launch->cluster) * launch->cluster;
}

// It returns from time to time, so that Python can see Ctrl-C, and is called again until `is_done`.
void run(Launch* request, void (*kernel)(const char*)) {
    launch = request, body = kernel;
    if (!launch->clusters_started) start_launch();
    const int64_t clusters = launch->blocks / launch->cluster;
    for (int64_t steps = STEPS_AT_A_TIME; steps && !launch->is_done;) {
        if (!ready_count) {
            // A prime step larger than any grid visits each cluster once.
            first_block = (first_block / launch->cluster + 2147483659) % clusters * launch->cluster;
            launch->clusters_started++;
            start_cluster();
        }
        run_cluster(steps);
        if (!ready_count && !launch->fault) check_cluster();
        launch->is_done = launch->fault || (!ready_count && launch->clusters_started == clusters);
    }
}

template <class T> T next_argument(const char*& cursor, const char* start) {
    T value;
    cursor += (start - cursor) & (alignof(T) - 1);
    __builtin_memcpy(&value, cursor, sizeof(T));
    cursor += sizeof(T);
    return value;
}

// Braces evaluate the arguments from left to right, which a call does not promise.
struct InOrder {
    template <class... Parameters> InOrder(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); }
};

template <class... Parameters> void unpack_and_call(void (*kernel)(Parameters...), const char* packed) {
    const char* cursor = packed;
    InOrder{kernel, next_argument<Parameters>(cursor, packed)...};
}

}  // namespace emulator

inline char* shared_memory() { return emulator::blocks[emulator::current->block].shared; }

inline int at_most(unsigned index, unsigned) { return index; }

inline float rough_reciprocal(float a) { return 1 / a; }

inline void warp_barrier(unsigned lanes, int line) {
    emulator::wait(emulator::barrier_of(lanes), __builtin_popcount(lanes), line);
}

inline void block_barrier(int line) {
    emulator::wait(emulator::blocks[emulator::current->block].named[0], emulator::launch->threads, line);
}

template <int Number, int Threads> void named_barrier(int line) {
    static_assert(0 < Number && Number < 16 && Threads % 32 == 0, "no such barrier");
    emulator::wait(emulator::blocks[emulator::current->block].named[Number], Threads, line);
}

inline void cluster_arrive() {
    using namespace emulator;
    current->cluster_arrivals++;
    if (++cluster_barrier.arrived == launch->cluster * launch->threads) cluster_phase++, release(cluster_barrier);
}

inline void cluster_arrive_relaxed() { cluster_arrive(); }

inline void cluster_wait() {
    using namespace emulator;
    if (current->cluster_arrivals <= cluster_phase) return;
    current->next_waiting = cluster_barrier.waiting, cluster_barrier.waiting = current;
    suspend();
}

// The other block must be known to have started, and must not have ended.
template <class T> T* in_block(T* address, int block) {
    using namespace emulator;
    if (cluster_phase == 0 || blocks[block].running == 0) abandon(ABSENT_BLOCK);
    return reinterpret_cast<T*>(blocks[block].shared + (reinterpret_cast<char*>(address) - shared_memory()));
}

template <int Width, class T> T shuffle(unsigned lanes, T value, int source) {
    T received;
    emulator::exchange(lanes, &received, &value, sizeof(T), threadIdx.x % 32 / Width * Width + source % Width);
    return received;
}

template <int Width, class T> T shuffle_down(unsigned lanes, T value, int distance) {
    const int lane = threadIdx.x % Width;
    return shuffle<Width>(lanes, value, lane + distance < Width ? lane + distance : lane);
}

template <int Bytes> void load_aligned(void* registers, const void* address) {
    if (reinterpret_cast<uint64_t>(address) % Bytes) emulator::abandon(emulator::MISALIGNED);
    __builtin_memcpy(registers, address, Bytes);
}

template <int Bytes> void store_aligned(void* address, const void* registers) {
    if (reinterpret_cast<uint64_t>(address) % Bytes) emulator::abandon(emulator::MISALIGNED);
    __builtin_memcpy(address, registers, Bytes);
}

inline void interleave() {
    using namespace emulator;
    if (random_below(8)) return;
    ready[ready_count++] = current;
    suspend();
}

inline void fence() {}
inline void pause(unsigned) { interleave(); }
inline bool is_shared(const void* address) {
    return uint64_t(static_cast<const char*>(address) - shared_memory()) < uint64_t(emulator::launch->shared_bytes);
}

// Fibers never run in step.
inline unsigned lanes_with(const void*) { return 1u << threadIdx.x % 32; }
inline int first_lane(unsigned lanes) { return __builtin_ctz(lanes); }

template <int Bits> unsigned lanes_with_same(unsigned value) {
    static unsigned values[emulator::MAX_CLUSTER][emulator::MAX_THREADS];
    unsigned *of_warp = values[emulator::current->block] + threadIdx.x / 32 * 32, lanes = 0;
    of_warp[threadIdx.x % 32] = value;
    warp_barrier(~0u, 0);
    for (int lane = 0; lane < 32; lane++) lanes |= unsigned((of_warp[lane] ^ value) % (1u << Bits) == 0) << lane;
    warp_barrier(~0u, 0);
    return lanes;
}

template <class T> T load_fresh(const T* address) { return *address; }
template <class T> void store_fresh(T* address, T value) { *address = value; }
inline unsigned fetch_add(unsigned* address, unsigned value) { return (*address += value) - value; }

template <class T> T compare_and_swap(T* address, T expected, T value) {
    const T old = *address;
    if (old == expected) *address = value;
    return old;
}

#define SD_ATOMIC(name) template <class T> void atomic_##name(T* address, T value) { *address = name(*address, value); }
SD_ATOMIC(add)
SD_ATOMIC(minimum)
SD_ATOMIC(maximum)
SD_ATOMIC(bitwise_and)
SD_ATOMIC(bitwise_or)
SD_ATOMIC(bitwise_xor)

inline unsigned take_ticket(unsigned* counter, unsigned last) {
    const unsigned ticket = *counter;
    *counter = ticket >= last ? 0 : ticket + 1;
    return ticket;
}

}  // namespace
}  // namespace sd

// Makes a kernel callable by runtime/emulator.py.
#define SD_EMULATE(kernel)                                                                              \
    extern "C" __attribute__((visibility("default"))) void sdflow_emulate_##kernel(void* launch) {      \
        sd::emulator::run(static_cast<sd::emulator::Launch*>(launch),                                   \
                          [](const char* packed) { sd::emulator::unpack_and_call(::kernel, packed); }); \
    }

#endif
