// Serves the table of runtime.h on a stream. Work gathers in a batch until the host needs its results, and a batch that
// keeps coming back becomes a CUDA graph. What is rare or slow anyway is left to the methods of server.py.
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "table.h"

namespace sdflow {
namespace {

// The functions of the CUDA driver, in the order of commands.py's DRIVER_FUNCTIONS.
struct Driver {
    int (*launch)(int64_t function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                  void* stream, void** parameters, void** extra);
    int (*copy_on_device)(int64_t to, int64_t from, size_t, void* stream);
    int (*copy_to_host)(void* to, const void* from, size_t, void* stream);
    int (*fill)(int64_t to, unsigned char, size_t, void* stream);
    int (*query)(void* stream);
    int (*is_capturing)(void* stream, int*);
    int (*get_context)(void**);
    int (*push_context)(void*);
    int (*pop_context)(void**);
    int (*launch_graph)(int64_t graph, void* stream);
    int (*destroy_graph)(int64_t graph);
    int (*allocate_pinned)(char**, size_t);
    int (*free_pinned)(char*);
    int (*free)(void*);
    int (*synchronize_context)();
};

constexpr int not_ready = 600;
void* const per_thread_stream = reinterpret_cast<void*>(2);

// A unit of device work. `bytes` of arguments follow it, padded to whole words. commands.py has the same layout.
struct Command {
    enum Kind : int64_t { LAUNCH, COPY, FILL, CALL } kind;
    int64_t bytes, function, blocks, threads, shared_bytes;

    const int64_t* words() const { return reinterpret_cast<const int64_t*>(this + 1); }
    const Command* next() const { return reinterpret_cast<const Command*>(words() + (bytes + 7) / 8); }
};

// Hands a command to the driver, or calls a library with it. Returns the status of either.
int issue(const Driver& driver, void* stream, const Command& command) {
    const int64_t* words = command.words();
    if (command.kind == Command::COPY) return driver.copy_on_device(words[0], words[1], words[2], stream);
    if (command.kind == Command::FILL) return driver.fill(words[0], 0, words[1], stream);
    if (command.kind == Command::CALL) {
        // A function takes as many of these as it has parameters, and the low half of those that are narrower.
        int64_t w[24] = {};
        memcpy(w, words, command.bytes);
        return reinterpret_cast<int (*)(...)>(command.function)(
            w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11],
            w[12], w[13], w[14], w[15], w[16], w[17], w[18], w[19], w[20], w[21], w[22], w[23]);
    }
    size_t size = command.bytes;
    void* extra[] = {reinterpret_cast<void*>(1), const_cast<int64_t*>(words),  // CU_LAUNCH_PARAM_BUFFER_POINTER
                     reinterpret_cast<void*>(2), &size,                        // CU_LAUNCH_PARAM_BUFFER_SIZE
                     nullptr};
    return driver.launch(command.function, command.blocks, 1, 1, command.threads, 1, 1, command.shared_bytes, stream,
                         nullptr, size ? extra : nullptr);
}

struct Locked {
    pthread_mutex_t* mutex;

