"""Tables of pandas and xarray, and tensors that a function finds in an attribute."""

import numpy as np
import pytest

import sdflow
from sdflow.errors import SdflowError, Unsupported
from tests.support import assert_matches


def agrees(function, *arguments):
    assert_matches(sdflow.program(function, target="interpreter")(*arguments), function(*arguments), 8)


def test_pandas_objects_give_their_numbers():
    pd = pytest.importorskip("pandas")
    alike = pd.DataFrame({"x": [1.0, 2, 4], "y": [3.0, np.nan, 5]})
    mixed = alike.assign(n=[1, 2, 3], name=list("abc"))
    agrees(lambda s: (np.asarray(s).std(), s.to_numpy(np.float32) * len(s), s.values[::-1] + s.shape[0]), alike.x)
    agrees(lambda df: (np.asarray(df).sum(0), df["y"].values * df.x.to_numpy()), alike)
    agrees(lambda df: np.asarray(df["n"]) * np.array(df.x) * len(df), mixed)
    agrees(lambda df: np.asarray(df) * 2, mixed[["x", "n"]])
    agrees(lambda s: s.values * 2 if isinstance(s, pd.Series) else s, alike.x)


def test_xarray_objects_give_their_numbers():
    xr = pytest.importorskip("xarray")
    field = xr.DataArray(np.arange(6.0).reshape(2, 3), dims=("t", "x"), coords={"x": [1, 2, 4]})
    agrees(lambda a: np.asarray(a).mean(0) + a.data[0], field)
    agrees(lambda data: data["u"].values / np.asarray(data.x), xr.Dataset({"u": field}))


@pytest.mark.parametrize("function", [lambda s: s.std(), lambda s: s + 1, lambda s: np.mean(s), lambda s: s[0]])
def test_computing_with_labels_is_refused(function):
    with pytest.raises(Unsupported, match=r"np\.asarray"):
        sdflow.program(function, target="interpreter")(pytest.importorskip("pandas").Series([1.0, 2]))


def test_each_call_sees_the_current_numbers():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"x": [1.0, 2]})
    program = sdflow.program(lambda s: np.asarray(s) + frame["x"].values)
    for step in range(4):
        frame["x"] = [step, 2.0 * step]
        assert_matches(program(pd.Series([step, 1.0])), np.array([2.0 * step, 1 + 2 * step]))


def test_the_parameters_of_a_module_are_arrays():
    torch = pytest.importorskip("torch")

    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(4, 3)

        @sdflow.program
        def forward(self, x):
            return np.tanh(x @ self.linear.weight.T + self.linear.bias)

    torch.manual_seed(0)
    layer, x = Layer(), torch.rand(5, 4)
    with torch.no_grad():
        for _ in range(4):
            assert_matches(layer(x), torch.tanh(layer.linear(x)), 4)
            layer.linear.weight.mul_(0.9)
            layer.linear.bias.data = torch.rand(3)
    for _ in range(3):
        ours, theirs = (
            torch.autograd.grad(y.sum(), [*layer.parameters()]) for y in (layer(x), torch.tanh(layer.linear(x)))
        )
        assert_matches(ours, theirs, 20)
    with pytest.raises(SdflowError, match="requires gradients"):
        sdflow.program(lambda x: x @ layer.linear.weight.T)(x)


def test_a_dtype_is_not_compared_with_torchs():
    torch = pytest.importorskip("torch")
    for is_single in (lambda x: x.dtype == torch.float32, lambda x: x.dtype in (torch.float32, torch.complex64)):
        with pytest.raises(Unsupported, match=r"np\.float32"):
            sdflow.program(is_single)(torch.ones(2))
    assert sdflow.program(lambda x: np.asarray(x).dtype == np.float32)(torch.ones(2))
