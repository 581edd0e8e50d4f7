"""A method that means something else in an argument's library is refused; the others give what that library gives."""

import numpy as np
import pytest

import sdflow
from sdflow.errors import Unsupported
from sdflow.frontend.arrays.arguments import ArraySpec
from sdflow.frontend.python.tracing import trace
from tests.frontend.numpy.operands import source_of
from tests.support import assert_matches

AMBIGUOUS = {
    (lambda x: x.std()): "np.std",
    (lambda x: (x * 2).var(axis=0)): "correction=1",
    (lambda x: x.transpose(0, 1)): "np.swapaxes",
    (lambda x: x[0].repeat(2)): "np.tile",
    (lambda x: x.nonzero()): "np.argwhere",
    (lambda x: x.sort()): "np.sort",
    (lambda x: x.flatten(1)): "reshape",
    (lambda x: x.view(-1)): "reshape",
    (lambda x: x.size(0)): "x.shape",
    (lambda x: x.sum(())): "axis",
    (lambda x: x.max(x)): "np.maximum",
    (lambda x: x.max(1)): "np.max",
    (lambda x: x.max(axis=1)[0]): "np.max",
    (lambda x: np.cov(x).astype(int) + x.std()): "np.std",
    (lambda x: x.min(1)[0]): "np.min",
    (lambda x: x[0].max(0)): "np.max",
}
CLEAR = [
    lambda x: (x.std(correction=1), x.transpose(1, 0) * 1, x.max(), x.sum(0), x.flatten() * 1, x.argmax(1)),
    lambda x: (np.asarray(x).std(), (np.asarray(x)[1:] * 2).repeat(2), np.cov(x), np.median(x)),
]


def traced(function, library):
    return trace(function, {"x": ArraySpec(np.dtype(float), (3, 4), library=library)})


@pytest.mark.parametrize(("function", "remedy"), AMBIGUOUS.items(), ids=lambda x: x if isinstance(x, str) else "")
def test_is_refused_with_the_clear_spelling(function, remedy):
    with pytest.raises(Unsupported, match="torch") as caught:
        traced(function, "torch")
    assert remedy in caught.value.remedy


def test_arithmetic_shows_that_a_maximum_is_no_pair():
    assert traced(lambda x: x - x.max(axis=1, keepdims=True) + x.min(1)[:, None], "torch").graph.results
    assert traced(lambda x: x.max(axis=1), "torch").graph.results


def test_a_method_that_torch_lacks_shows_that_the_code_is_numpys():
    assert traced(lambda x: (x @ x.T).astype(np.float32).std(), "torch").graph.results


def test_jax_differs_only_in_sorting():
    assert traced(lambda x: (x.std(), x.repeat(2)), "JAX").graph.results
    with pytest.raises(Unsupported, match="JAX"):
        traced(lambda x: (x + 1).sort(), "JAX")


@pytest.mark.parametrize("function", CLEAR, ids=source_of)
def test_clear_spellings_agree_with_torch(function):
    x = pytest.importorskip("torch").arange(12.0).reshape(3, 4).double() ** 2
    assert_matches(sdflow.program(function, target="interpreter")(x), function(x), 12)


def test_a_trace_for_numpy_is_not_reused_for_torch():
    torch, program = pytest.importorskip("torch"), sdflow.program(lambda x: x.std(), target="interpreter")
    assert program(np.array([1.0, 3.0])) == 1
    with pytest.raises(Unsupported, match="torch"):
        program(torch.tensor([1.0, 3.0], dtype=torch.float64))