    explicit Locked(pthread_mutex_t* which) : mutex(which) { if (mutex) pthread_mutex_lock(mutex); }
    ~Locked() { if (mutex) pthread_mutex_unlock(mutex); }
};

// All streams share the handles of the libraries, which remember a stream and a workspace from call to call.
pthread_mutex_t library_mutex = PTHREAD_MUTEX_INITIALIZER, workspace_mutex = PTHREAD_MUTEX_INITIALIZER;

template <class T> struct Vector {
    T* items = nullptr;
    int64_t size = 0, capacity = 0;

    Vector() = default;
    Vector(const Vector&) = delete;
    ~Vector() { free(items); }
    T* begin() const { return items; }
    T* end() const { return items + size; }

    // Returns the first of `count` new items, or null if there is no memory.
    T* grow(int64_t count) {
        if (size + count > capacity) {
            void* larger = realloc(items, 2 * (size + count) * sizeof(T));
            if (!larger) return nullptr;
            items = static_cast<T*>(larger), capacity = 2 * (size + count);
        }
        return items + (size += count) - count;
    }
};

struct Block {
    char* address;
    int64_t bytes;
    bool in_use;
};

// A batch that has come before. Its words are kept once it has a graph.
struct Repeat {
    uint64_t hash;
    int64_t count, last_use, graph;
    Vector<int64_t> words;
};

// A batch's limit has many divisors, so that the batches of a long loop are alike whatever the length of its body.
constexpr int64_t most_in_a_batch = 840, least_in_a_graph = 8, repeats_before_a_graph = 3, most_repeats = 64;
// Work that is queued goes on after Ctrl-C, so the host may get no further ahead than this.
constexpr int64_t most_batches_ahead = 16;
constexpr int64_t pinned_bytes = 4096, small_block = 64 << 10, most_workspaces = 16;
constexpr int64_t queries_before_sleeping = 20'000, microseconds_of_sleep = 50;

// What one run at a time works with, and leaves to the next on the same stream.
struct Workspace {
    Workspace* next = nullptr;
    int64_t thread = 0, clock = 0;
    Vector<Block> blocks;
    Vector<int64_t> batch;
    Repeat* repeats = nullptr;
    char* pinned = nullptr;
    // Device memory that holds zeros between runs: the record of a fault, and the tickets of kernels.
    char *fault = nullptr, *tickets = nullptr;
    int64_t ticket_bytes = 0;
};

// queue.py has the same struct. Without a driver, the server carries out each command.
struct Stream {
    const Driver* driver;
    void *context, *handle;
    int64_t most_kept_bytes, workspaces;
    Workspace* idle;
};

// The work of a library node's routine, for any addresses. plans.py makes it, and says what the regions are.
struct Plan {
    int64_t is_in_python, may_fail, scratch_bytes, key_count, pointer_count, word_count;
    struct Pointer {
        int64_t word, region;
    };

    const int64_t* key() const { return reinterpret_cast<const int64_t*>(this + 1); }
    const Pointer* pointers() const { return reinterpret_cast<const Pointer*>(key() + key_count); }
    const int64_t* words() const { return reinterpret_cast<const int64_t*>(pointers() + pointer_count); }
};

// server.py has the same struct. Each kernel has its function and its threads. Plans are placed by their keys' hashes.
constexpr int64_t plan_places = 1024;
struct Device {
    Stream* stream;
    const int64_t (*kernels)[2];
    const bool* rounds_sizes;
    const Plan* plans[plan_places];
};

int64_t size_of(const sdflow_view& view) {
    int64_t size = 1;
    for (int axis = 0; axis < view.rank; ++axis) size *= view.shape[axis];
    return size;
}

bool is_row_major(const sdflow_view& view) {
    for (int64_t axis = view.rank - 1, stride = 1; axis >= 0; stride *= view.shape[axis--])
        if (view.shape[axis] > 1 && view.strides[axis] != stride) return false;
    return true;
}

uint64_t hash_of(const Vector<int64_t>& words) {
    uint64_t hash = words.size;
    for (int64_t word : words) hash = (hash ^ hash >> 29 ^ word) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 32;
}

// The device's side of one run.
class Queue {
  public:
    // A workspace that is not kept takes all its memory from the server, and gives it back at once.
    Queue(Run* run, Workspace& workspace, bool is_kept, bool is_capturing)
        : run(run), device(*static_cast<const Device*>(run->program->device)), stream(*device.stream),
          driver(stream.driver), work(workspace), most_kept_bytes(is_kept ? stream.most_kept_bytes : 0),
          is_capturing(is_capturing) {}

