"""What every rank checks, whether it is a thread or a process."""

import numpy as np

import sdflow
from sdflow import DistributedArray
from tests.runtime.mpi import programs
from tests.support import assert_matches, signature


def cut(array, shares, comm, axis=0):
    """Blocks in about these proportions."""
    ends = np.cumsum(shares)[:-1] * array.shape[axis] // sum(shares)
    return DistributedArray.from_local(np.split(array, ends, axis)[comm.rank].copy(), axis, comm=comm)


def gathered(value):
    if isinstance(value, tuple | list):
        return tuple(map(gathered, value))
    return value.gather(root=None) if isinstance(value, DistributedArray) else value


def agrees_with_numpy(function, comm, shares, *, target="interpreter", compiled=None, axis=0, rows=programs.ROWS):
    """In its results, and in what it leaves in its arguments."""
    plain, own = (programs.arguments(function, np.random.default_rng(1), rows) for _ in range(2))
    for name in filter(own.__contains__, programs.DISTRIBUTED):
        own[name] = cut(own[name], shares, comm, min(axis, own[name].ndim - 1))
    expected, actual = function(**plain), gathered((compiled or sdflow.program(function, target=target))(**own))
    assert signature(actual) == signature(expected)
    assert_matches(actual, expected, rows * programs.COLUMNS, scale=1.0)
    assert_matches(gathered(list(own.values())), list(plain.values()), rows * programs.COLUMNS, scale=1.0)
