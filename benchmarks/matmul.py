"""The scheduled triple loop of samples/tiled_matmul.py beside cuBLAS, in float32 with TF32 off."""

import argparse
from functools import partial

import numpy as np
import torch

import sdflow
from benchmarks import device
from samples.tiled_matmul import matmul, schedule


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=4096)
    size = parser.parse_args().size
    torch.backends.cuda.matmul.allow_tf32 = False
    a, b = (torch.randn(size, size, device="cuda") for _ in range(2))
    c = torch.zeros(size, size, device="cuda")
    example = [np.empty((size, size), np.float32) for _ in range(3)]
    compiled = sdflow.compile(schedule(sdflow.program(matmul).to_graph(*example)), "cuda")
    # Products of small whole numbers are exact in any order.
    whole_a, whole_b = (4 * a).round(), (4 * b).round()
    compiled(whole_a, whole_b, c)
    right = torch.equal(c.double(), whole_a.double() @ whole_b.double())
    times = device.Timer().times({"sdflow": partial(compiled, a, b, c), "cuBLAS": partial(c.addmm_, a, b)})
    print(f"{torch.cuda.get_device_name()}, {size} cubed:")
    for name, (time, _) in times.items():
        print(f"{name:8}{time:10,.0f} µs {2 * size**3 / time / 1e6:6.1f} TFLOP/s")
    print(f"sdflow has {times['cuBLAS'][0] / times['sdflow'][0]:.0%} of cuBLAS's speed.{'' if right else ' WRONG'}")
    raise SystemExit(not right)


if __name__ == "__main__":
    main()