    int run_entry(void** tensors, int64_t* symbols) {
        run->context = this;
        run->allocate = [](sdflow_runtime* rt, int64_t bytes) -> void* { return of(rt).allocate(bytes); };
        run->release = [](sdflow_runtime* rt, void* data) { of(rt).release(data); };
        run->zeroed = [](sdflow_runtime* rt, int64_t bytes) -> void* { return of(rt).tickets(bytes); };
        run->device_fault = [](sdflow_runtime* rt) { return reinterpret_cast<sdflow_fault*>(of(rt).fault()); };
        run->copy = [](sdflow_runtime* rt, void* to, const void* from, int64_t bytes, int direction) {
            return bytes ? of(rt).copy(to, from, bytes, direction) : 0;
        };
        run->launch = [](sdflow_runtime* rt, int kernel, int64_t blocks, int64_t shared, const void* arguments,
                         int64_t bytes) {
            const int64_t* known = of(rt).device.kernels[kernel];
            return of(rt).add({Command::LAUNCH, bytes, known[0], blocks, known[1], shared}, arguments);
        };
        run->call = [](sdflow_runtime* rt, int external, const sdflow_view* views) {
            return of(rt).call(external, views);
        };
        return finish(run->program->entry(tensors, symbols, run));
    }

  private:
    Run* run;
    const Device& device;
    const Stream& stream;
    const Driver* driver;
    Workspace& work;
    const int64_t most_kept_bytes;
    const bool is_capturing;
    int64_t in_batch = 0, batches_ahead = 0;
    bool may_have_failed = false;

    static Queue& of(sdflow_runtime* rt) { return *static_cast<Queue*>(rt->context); }

    int checked(int status, int64_t function = 0) { return status ? run->serve("refused", status, function) : 0; }

    int finish(int status) {
        const int flushed = flush();
        if (!status) status = flushed ? flushed : check();
        if (!status && run->error[0]) status = SDFLOW_FAILED;
        if (status == SDFLOW_FAILED && may_have_failed && !is_capturing) run->serve("halt", work.fault);
        if (status || !most_kept_bytes) {  // after a failure, they may no longer hold zeros
            release(work.fault), release(work.tickets);
            work.fault = work.tickets = nullptr, work.ticket_bytes = 0;
        }
        // What is still in use is a result whose size depends on data, and now belongs to the caller.
        for (int64_t at = work.blocks.size - 1; at >= 0; --at) {
            const Block block = work.blocks.items[at];
            if (block.in_use && block.address != work.fault && block.address != work.tickets)
                status ? release(block.address) : forget(work.blocks.items[at]);
        }
        return status;
    }

    // ---- Memory. Equal runs get equal addresses, which is what lets batches repeat. ----

    char* allocate(int64_t bytes) {
        Block* best = nullptr;
        for (Block& block : work.blocks)
            if (!block.in_use && block.bytes >= bytes && (block.bytes <= small_block || block.bytes / 2 <= bytes) &&
                (!best || block.bytes < best->bytes))
                best = &block;
        if (best) return best->in_use = true, best->address;
        if (idle_bytes() > most_kept_bytes - bytes)
            for (int64_t at = work.blocks.size - 1; at >= 0; --at)
                if (!work.blocks.items[at].in_use) give_back(work.blocks.items[at]);
        // Some room to spare lets an array that grows keep its block for a while.
        if (bytes <= most_kept_bytes) bytes += -bytes & ((int64_t(1) << (60 - __builtin_clzll(bytes | 2048))) - 1);
        const int64_t address = run->serve("allocate", bytes);
        Block* block = address > 0 ? work.blocks.grow(1) : nullptr;
        return block ? (*block = {reinterpret_cast<char*>(address), bytes, true}).address : nullptr;
    }

    void release(void* data) {
        for (Block& block : work.blocks)
            if (block.address == data) {
                block.in_use = false;
                if (idle_bytes() > most_kept_bytes) give_back(block);
                return;
            }
    }

    int64_t idle_bytes() const {
        int64_t total = 0;
        for (const Block& block : work.blocks) total += block.in_use ? 0 : block.bytes;
        return total;
    }

    void give_back(Block& block) {
        flush();
        run->serve("release", block.address);
        forget(block);
    }

    void forget(Block& block) { block = work.blocks.items[--work.blocks.size]; }

    char* zeros(int64_t bytes) {
        char* data = allocate(bytes);
        const int64_t words[] = {int64_t(data), bytes};
        return data && !add({Command::FILL, sizeof words}, words) ? data : nullptr;
    }

