import itertools
import pickle

import numpy as np
import pytest
import scipy.sparse as sp

from sdflow import SdflowError, SparseTensor, read_tensor, write_tensor
from sdflow.frontend.index import Format
from sdflow.runtime.sparse.kinds import operand_of
from sdflow.runtime.sparse.levels import Levels
from sdflow.runtime.sparse.structure import checked, is_canonical


def formats(ndim):
    for letters in itertools.product("dsuqc", repeat=ndim):
        try:
            if not Format("".join(letters)).is_dense:
                yield "".join(letters)
        except SdflowError:
            continue


@pytest.mark.parametrize("count", [0, 1, 40])
def test_every_format_holds_the_same_tensor(count):
    rng, shape = np.random.default_rng(count), (4, 3, 5)
    coordinates, values = [rng.integers(0, n, count) for n in shape], rng.integers(1, 9, count)
    expected = np.zeros(shape, int)
    np.add.at(expected, tuple(coordinates), values)
    for letters, order in itertools.product(formats(3), ["", ":2,0,1"]):
        tensor = SparseTensor(coordinates, values, shape, letters + order)
        assert (tensor.format, tensor.shape) == (letters + order, shape)
        assert is_canonical(checked("T", operand_of(tensor).levels))
        np.testing.assert_array_equal(tensor.toarray(), expected, strict=True)
        np.testing.assert_array_equal(SparseTensor.of(tensor, "sss").toarray(), expected)


def test_the_arrays_are_tacos():
    tensor = SparseTensor([[2, 0, 2, 2], [1, 3, 0, 1]], [1.0, 2.0, 3.0, 4.0], format="ss")
    assert (tensor.shape, tensor.nnz, tensor.values.tolist()) == ((3, 4), 3, [2, 3, 5])
    assert {level: x.tolist() for level, x in tensor.coordinates.items()} == {0: [0, 2], 1: [3, 0, 1]}
    assert tensor.offsets[1].tolist() == [0, 1, 3] and tensor.offsets[1].dtype == np.int32


def test_huge_modes_get_wide_indices():
    tensor = SparseTensor([[2**40, 5], [1, 2**50], [0, 0]], [1.0, 2.0])
    assert tensor.coordinates[1].tolist() == [2**50, 1]


def test_the_structure_cannot_change():
    matrix = sp.csr_array(np.eye(3))
    tensor = SparseTensor.of(matrix)
    matrix.indices[0], matrix.data[0] = 99, 99
    for copy in (tensor, pickle.loads(pickle.dumps(tensor)), tensor.with_values(np.ones(3))):
        assert (copy.to_scipy() != sp.eye_array(3)).nnz == 0
        with pytest.raises(ValueError, match="read-only"):
            copy.coordinates[1][0] = 99
        with pytest.raises(ValueError, match="WRITEABLE"):
            copy.offsets[1].flags.writeable = True


@pytest.mark.parametrize(
    ("format_", "indices", "expected"),
    [
        ("ds", ([0, 2, 3], [0, 2, 1]), True),
        ("ds", ([0, 3, 3], [0, 2, 1]), False),
        ("ds", ([0, 1, 3], [0, 1, 1]), False),
        ("uq", ([0, 0, 1], [1, 2, 0]), True),
        ("uq", ([0, 0, 1], [2, 2, 0]), False),
        ("uq", ([1, 0, 1], [0, 1, 2]), False),
    ],
)
def test_what_counts_as_sorted(format_, indices, expected):
    assert is_canonical(Levels.of(Format(format_), (2, 3), [*map(np.array, indices), np.ones(3)])) == expected


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: SparseTensor([[0], [3]], [1.0], (2, 3)), "the column 3 at position 0"),
        (lambda: SparseTensor([[-1]], [1.0]), "out of range"),
        (lambda: SparseTensor([[0, 1], [3]], [1.0]), "all of one length"),
        (lambda: SparseTensor([[0.5]], [1.0]), "not integers"),
        (lambda: SparseTensor([[0]], [1.0], (2, 2)), "no shape"),
        (lambda: SparseTensor([[0]], [1.0], format="ds"), "2 levels"),
        (lambda: SparseTensor([[2**50], [0]], [1.0]), "do not fit in memory"),
        (lambda: SparseTensor.of(np.eye(2), "dd"), "no sparse level"),
        (lambda: SparseTensor.of(np.eye(2)).with_values([1.0]), "shape"),
    ],
)
def test_bad_tensors_are_explained(attempt, message):
    with pytest.raises(SdflowError, match=message):
        attempt()


def test_files_come_in_the_form_that_is_asked_for(tmp_path):
    matrix = np.array([[0, 2.0, 0], [3, 0, 0]])
    write_tensor(sp.csc_array(matrix), tmp_path / "a.mtx")
    write_tensor(matrix[:, 0], tmp_path / "x.mtx")
    assert read_tensor(tmp_path / "a.mtx").format == "ds"
    assert read_tensor(tmp_path / "a.mtx", "dd", dtype=np.int8).tolist() == matrix.tolist()
    assert read_tensor(tmp_path / "a.mtx", "csc", shape=(4, 4)).toarray()[:2, :3].tolist() == matrix.tolist()
    assert read_tensor(tmp_path / "x.mtx").tolist() == [[0], [3]]
    assert read_tensor(tmp_path / "x.mtx", "d").tolist() == [0, 3]
    write_tensor(matrix / 2, tmp_path / "a.tns")
    for options, message in [
        ({"dtype": bool}, "cannot hold"),
        ({"shape": (1, 3)}, "range"),
        ({"format": "s"}, "modes"),
    ]:
        with pytest.raises(SdflowError, match=f"a.tns: .*{message}"):
            read_tensor(tmp_path / "a.tns", **options)
