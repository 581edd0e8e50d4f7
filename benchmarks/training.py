"""Layers inside a torch model on a GPU, forward and backward, beside torch.compile: python -m benchmarks.training

It ends with attention's backward pass, and the gradient of 10,000 steps of a wave equation within 1 GB.
"""

import sys
from functools import partial

import numpy as np
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import sdflow
from benchmarks.models import attention

f32 = np.float32


def layer_norm(x, weight, bias):
    y = x.astype(f32)
    d = y - y.mean(axis=-1, keepdims=True)
    return (d / np.sqrt((d * d).mean(axis=-1, keepdims=True) + 1e-5) * weight + bias).astype(x.dtype)


def rms_norm(x, weight):
    y = x.astype(f32)
    return (y / np.sqrt((y * y).mean(axis=-1, keepdims=True) + 1e-6) * weight).astype(x.dtype)


def cross_entropy(logits, labels):
    y = logits.astype(f32)
    shifted = y - y.max(axis=1, keepdims=True)
    return (np.log(np.exp(shifted).sum(axis=1)) - shifted[np.arange(len(labels)), labels]).mean()


def wave_misfit(speed, u, steps):
    before = u
    for _ in range(steps):
        bend = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u
        before, u = u, 2 * u - before + 0.1 * speed * speed * bend
    return (u * u).mean()


def layers(dtype):
    def random(*shape):
        return torch.randn(shape, device="cuda", dtype=dtype, requires_grad=True)

    x, weight, bias, labels = random(16384, 4096), random(4096), random(4096), torch.randint(32000, (8192,)).cuda()
    yield layer_norm, lambda x, w, b: functional.layer_norm(x, (4096,), w, b), (x, weight, bias)
    yield rms_norm, lambda x, w: functional.rms_norm(x, (4096,), w, 1e-6), (x, weight)
    yield cross_entropy, lambda x, labels: functional.cross_entropy(x.float(), labels), (random(8192, 32000), labels)


def microseconds(call, repeats=20):
    times = []
    for _ in range(3):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(repeats):
            call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1e3 / repeats)
    return min(times)


def step_of(layer, inputs, seed):
    return lambda: torch.autograd.grad(layer(*inputs), [x for x in inputs if x.requires_grad], seed)


def compare_layers(dtype):
    for function, peer, inputs in layers(dtype):
        seed = torch.randn_like(peer(*inputs))
        ours, theirs = (step_of(layer, inputs, seed) for layer in (sdflow.program(function), torch.compile(peer)))
        error = max((a.float() - b).norm() / b.float().norm() for a, b in zip(ours(), theirs(), strict=True))
        times = microseconds(ours), microseconds(theirs)
        figures = f"{times[0]:,.0f} | {times[1]:,.0f} | {times[1] / times[0]:.2f} | {error:.0e}"
        print(f"| {function.__name__}, {dtype} | {figures} |", flush=True)


def compare_attention():
    inputs = [torch.randn(4, 16, 4096, 128, device="cuda", dtype=torch.bfloat16, requires_grad=True) for _ in range(3)]
    seed = torch.randn_like(inputs[0])
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        results = sdflow.program(attention)(*inputs), functional.scaled_dot_product_attention(*inputs)
    ours, theirs = (partial(torch.autograd.grad, result, inputs, seed, retain_graph=True) for result in results)
    error = max((a.float() - b).norm() / b.float().norm() for a, b in zip(ours(), theirs(), strict=True))
    times = microseconds(ours, 5), microseconds(theirs, 5)
    print(f"\nAttention's backward pass: {times[0]:,.0f} µs, cuDNN's {times[1]:,.0f} µs; they differ by {error:.0e}.")


def long_wave():
    inputs = *torch.rand(2, 1024, 1024, device="cuda"), 10_000
    value, gradient = sdflow.program(wave_misfit), sdflow.grad(wave_misfit, memory=10**9)
    sdflow.release_memory()
    free = torch.cuda.mem_get_info()[0]
    times = [microseconds(lambda program=program: program(*inputs), 1) / 1e3 for program in (value, gradient)]
    taken = (free - torch.cuda.mem_get_info()[0]) / 1e6
    print(f"\nWave: {times[0]:,.0f} ms forward, {times[1]:,.0f} ms for the gradient, in {taken:,.0f} MB.", flush=True)


if __name__ == "__main__":
    print("| Layer | sdflow, µs | torch.compile, µs | ratio | relative difference |\n|---|--:|--:|--:|--:|")
    parts = {name: partial(compare_layers, getattr(torch, name)) for name in ("bfloat16", "float32")}
    parts |= {"attention": compare_attention, "wave": long_wave}
    for part in sys.argv[1:] or parts:
        parts[part]()
