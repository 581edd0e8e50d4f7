"""The counts behind the advice on coalescing and bank conflicts, beside those of Nsight Compute.

python -m benchmarks.counters      needs a GPU and ncu
"""

import csv
import subprocess
import sys

import numpy as np

import sdflow
from samples import tiled_matmul
from sdflow.analysis.advice import warp_accesses
from sdflow.analysis.gpu import kernels as kernels_in
from sdflow.api.inputs import random_inputs
from sdflow.transformations import optimize
from tests.analysis.advice import kernels

METRICS = {
    "global requests": ["l1tex__t_requests_pipe_lsu_mem_global_op_ld", "l1tex__t_requests_pipe_lsu_mem_global_op_st"],
    "sectors": ["l1tex__t_sectors_pipe_lsu_mem_global_op_ld", "l1tex__t_sectors_pipe_lsu_mem_global_op_st"],
    "shared wavefronts": ["memory_l1_wavefronts_shared"],
    "without conflicts": ["memory_l1_wavefronts_shared_ideal"],
}


def graphs():
    square = np.zeros((3, 512, 512), np.float32)
    return {
        "scale by rows": kernels.scale(),
        "scale by columns": kernels.scale(by_columns=True),
        "four neighbours, vector": kernels.chunks(),
        "a thread for each row": kernels.row_sums(),
        "transpose": kernels.transpose(),
        **{f"transpose, pad {pad}": kernels.transpose(pad=pad) for pad in (0, 1, 2)},
        **{f"transpose float64, pad {pad}": kernels.transpose(pad=pad, dtype="float64") for pad in (0, 1)},
        "tiled product": tiled_matmul.schedule(sdflow.program(tiled_matmul.matmul).to_graph(*square)),
        "optimised x + y.T": optimize(sdflow.program(lambda x, y: x + y.T).to_graph(*square[:2]), "cuda"),
    }


def derived(graph):
    accesses = warp_accesses(kernels_in(graph)[0])
    in_global, in_shared = ([a for a in accesses if a.tensor.storage == s] for s in ("gpu_global", "gpu_shared"))
    return [
        sum(access.requests for access in in_global),
        sum(access.requests * access.transactions for access in in_global),
        sum(access.requests * access.transactions for access in in_shared),
        sum(access.requests * access.least for access in in_shared),
    ]


def measured():
    """For each launch of this module under ncu."""
    names = {name: name + ".sum" * name.startswith("l1tex") for group in METRICS.values() for name in group}
    command = [
        "ncu",
        "--csv",
        "--page",
        "raw",
        "--print-metric-instances",
        "none",
        "--metrics",
        ",".join(names.values()),
    ]
    output = subprocess.run([*command, sys.executable, "-m", __spec__.name, "launch"], capture_output=True, text=True)
    rows = list(csv.DictReader(line for line in output.stdout.splitlines() if line.startswith('"')))[1:]
    if not rows:
        sys.exit(output.stdout + output.stderr)
    return [[sum(float(row[names[n]].replace(",", "")) for n in group) for group in METRICS.values()] for row in rows]


def main():
    if sys.argv[1:] == ["launch"]:
        for graph in graphs().values():
            sdflow.compile(graph, "cuda")(**random_inputs(graph, graph.hints))
        return
    print(f"{'derived / ncu':28}" + "".join(f"{name:>24}" for name in METRICS))
    for (name, graph), counted in zip(graphs().items(), measured(), strict=True):
        cells = (f"{ours:,.0f} / {theirs:,.0f}" for ours, theirs in zip(derived(graph), counted, strict=True))
        print(f"{name:28}" + "".join(f"{cell:>24}" for cell in cells))


if __name__ == "__main__":
    main()
