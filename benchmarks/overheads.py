"""What sdflow costs besides its kernels: importing, first and repeated calls, a busy machine, variants and long loops.

With `--target cuda` it needs PyTorch and CuPy.
"""

import argparse
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit

import numpy as np

import sdflow
from benchmarks.workloads import rows, total
from sdflow.runtime.cpu.host import host_device

PROCESSES = 5
TIMED_IMPORT = "import time; start = time.perf_counter(); {}; print(time.perf_counter() - start)"
FIRST_CALL = """
import sys, time
import numpy as np
import sdflow
from benchmarks.workloads import softmax
x = np.random.default_rng(0).random((256, 4096), np.float32)
wait = lambda: None
if sys.argv[1] == "cuda":
    import cupy
    x, wait = cupy.asarray(x), cupy.cuda.Device().synchronize
program = sdflow.program(softmax)
start = time.perf_counter()
program(x)
wait()
print(time.perf_counter() - start)
"""
PEAK_MEMORY = """
import pathlib, re, sys
import numpy as np
import sdflow
from benchmarks.workloads import WORKLOADS, total
def status(field):
    return 1024 * int(re.search(field + r":\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
function, dtype, _, shapes = WORKLOADS[sys.argv[1]]
arrays, program = [np.random.default_rng(0).random(shape, dtype) for shape in shapes], sdflow.program(function)
sdflow.program(total)(arrays[0])  # Starts the threads, and loads the runtime.
program.variant(*arrays)
pathlib.Path("/proc/self/clear_refs").write_text("5")
before = status("VmRSS")
result = program(*arrays)
print((status("VmHWM") - before - result.nbytes) / sum(array.nbytes for array in arrays))
"""
CROWDED = """
import sys, time
import numpy as np
import sdflow
from benchmarks.overheads import heat
function = sdflow.program(heat) if sys.argv[1] == "sdflow" else heat
a, b = np.random.default_rng(0).random((2, 512, 512))
function(a, b, 20), function(a, b, 20)
print(flush=True), sys.stdin.readline()
start, calls = time.perf_counter(), 0
while time.perf_counter() < start + 1.5:
    function(a, b, 20)
    calls += 1
print((time.perf_counter() - start) / calls)
"""


def heat(a, b, steps):
    for _ in range(steps // 2):
        b[1:-1, 1:-1] = 0.25 * (a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])
        a[1:-1, 1:-1] = 0.25 * (b[1:-1, :-2] + b[1:-1, 2:] + b[2:, 1:-1] + b[:-2, 1:-1])


def added(arrays):
    return sum(arrays)


def masked(x):
    return x[x > 4]


def show(what, ours, peer=""):
    print(f"{what:<48} {ours:>12}   {peer}", flush=True)


def in_new_process(script, *arguments, **environment):
    command = [sys.executable, "-c", script, *arguments]
    return float(subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, check=True).stdout)


def microseconds(*calls, number, wait=lambda: None):
    """The least time of each call over several rounds, taken in turn. `wait` empties the device's queue."""
    rounds = []
    for _ in range(15):
        rounds.append([(wait(), timeit.timeit(call, number=number) / number * 1e6)[1] for call in calls])
    return map(min, zip(*rounds, strict=True))


def imports(target):
    """`import sdflow` alone loads nothing, so what a decorator needs is timed too."""
    statements = ("import sdflow", "from sdflow import program", "import numpy, networkx, islpy")
    rounds = [[in_new_process(TIMED_IMPORT.format(statement)) for statement in statements] for _ in range(PROCESSES)]
    *ours, theirs = map(min, zip(*rounds, strict=True))
    for statement, seconds in zip(statements, ours, strict=False):
        show(statement, f"{seconds:.3f} s", f"NumPy, networkx and islpy {theirs:.3f} s")


def first_calls(target):
    cold, warm = [], []
    for _ in range(PROCESSES if target == "cpu" else 2):
        with tempfile.TemporaryDirectory() as cache:
            for times in (cold, warm):
                times.append(in_new_process(FIRST_CALL, target, SDFLOW_CACHE=cache, CUDA_CACHE_DISABLE="1"))
    show(f"softmax's first call on {target}, empty cache", f"{statistics.median(cold):.3f} s")
    show(f"softmax's first call on {target}, warm cache", f"{statistics.median(warm):.3f} s")