    char* tickets(int64_t bytes) {
        if (!work.tickets || bytes > work.ticket_bytes) {
            release(work.tickets);
            work.tickets = zeros(work.ticket_bytes = bytes < 1 ? 1 : bytes);
        }
        return work.tickets;
    }

    char* fault() {
        if (!work.fault) work.fault = zeros(sizeof(sdflow_fault));
        may_have_failed = work.fault;
        return work.fault;
    }

    // ---- Batches ----

    int add(const Command& command, const void* arguments) {
        const int64_t count = (sizeof command + command.bytes + 7) / 8;
        int64_t* words = work.batch.grow(count);
        if (!words) return SDFLOW_NO_MEMORY;
        words[count - 1] = 0;
        memcpy(words, &command, sizeof command);
        memcpy(words + sizeof command / 8, arguments, command.bytes);
        if (++in_batch < most_in_a_batch) return SDFLOW_OK;
        SDFLOW_TRY(flush());
        return ++batches_ahead < most_batches_ahead ? poll(run) : wait();
    }

    int flush() {
        if (!in_batch) return SDFLOW_OK;
        const bool may_repeat = in_batch >= least_in_a_graph && most_kept_bytes;
        const int64_t graph = run->error[0] ? SDFLOW_FAILED : may_repeat ? graph_of_batch() : 0;
        int status = graph < 0 ? graph : graph ? checked(driver->launch_graph(graph, stream.handle)) : 0;
        auto* end = reinterpret_cast<const Command*>(work.batch.end());
        for (auto* command = reinterpret_cast<const Command*>(work.batch.items); !graph && !status && command < end;
             command = command->next())
            status = carry_out(*command);
        work.batch.size = in_batch = 0;
        return status;
    }

    int carry_out(const Command& command) {
        if (!driver) return run->serve("carry_out", &command);
        return checked(issue(*driver, stream.handle, command), command.kind == Command::CALL ? command.function : 0);
    }

    // Returns 0 while the batch has not come often enough, or a status.
    int64_t graph_of_batch() {
        if (!work.repeats && !(work.repeats = static_cast<Repeat*>(calloc(most_repeats, sizeof(Repeat))))) return 0;
        const int64_t size = work.batch.size;
        const uint64_t hash = hash_of(work.batch);
        Repeat *found = nullptr, *oldest = work.repeats;
        for (Repeat* repeat = work.repeats; !found && repeat < work.repeats + most_repeats; ++repeat)
            if (repeat->hash == hash) found = repeat;
            else if (repeat->last_use < oldest->last_use) oldest = repeat;
        if (!found) {
            if (oldest->graph) driver->destroy_graph(oldest->graph);
            found = oldest, found->hash = hash, found->count = found->graph = found->words.size = 0;
        }
        found->last_use = ++work.clock;
        if (++found->count == repeats_before_a_graph && found->words.grow(size)) {
            memcpy(found->words.items, work.batch.items, 8 * size);
            const int64_t graph = run->serve("graph", work.batch.items, in_batch);
            if (graph < 0) return graph;
            found->graph = graph;
        }
        return found->words.size == size && !memcmp(found->words.items, work.batch.items, 8 * size) ? found->graph : 0;
    }

    // ---- Waiting ----

    // The driver's own wait cannot be interrupted.
    int wait() {
        batches_ahead = 0;
        if (!driver || is_capturing) return SDFLOW_OK;
        int status;
        for (int64_t queries = 0; (status = driver->query(stream.handle)) == not_ready; ++queries) {
            SDFLOW_TRY(poll(run));
            if (queries > queries_before_sleeping) usleep(microseconds_of_sleep);
        }
        return checked(status);
    }

    int copy(void* to, const void* from, int64_t bytes, int direction) {
        if (direction == SDFLOW_ON_DEVICE) {
            const int64_t words[] = {int64_t(to), int64_t(from), bytes};
            return add({Command::COPY, sizeof words}, words);
        }
        if (direction == SDFLOW_TO_HOST) return download(to, from, bytes);
        SDFLOW_TRY(flush());
        return run->serve("copy", to, from, bytes, direction);
    }

