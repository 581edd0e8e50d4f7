// Runs generated code without the GIL, and lets it call Python, notice signals and learn whether threads pay.
#include <pthread.h>
#include <sched.h>
#include <time.h>

#include "table.h"

// These are in Python's stable ABI. They are declared here so that programs run where its headers are not installed.
extern "C" {
void* PyEval_SaveThread();
void PyEval_RestoreThread(void*);
int PyGILState_Ensure();
void PyGILState_Release(int);
int PyErr_CheckSignals();
void PyErr_Fetch(_object**, _object**, _object**);
void PyErr_Restore(_object*, _object*, _object*);
void PyErr_Clear();
_object* PyObject_CallMethod(_object*, const char*, const char*, ...);
int PyObject_IsTrue(_object*);
long long PyLong_AsLongLong(_object*);
void Py_DecRef(_object*);
}

namespace sdflow {
namespace {

struct Gil {
    const int state = PyGILState_Ensure();
    ~Gil() { PyGILState_Release(state); }
};

// Python handles signals only in its main thread, and only when asked. A timer says when to ask again.
pthread_t main_thread, timer;
bool has_timer, has_rung;
int poll_is_due = 1;

// Not every function of the table can fail, so the next poll tells of the error too.
int keep_error(Run* run) {
    if (run->error[0]) PyErr_Clear();
    else PyErr_Fetch(&run->error[0], &run->error[1], &run->error[2]);
    fail(run, SDFLOW_FAILED);
    __atomic_store_n(&poll_is_due, 1, __ATOMIC_RELAXED);
    return SDFLOW_FAILED;
}

int64_t call_server(Run* run, const char* method, const int64_t* words, int count) {
    Gil held;
    _object* result = PyObject_CallMethod(run->program->server, method, &"LLLLLL"[6 - count], words[0], words[1],
                                          words[2], words[3], words[4], words[5]);
    if (!result) return keep_error(run);
    const int64_t number = PyObject_IsTrue(result) ? PyLong_AsLongLong(result) : 0;
    Py_DecRef(result);
    return number;
}

int call_external(sdflow_runtime* rt, int external, const sdflow_view* operands) {
    return static_cast<Run*>(rt)->serve("call", external, operands);
}

bool in_main_thread() { return pthread_equal(pthread_self(), main_thread); }

void* wait_until_due(void*) {
    const timespec period = {0, 200'000'000};
    nanosleep(&period, nullptr);
    __atomic_store_n(&has_rung, true, __ATOMIC_RELAXED);
    __atomic_store_n(&poll_is_due, 1, __ATOMIC_RELAXED);
    return nullptr;
}

// The caller holds the GIL, which also guards the timer.
void stop_timer() {
    if (has_timer && !__atomic_load_n(&has_rung, __ATOMIC_RELAXED)) pthread_cancel(timer);
    if (has_timer) pthread_join(timer, nullptr);
    has_timer = has_rung = false;
    __atomic_store_n(&poll_is_due, 1, __ATOMIC_RELAXED);
}

void start_timer() {
    stop_timer();
    __atomic_store_n(&poll_is_due, 0, __ATOMIC_RELAXED);
    has_timer = !pthread_create(&timer, nullptr, wait_until_due, nullptr);
    if (!has_timer) stop_timer();
}

// After a failure the poll stays due, so that every thread of a parallel region comes to see it.
int handle_signals(sdflow_runtime* rt) {
    if (int failed = __atomic_load_n(&rt->fault.number, __ATOMIC_RELAXED)) return failed;
    if (!in_main_thread()) return SDFLOW_OK;
    Gil held;
    if (PyErr_CheckSignals()) return keep_error(static_cast<Run*>(rt));
    start_timer();
    return SDFLOW_OK;
}

void poll_until(sdflow_runtime* rt, const int* counter, int value) {
    constexpr int64_t yields_before_sleeping = 10'000;
    const timespec nap = {0, 50'000};
    for (int64_t tries = 0; __atomic_load_n(counter, __ATOMIC_RELAXED) < value && !poll(rt); ++tries)
        tries < yields_before_sleeping ? sched_yield() : nanosleep(&nap, nullptr);
}

int64_t nanoseconds(clockid_t clock) {
    timespec now;
    clock_gettime(clock, &now);
    return int64_t(now.tv_sec) * 1'000'000'000 + now.tv_nsec;
}

// Threads do not pay if, all together, they get little more than one core. Then a calling thread does without them for
// a pause, which doubles for as long as each new trial ends so.
constexpr int64_t trial = 20'000'000, shortest_pause = 40'000'000, longest_pause = 640'000'000;

thread_local struct {
    int64_t in_regions, own_time, process_time, pause, pause_ends;
} threads;

int64_t begin_region() {
    const int64_t now = nanoseconds(CLOCK_MONOTONIC);
    if (now < threads.pause_ends) return 0;
    if (!threads.in_regions) {
        threads.in_regions = 1;
        threads.own_time = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
        threads.process_time = nanoseconds(CLOCK_PROCESS_CPUTIME_ID);
    }
    return now;
}

void end_region(int64_t begun) {
    const int64_t now = nanoseconds(CLOCK_MONOTONIC), wall = threads.in_regions += now - begun;
    if (wall < trial) return;
    const int64_t own = nanoseconds(CLOCK_THREAD_CPUTIME_ID) - threads.own_time;
    const int64_t others = nanoseconds(CLOCK_PROCESS_CPUTIME_ID) - threads.process_time - own;
    const bool paid = others + (own < wall ? own : wall) > wall + wall / 4;
    const int64_t doubled = threads.pause < longest_pause ? 2 * threads.pause : longest_pause;
    threads.pause = paid ? 0 : threads.pause ? doubled : shortest_pause;
    threads.pause_ends = now + threads.pause, threads.in_regions = 0;
}

bool adapts_threads;

}  // namespace

// Called with the GIL. Returns 0, or else -1 with an exception set.
SDFLOW_EXPORT int sdflow_run(const Program* program, void** tensors, int64_t* symbols) {
    Run run{};
    run.program = program, run.call_server = call_server;
    run.call = call_external, run.pool = program->pool, run.routines = program->routines;
    run.handle_signals = handle_signals;
    if (adapts_threads) run.begin_region = begin_region, run.end_region = end_region;
    if (in_main_thread()) run.poll_is_due = &poll_is_due, run.poll_until = poll_until;
    void* thread = PyEval_SaveThread();
    const int status = program->run_on_device ? program->run_on_device(&run, tensors, symbols)
                                              : program->entry(tensors, symbols, &run);
    PyEval_RestoreThread(thread);
    if (status && !run.error[0]) run.serve("fail", status, run.fault.values[0], run.fault.values[1]);
    if (!run.error[0]) return 0;
    PyErr_Restore(run.error[0], run.error[1], run.error[2]);
    return -1;
}

// In a new process, which has no timer.
SDFLOW_EXPORT void sdflow_set_main_thread(pthread_t thread) { main_thread = thread, has_timer = false, stop_timer(); }

SDFLOW_EXPORT void sdflow_adapt_threads() { adapts_threads = true; }

SDFLOW_EXPORT void sdflow_stop_timer() { stop_timer(); }

SDFLOW_EXPORT void sdflow_release_block(sdflow_pool* pool, void* data) { heap::release(pool, data); }

SDFLOW_EXPORT void sdflow_empty_pool(sdflow_pool* pool) {
    for (void*& slot : pool->blocks) heap::release(nullptr, heap::take(pool, slot));
}

}  // namespace sdflow