def memory(target):
    """The rise of the peak resident size during a first call. Linux only."""
    for name in ("softmax", "distance", "nearest") if target == "cpu" and sys.platform == "linux" else ():
        show(f"{name}'s memory beyond its output", f"{max(in_new_process(PEAK_MEMORY, name), 0):.1%}", "of its input")


def repeated_calls(target):
    if target == "cpu":
        program, x = sdflow.program(total), np.arange(10.0)
        assert program(x) == x.sum()
        ours, theirs = microseconds(lambda: program(x), lambda: x.sum(), number=5000)
        show("sum of 10 elements", f"{ours:.2f} µs", f"NumPy {theirs:.2f} µs")
        for what, function, value in (
            ("four arrays in a tuple", added, (x,) * 4),
            ("a mask of 10 elements", masked, x),
        ):
            calls = (functools.partial(callee, value) for callee in (sdflow.program(function), function))
            ours, theirs = microseconds(*calls, number=5000)
            show(what, f"{ours:.2f} µs", f"NumPy {theirs:.2f} µs")
        return
    import cupy
    import torch

    program, tensor = sdflow.program(rows), torch.rand(300, 300, device="cuda")
    assert torch.allclose(program(tensor), tensor.sum(1))
    for name, x in (("torch", tensor), ("CuPy", cupy.from_dlpack(tensor))):
        ours, theirs = microseconds(
            lambda x=x: program(x), lambda x=x: x.sum(1), number=300, wait=torch.cuda.synchronize
        )
        show(f"host time of 300x300 row sums, {name} arrays", f"{ours:.1f} µs", f"{name} {theirs:.1f} µs")


def crowding(target):
    """All the processes begin at once."""

    def milliseconds(who, count):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        processes = [subprocess.Popen([sys.executable, "-c", CROWDED, who], **pipes) for _ in range(count)]
        for process in processes:
            process.stdout.readline()
        for process in processes:
            print(file=process.stdin, flush=True)
        return 1e3 * statistics.fmean(float(process.communicate()[0]) for process in processes)

    for count in (1, 2 * host_device().cpu_threads) if target == "cpu" else ():
        ours, theirs = (milliseconds(who, count) for who in ("sdflow", "numpy"))
        show(f"20 steps of a 512x512 stencil, {count} at once", f"{ours:.2f} ms", f"NumPy {theirs:.2f} ms")


def variants(target):
    rng = np.random.default_rng(0)
    x, program = rng.random((100_000, 16), np.float32), sdflow.program(rows, target=target)
    for count in rng.permutation(np.unique(np.geomspace(1, len(x), 2000).astype(int)))[:1000]:
        np.testing.assert_allclose(program(x[:count]), rows(x[:count]), rtol=1e-5)
    show(f"variants for 1,000 row counts up to 10^5, {target}", len(program.variants))


def time_steps(target):
    if target == "cpu":
        module, name, wait = np, "NumPy", lambda: None
    else:
        import cupy

        module, name, wait = cupy, "CuPy", cupy.cuda.Device().synchronize
    start, times, ends = np.random.default_rng(0).random((256, 256), np.float32), [], []
    for function in (sdflow.program(heat), heat):
        a, b = module.array(start), module.array(start)
        times.append([])
        for _ in range(5):
            wait()
            begin = time.perf_counter()
            function(a, b, 1000)
            wait()
            times[-1].append(time.perf_counter() - begin)
        ends.append(a)
    assert module.allclose(*ends, rtol=1e-4)
    ours, theirs = (min(seconds) * 1e3 for seconds in times)
    show(f"1,000 steps of a 256x256 stencil on {target}", f"{ours:.1f} ms", f"{name} {theirs:.1f} ms")


FIGURES = {
    figure.__name__: figure for figure in (imports, first_calls, memory, repeated_calls, crowding, variants, time_steps)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="*", help=f"some of {', '.join(FIGURES)}; by default all")
    parser.add_argument("--target", choices=("cpu", "cuda"), default="cpu")
    options = parser.parse_args()
    for name in options.figures or FIGURES:
        FIGURES[name](options.target)


if __name__ == "__main__":
    main()
