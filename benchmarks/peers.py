"""Each workload in the best spelling of PyTorch and of JAX. CuPy and NumPy run the workloads as they stand."""

from benchmarks import workloads


def torch_spellings():
    import torch
    import torch.nn.functional as functional

    return {
        workloads.half_cols: lambda x: x.sum(0),
        workloads.row_max: lambda x: x.amax(1),
        workloads.max_t: lambda x: x.amax(1).T.contiguous(),
        workloads.distance: torch.dist,
        workloads.softmax: lambda x: x.softmax(1),
        workloads.layernorm: lambda x, w, b: functional.layer_norm(x, w.shape, w, b),
        workloads.batchnorm: lambda x: functional.batch_norm(x, None, None, training=True),
        workloads.standardize: lambda x: (x - x.mean(0)) / x.std(0, correction=0),
    }


def for_torch(function):
    return torch_spellings().get(function, function)


def for_jax(function):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def sweep(a, b):
        mean = 0.2 * (a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])
        return b.at[1:-1, 1:-1].set(mean)

    def jacobi(a, b):
        for _ in range(10):
            b = sweep(a, b)
            a = sweep(b, a)
        return a, b

    if function is workloads.jacobi:
        return jax.jit(jacobi)
    return jax.jit(type(function)(function.__code__, {**vars(workloads), "np": jnp}))
