import pickle
import warnings

import numpy as np
import pytest
import scipy.sparse as sp

import sdflow
from sdflow import ConversionNote, SdflowError, SparseTensor, index_program
from sdflow.runtime.calling.facts import has_facts
from tests.support import GPU_TARGETS, NATIVE_TARGETS, assert_matches

pytestmark = pytest.mark.filterwarnings("error::sdflow.ConversionNote")

SPMV, ADD = "y(i) = A(i,j) * x(j)", "C(i,j) = A(i,j) + B(i,j)"


def dense(seed=0, shape=(7, 9)):
    rng = np.random.default_rng(seed)
    array = rng.normal(size=shape) * (rng.random(shape) < 0.4)
    array[[0, 3, -1]] = 0
    return array


A, B, X = dense(), dense(1), np.arange(1.0, 10)


def untidy():
    """A again, with each entry in two halves, and each row backwards."""
    tidy = sp.csr_array(A[:, ::-1])
    return sp.csr_array((np.repeat(tidy.data / 2, 2), np.repeat(8 - tidy.indices, 2), 2 * tidy.indptr), A.shape)


def with_indices(dtype):
    matrix = sp.csr_array(A)
    matrix.indptr, matrix.indices = matrix.indptr.astype(dtype), matrix.indices.astype(dtype)
    return matrix


def interpreted(text, formats=None, **options):
    return index_program(text, formats, target="interpreter", **options)


@pytest.fixture(scope="module")
def spmv():
    return index_program(SPMV, {"A": "ds"})


@pytest.mark.parametrize(
    "matrix",
    [
        sp.csr_array(A),
        sp.csr_matrix(A),
        sp.csc_array(A),
        sp.coo_array(A),
        with_indices(np.int64),
        untidy(),
        untidy().tocoo(),
    ],
)
def test_matrices_are_used_in_place(matrix):
    program = interpreted(SPMV)
    assert_matches(program(A=matrix, x=X), A @ X, 9)
    arrays = program.prepare((matrix, X), {}).binding.arrays
    own = matrix.col if matrix.format == "coo" else matrix.indices
    assert np.shares_memory(arrays["A_vals"], matrix.data) and np.shares_memory(arrays["A2_crd"], own)


@pytest.mark.parametrize(
    ("matrix", "declared", "note"),
    [
        (sp.csc_array(A), "ds", "stored as ds:1,0, but is needed as ds"),
        (sp.csr_array(A), "ss", "needed as ss"),
        (sp.csr_array(A), "dd", "made dense"),
        (sp.lil_array(A), "ds", "lil_array is converted"),
        (sp.dia_array(A), "ds", "dia_array is converted"),
        (sp.bsr_array(A), "ds", "bsr_array is converted"),
        (with_indices(np.uint16), "ds", "unusual type"),
        (A, "ds", "A is dense"),
    ],
)
def test_other_layouts_are_converted_with_a_note(matrix, declared, note):
    with pytest.warns(ConversionNote, match=note) as caught:
        assert_matches(interpreted(SPMV, {"A": declared})(matrix, X), A @ X, 9)
    assert caught[0].filename == __file__


def test_room_past_the_last_offset_is_ignored(spmv):
    matrix = sp.csr_array(A)
    matrix.indices, matrix.data = np.append(matrix.indices, np.int32(99)), np.append(matrix.data, 5)
    assert_matches(spmv(matrix, X), A @ X, 9)


def test_merges_get_sorted_entries_and_leave_the_operand_alone():
    matrix = untidy()
    with pytest.warns(ConversionNote, match="A has unsorted or repeated entries"):
        product = interpreted("C(i,j) = A(i,j) * B(i,j)", {"C": "ds"})(matrix, sp.csr_array(B))
    assert product.has_canonical_format and (matrix.indices == untidy().indices).all()
    assert_matches(product.toarray(), A * B)


def test_entries_that_are_shuffled_between_calls_are_noticed():
    program, a, b = index_program("s = A(i,j) * B(i,j)"), sp.csr_array(A), sp.csr_array(B)
    for _ in range(3):
        assert_matches(program(a, b), (A * B).sum(), 63)
    for start, stop in zip(b.indptr, b.indptr[1:], strict=False):
        b.indices[start:stop], b.data[start:stop] = b.indices[start:stop][::-1], b.data[start:stop][::-1]
    with pytest.warns(ConversionNote):
        assert_matches(program(a, b), (A * B).sum(), 63)


@pytest.mark.parametrize(
    ("make", "format_", "kind"),
    [
        (sp.csr_array, "ds", sp.csr_array),
        (sp.csr_matrix, "ds", sp.csr_matrix),
        (sp.csc_array, "csc", sp.csc_array),
        (sp.csr_array, "uq", sp.coo_array),
        (sp.csr_array, "ss", SparseTensor),
        (SparseTensor.of, "ds", SparseTensor),
    ],
)
def test_sparse_results_are_of_the_callers_kind(make, format_, kind):
    total = interpreted(ADD, {"C": format_})(make(A), make(B))
    assert type(total) is kind
    assert_matches(total.toarray(), A + B)


