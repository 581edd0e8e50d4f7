"""Time and check calls on a GPU. Needs PyTorch for its profiler, and CuPy for the reference values."""

import statistics

import cupy
import numpy as np
import torch

from sdflow.runtime.tolerance import tolerance

CALLS, WARM_UPS = 9, 4
FLUSH_BYTES = 256 << 20

_READ = r"""
extern "C" __global__ void NAME(const uint4* data, long long count, unsigned* sink) {
    unsigned seen = 0;
    long long first = blockIdx.x * 1024LL + threadIdx.x;
    for (int k = 0; k < 4; ++k)
        if (first + 256 * k < count) {
            uint4 v = data[first + 256 * k];
            seen |= v.x ^ v.y ^ v.z ^ v.w;
        }
    if (seen == 0x12345678u) *sink = seen;
}
"""


def reader(name, nbytes):
    """A call that does nothing but read `nbytes` of random data."""
    kernel = cupy.RawKernel(_READ.replace("NAME", name), name)
    data, sink, count = cupy.random.random(nbytes // 4, np.float32), cupy.zeros(1, np.uint32), nbytes // 16
    return lambda: kernel((-(-count // 1024),), (256,), (data, np.int64(count), sink))


class Timer:
    """The median over `CALLS` calls of a call's summed device time, with the L2 cache emptied before each."""

    def __init__(self):
        self.flush = reader("empty_l2", FLUSH_BYTES)

    def times(self, calls):
        """Microseconds and the number of device operations, for each of a dict of calls."""
        for call in WARM_UPS * list(calls.values()):
            call()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for call in calls.values():
                for _ in range(CALLS):
                    self.flush()
                    torch.cuda.synchronize()
                    result = call()
                    getattr(result[0] if isinstance(result, tuple) else result, "block_until_ready", bool)()
                    torch.cuda.synchronize()
        events = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
        runs = []
        for event in sorted(events, key=lambda event: event.time_range.start):
            if event.name == "empty_l2":
                runs.append([])
            else:
                runs[-1].append(event.time_range.elapsed_us())
        if len(runs) != CALLS * len(calls):
            raise RuntimeError("the profiler lost events; run again")
        groups = (runs[at : at + CALLS] for at in range(0, len(runs), CALLS))
        return {
            name: (statistics.median(map(sum, group)), len(group[-1]))
            for name, group in zip(calls, groups, strict=True)
        }

    def read_bandwidth(self):
        """Bytes a microsecond of a plain read."""
        nbytes = 2 << 30
        return nbytes / self.times({"read": reader("plain_read", nbytes)})["read"][0]


def random_inputs(dtype, shapes):
    return [
        torch.rand(shape, device="cuda", dtype=torch.float64 if dtype == np.float64 else torch.float32).to(
            getattr(torch, np.dtype(dtype).name)
        )
        for shape in shapes
    ]


def in_float64(function, inputs):
    """The undecorated function's value on CuPy arrays of double precision."""
    return function(*(cupy.from_dlpack(tensor).astype(np.float64) for tensor in inputs))


def agrees(actual, expected, length, scale=None):
    """The shared tolerance, applied on the device."""
    actual, expected = cupy.from_dlpack(actual), cupy.asarray(expected)
    if actual.shape != expected.shape:
        return False
    if actual.dtype.kind != "f":
        return bool((actual == expected).all())
    expected = expected.astype(np.float64)
    floor = scale or cupy.sqrt((expected * expected).mean())
    allowed = tolerance(actual.dtype, length) * cupy.maximum(abs(expected), floor) + float(
        np.finfo(actual.dtype).smallest_subnormal
    )
    return bool((abs(actual - expected) <= allowed).all())


def free_memory():
    cupy.get_default_memory_pool().free_all_blocks()
    torch.cuda.empty_cache()
