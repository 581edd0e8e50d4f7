"""Programs round matrix products on a GPU, beside PyTorch, torch.compile, JAX and torch's fused attention kernels.

The error is that of a float64 evaluation, as a multiple of eager torch's; a result is wrong above twice that.
Several processes compile at once, and then take turns on the device.
"""

import argparse
import multiprocessing
import os
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import models, results

os.environ.setdefault("XLA_PYTHON_CLIENT_ALLOCATOR", "platform")
ALL = models.MODELS | models.NEIGHBOURS
PEERS = ("torch", "torch.compile", "JAX", "fused attention")
CHECKED_ROWS = 512


def in_torch(function):
    import torch

    def wide(x):
        return x if x.dtype == torch.float64 else x.float()

    def scores(q, k):
        return wide(q @ k.mT) * q.shape[-1] ** -0.5

    def attend(s, v):
        return s.softmax(-1).to(v.dtype) @ v

    def distance(q):
        i = torch.arange(q.shape[-2], device=q.device)
        return i[:, None] - i

    def window(q, k, v):
        far = (distance(q) < 0) | (distance(q) >= 512)
        return attend((30 * torch.tanh(scores(q, k) / 30)).masked_fill(far, -torch.inf), v)

    def kernel_sum(x, y, b):
        return torch.exp(-((x * x).sum(1)[:, None] + (y * y).sum(0) - 2 * x @ y) / 32) @ b

    functional = torch.nn.functional
    return {
        models.attention: lambda q, k, v: attend(scores(q, k), v),
        models.shared_key_attention: lambda q, k, v: attend(scores(q, k[:, :, None]), v[:, :, None]),
        models.causal_attention: lambda q, k, v: attend(scores(q, k).masked_fill(distance(q) < 0, -torch.inf), v),
        models.capped_window_attention: window,
        models.differential_attention: lambda q, k, p, j, v: attend(scores(q, k), v) - attend(scores(p, j), v),
        models.gated_layer: lambda x, w, u: functional.silu(x @ w) * (x @ u),
        models.biased_layer: lambda x, w, bias: functional.gelu(torch.addmm(bias, x, w), approximate="tanh"),
        models.narrow_network: lambda x, a, b, c: ((x @ a).relu() @ b).relu() @ c,
        models.log_partition: lambda x, w: wide(x @ w).logsumexp(1),
        models.best_match: lambda x, w: wide((x @ w).amax(1)),
        models.kernel_sum: kernel_sum,
    }[function]


def fused_attention(function, inputs):
    """The calls of cuDNN, FlashAttention, the memory-efficient kernel and FlexAttention that compute the function."""
    import torch
    from torch.nn.attention import SDPBackend, flex_attention, sdpa_kernel

    if function is models.capped_window_attention:
        n = inputs[0].shape[-2]
        mask = flex_attention.create_block_mask(lambda b, h, i, j: (i >= j) & (i - j < 512), None, None, n, n)
        flex = torch.compile(flex_attention.flex_attention, dynamic=False)
        return [partial(flex, *inputs, lambda s, b, h, i, j: 30 * torch.tanh(s / 30), mask)]
    dot = torch.nn.functional.scaled_dot_product_attention
    spelling = {
        models.attention: dot,
        models.causal_attention: partial(dot, is_causal=True),
        models.shared_key_attention: lambda q, k, v: dot(q.flatten(1, 2), k, v, enable_gqa=True),
        models.differential_attention: lambda q, k, p, j, v: dot(q, k, v) - dot(p, j, v),
    }.get(function)

    def through(backend):
        with sdpa_kernel(backend):
            return spelling(*inputs)

    backends = SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION
    return [partial(through, backend) for backend in backends if spelling and _accepts(partial(through, backend))]


def _accepts(call):
    try:
        call()
    except RuntimeError:
        return False
    return True


def with_jax(function, inputs):
    import jax

    jax.config.update("jax_default_matmul_precision", "highest" if inputs[0].element_size() > 2 else "default")
    names = {**vars(models), "np": jax.numpy}
    names |= {name: type(f)(f.__code__, names) for name, f in vars(models).items() if isinstance(f, type(function))}
    return partial(jax.jit(names[function.__name__]), *map(jax.dlpack.from_dlpack, inputs))


def relative_error(program, eager, inputs):
    """On the last rows of the first input, or on its last batch. Both run the whole problem, as they are timed."""
    is_batched = inputs[0].ndim > 2
    part = [x[-1:, -1:] if is_batched else x[-CHECKED_ROWS:] if not at else x for at, x in enumerate(inputs)]
    exact, wholes = eager(*(x.double() for x in part)), (version(*inputs) for version in (program, eager))
    ours, theirs = (((x[-1:, -1:] if is_batched else x[-CHECKED_ROWS:]) - exact).norm() for x in wholes)
    return float(ours / theirs)


def measure(name, peers, prepared, device_lock):
    import torch

    import sdflow
    from benchmarks import device

    function, dtype, shapes = ALL[name]
    scales = (shape[0] ** -0.5 if at and len(shape) == 2 else 1 for at, shape in enumerate(shapes))
    kind = getattr(torch, np.dtype(dtype).name)
    inputs = [(torch.randn(shape, device="cuda") * scale).to(kind) for shape, scale in zip(shapes, scales, strict=True)]
    program, eager = sdflow.program(function), in_torch(function)
    makers = {
        "torch": lambda: [partial(eager, *inputs)],
        "torch.compile": lambda: [partial(torch.compile(eager, dynamic=False), *inputs)],
        "JAX": lambda: [with_jax(function, inputs)],
        "fused attention": lambda: fused_attention(function, inputs),
    }
    try:
        calls = {(peer, at): call for peer in peers for at, call in enumerate(makers[peer]())}
        calls["sdflow", 0] = partial(program, *inputs)
        for (who, _), call in calls.items():
            # Eager torch compiles nothing, and its temporaries would not fit several times over.
            with device_lock if who == "torch" else nullcontext():
                call()
                torch.cuda.empty_cache()
        with device_lock:
            error = relative_error(program, eager, inputs)
            device.free_memory()
    finally:
        prepared.wait()
    with device_lock:
        times = device.Timer().times(calls)
        device.free_memory()
    least = {
        who: min((t for (other, _), (t, _) in times.items() if other == who), default=np.inf)
        for who in ("sdflow", *peers)
    }
    return results.row(name, sum(x.nbytes for x in inputs) / 3.24e6, least, error <= 2, error=round(error, 2))


def rows(names, peers, processes):
    context = multiprocessing.get_context("spawn")
    for start in range(0, len(names), processes):
        batch = names[start : start + processes]
        with context.Manager() as manager, context.Pool(len(batch)) as pool:
            work = partial(measure, peers=peers, prepared=manager.Barrier(len(batch)), device_lock=manager.Lock())
            yield from pool.map(work, batch, chunksize=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(models.MODELS))
    parser.add_argument("--neighbours", action="store_true", help="the other shapes, types and formulas")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--processes", type=int, default=11)
    parser.add_argument("--json", type=Path, help="where to write the figures")
    options = parser.parse_args()
    names = list(models.NEIGHBOURS) if options.neighbours else options.workloads
    results.report(rows(names, options.peers, options.processes), "GPU", "µs", 3.24e12, options.json, more=["error"])


if __name__ == "__main__":
    main()
