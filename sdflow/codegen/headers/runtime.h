// What generated host code asks of the runtime. abi.py is the Python side of the same contract.
// No standard header is included, since they would take most of the compile time.
#ifndef SDFLOW_RUNTIME_H
#define SDFLOW_RUNTIME_H

typedef __INT64_TYPE__ int64_t;

// Statuses of the runtime. Positive ones number the module's own failures.
enum { SDFLOW_OK = 0, SDFLOW_FAILED = -1, SDFLOW_NO_MEMORY = -2, SDFLOW_DECLINED = -3 };

enum { SDFLOW_TO_DEVICE, SDFLOW_TO_HOST, SDFLOW_ON_DEVICE };

// An operand of an external routine. Strides count elements.
struct sdflow_view {
    const void* data;
    int64_t rank;
    const int64_t* shape;
    const int64_t* strides;
};

// The first failure of a call. Kernels get the address of a zeroed one in device memory: the first thread to
// fail takes `number` with a compare-and-swap, and the runtime reads it at each copy to the host and at the end.
struct sdflow_fault {
    int64_t number;
    int64_t values[2];
};

// Large host blocks that are kept between calls, to save their page faults. One pool serves the process.
struct sdflow_pool {
    int64_t room;
    void* blocks[15];
};

// A library node's routine in C. If it returns SDFLOW_DECLINED, the one in Python runs instead, and may raise.
typedef int sdflow_function(struct sdflow_runtime*, const sdflow_view* operands, const void* context);

struct sdflow_routine {
    sdflow_function* function;
    const void* context;
};

static const int sdflow_never_due = 0;

// One for each call. Device work is ordered on the call's stream. A function that fails returns null or a
// status other than SDFLOW_OK, and the entry must then return.
struct sdflow_runtime {
    // Device memory, aligned to 256 bytes. It may be released while kernels that use it are still queued.
    void* (*allocate)(sdflow_runtime*, int64_t bytes);
    void (*release)(sdflow_runtime*, void* data);
    // Device memory for the tickets of the next launch. It holds zeros, and the kernel must leave it so.
    void* (*zeroed)(sdflow_runtime*, int64_t bytes);
    sdflow_fault* (*device_fault)(sdflow_runtime*);
    // A copy to the host has finished on return, and the source of a copy from the host may be reused at once.
    int (*copy)(sdflow_runtime*, void* to, const void* from, int64_t bytes, int direction);
    int (*launch)(sdflow_runtime*, int kernel, int64_t blocks, int64_t shared_bytes, const void* arguments, int64_t bytes);
    int (*call)(sdflow_runtime*, int external, const sdflow_view* operands);
    sdflow_pool* pool;
    void* context;
    sdflow_fault fault;
    // One for each external. Its function may be null.
    const sdflow_routine* routines;
    // Another thread sets the flag from time to time. See `poll`.
    const int* poll_is_due = &sdflow_never_due;
    int (*handle_signals)(sdflow_runtime*);
    // Polls until other threads have brought a counter to a value. It may be null.
    void (*poll_until)(sdflow_runtime*, const int* counter, int value);
    // The runtime times parallel regions, to learn whether threads pay. The first returns 0 while they do not, and else
    // what the second takes. Both may be null.
    int64_t (*begin_region)();
    void (*end_region)(int64_t);
};

#ifndef SDFLOW_EXPORT
#define SDFLOW_EXPORT extern "C" __attribute__((visibility("default")))
#endif

#define SDFLOW_TRY(status)                                   \
    do {                                                     \
        if (int sdflow_status = (status)) return sdflow_status; \
    } while (0)

#ifdef __linux__
extern "C" int sdflow_madvise(void*, __SIZE_TYPE__, int) __asm__("madvise");
#endif

