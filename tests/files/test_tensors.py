import bz2
import gzip
import io
import lzma
import random
import shutil

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from sdflow.files import FileError
from sdflow.files.tensors import Entries, read_entries, table, write_entries

MTX = "%%MatrixMarket matrix coordinate real general\n% a comment\n2 3 3\n1 1 1.5\n2 3 -20\n1 2 0.25\n"
TNS = "1 1 1.5\n2 3 -20\n1 2 0.25\n"
MATRIX = [[1.5, 0.25, 0], [0, 0, -20]]


def dense(tensor):
    if not isinstance(tensor, Entries):
        return tensor
    array = np.zeros(tensor.shape, tensor.values.dtype)
    np.add.at(array, tensor.coordinates, tensor.values)
    return array


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_entries(tmp_path / name, **options)

    return read


WAYS_TO_SAVE = {
    "plain": str,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "padding": lambda text: text.replace("\n", " \n\n  "),
    "no last newline": str.strip,
    "upper case": str.upper,
    "fortran": lambda text: text.replace("-20", "-2.0D+01").replace("0.25", "2.5-001"),
    "floats": lambda text: text.replace("2 3 -", "2.0e+00 +3 -"),
    "comments": lambda text: text.replace("1.5\n", "1.5 % M\xfcller\n# more\n").encode("latin-1"),
    "gzip": lambda text: gzip.compress(text.encode("utf-8-sig")),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
}


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
@pytest.mark.parametrize(("name", "text"), [("a.mtx", MTX), ("a.tns", TNS), ("a.txt", MTX)])
def test_files_as_people_save_them(read, name, text, way):
    assert dense(read(name, WAYS_TO_SAVE[way](text))).tolist() == MATRIX


@pytest.mark.parametrize("sparse", [True, False])
@pytest.mark.parametrize(
    ("dtype", "symmetry"),
    [(float, "general"), (int, "symmetric"), (float, "skew-symmetric"), (complex, "hermitian"), (complex, "symmetric")],
)
def test_what_scipy_writes(tmp_path, sparse, dtype, symmetry):
    rng = np.random.default_rng(0)
    half = rng.integers(-2, 3, (4, 4)) + (1j * rng.integers(-2, 3, (4, 4)) if dtype is complex else dtype(0))
    other = {"general": 0, "symmetric": half.T, "skew-symmetric": -half.T, "hermitian": half.T.conj()}[symmetry]
    matrix = half + other
    scipy.io.mmwrite(tmp_path / "a.mtx", scipy.sparse.coo_array(matrix) if sparse else matrix, symmetry=symmetry)
    found = dense(read_entries(tmp_path / "a.mtx"))
    assert found.dtype == dtype and (found == matrix).all()


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.mtx", "%%MatrixMarket matrix coordinate pattern symmetric\n2 2 2\n1 1\n1 2\n", [[1, 1], [1, 0]]),
        ("a.mtx", "%%MatrixMarket matrix coordinate integer general\n1 2 2\n1 2 3\n1 2 4\n", [[0, 7]]),
        ("a.mtx", "%%MatrixMarket matrix coordinate real general\n1 2 0\n", [[0, 0]]),
        ("a.mtx", "%%MatrixMarket tensor coordinate real general\n1 2 1 1\n1 2 1 5\n", [[[0], [5]]]),
        ("a.mtx", "%%MatrixMarket vector array real general\n2\n3\n4\n", [3, 4]),
        ("a.tns", "2\n1 3\n1 2 5\n", [[0, 5, 0]]),
        ("a.tns", "# extended\n3 1\n1 1 2\n1 1 1 5\n", [[[5, 0]]]),
        ("a.tns", "2 1\n3 4\n", [0, 1, 4]),
        ("a.tns", "2.5\n", 2.5),
        ("a.tns", "2 0\n1 2\n", [[0, 0]]),
        ("a.tns", "2 0\n1 2.5\n", [2.5, 0]),
        ("a.tns", "1 0 2.5\n1 1 3\n", [[0, 0], [2.5, 3]]),
        ("a.tns", "2 2 1.0\n1 1 3\n", [[3, 0], [0, 1]]),
        ("a.mtx", "%%MatrixMarket matrix coordinate real skew-symmetric\n2 2 2\n2 1 3\n2 2 5\n", [[0, -3], [3, 5]]),
    ],
)
def test_kinds_of_file(read, name, text, expected):
    assert dense(read(name, text)).tolist() == expected


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1.#INF", np.inf),
        ("-1.#INF00e+000", -np.inf),
        ("-1.#IND00", np.nan),
        ("1.#QNAN0", np.nan),
        ("-nan(ind)", np.nan),
    ],
)
@pytest.mark.parametrize(("name", "content"), [("a.mtx", MTX), ("a.tns", TNS * 2)])
def test_infinities_and_nans_as_windows_prints_them(read, name, content, text, value):
    np.testing.assert_array_equal(read(name, content.replace("0.25", f"{text} # odd")).values[-3:], [1.5, -20, value])


def test_open_files_are_read_and_left_open():
    for file in (io.StringIO(MTX), io.BytesIO(TNS.encode()), io.BytesIO(bz2.compress(MTX.encode()))):
        assert dense(read_entries(file)).tolist() == MATRIX and not file.closed


