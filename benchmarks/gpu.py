"""The workloads on a GPU, beside PyTorch, torch.compile, CuPy and JAX, with every result of ours checked."""

import argparse
import os
from functools import partial
from pathlib import Path

import cupy
import torch

import sdflow
from benchmarks import device, peers, results, workloads

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def with_compile(function, inputs):
    torch.compiler.reset()
    return partial(torch.compile(peers.for_torch(function), dynamic=False), *inputs)


def with_jax(function, inputs):
    import jax

    return partial(peers.for_jax(function), *map(jax.dlpack.from_dlpack, inputs))


PEERS = {
    "torch": lambda function, inputs: partial(peers.for_torch(function), *inputs),
    "torch.compile": with_compile,
    "CuPy": lambda function, inputs: partial(function, *map(cupy.from_dlpack, inputs)),
    "JAX": with_jax,
}


def is_right(program, function, inputs):
    expected = device.in_float64(function, inputs)
    actual = program(*inputs)
    length = max(tensor.numel() for tensor in inputs)
    if function is workloads.nearest:
        # Rounding decides between centres that are almost equally near, so the distances are compared.
        points, centres = inputs[0].double(), inputs[1].double()
        actual, expected = (((points - centres[torch.from_dlpack(k)]) ** 2).sum(1) for k in (actual, expected))
        return device.agrees(actual.float(), cupy.from_dlpack(expected), inputs[0].shape[1])
    return device.agrees(actual, expected, length)


def measure(name, timer, peer_names, bandwidth):
    device.free_memory()
    function, dtype, shapes, _ = workloads.WORKLOADS[name]
    inputs, program = device.random_inputs(dtype, shapes), sdflow.program(function)
    right = is_right(program, function, inputs)
    calls = {peer: PEERS[peer](function, [tensor.clone() for tensor in inputs]) for peer in peer_names}
    times = timer.times({"sdflow": partial(program, *inputs), **calls})
    limit = sum(tensor.nbytes for tensor in inputs) / bandwidth
    microseconds = {library: time for library, (time, _) in times.items()}
    return results.row(name, limit, microseconds, right, launches=times["sdflow"][1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(workloads.WORKLOADS))
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--json", type=Path, help="where to write the figures")
    options = parser.parse_args()
    timer = device.Timer()
    bandwidth = timer.read_bandwidth()
    rows = (measure(name, timer, options.peers, bandwidth) for name in options.workloads)
    results.report(rows, torch.cuda.get_device_name(), "µs", 1e6 * bandwidth, options.json, more=["launches"])


if __name__ == "__main__":
    main()
