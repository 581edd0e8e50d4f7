"""Programs in PyTorch's autograd and under torch.compile."""

import subprocess
import sys

import numpy as np
import pytest

import sdflow

torch = pytest.importorskip("torch")


@sdflow.program(target="interpreter")
def layer(x, weights, steps=2, scale=1.0):
    for _ in range(steps):
        x = np.tanh(x @ weights["w"]) * scale
    return x, x.sum(), np.argmax(x)


def inputs():
    torch.manual_seed(0)
    return [torch.rand(shape, dtype=torch.float64, requires_grad=True) for shape in ((2, 3), (3, 3))]


def outputs(x, w):
    return layer(x, {"w": w}, scale=0.5)[:2]


def test_gradcheck_in_both_modes_and_twice():
    assert torch.autograd.gradcheck(outputs, inputs(), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(outputs, inputs(), fast_mode=True)


def test_gradcheck_of_complex_numbers():
    program = sdflow.program(lambda z: np.exp(z) * np.abs(z), target="interpreter")
    assert torch.autograd.gradcheck(program, torch.rand(3, dtype=torch.complex128, requires_grad=True))


def test_a_write_to_an_argument_is_refused():
    def doubled(x):
        x *= 2
        return x

    with pytest.raises(sdflow.Unsupported, match=r"test_pytorch.py:\d+: This writes to an argument"):
        sdflow.program(doubled)(inputs()[0] + 1)


def test_a_tensor_that_is_no_argument_never_loses_its_gradient():
    x, w = inputs()
    with pytest.raises(sdflow.SdflowError):
        sdflow.program(lambda x: x @ w, target="interpreter")(x)


def test_torch_compile_has_no_graph_break():
    def loss(x, w):
        state, total = outputs(x * 2, w)
        return (state * state).sum() + total

    x, w = inputs()
    expected = torch.autograd.grad(loss(x, w), (x, w))
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(torch.autograd.grad(compiled(x, w), (x, w)), expected)
    with torch.no_grad():
        torch.testing.assert_close(compiled(x[:1], w), loss(x[:1], w))


def test_a_program_may_be_older_than_the_import_of_torch():
    script = (
        "import sdflow; from benchmarks.gradient_programs import pair_energy\n"
        "energy = sdflow.program(pair_energy, target='interpreter'); import torch\n"
        "torch.compile(lambda x: energy(x) + 1, fullgraph=True, backend='eager')(torch.rand(4, 3))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
