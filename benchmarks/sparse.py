"""Sparse products with the default plans: on the CPU beside SciPy, on a GPU beside cuSPARSE.

    python -m benchmarks.sparse [NAME ...] [--target cuda] [--kernel SpMM] [--shrink 8] [--json FILE]

Both sides get the library's own CSR matrix, so our times include the checks of its indices. Nothing is kept between
calls but, on a GPU, the length of the longest row; "prepared" is the time that finding it takes, once.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np

import sdflow
from benchmarks import cpu, results
from benchmarks.matrices import MAIN, MATRICES, csr_arrays
from sdflow.runtime.sparse.fitting import spacings
from sdflow.runtime.sparse.kinds import operand_of
from sdflow.runtime.tolerance import tolerance

# The expression, the columns of the dense operand, and the same product in a library.
KERNELS = {
    "SpMV": ("y(i) = A(i,j) * x(j)", (), lambda a, x: a @ x),
    "SpMV.T": ("y(j) = A(i,j) * x(i)", (), lambda a, x: (a.t() if hasattr(a, "t") else a.T) @ x),
    "SpMM4": ("y(i,k) = A(i,j) * x(j,k)", (4,), lambda a, x: a @ x),
    "SpMM": ("y(i,k) = A(i,j) * x(j,k)", (32,), lambda a, x: a @ x),
}


class OnHost:
    unit, per_second, xp = "ms", 1e3, np

    def __init__(self):
        import scipy.sparse

        self.matrix, self.name, self.bandwidth = scipy.sparse.csr_array, cpu.machine(), cpu.read_bandwidth()

    def times(self, ours, product, matrix, dense):
        calls = {"sdflow": ours, "SciPy": partial(product, matrix, dense)}
        return {name: 1e3 * seconds for name, seconds in cpu.least_seconds(calls).items()}

    def prepared(self, matrix):
        return 0


class OnDevice:
    unit, per_second = "µs", 1e6

    def __init__(self):
        import cupy
        import cupyx.scipy.sparse
        import torch

        from benchmarks import device

        self.xp, self.matrix, self.name = cupy, cupyx.scipy.sparse.csr_matrix, torch.cuda.get_device_name()
        self._torch, self._timer, self._offsets = torch, device.Timer(), []
        self.bandwidth = 1e6 * self._timer.read_bandwidth()

    def times(self, ours, product, matrix, dense):
        torch = self._torch
        parts = map(torch.from_dlpack, (matrix.indptr, matrix.indices, matrix.data))
        tensor = torch.sparse_csr_tensor(*parts, matrix.shape, check_invariants=False)
        calls = {
            "sdflow": ours,
            "cuSPARSE (CuPy)": partial(product, matrix, dense),
            "cuSPARSE (torch)": partial(product, tensor, torch.from_dlpack(dense)),
        }
        return {name: microseconds for name, (microseconds, _) in self._timer.times(calls).items()}

    def prepared(self, matrix):
        self._offsets.append(matrix.indptr)  # so that the next matrix does not get the same address
        self.xp.cuda.Device().synchronize()
        start = time.perf_counter()
        spacings(operand_of(matrix).levels, on_gpu=True)
        return round(1e6 * (time.perf_counter() - start))


def measure(machine, kernel, name, shrink):
    expression, columns, product = KERNELS[kernel]
    arrays = csr_arrays(machine.xp, name, shrink)
    matrix = machine.matrix(arrays, shape=(arrays[2].size - 1,) * 2)
    dense = machine.xp.random.default_rng(1).random((matrix.shape[1], *columns), matrix.dtype)
    prepared = machine.prepared(matrix)
    ours = partial(sdflow.index_program(expression), matrix, dense)
    expected = product(matrix.astype(np.float64), dense.astype(np.float64, copy=False))
    allowed = tolerance(matrix.dtype, int(machine.xp.diff(matrix.indptr).max()))
    right = bool((abs(ours() - expected) <= allowed * expected).all())
    del expected
    limit = machine.per_second * sum(array.nbytes for array in (*arrays, dense)) / machine.bandwidth
    times = machine.times(ours, product, matrix, dense)
    return results.row(f"{kernel} {name}", limit, times, right, stored=matrix.nnz, prepared=prepared)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(MATRICES)}; the first four by default")
    parser.add_argument("--target", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--kernel", choices=KERNELS, default="SpMV")
    parser.add_argument("--shrink", type=int, default=1, help="what to divide the number of rows by")
    parser.add_argument("--json", type=Path, help="where to write the figures")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in MATRICES]:
        parser.error(f"there is no matrix {unknown[0]}")
    machine = OnDevice() if options.target == "cuda" else OnHost()
    rows = (measure(machine, options.kernel, name, options.shrink) for name in options.names or MAIN)
    results.report(rows, machine.name, machine.unit, machine.bandwidth, options.json, ("stored", "prepared"))


if __name__ == "__main__":
    main()
