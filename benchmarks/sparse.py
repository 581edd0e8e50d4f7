"""Sparse products with the default plans: on the CPU beside SciPy, on a GPU beside cuSPARSE.

    python -m benchmarks.sparse [NAME ...] [--target cuda] [--kernels SpMV SpMM] [--json FILE]

Both sides get the library's own CSR matrix, so our times include the checks of its indices. Nothing is kept between
calls but, on a GPU, the length of the longest row; "prepared" is the time that finding it takes, once.
"""

import argparse
import statistics
import time
from functools import partial
from pathlib import Path

import numpy as np

import sdflow
from benchmarks import results
from benchmarks.matrices import MAIN, MATRICES, csr_arrays
from sdflow.runtime.sparse.fitting import spacings
from sdflow.runtime.sparse.kinds import operand_of
from sdflow.runtime.tolerance import tolerance

ROUNDS, SECONDS_PER_TURN, PAUSE = 3, 0.1, 0.03

# The expression, the columns of the dense operand, and the same product in a library.
KERNELS = {
    "SpMV": ("y(i) = A(i,j) * x(j)", (), lambda a, x: a @ x),
    "SpMV.T": ("y(j) = A(i,j) * x(i)", (), lambda a, x: a.T @ x),
    "SpMM4": ("y(i,k) = A(i,j) * x(j,k)", (4,), lambda a, x: a @ x),
    "SpMM": ("y(i,k) = A(i,j) * x(j,k)", (32,), lambda a, x: a @ x),
}


class OnHost:
    unit, xp = "ms", np

    def __init__(self):
        import scipy.sparse

        self.matrix = scipy.sparse.csr_array

    def peers(self, product, matrix, dense):
        return {"SciPy": partial(product, matrix, dense)}

    def times(self, calls):
        """The least of repeated calls, taken in turns."""
        least = dict.fromkeys(calls, np.inf)
        for name, call in ROUNDS * list(calls.items()):
            time.sleep(PAUSE)
            end = time.perf_counter() + SECONDS_PER_TURN
            while (start := time.perf_counter()) < end:
                call()
                least[name] = min(least[name], 1e3 * (time.perf_counter() - start))
        return least

    def prepared(self, matrix):
        return 0.0


class OnDevice:
    unit = "µs"

    def __init__(self):
        import cupy
        import cupyx.scipy.sparse

        from benchmarks import device

        self.xp, self.matrix, self._timer = cupy, cupyx.scipy.sparse.csr_matrix, device.Timer()

    def peers(self, product, matrix, dense):
        import torch

        parts = map(torch.from_dlpack, (matrix.indptr, matrix.indices, matrix.data))
        calls = {"cuSPARSE by CuPy": partial(product, matrix, dense)}
        if product is not KERNELS["SpMV.T"][2]:
            tensor = torch.sparse_csr_tensor(*parts, matrix.shape, check_invariants=False)
            calls["cuSPARSE by torch"] = partial(product, tensor, torch.from_dlpack(dense))
        return calls

    def times(self, calls):
        return {name: microseconds for name, (microseconds, _) in self._timer.times(calls).items()}

    def prepared(self, matrix):
        levels = operand_of(matrix).levels
        self.xp.cuda.Device().synchronize()
        start = time.perf_counter()
        spacings(levels, on_gpu=True)
        return 1e6 * (time.perf_counter() - start)


def measure(machine, kernel, matrix):
    expression, columns, product = KERNELS[kernel]
    dense = machine.xp.random.default_rng(1).random((matrix.shape[1], *columns), matrix.dtype)
    ours = partial(sdflow.index_program(expression), matrix, dense)
    actual, expected = ours(), product(matrix.astype(np.float64), dense.astype(np.float64))
    allowed = tolerance(matrix.dtype, int(machine.xp.diff(matrix.indptr).max()))
    right = bool((abs(actual - expected) <= allowed * expected).all())
    del actual, expected
    times = machine.times({"sdflow": ours, **machine.peers(product, matrix, dense)})
    peer = min(time for name, time in times.items() if name != "sdflow")
    return {"kernel": kernel, "times": times, "peer": peer, "ratio": peer / times["sdflow"], "right": right}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("matrices", nargs="*", default=list(MAIN), help=f"all, or some of {', '.join(MATRICES)}")
    parser.add_argument("--target", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--kernels", nargs="+", choices=KERNELS, default=["SpMV"])
    parser.add_argument("--shrink", type=int, choices=(1, 64), default=1, help="what to divide the rows by")
    parser.add_argument("--json", type=Path, help="where to write the figures")
    options = parser.parse_args()
    machine, rows = OnDevice() if options.target == "cuda" else OnHost(), []
    print(f"Times in {machine.unit}.\n\n| Matrix | stored | kernel | sdflow | peer | peer / ours | prepared |")
    print("|---|--:|---|--:|--:|--:|--:|")
    kept = []  # So that no two matrices have their offsets at one address.
    for name in MATRICES if options.matrices == ["all"] else options.matrices:
        arrays = csr_arrays(machine.xp, name, options.shrink)
        matrix = machine.matrix(arrays, shape=(arrays[2].size - 1,) * 2)
        kept.append(matrix.indptr)
        prepared = machine.prepared(matrix)
        for kernel in options.kernels:
            row = {"matrix": name, "stored": matrix.nnz, "prepared": prepared, **measure(machine, kernel, matrix)}
            figures = f"{row['times']['sdflow']:,.2f} | {row['peer']:,.2f} | {row['ratio']:.2f} | {prepared:,.0f}"
            print(f"| {name}{'' if row['right'] else ' WRONG'} | {matrix.nnz:,} | {kernel} | {figures} |", flush=True)
            rows.append(row)
    for kernel in options.kernels:
        if ratios := [row["ratio"] for row in rows if row["kernel"] == kernel and row["matrix"] in MAIN]:
            mean = statistics.geometric_mean(ratios)
            print(f"\n{kernel}, {len(ratios)} main matrices: geometric mean {mean:.2f}, least {min(ratios):.2f}.")
    if options.json:
        results.save(options.json, options.target, machine.unit, rows)
    raise SystemExit(not all(row["right"] for row in rows))


if __name__ == "__main__":
    main()