def test_dense_operands_of_any_layout_and_numbers():
    program, rng = interpreted("C(i,k) = alpha * A(i,j) * B(j,k)"), np.random.default_rng(0)
    matrix, other = sp.csr_array(A.astype(np.float32)), rng.random((9, 6), np.float32)
    for view in (other, np.asfortranarray(other), other[::-1, ::2]):
        result = program(2.5, matrix, view)
        assert result.dtype == np.float32
        assert_matches(result, 2.5 * A @ view, 9)
    assert_matches(program(alpha=1, A=A.tolist(), B=other), A @ other, 9)


def test_sizes_and_dtypes_of_the_result():
    assert interpreted("Y(i,j) = x(i)", sizes={"j": 2})(X).tolist() == [[x, x] for x in X]
    assert interpreted("Y(i,j) = x(i)")(X, out=np.empty((9, 3))).shape == (9, 3)
    assert interpreted(SPMV, dtypes={"y": "float32"})(A, X).dtype == np.float32


def falling(matrix):
    matrix.indptr[2] = matrix.indptr[3] + 1


BREAKS = {
    "the column 9 at position 2": lambda matrix: matrix.indices.put(2, 9),
    "the column -1 at position 0": lambda matrix: matrix.indices.put(0, -1),
    "the column 2000000000": lambda matrix: matrix.indices.put(-1, 2_000_000_000),
    "offsets that fall .* in row 2": falling,
    "offsets that fall from 0 to -3": lambda matrix: matrix.indptr.put(1, -3),
    "offsets that end at 1000000": lambda matrix: matrix.indptr.put(-1, 10**6),
}


@pytest.mark.parametrize("message", BREAKS)
@pytest.mark.parametrize("earlier_calls", [0, 3])
def test_broken_structure_is_a_clear_error(spmv, message, earlier_calls):
    matrix = sp.csr_array(A)
    for _ in range(earlier_calls):
        assert_matches(spmv(A=matrix, x=X), A @ X, 9)
    BREAKS[message](matrix)
    with pytest.raises(SdflowError, match=f"A has {message}"):
        spmv(A=matrix, x=X)


@pytest.mark.parametrize("target", NATIVE_TARGETS)
@pytest.mark.parametrize("text", [SPMV, "y(j) = A(i,j) * x(i)"])
def test_the_kernels_check_what_they_read(text, target):
    program, x = index_program(text, target=target), X if text is SPMV else X[:7]
    compiled = program.variant(sp.csr_array(A), x)
    assert not any(map(has_facts, compiled.signature.inputs))
    for damage in BREAKS.values():
        damage(matrix := sp.csr_array(A))
        with pytest.raises((IndexError, ValueError)):
            compiled(A2_pos=matrix.indptr, A2_crd=matrix.indices, A_vals=matrix.data, x=x, i_size=7, j_size=9)


def test_repeated_calls_skip_binding_and_see_new_values(spmv, monkeypatch):
    matrix, out = sp.csr_array(A), np.empty(7)
    for operand in (matrix, SparseTensor.of(matrix)):
        for _ in range(3):
            spmv(operand, x=X, out=out)
        with monkeypatch.context() as patch:
            patch.setattr(spmv, "resolve", None)
            (matrix.data if operand is matrix else operand.values)[:] = 1
            assert spmv(operand, x=X, out=out) is out
            assert_matches(out, (A != 0) @ X, 9)


def test_small_matrices_share_a_variant():
    program = index_program(SPMV)
    for n in range(4, 40, 5):
        assert_matches(program(sp.csr_array(dense(n, (n, n + 1))), np.ones(n + 1)), dense(n, (n, n + 1)).sum(1), n)
    assert_matches(program(sp.csr_array((0, 3)), np.ones(3)), np.zeros(0))
    assert len(program.variants) == 1


