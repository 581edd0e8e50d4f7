"""A seeded sweep of random reductions on a GPU, as a share of the read bandwidth, with every result checked."""

import argparse
import math
import random
import statistics
from dataclasses import dataclass
from functools import partial

import numpy as np

import sdflow


@dataclass(frozen=True)
class Case:
    operation: str
    dtype: str
    shape: tuple
    axes: tuple

    @property
    def axis(self):
        if self.operation == "argmax":
            return self.axes[0] if len(self.axes) == 1 else None
        return self.axes

    @property
    def function(self):
        operation, axis = getattr(np, self.operation), self.axis

        def reduction(x):
            return operation(x, axis=axis)

        return reduction

    def __str__(self):
        return f"{self.operation} of {self.dtype}{list(self.shape)} over {self.axes}"


def random_case(rng, smallest=64 << 20, largest=1 << 30):
    """Sizes are log-uniform, so that extents of 2 and of millions both occur; a third are rounded to multiples of 8."""
    operation, dtype = rng.choice(["sum", "max", "argmax"]), rng.choice(["float16", "float32", "float64"])
    rank = rng.randint(1, 5)
    elements = math.exp(rng.uniform(math.log(smallest), math.log(largest))) / np.dtype(dtype).itemsize
    weights = [rng.expovariate(1) for _ in range(rank)]
    shape = [max(2, round(elements ** (weight / sum(weights)))) for weight in weights]
    shape = [-(-extent // 8) * 8 if extent > 8 and rng.random() < 1 / 3 else extent for extent in shape]
    longest = shape.index(max(shape))
    shape[longest] = math.ceil(elements * shape[longest] / math.prod(shape))
    count = rng.choice([1, 1, rank]) if operation == "argmax" else rng.randint(1, rank)
    return Case(operation, dtype, tuple(shape), tuple(sorted(rng.sample(range(rank), count))))


def cases(count, seed):
    rng = random.Random(seed)
    return [random_case(rng) for _ in range(count)]


def main():
    import torch

    from benchmarks import device

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    timer = device.Timer()
    bandwidth, shares, all_right = timer.read_bandwidth(), [], True
    for case in cases(options.count, options.seed):
        x = device.random_inputs(case.dtype, [case.shape])[0] - 0.5  # sums of halves must stay finite
        program = sdflow.program(case.function)
        result = program(x)
        # CuPy takes minutes over some of these shapes.
        exact = getattr(x.double(), "amax" if case.operation == "max" else case.operation)
        expected = exact(dim=case.axis)
        length = x.numel() // result.numel()
        right = device.agrees(
            result, expected, length, scale=math.sqrt(length / 12) if case.operation == "sum" else None
        )
        time, launches = timer.times({"sdflow": partial(program, x)})["sdflow"]
        shares.append((x.nbytes + result.nbytes) / time / bandwidth)
        all_right &= right
        print(f"{shares[-1]:4.0%} {time:7.1f} µs in {launches}  {case}{'' if right else '  WRONG'}", flush=True)
    print(f"{torch.cuda.get_device_name()}: median {statistics.median(shares):.0%}, worst {min(shares):.0%}.")
    raise SystemExit(not all_right)


if __name__ == "__main__":
    main()
