// A run of generated code, as the runtime's C++ sees it. table.py has the same `Program`.
#ifndef SDFLOW_TABLE_H
#define SDFLOW_TABLE_H
#include "runtime.h"

struct _object;  // Python's

namespace sdflow {

struct Run;

// A loaded module, with all that its runs share.
struct Program {
    int (*entry)(void** tensors, int64_t* symbols, sdflow_runtime*);
    _object* server;
    sdflow_pool* pool;
    const sdflow_routine* routines;
    // For a module that uses a device: what runs the entry there, and its data.
    int (*run_on_device)(Run*, void** tensors, int64_t* symbols);
    const void* device;
};

struct Run : sdflow_runtime {
    const Program* program;
    int64_t (*call_server)(Run*, const char* method, const int64_t* arguments, int count);
    // The first exception from Python, which cannot cross generated code.
    _object* error[3];

    // Calls a method of the server, from any thread. Returns its number, 0 for None, or SDFLOW_FAILED if it raised.
    template <class... Words> int64_t serve(const char* method, Words... words) {
        const int64_t arguments[6] = {int64_t(words)...};
        return call_server(this, method, arguments, sizeof...(Words));
    }
};

}  // namespace sdflow

#endif
