"""The triple loops that the samples schedule by hand, beside cuBLAS: in float32 with TF32 off, and in bfloat16."""

import argparse
from functools import partial

import ml_dtypes
import numpy as np
import torch

import sdflow
from benchmarks import device
from samples import tensor_core_matmul
from samples.tiled_matmul import matmul, schedule


def in_float32(size):
    torch.backends.cuda.matmul.allow_tf32 = False
    a, b = (torch.randn(size, size, device="cuda") for _ in range(2))
    c = torch.zeros(size, size, device="cuda")
    example = [np.empty((size, size), np.float32) for _ in range(3)]
    compiled = sdflow.compile(schedule(sdflow.program(matmul).to_graph(*example)), "cuda")
    # Products of small whole numbers are exact in any order.
    whole_a, whole_b = (4 * a).round(), (4 * b).round()
    compiled(whole_a, whole_b, c)
    right = torch.equal(c.double(), whole_a.double() @ whole_b.double())
    return partial(compiled, a, b, c), partial(c.addmm_, a, b), right


def in_bfloat16(size):
    a, b = (torch.randn(size, size, device="cuda", dtype=torch.bfloat16) for _ in range(2))
    compiled = sdflow.compile(tensor_core_matmul.scheduled(*np.empty((2, size, size), ml_dtypes.bfloat16)), "cuda")
    whole_a, whole_b = (4 * a).round(), (4 * b).round()
    right = torch.equal(compiled(whole_a, whole_b), (whole_a.double() @ whole_b.double()).bfloat16())
    return partial(compiled, a, b), partial(torch.matmul, a, b), right


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=4096)
    size, wrong = parser.parse_args().size, False
    for case in (in_float32, in_bfloat16):
        ours, theirs, right = case(size)
        times = device.Timer().times({"sdflow": ours, "cuBLAS": theirs})
        print(f"{torch.cuda.get_device_name()}, {size} cubed {case.__name__.replace('_', ' ')}:")
        for name, (time, _) in times.items():
            print(f"{name:8}{time:10,.0f} µs {2 * size**3 / time / 1e6:6.1f} TFLOP/s")
        print(f"sdflow has {times['cuBLAS'][0] / times['sdflow'][0]:.0%} of cuBLAS's speed.{'' if right else ' WRONG'}")
        wrong |= not right
    raise SystemExit(wrong)


if __name__ == "__main__":
    main()
