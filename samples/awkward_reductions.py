"""Reductions whose shapes have tripped up GPU compilers. The planner needs no help with them."""

import numpy as np

import sdflow


def half_column_sums(x):
    """One launch: the cast runs in the block that holds the total."""
    return x.astype(np.float32).sum(axis=0).astype(np.float16)


def mean_of_three_channels(x):
    """A single output, and a last axis of three."""
    return x[..., :3].mean()


def sum_across_a_gap(x):
    """Kept and reduced axes alternate."""
    return x.sum(axis=(0, 2))


def transposed_maxima(x):
    """The result is stored across the axis that the threads run along."""
    return x.max(axis=1).T.copy()


EXAMPLES = {
    half_column_sums: (np.float16, (4096, 320)),
    mean_of_three_channels: (np.float32, (1, 512, 1024, 4)),
    sum_across_a_gap: (np.float32, (1024, 64, 512, 3)),
    transposed_maxima: (np.float32, (39, 18, 17)),
}


def main(target="emulator"):
    for function, (dtype, shape) in EXAMPLES.items():
        print(sdflow.explain(sdflow.program(function, target=target).variant(np.empty(shape, dtype)).graph), end="\n\n")


if __name__ == "__main__":
    main()
