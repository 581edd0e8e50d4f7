"""The emulator and NVRTC, on kernels written by hand against the headers."""

import struct

import numpy as np
import pytest

from sdflow import errors
from sdflow.runtime.emulator import EmulatedModule

SOURCE = """
#include "kernel.h"

struct Sum : sd::Combiner<Sum, float> {
    static SD_DEVICE float identity() { return 0; }
    static SD_DEVICE bool same(float a, float b) { return a == b; }
    static SD_DEVICE float combine(float a, float b) { return a + b; }
};

extern "C" __global__ void total(const float* x, int n, float* partials, unsigned* ticket, float* out) {
    const sd::Block<96> block;
    float sum = 0, lanes[4];
    for (int at = (blockIdx.x * 96 + threadIdx.x) * 4; at < n; at += 7 * 96 * 4) {
        sd::load<4, 4>(lanes, x + at);
        sum += lanes[0] + lanes[1] + lanes[2] + lanes[3];
    }
    sd::all_reduce<Sum, 1>(block, &sum, sd::shared_at<float>(0));
    if (threadIdx.x == 0) partials[blockIdx.x] = sum;
    if (!sd::finishes_last(block, ticket, 7, sd::shared_at<bool>(16))) return;
    sd::gather_to_registers<Sum, 1>(block, &sum, partials, 7, sd::shared_at<float>(32));
    if (threadIdx.x == 95) *out = sum;
}

extern "C" __global__ void runs(const int* rows, float* out) {
    const int row = rows[blockIdx.x * 32 + threadIdx.x];
    sd::Run<Sum> run{out};
    if (row >= 0) run.add(row, 1.0f);
    run.finish(sd::Lanes<32>());
}

extern "C" __global__ void reverse(float* x, bool wait) {
    float* tile = sd::shared_at<float>(0);
    tile[threadIdx.x] = x[threadIdx.x];
    if (wait) sd::Block<64>().sync();
    x[threadIdx.x] = tile[63 - threadIdx.x];
}

extern "C" __global__ void count(float* out, bool atomic) {
    if (atomic) Sum::atomic(out, 1.0f);
    else sd::update<Sum>(*out, 1.0f);
}

extern "C" __global__ void skip_barrier() {
    if (threadIdx.x > 0) sd::Block<64>().sync();
}

extern "C" __global__ void two_barriers() {
    if (threadIdx.x > 0) sd::Block<64>().sync();
    else sd::Block<64>().sync();
}

extern "C" __global__ void misalign() {
    float lanes[4];
    sd::load<4, 4>(lanes, sd::shared_at<float>(4));
}

extern "C" __global__ void overrun() { sd::shared_at<float>(4)[threadIdx.x] = 0; }
"""
KERNELS = ("total", "runs", "reverse", "count", "skip_barrier", "two_barriers", "misalign", "overrun")


@pytest.fixture(scope="module")
def module():
    return EmulatedModule(SOURCE, KERNELS)


def packed(layout, *values):
    return struct.pack(layout, *(value.ctypes.data if isinstance(value, np.ndarray) else value for value in values))


def test_the_last_block_totals_the_partials_and_resets_its_ticket(module):
    x = (np.arange(10_000) % 7).astype(np.float32)
    partials, ticket = np.zeros(7, np.float32), np.zeros(1, np.uint32)
    for _ in range(2):
        out = np.zeros(1, np.float32)
        module.launch("total", 7, 96, 1, 48, packed("PiPPP", x, x.size, partials, ticket, out))
        assert out[0] == x.sum() and ticket[0] == 0


def test_runs_of_lanes_are_totalled_whether_or_not_the_keys_are_sorted(module):
    generator = np.random.default_rng(0)
    rows = np.repeat(generator.integers(-1, 5, 200), generator.geometric(0.15, 200))[:640].astype(np.int32)
    out = np.zeros(5, np.float32)
    module.launch("runs", 20, 32, 1, 0, packed("PP", rows, out))
    assert out.tolist() == np.bincount(rows[rows >= 0]).tolist()


def test_a_missing_barrier_reads_poison(module):
    for wait in (True, False):
        x = np.arange(64, dtype=np.float32)
        module.launch("reverse", 1, 64, 1, 256, packed("P?", x, wait))
        assert x.tolist() == list(range(63, -1, -1)) if wait else np.isnan(x).any()


def test_a_missing_atomic_loses_updates(module):
    for atomic in (True, False):
        out = np.zeros(1, np.float32)
        module.launch("count", 4, 256, 1, 0, packed("P?", out, atomic))
        assert (out[0] == 1024) == atomic


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("skip_barrier", "never reach"),
        ("two_barriers", "another barrier"),
        ("misalign", "misaligned"),
        ("overrun", "outside its shared memory"),
    ],
)
def test_faults_are_reported(module, kernel, message):
    with pytest.raises(errors.SdflowError, match=f"{kernel}.*{message}"):
        module.launch(kernel, 2, 64, 1, 256, b"")


def test_a_launch_that_a_gpu_would_refuse_is_refused(module):
    with pytest.raises(errors.SdflowError, match="2048 threads a block"):
        module.launch("overrun", 1, 2048, 1, 0, b"")


@pytest.mark.parametrize("arch", [75, 90])
def test_nvrtc_compiles_the_same_text(arch):
    pytest.importorskip("cuda.bindings", reason="NVRTC is not installed")
    from sdflow.runtime.build.nvrtc import compile_cuda

    cubin = compile_cuda(SOURCE, arch)
    assert cubin.binary.startswith(b"\x7fELF") and ".loc" in cubin.ptx
    assert set(cubin.usage) == set(KERNELS)
    assert cubin.usage["total"].registers > 8 and cubin.usage["total"].stack_bytes == 0


def test_nvrtc_says_what_it_cannot_compile():
    pytest.importorskip("cuda.bindings", reason="NVRTC is not installed")
    from sdflow.runtime.build.nvrtc import compile_cuda

    with pytest.raises(errors.SdflowError, match="nonsense"):
        compile_cuda("nonsense", 90)
    with pytest.raises(errors.SdflowError, match="sm_80 has no clusters"):
        compile_cuda('extern "C" __global__ void __cluster_dims__(2, 1, 1) f() {}', 80)