    // It also raises what a kernel has reported. Small copies go through pinned memory, so that one wait serves both.
    int download(void* to, const void* from, int64_t bytes) {
        SDFLOW_TRY(flush());
        sdflow_fault report = {};
        if (most_kept_bytes && bytes <= pinned_bytes) {
            if (!work.pinned) SDFLOW_TRY(checked(driver->allocate_pinned(&work.pinned, pinned_bytes + sizeof report)));
            char* const reported = work.pinned + pinned_bytes;
            if (bytes) SDFLOW_TRY(checked(driver->copy_to_host(work.pinned, from, bytes, stream.handle)));
            if (may_have_failed)
                SDFLOW_TRY(checked(driver->copy_to_host(reported, work.fault, sizeof report, stream.handle)));
            SDFLOW_TRY(wait());
            if (bytes) memcpy(to, work.pinned, bytes);
            if (may_have_failed) memcpy(&report, reported, sizeof report);
        } else {
            SDFLOW_TRY(wait());
            if (bytes) SDFLOW_TRY(run->serve("copy", to, from, bytes, SDFLOW_TO_HOST));
            if (may_have_failed) SDFLOW_TRY(run->serve("copy", &report, work.fault, sizeof report, SDFLOW_TO_HOST));
        }
        may_have_failed = false;
        return report.number ? fail(run, report.number, report.values[0], report.values[1]) : SDFLOW_OK;
    }

    // A CUDA graph has no way to raise.
    int check() { return may_have_failed && !is_capturing ? download(nullptr, nullptr, 0) : flush(); }

    // ---- Routines ----

    int call(int external, const sdflow_view* views) {
        Vector<int64_t> key;
        if (!key.grow(32)) return SDFLOW_NO_MEMORY;
        key.items[0] = external, key.size = 1;
        for (const sdflow_view* view = views; view->shape; ++view) {
            int64_t* words = key.grow(1 + 2 * view->rank);
            if (!words) return SDFLOW_NO_MEMORY;
            *words++ = int64_t(view->data) % 256;
            const bool is_rounded = device.rounds_sizes[external] && is_row_major(*view);
            for (int axis = 0; axis < view->rank; ++axis) {
                *words++ = is_rounded ? -__builtin_clzll(2 * size_of(*view) + 1) : view->shape[axis];
                *words++ = is_rounded ? -1 : view->strides[axis];
            }
        }
        const int64_t place = hash_of(key) % plan_places;
        const Plan* found = __atomic_load_n(&device.plans[place], __ATOMIC_ACQUIRE);
        if (!found || found->key_count != key.size || memcmp(found->key(), key.items, 8 * key.size)) {
            const int64_t made = run->serve("plan", external, views, key.items, 8 * key.size, place);
            if (made < 0) return made;
            found = reinterpret_cast<const Plan*>(made);
        }
        const Plan& plan = *found;
        if (!plan.is_in_python) return follow(plan, views);
        // What a failed kernel left must reach neither the world outside nor the host's code.
        const bool may_fail = plan.may_fail;
        SDFLOW_TRY(check());
        if (may_fail && !fault()) return SDFLOW_FAILED;
        SDFLOW_TRY(flush());
        SDFLOW_TRY(run->serve("call", external, views, work.fault));
        return check();
    }

