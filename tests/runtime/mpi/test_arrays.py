import pickle

import numpy as np
import pytest
from ml_dtypes import bfloat16

import sdflow
from sdflow import DistributedArray
from sdflow.transformations import Distribute
from tests.runtime.mpi.checks import cut
from tests.runtime.mpi.threads import on_threads
from tests.support import assert_matches

WHOLE = np.arange(5 * 2 * 3, dtype=np.float64).reshape(5, 2, 3)


def interpreted(function):
    return sdflow.program(function, target="interpreter")


def add_into(x, y):
    y += x
    return y


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize(
    "stored", [WHOLE, np.asfortranarray(WHOLE), WHOLE.astype(">i2"), WHOLE.astype(bfloat16), WHOLE[:0]]
)
def test_files_are_read_and_written_in_parts(stored, axis, tmp_path):
    np.save(tmp_path / "in.npy", stored)

    def work(comm):
        array = DistributedArray.load(tmp_path / "in.npy", axis, comm=comm)
        assert np.array_equal(array.local, np.array_split(stored, 3, axis)[comm.rank])
        assert np.array_equal(array.gather(root=None), stored)
        array.save(tmp_path / "out.npy")
        return array.dtype

    dtype = on_threads(3, work)[0]
    assert np.array_equal(np.load(tmp_path / "out.npy").view(dtype), stored)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.npy", "out.npy"]


def test_scatter_and_gather_at_any_root():
    def work(comm):
        array = DistributedArray.scatter(WHOLE if comm.rank == 1 else None, 2, root=1, comm=comm)
        assert (array.shape, array.axis, array.bounds) == (WHOLE.shape, 2, (0, 1, 2, 3, 3))
        assert np.array_equal(array.local, WHOLE[:, :, array.rows])
        return array.gather(root=3)

    *others, last = on_threads(4, work)
    assert others == [None] * 3
    assert np.array_equal(last, WHOLE)


@pytest.mark.parametrize(("shares", "axis"), [((1, 4), 0), ((1, 1), 2)])
def test_arguments_need_not_be_cut_alike(shares, axis):
    def work(comm):
        x, y = cut(WHOLE, shares, comm, axis), cut(WHOLE, (4, 1), comm)
        assert interpreted(add_into)(x, y) is y
        assert interpreted(add_into)(y, x) is x
        return x.gather(root=None)

    assert_matches(on_threads(2, work), [3 * WHOLE] * 2)


def test_a_block_may_be_a_view_and_a_result_may_have_a_home():
    def work(comm):
        memory = np.ones((3, 8))
        y = DistributedArray.from_local(memory[:, ::2], comm=comm)
        x, out = (DistributedArray.from_local(np.full((3, 4), 2.0), comm=comm) for _ in range(2))
        interpreted(add_into)(x, y)
        assert interpreted(lambda x: x * 5)(x, out=out) is out
        assert (memory == [3, 1] * 4).all() and (out.local == 10).all()

    on_threads(2, work)


def test_a_distributed_graph_takes_whole_arrays_too():
    graph = sdflow.program(add_into).to_graph(WHOLE, WHOLE.copy())
    Distribute().apply(graph)
    y = WHOLE.copy()
    assert sdflow.compile(graph, "interpreter")(WHOLE, y) is y
    assert_matches(y, 2 * WHOLE)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda c, _: DistributedArray.from_local(np.ones((2, 2 + c.rank)), comm=c), r"Rank 1 joins .*\[:, 3\]"),
        (lambda c, _: DistributedArray.from_local([1] if c.rank else np.ones(1), comm=c), "not of list"),
        (lambda c, _: DistributedArray.from_local(np.ones(2), 1, comm=c), "has no axis 1"),
        (lambda c, _: DistributedArray.scatter(WHOLE, root=2, comm=c), "no rank 2"),
        (lambda c, folder: DistributedArray.load(folder / "none.npy", comm=c), "Cannot read"),
        (lambda c, _: DistributedArray.load(__file__, comm=c), "damaged"),
        (lambda c, folder: cut(WHOLE, (1, 1), c).save(folder / "none" / "x.npy"), "Cannot write"),
        (lambda c, folder: cut(WHOLE, (1, 1), c).save(folder), "Cannot write"),
        (lambda c, _: cut(WHOLE, (1, 1), c).gather(root=c.rank), "out of step"),
        (lambda c, _: interpreted(lambda x, n: x * n)(cut(WHOLE, (1, 1), c), c.rank), "Rank 1 calls .* n = 1"),
        (lambda c, _: interpreted(add_into)(*[cut(WHOLE, (1, 1), c)] * 2), "overlaps"),
        (lambda c, _: np.sum(cut(WHOLE, (1, 1), c)), "gather"),
        (lambda c, _: pickle.dumps(cut(WHOLE, (1, 1), c)), "cannot be pickled"),
        (lambda c, _: sdflow.profile(lambda x: x, cut(WHOLE, (1, 1), c)), "cannot be profiled"),
    ],
)
def test_a_mistake_is_raised_on_every_rank(attempt, message, tmp_path):
    def work(comm):
        with pytest.raises(sdflow.SdflowError, match=message):
            attempt(comm, tmp_path)
        assert cut(WHOLE, (1, 1), comm).shape == WHOLE.shape

    on_threads(2, work)
    assert not list(tmp_path.parent.glob(".*.unfinished"))
