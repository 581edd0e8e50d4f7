"""Arguments are taken as they come."""

import collections
import linecache
import mmap

import numpy as np
import pytest

import sdflow
from tests.frontend.numpy.operands import assert_same_as_numpy
from tests.support import CUDA, TARGETS, assert_matches


def read_only(array):
    array.flags.writeable = False
    return array


def unaligned(array):
    shifted = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    shifted[...] = array
    return shifted


def layouts():
    base = np.random.default_rng(0).random((8, 15))
    whole = base[:4, :5].copy()
    return (
        np.asfortranarray(whole),
        base[::2, ::3],
        whole[::-1, ::-1],
        np.broadcast_to(base[0, :5], (4, 5)),
        read_only(whole.copy()),
        unaligned(whole),
        whole[:0],
    )


@pytest.mark.parametrize("target", TARGETS)
def test_every_layout_is_read(target):
    def sums(arrays, point):
        return [(x * point).sum(0) + x.ravel()[:3].sum() for x in arrays]

    assert_same_as_numpy(sums, target, lambda: [layouts(), np.array(2.0)])


@pytest.mark.parametrize("target", TARGETS)
def test_every_layout_is_written(target):
    def double(arrays, point):
        point += 1
        for x in arrays:
            x[1:] += x[:-1] * point

    assert_same_as_numpy(double, target, lambda: [[x for x in layouts() if x.flags.writeable], np.array(2.0)])


OVERLAPS = {
    "same": lambda m: (m, m),
    "shifted": lambda m: (m[1:], m[:-1]),
    "transposed": lambda m: (m, m.T),
    "reversed": lambda m: (m[::-1], m),
    "interleaved": lambda m: (m[::2], m[1::2]),
    "broadcast": lambda m: (m, np.broadcast_to(m[2], m.shape)),
}


@pytest.mark.parametrize(
    ("overlap", "target"),
    [
        *((name, "interpreter") for name in OVERLAPS),
        ("transposed", "cpu"),
        ("shifted", "emulator"),
        pytest.param("reversed", "cuda", marks=pytest.mark.gpu),
    ],
)
def test_overlapping_arguments(overlap, target):
    def mix(a, b):
        a += b
        for i in range(len(a)):
            a[i, 0] = b[i, 1] + b[i, 0]
        return b.sum(1)

    assert_same_as_numpy(mix, target, lambda: OVERLAPS[overlap](np.arange(36.0).reshape(6, 6)))


WEIGHTS = np.arange(6.0)


def test_a_written_argument_must_not_overlap_a_global():
    def shift(x):
        x[1:] = 2 * WEIGHTS[:-1]

    with pytest.raises(sdflow.SdflowError, match="overlaps WEIGHTS"):
        sdflow.program(shift, target="interpreter")(WEIGHTS)


def test_a_named_tuple_keeps_its_fields():
    first, second = collections.namedtuple("Step", "dt field"), collections.namedtuple("Other", "field dt")
    program = sdflow.program(lambda step: step.field - step.dt, target="cpu")
    for _ in range(3):
        assert program(first(np.ones(2), np.zeros(2))).tolist() == [-1, -1]
        assert program(second(np.ones(2), np.zeros(2))).tolist() == [1, 1]


class Exported:
    """An array of a library that has DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("target", ["interpreter", "cpu", CUDA])
def test_dlpack(target):
    def scale(x):
        x *= 2
        return x.sum(1)

    x = np.arange(12.0).reshape(3, 4).T
    expected = x * 2
    assert_matches(sdflow.program(scale, target=target)(Exported(x)), expected.sum(1))
    assert_matches(x, expected)


def test_more_than_two_billion_elements():
    def far_end(x, rows):
        x[-3:] += 5
        return x.argmax(), x.reshape(rows, -1)[-1].sum(), x.size

    size = 2**31 + 2**20
    x = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)  # pages that are only read take no memory
    assert sdflow.program(far_end)(x, 2**10) == (size - 3, 15, size)


def test_a_function_from_a_notebook_cell():
    cell, name, namespace = "scale = 3\ndef f(x, by=2):\n    return scale * x + by\n", "<cell 4>", {}
    linecache.cache[name] = (len(cell), None, cell.splitlines(keepends=True), name)
    exec(compile(cell, name, "exec"), namespace)  # noqa: S102
    program = sdflow.program(namespace["f"], target="interpreter")
    assert program(np.ones(2), by=1).tolist() == [4, 4]
    namespace["scale"] = 5
    assert program(np.ones(2)).tolist() == [7, 7]


def test_a_new_array_has_the_name_of_its_variable():
    def filled(x):
        best = np.empty(len(x))
        for i in sdflow.map[0 : len(x)]:
            best[i] = x[i].max()
        return best

    assert "best" in sdflow.program(filled).to_graph(np.ones((3, 4))).tensors