namespace sdflow {

// Notes a failure, from any thread, and returns the number of the first one.
inline int fail(sdflow_runtime* rt, int number, int64_t first = 0, int64_t second = 0) {
    int64_t earlier = 0;
    if (!__atomic_compare_exchange_n(&rt->fault.number, &earlier, number, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        return earlier;
    rt->fault.values[0] = first;
    rt->fault.values[1] = second;
    return number;
}

// Lets Ctrl-C stop a long loop, on any thread. Returns a status.
inline int poll(sdflow_runtime* rt) {
    return __builtin_expect(__atomic_load_n(rt->poll_is_due, __ATOMIC_RELAXED), 0) ? rt->handle_signals(rt) : SDFLOW_OK;
}

namespace heap {

constexpr int64_t alignment = 64, page = 4096, pooled_from = 128 << 10, huge_from = 4 << 20;

// It stands just before the data of each block.
struct Header {
    void* start;
    int64_t bytes;
};

inline Header& header(void* data) { return static_cast<Header*>(data)[-1]; }

inline char* round_up(char* address, int64_t unit) { return address + (-reinterpret_cast<int64_t>(address) & (unit - 1)); }

inline void* fresh(int64_t bytes) {
    char* start = static_cast<char*>(__builtin_malloc(bytes + alignment + sizeof(Header)));
    if (!start) return nullptr;
    char* data = round_up(start + sizeof(Header), alignment);
    header(data) = {start, bytes};
#ifdef __linux__
    if (bytes >= huge_from) sdflow_madvise(round_up(data, page), bytes - page, 14 /* MADV_HUGEPAGE */);
#endif
    return data;
}

inline void* take(sdflow_pool* pool, void*& slot) {
    void* data = __atomic_exchange_n(&slot, nullptr, __ATOMIC_ACQUIRE);
    if (data) __atomic_add_fetch(&pool->room, header(data).bytes, __ATOMIC_RELAXED);
    return data;
}

inline bool keep(sdflow_pool* pool, void* data) {
    int64_t bytes = header(data).bytes;
    if (__atomic_sub_fetch(&pool->room, bytes, __ATOMIC_RELAXED) >= 0)
        for (void*& slot : pool->blocks) {
            void* empty = nullptr;
            if (__atomic_compare_exchange_n(&slot, &empty, data, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) return true;
        }
    __atomic_add_fetch(&pool->room, bytes, __ATOMIC_RELAXED);
    return false;
}

__attribute__((noinline)) inline void release(sdflow_pool* pool, void* data) {
    if (data && !(pool && header(data).bytes >= pooled_from && keep(pool, data))) __builtin_free(header(data).start);
}

// A miss frees a kept block, so that sizes no longer in use leave the pool.
__attribute__((noinline)) inline void* allocate(sdflow_pool* pool, int64_t bytes) {
    if (bytes < 0 || bytes > int64_t(1) << 60) return nullptr;
    if (!pool || bytes < pooled_from) return fresh(bytes);
    for (void*& slot : pool->blocks) {
        void* data = take(pool, slot);
        if (data && header(data).bytes >= bytes && header(data).bytes <= bytes + bytes / 4) return data;
        release(pool, data);
    }
    release(nullptr, take(pool, pool->blocks[0]));
    return fresh(bytes);
}

}  // namespace heap

// Memory that lasts until the end of its scope, on the host (aligned to 64 bytes) or on the device.
template <typename T, bool on_device = false>
struct Buffer {
    sdflow_runtime* rt;
    T* data = nullptr;
    int64_t capacity = 0;

    explicit Buffer(sdflow_runtime* rt) : rt(rt) {}
    Buffer(const Buffer&) = delete;
    ~Buffer() { release(); }

    // Drops the old contents. An array that shrinks keeps its memory. Returns a status.
    int allocate(int64_t count) {
        if (data && count <= capacity) return SDFLOW_OK;
        release();
        int64_t bytes;
        if (__builtin_mul_overflow(capacity = count < 1 ? 1 : count, sizeof(T), &bytes)) return SDFLOW_NO_MEMORY;
        data = static_cast<T*>(on_device ? rt->allocate(rt, bytes) : heap::allocate(rt->pool, bytes));
        return data ? SDFLOW_OK : SDFLOW_NO_MEMORY;
    }

    void release() {
        if (T* old = detach()) on_device ? rt->release(rt, old) : heap::release(rt->pool, old);
    }

    // Hands the memory to the caller, for a resizable result.
    T* detach() {
        T* old = data;
        data = nullptr;
        return old;
    }

    void swap(Buffer& other) {
        T* old = data;
        const int64_t room = capacity;
        data = other.data, capacity = other.capacity;
        other.data = old, other.capacity = room;
    }
};

template <typename T>
using DeviceBuffer = Buffer<T, true>;

// Each argument must have exactly the size and alignment of the kernel's parameter. An empty grid does nothing.
template <typename... Arguments>
int launch(sdflow_runtime* rt, int kernel, int64_t blocks, int64_t shared_bytes, Arguments... arguments) {
    if (blocks < 1) return SDFLOW_OK;
    alignas(16) char packed[((sizeof(Arguments) + alignof(Arguments)) + ... + 1)] = {};
    int64_t end = 0;
    ((end += -end & (alignof(Arguments) - 1), __builtin_memcpy(packed + end, &arguments, sizeof(Arguments)),
      end += sizeof(Arguments)),
     ...);
    return rt->launch(rt, kernel, blocks, shared_bytes, packed, end);
}

// Usage: SDFLOW_TRY(call(rt, 0, View<2>{a, {m, k}, {k, 1}}, View<1>{x, {k}, {1}}, View<1>{y, {m}, {1}}));
template <int rank>
struct View {
    const void* data;
    int64_t shape[rank ? rank : 1], strides[rank ? rank : 1];
};

template <int... ranks>
int call(sdflow_runtime* rt, int external, const View<ranks>&... views) {
    const sdflow_view operands[] = {{views.data, ranks, views.shape, views.strides}..., {}};
    const sdflow_routine routine = rt->routines ? rt->routines[external] : sdflow_routine{};
    const int status = routine.function ? routine.function(rt, operands, routine.context) : SDFLOW_DECLINED;
    return status == SDFLOW_DECLINED ? rt->call(rt, external, operands) : status;
}

}  // namespace sdflow

#endif