    int follow(const Plan& plan, const sdflow_view* views) {
        DeviceBuffer<char> scratch(run);
        Vector<int64_t> words;
        if (plan.scratch_bytes) SDFLOW_TRY(scratch.allocate(plan.scratch_bytes));
        if ((plan.may_fail && !fault()) || !words.grow(plan.word_count + 1)) return SDFLOW_NO_MEMORY;
        memcpy(words.items, plan.words(), 8 * plan.word_count);
        const void* const own[] = {scratch.data, work.fault};
        for (int64_t at = 0; at < plan.pointer_count; ++at) {
            const auto [word, region] = plan.pointers()[at];
            if (region < 0) words.items[word] += size_of(views[-region - 2]);
            else words.items[word] += int64_t(region < 2 ? own[region] : views[region - 2].data);
        }
        auto* end = reinterpret_cast<const Command*>(words.items + plan.word_count);
        for (auto* command = reinterpret_cast<const Command*>(words.items); command < end;) {
            if (command->kind != Command::CALL) {
                SDFLOW_TRY(add(*command, command->words()));
                command = command->next();
                continue;
            }
            SDFLOW_TRY(flush());
            Locked calling(driver ? &library_mutex : nullptr);
            for (; command < end && command->kind == Command::CALL; command = command->next())
                SDFLOW_TRY(carry_out(*command));
        }
        return SDFLOW_OK;
    }
};

// Each thread has another stream behind the handle of the per-thread stream, and so needs a workspace of its own.
Workspace* take_workspace(Stream& stream) {
    static int64_t threads;
    static thread_local int64_t this_thread;
    Locked taking(&workspace_mutex);
    if (stream.handle == per_thread_stream && !this_thread) this_thread = ++threads;
    const int64_t thread = stream.handle == per_thread_stream ? this_thread : 0;
    for (Workspace** link = &stream.idle; *link; link = &(*link)->next)
        if (Workspace* found = *link; found->thread == thread) return *link = found->next, found;
    auto* made = stream.workspaces < most_workspaces ? static_cast<Workspace*>(calloc(1, sizeof(Workspace))) : nullptr;
    if (made) made->thread = thread, stream.workspaces++;
    return made;
}

int run_in_context(Run* run, Stream& stream, void** tensors, int64_t* symbols) {
    // The caller's CUDA graph may run at any time and on any stream, so it cannot share a stream's memory.
    int capture = 0;
    if (stream.driver && stream.handle) stream.driver->is_capturing(stream.handle, &capture);
    Workspace own, *kept = stream.driver && !capture ? take_workspace(stream) : nullptr;
    const int status = Queue(run, kept ? *kept : own, kept, capture).run_entry(tensors, symbols);
    Locked leaving(kept ? &workspace_mutex : nullptr);
    if (kept) kept->next = stream.idle, stream.idle = kept;
    return status;
}

}  // namespace

SDFLOW_EXPORT int sdflow_run_on_device(Run* run, void** tensors, int64_t* symbols) {
    Stream& stream = *static_cast<const Device*>(run->program->device)->stream;
    void* current = stream.context;
    int status = stream.driver ? stream.driver->get_context(&current) : 0;
    const bool switches = current != stream.context;
    if (!status && switches) status = stream.driver->push_context(stream.context);
    if (status) return run->serve("refused", status, 0);
    status = run_in_context(run, stream, tensors, symbols);
    if (switches) stream.driver->pop_context(&current);
    return status;
}

// Issues commands from Python. Returns the first status that is not 0, and stores whose it is if a library's.
SDFLOW_EXPORT int sdflow_issue(const Stream* stream, const Command* command, int64_t count, int64_t* function) {
    Locked calling(command->kind == Command::CALL ? &library_mutex : nullptr);
    for (; count--; command = command->next()) {
        *function = command->kind == Command::CALL ? command->function : 0;
        SDFLOW_TRY(issue(*stream->driver, stream->handle, *command));
    }
    return 0;
}

// Frees the workspaces that are not in use, without naming the stream, which may have been destroyed.
SDFLOW_EXPORT void sdflow_free_workspaces(Stream* stream) {
    const Driver& driver = *stream->driver;
    Workspace* work;
    {
        Locked taking(&workspace_mutex);
        work = stream->idle, stream->idle = nullptr;
        for (Workspace* taken = work; taken; taken = taken->next) stream->workspaces--;
    }
    if (work) driver.synchronize_context();
    for (Workspace* next; work; work = next) {
        for (const Block& block : work->blocks) driver.free(block.address);
        for (int64_t at = 0; work->repeats && at < most_repeats; ++at) {
            if (work->repeats[at].graph) driver.destroy_graph(work->repeats[at].graph);
            work->repeats[at].~Repeat();
        }
        if (work->pinned) driver.free_pinned(work->pinned);
        next = work->next;
        free(work->repeats), work->~Workspace(), free(work);
    }
}

}  // namespace sdflow
