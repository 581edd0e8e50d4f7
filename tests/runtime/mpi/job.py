"""What the processes of one launch do: `python -m tests.runtime.mpi.job PART FOLDER`."""

import sys
from pathlib import Path

import numpy as np
from mpi4py import MPI

import sdflow
from sdflow import DistributedArray
from tests.runtime.mpi import programs
from tests.runtime.mpi.checks import agrees_with_numpy, cut

WORLD = MPI.COMM_WORLD
SHARES = {1: (1,), 2: (1, 1), 3: (9, 0, 4), 4: (0, 1, 7, 5)}[WORLD.size]


def raised(action):
    try:
        action()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def main_programs(folder):
    for function in programs.MAIN:
        agrees_with_numpy(function, WORLD, SHARES, target="cpu")
    files(folder)
    if WORLD.size == 3:
        other_messages()
        errors_reach_all()


def files(folder):
    whole = np.arange(7 * 3 * 2, dtype=np.float32).reshape(7, 3, 2)
    DistributedArray.scatter(whole if WORLD.rank == 0 else None, axis=1).save(folder / "x.npy")
    assert np.array_equal(np.load(folder / "x.npy"), whole)
    loaded = DistributedArray.load(folder / "x.npy")
    assert np.array_equal(loaded.local, np.array_split(whole, WORLD.size)[WORLD.rank])
    last = loaded.gather(root=WORLD.size - 1)
    assert np.array_equal(last, whole) if WORLD.rank == WORLD.size - 1 else last is None


def other_messages():
    """Each goes in pieces, as one of several gigabytes would."""
    from sdflow.runtime.mpi import communicator

    communicator.LARGEST_MESSAGE = 24
    for function in (programs.running, programs.periodic, programs.with_nan, programs.narrow_types, programs.welford):
        agrees_with_numpy(function, WORLD, SHARES)
    half = WORLD.Split(WORLD.rank % 2)
    agrees_with_numpy(programs.atax, half, (1,) * half.size)
    half.Free()


def pick(labels, w):
    return w[labels]


def pick_and_add(labels, w):
    return w[labels].sum()


def errors_reach_all():
    labels, table = cut(np.array([0, 1, 2, 1, 0, 7]), (1, 1, 1), WORLD), np.arange(3.0)
    program = sdflow.program(pick, target="interpreter")
    assert "index 7 is out of bounds" in raised(lambda: program(labels, table))
    assert "out of step" in raised(lambda: program(labels, np.arange(8.0) + WORLD.rank))
    assert np.array_equal(program(labels, np.arange(8.0)).gather(root=None), [0, 1, 2, 1, 0, 7])


def on_gpu(folder, target="cuda"):
    for function in programs.MAIN:
        agrees_with_numpy(function, WORLD, SHARES, target=target, rows=301)


def in_device_memory(folder):
    import cupy

    on_gpu(folder)
    whole = np.random.default_rng(0).normal(size=(64, 32))
    x = DistributedArray.from_local(cupy.asarray(np.array_split(whole, WORLD.size)[WORLD.rank]))
    for function in (programs.standardize, programs.wide_stencil):
        result = sdflow.program(function)(x)
        assert isinstance(result.local, cupy.ndarray)
        np.testing.assert_allclose(result.gather(root=None), function(whole), rtol=0, atol=1e-12)


def bad_index_while_others_wait(folder):
    from sdflow.runtime.mpi import ranks

    ranks.SECONDS_FOR_OTHERS_TO_FAIL = 0.2
    labels = cut(np.array([0, 1, 2, 7]), (1, 1), WORLD)
    raised(lambda: sdflow.program(pick_and_add, target="interpreter")(labels, np.arange(3.0)))  # catching is no help


def early_exception(folder):
    DistributedArray.scatter(np.load(folder / "missing.npy") if WORLD.rank == 0 else None)


def early_exit(folder):
    x = DistributedArray.from_local(np.ones(2))
    if WORLD.rank == 1:
        sys.exit()
    x.gather()


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
    if len(WORLD.gather(True) or ()) == WORLD.size:
        print(f"{WORLD.size} ranks are done.")