def test_graphs_sources_reports_and_pickles(spmv, tmp_path):
    matrix = sp.csr_array(A)
    sdflow.save(spmv.to_graph(), tmp_path / "spmv.sdflow")
    compiled = sdflow.compile(sdflow.load(tmp_path / "spmv.sdflow"), "interpreter")
    assert_matches(compiled(matrix.indptr, matrix.indices, matrix.data, X), A @ X, 9)
    assert "__global__" in index_program(SPMV, {"A": "ds"}, target="cuda").source
    assert "A2_crd" in str(sdflow.explain(spmv.variant(matrix, X)))
    assert sdflow.profile(spmv, matrix, X).seconds > 0
    assert_matches(pickle.loads(pickle.dumps(spmv))(matrix, X), A @ X, 9)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: index_program(SPMV, {"Q": "ds"}), "formats names 'Q'"),
        (lambda: index_program(SPMV, {"A": "dss"}), "3 levels, but A has 2 modes"),
        (lambda: index_program(SPMV, "ds"), "takes a dict"),
        (lambda: index_program(SPMV, sizes={"i": -1}), "size of i is -1"),
        (lambda: interpreted(SPMV)(A), "takes A, x, but got 1 by position"),
        (lambda: interpreted(SPMV)(A=A, z=X), "takes A, x, but got A, z"),
        (lambda: interpreted(SPMV)(sp.csr_array(A), X[1:]), r"size of j is 9 in A\(i,j\), but 8 in x\(j\)"),
        (lambda: interpreted(SPMV)(X, X), r"A\(i,j\) has 2 modes, but A has the shape \(9,\)"),
        (lambda: interpreted(SPMV)("A.mtx", X), "A is a str"),
        (lambda: interpreted("Y(i,j) = x(i)")(X), "No operand tells the size of j"),
        (lambda: interpreted(SPMV, dtypes={"A": "float32"})(A, X), "declared as float32"),
        (lambda: interpreted(ADD, {"C": "ds"})(A, B, out=A.copy()), "cannot take a sparse result"),
    ],
)
def test_bad_calls_are_explained(attempt, message):
    with pytest.raises(SdflowError, match=message):
        attempt()


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_torch(target, layout):
    torch = pytest.importorskip("torch")
    with warnings.catch_warnings(action="ignore"):
        a, b = (torch.tensor(m, device=target).to_sparse(layout=getattr(torch, f"sparse_{layout}")) for m in (A, B))
    program, x = index_program(SPMV), torch.tensor(X, device=target)
    for _ in range(4):
        assert_matches(program(a, x).cpu().numpy(), A @ X, 9)
    assert_matches(sdflow.program(lambda a, x: a @ x)(a, x).cpu().numpy(), A @ X, 9)
    if layout == "csr":
        total = index_program(ADD, {"C": "ds"})(a, b)
        assert total.layout == a.layout and total.device == a.device
        assert_matches(total.to_dense().cpu().numpy(), A + B)
        a.col_indices()[1] = 9
        with pytest.raises(SdflowError, match="the column 9"):
            program(a, x)


@pytest.mark.gpu
def test_cupy():
    cupy, sparse = pytest.importorskip("cupy"), pytest.importorskip("cupyx.scipy.sparse")
    program, x = index_program(SPMV, {"A": "ds"}), cupy.asarray(X)
    matrix = sparse.csr_matrix(sp.csr_matrix(A))
    for operand in (matrix, SparseTensor.of(matrix), SparseTensor.of(A).with_values(matrix.data)):
        for _ in range(4):
            assert_matches(program(operand, x).get(), A @ X, 9)
    assert_matches(program(matrix, cupy.repeat(x, 2)[::2]).get(), A @ X, 9)
    with pytest.warns(ConversionNote):
        assert_matches(program(matrix.tocsc(), x).get(), A @ X, 9)
    assert_matches(sdflow.program(lambda a, x: a.T @ (a @ x))(matrix, x).get(), A.T @ A @ X, 63)
    total = index_program(ADD, {"C": "ds"})(matrix, sparse.csr_matrix(sp.csr_matrix(B)))
    assert type(total) is sparse.csr_matrix
    assert_matches(total.get().toarray(), A + B)
    for message, damage in BREAKS.items():
        damage(broken := sp.csr_array(A))
        matrix.indptr.set(broken.indptr), matrix.indices.set(broken.indices)
        with pytest.raises(SdflowError, match=message):
            program(matrix, x)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_large_matrix_with_one_long_row(target):
    rng = np.random.default_rng(0)
    rows = np.append(rng.integers(0, 3000, 15_000), np.full(5000, 17))
    matrix = sp.csr_array((rng.random(20_000), (rows, rng.integers(0, 50_000, 20_000))), (3000, 50_000))
    x = rng.random(50_000)
    assert_matches(index_program(SPMV, target=target)(matrix, x), matrix @ x, 5000)


@pytest.mark.parametrize("convert", [sp.csr_array, sp.coo_array, SparseTensor.of])
def test_a_saved_graph_takes_a_sparse_operand_whole(convert, tmp_path):
    sdflow.save(index_program(SPMV, {"A": "ds"}).to_graph(), tmp_path / "spmv.sdflow")
    compiled = sdflow.compile(sdflow.load(tmp_path / "spmv.sdflow"), "interpreter")
    assert_matches(compiled(convert(A), X), A @ X)
    assert_matches(compiled(x=X, A=convert(B)), B @ X)
    with pytest.raises(SdflowError, match="shape"):
        compiled(convert(A), X[1:])