def test_other_formats_are_named(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.mtx").write_text(MTX)
    scipy.io.savemat(tmp_path / "a.mat", {"a": MATRIX})
    scipy.io.hb_write(tmp_path / "a.rb", scipy.sparse.csc_array(MATRIX))
    np.save(tmp_path / "a.npy", MATRIX)
    for kind in ("gztar", "zip"):
        shutil.make_archive(tmp_path / "a", kind, tmp_path / "in")
    for suffix, name in {"tar.gz": "tar", "zip": "zip", "mat": "MATLAB", "rb": "Harwell", "npy": ".npy"}.items():
        with pytest.raises(FileError, match=f"This is an? {name}"):
            read_entries(tmp_path / f"a.{suffix}")


def test_large_integers_stay_exact(read):
    assert read("a.tns", f"1 {2**62 + 1}\n", integers=True).values.tolist() == [2**62 + 1]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.mtx", MTX[: MTX.rindex("1 2")], r"a.mtx:3: .* 3 entries, but the file has 2(.|\n)*cut short"),
        ("a.mtx", MTX + "1 1 1\n", "3 entries, but the file has 4"),
        ("a.mtx", MTX.replace("2 3 -", "2 4 -"), "a.mtx:5: The column '4' is beyond the size, 3"),
        ("a.mtx", MTX.replace("1.5", "1,5"), "a.mtx:4: The value '1,5' is not a number(.|\n)*point"),
        ("a.mtx", MTX.replace("real", "integer"), "'1.5' is not an integer"),
        ("a.mtx", MTX.replace("real", "pattern"), "Expected 2 fields"),
        ("a.mtx", MTX.replace("real", "quaternion"), "no field 'quaternion'"),
        ("a.mtx", MTX.replace("general", "symmetric"), "must be square"),
        ("a.mtx", "%%MatrixMarket matrix coordinate real symmetric\n2 2 2\n1 2 1\n2 1 1\n", r"both \(2, 1\)"),
        ("a.mtx", TNS, "not a Matrix Market file"),
        ("a.mtx", gzip.compress(MTX.encode(), mtime=0)[:-9], "compressed data is damaged"),
        ("a.mtx", bz2.compress(MTX.encode())[:20] + b"x" * 90, "compressed data is damaged"),
        ("a.mtx", lzma.compress(MTX.encode())[:-30], "compressed data is damaged"),
        ("a.mtx", MTX.replace("1 1 1.5", "0 1 1.5"), "count from 1"),
        ("a.tns", "1 1 1.#J\n", "'1.#J' is not a number"),
        ("a.tns", "2 3 3\n" + TNS, "a.tns:1: This line may be an entry, or the sizes(.|\n)*`2 3` and `2 3`"),
        ("a.tns", "4 4 9\n1 1 1.5\n2 2 0.5\n", "may be an entry, or the sizes"),
        ("a.tns", "2\n2 2\n0 2 1.5\n", "count from 0"),
        ("a.tns", b"\x01\x00\x00\x00\xf3\x07", "not a text file"),
        ("a.tns", "-1 1 2.5\n", "count from 1"),
        ("a.tns", TNS + "1 2\n", "a.tns:4: Expected 3 fields"),
        ("a.tns", "1,2,3\n2,2,4\n", "Separate the fields"),
        ("a.tns", "", "no entries"),
    ],
)
def test_broken_files_name_the_place_and_the_cause(read, name, text, message):
    with pytest.raises(FileError, match=message):
        read(name, text)


def test_line_numbers_hold_across_chunks(read, monkeypatch):
    monkeypatch.setattr(table, "_CHUNK", 16)
    assert len(read("a.tns", TNS * 9).values) == 27
    with pytest.raises(FileError, match=r"a.tns:28: The value 'x'"):
        read("a.tns", TNS * 9 + "1 1 x\n")


@pytest.mark.parametrize("name", ["a.mtx", "a.tns", "a.MTX.gz", "a.tns.bz2", "a.mtx.xz"])
@pytest.mark.parametrize("shape", [(4, 5), (2, 3, 4)])
def test_what_is_written_reads_back_exactly(tmp_path, name, shape):
    array = np.random.default_rng(0).normal(size=shape) * (np.indices(shape).sum(axis=0) < 2)
    for tensor in (array, Entries(shape, array.nonzero(), array[array != 0])):
        write_entries(tensor, tmp_path / name)
        np.testing.assert_array_equal(dense(read_entries(tmp_path / name)), array)


def test_scipy_reads_what_is_written(tmp_path):
    write_entries(Entries((3,), (np.array([1]),), np.array([2 - 1j])), tmp_path / "a.mtx")
    assert scipy.io.mmread(tmp_path / "a.mtx").toarray().tolist() == [[0], [2 - 1j], [0]]


def test_damage_of_any_kind_gives_a_tensor_or_a_file_error(read):
    rng, refused = random.Random(0), 0
    pieces = [b"-", b"0", b"9" * 30, b"e999", b"\n", b" ", b"\xff", b"nan", b"%", b"\0", b"array", b"."]
    for _ in range(400):
        name, text = rng.choice([("a.mtx", MTX), ("a.tns", TNS)])
        data = bytearray(text.encode())
        at = rng.randrange(len(data))
        data[at : at + rng.randrange(3)] = rng.choice(pieces)
        try:
            entries = read(name, bytes(data))
        except FileError:
            refused += 1
        else:
            assert all(((c >= 0) & (c < n)).all() for c, n in zip(entries.coordinates, entries.shape, strict=True))
    assert 100 < refused < 400
