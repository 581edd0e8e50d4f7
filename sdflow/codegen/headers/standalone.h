// What an exported function needs in place of the Python runtime: checks of its arguments, and messages.
#ifndef SDFLOW_STANDALONE_H
#define SDFLOW_STANDALONE_H

#include "runtime.h"
#include "scalar.h"

enum { SDFLOW_RAISED = 1, SDFLOW_BAD_ARGUMENT = -3 };

namespace sdflow {

inline thread_local char last_error[1024];
inline sdflow_pool pool = {int64_t(256) << 20, {}};

// Keeps a message for this thread, with {0} and {1} filled in, and returns the status.
inline int report(int status, const char* message, int64_t first = 0, int64_t second = 0) {
    char *to = last_error, *end = last_error + sizeof last_error - 24;
    while (*message && to < end)
        if (message[0] == '{' && (message[1] == '0' || message[1] == '1') && message[2] == '}') {
            to += __builtin_snprintf(to, 24, "%lld", (long long)(message[1] == '0' ? first : second));
            message += 3;
        } else {
            *to++ = *message++;
        }
    *to = 0;
    return status;
}

// What the entry returned, as the exported function returns it. SDFLOW_FAILED has left its own message.
inline int outcome(int status, const sdflow_runtime& rt, const char* const* failures) {
    if (status > 0) return report(SDFLOW_RAISED, failures[status - 1], rt.fault.values[0], rt.fault.values[1]);
    return status == SDFLOW_NO_MEMORY ? report(status, "MemoryError: there is no room for a temporary array") : status;
}

// The bytes that a view reaches, counted from its first element.
struct Span {
    int64_t low, high;
};

inline Span span_of(const sdflow_view& view, int64_t size) {
    Span span = {0, size};
    for (int64_t axis = 0; axis < view.rank; ++axis) {
        if (view.shape[axis] < 1) return {0, 0};
        (view.strides[axis] < 0 ? span.low : span.high) += (view.shape[axis] - 1) * view.strides[axis] * size;
    }
    return span;
}

template <int rank> Span span_of(const View<rank>& view, int64_t size) {
    return span_of(sdflow_view{view.data, rank, view.shape, view.strides}, size);
}

template <int rank> bool is_aligned(const View<rank>& view, int64_t bytes) {
    return !span_of(view, 1).high || (view.data && reinterpret_cast<uint64_t>(view.data) % bytes == 0);
}

// Arrays that interleave count as overlapping.
template <int a_rank, int b_rank>
bool overlap(const View<a_rank>& a, int64_t a_size, const View<b_rank>& b, int64_t b_size) {
    const Span first = span_of(a, a_size), second = span_of(b, b_size);
    const int64_t distance = reinterpret_cast<int64_t>(b.data) - reinterpret_cast<int64_t>(a.data);
    return first.high && second.high && distance + second.low < first.high && first.low < distance + second.high;
}

// False if each stride steps over all that the shorter ones reach.
template <int rank> bool overlaps_itself(const View<rank>& view) {
    for (int axis = 0; axis < rank && span_of(view, 1).high; ++axis) {
        const int64_t step = sd::absolute(view.strides[axis]);
        int64_t reach = 0;
        for (int other = 0; other < rank; ++other)
            if (other != axis && sd::absolute(view.strides[other]) <= step)
                reach += (view.shape[other] - 1) * sd::absolute(view.strides[other]);
        if (view.shape[axis] > 1 && step <= reach) return true;
    }
    return false;
}

// An index array, and what is assumed of it. A step of 0 allows any value.
template <class T, int rank> struct Indices {
    View<rank> view;
    int64_t start, stop, step;
    bool sorted;

    SD_INLINE int64_t size() const {
        int64_t count = 1;
        for (int axis = 0; axis < rank; ++axis) count *= sd::max(view.shape[axis], 0);
        return count;
    }

    SD_INLINE bool hold_at(int64_t position) const {
        constexpr int last = rank ? rank - 1 : 0;
        const bool follows = rank && position % view.shape[last];
        const T* element = static_cast<const T*>(view.data);
        for (int axis = rank - 1; axis > 0; position /= view.shape[axis--])
            element += position % view.shape[axis] * view.strides[axis];
        element += position * view.strides[0];
        if (sorted && follows && *element < element[-view.strides[last]]) return false;
        if (!step) return true;
        const int64_t value = *element;
        if (!sd::is_signed<T> && value < 0) return false;
        if (step == 1) return start <= value && value < stop;
        return (step > 0 ? start <= value && value < stop : stop < value && value <= start) && (value - start) % step == 0;
    }

    int check(const char* message) const {
        for (int64_t position = 0, count = size(); position < count; ++position)
            if (!hold_at(position)) return report(SDFLOW_BAD_ARGUMENT, message);
        return SDFLOW_OK;
    }
};

// The runtime of one call that stays on the host.
struct HostCall : sdflow_runtime {
    HostCall() : sdflow_runtime() { pool = &sdflow::pool; }

    int finish(int status) { return status; }
};

}  // namespace sdflow

#endif
