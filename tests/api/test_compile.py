import pickle

import numpy as np
import pytest

import sdflow
from sdflow.ir import Aligned, IndexFacts
from sdflow.symbolic import Range, equal, sym
from tests.api import graphs
from tests.support import TARGETS, assert_matches

X = np.arange(12, dtype=np.float32).reshape(3, 4)
REPEATS = range(4)  # a full call, the one that learns, and shortcuts


@pytest.fixture(scope="module", params=TARGETS)
def target(request):
    return request.param


@pytest.fixture(scope="module")
def scaled(target):
    return sdflow.compile(graphs.scaled(), target)


@pytest.fixture(scope="module")
def accumulate(target):
    return sdflow.compile(graphs.accumulate(), target)


def test_arguments_go_by_position_or_name_and_symbols_by_name_or_shape(scaled):
    for a in REPEATS:
        assert_matches(scaled(X, a), X * a)
        assert_matches(scaled(a=a + 0.5, x=X), X * (a + 0.5))
        assert_matches(scaled(X[:2], np.float32(a), M=2, N=4), X[:2] * a)
        assert scaled(X[:0], 1.0).shape == (0, 4)


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((X,), {}, "needs a value for a"),
        ((X, 1, 2), {}, "takes 2 arguments"),
        ((X, 1), {"x": X}, "two values for x"),
        ((X, 1), {"K": 1}, "no argument or symbol K"),
        ((X, 1), {"M": 4}, r"shape \(M, N\) = \(4, 4\), not \(3, 4\)"),
        ((X, 1), {"M": 3.0}, "as an integer"),
        ((X.astype(float), 1), {}, "as float32, not as float64"),
        ((X[0], 1), {}, "with 2 dimensions"),
        ((X.T, 1), {}, "with strides"),
        ((X.tolist(), 1), {}, "as an array, not as list"),
        ((X, 1j), {}, "cannot hold"),
        ((X, 1), {"out": np.empty((4, 3), np.float32)}, "but out= is"),
        ((X, 1), {"out": np.broadcast_to(X, X.shape)}, "writable"),
        ((X, 1), {"stream": "default"}, "takes a CUDA stream"),
    ],
)
def test_bad_arguments_are_explained(scaled, args, kwargs, message):
    with pytest.raises(sdflow.SdflowError, match=message):
        scaled(*args, **kwargs)


def test_out_takes_any_layout_and_may_be_an_argument(scaled):
    for _ in REPEATS:
        wide, x = np.zeros((3, 8), np.float32), X.copy()
        for out in (np.empty_like(X), wide[::-1, ::2], wide.ravel()[1:13].reshape(3, 4), x):
            assert scaled(x, 2.0, out=out) is out
            assert_matches(out, X * 2)


def test_gaps_in_out_are_left_alone(scaled):
    wide = np.full((3, 8), 7, np.float32)
    scaled(X, 2.0, out=wide[:, ::2])
    assert (wide[:, 1::2] == 7).all()


def test_a_written_argument_is_returned_itself(accumulate):
    y, x = np.zeros(5), np.arange(5.0)
    for count in REPEATS:
        same, total = accumulate(y, x)
        assert same is y
        assert type(total) is np.float64
        assert_matches((y, total), (x * (count + 1), 10.0))


def test_overlap_and_read_only_are_refused_after_good_calls_too(accumulate):
    memory = np.zeros(32)
    for _ in REPEATS:
        accumulate(memory[:8], memory[16:24])
    with pytest.raises(ValueError, match="y, which overlaps x"):
        accumulate(memory[:8], memory[6:14])
    memory.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        accumulate(memory[:8], memory[16:24])


def test_byte_swapped_and_misaligned_arrays_are_read_and_written(accumulate):
    for _ in REPEATS:
        y, x = np.ones(4, ">f8"), np.zeros(33, np.uint8)[1:].view(np.float64)
        x[:] = 2
        assert accumulate(y, x)[0] is y
        assert y.tolist() == [3] * 4


def test_strides_may_be_symbols(target):
    graph = graphs.scaled(strides=(sym("S"), sym("T")))
    graph.symbols = {**graph.symbols, "S": sdflow.ir.Symbol(None, False), "T": sdflow.ir.Symbol(None, False)}
    compiled = sdflow.compile(graph, target)
    for view in (X, X.T, X[::-1, ::-2], X[1:2], np.broadcast_to(X[0], (5, 4))):
        assert_matches(compiled(view, 3), view * 3)


def test_assumptions_are_checked_and_a_misaligned_array_is_copied(target):
    graph = graphs.scaled()
    graph.assume(equal(sym("M") % 2, 0), Aligned("x", 16))
    compiled = sdflow.compile(graph, target)
    with pytest.raises(sdflow.SdflowError, match="but M = 3"):
        compiled(X, 1)
    misaligned = X.ravel()[1:9].reshape(2, 4)
    assert_matches(compiled(misaligned, 2), misaligned * 2)


def test_a_bad_index_raises_and_the_next_call_works(target):
    compiled, x = sdflow.compile(graphs.gather(), target), np.arange(5.0)
    for _ in REPEATS:
        with pytest.raises(IndexError):
            compiled(x, np.array([1, 5], np.int32))
        assert compiled(x, np.array([1, 4], np.int32)).tolist() == [1, 4]


def test_facts_about_indices_are_checked_at_each_call():
    compiled = sdflow.compile(graphs.gather(facts=lambda n: IndexFacts(Range.of(n), sorted=True)))
    x, at = np.arange(5.0), np.array([1, 4], np.int32)
    for _ in REPEATS:
        assert compiled(x, at).tolist() == [1, 4]
    at[1] = 5
    with pytest.raises(IndexError, match="index 5"):
        compiled(x, at)
    at[1] = 0
    with pytest.raises(ValueError, match="not sorted"):
        compiled(x, at)


def test_an_integer_that_keeps_changing_stays_guarded():
    compiled, x = sdflow.compile(graphs.element()), np.arange(6.0)
    assert [compiled(x, k) for k in range(6)] == x.tolist()
    assert type(compiled(x, 1)) is float
    with pytest.raises(IndexError):
        compiled(x, 6)
    with pytest.raises(OverflowError):
        compiled(x, 2**64)


def test_it_pickles(scaled):
    copy = pickle.loads(pickle.dumps(scaled))
    assert_matches(copy(X, 2), X * 2)
    assert str(copy.graph) == str(scaled.graph)


def test_the_graph_is_left_as_it_was_and_the_source_is_at_hand():
    graph = graphs.scaled()
    before = str(graph)
    compiled = sdflow.compile(graph, "cuda")
    assert str(graph) == before
    assert "__global__" in compiled.source
    assert compiled.source_path.read_text() == compiled.source


def test_unknown_targets_are_named():
    with pytest.raises(sdflow.SdflowError, match="cpu, cuda, emulator, interpreter"):
        sdflow.compile(graphs.scaled(), "gpu")
