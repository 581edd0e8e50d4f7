"""grad, value_and_grad, vjp and jvp, as users call them."""

import dataclasses
import functools
from collections import namedtuple

import numpy as np
import pytest
import scipy.sparse

import sdflow
from benchmarks.gradient_programs import pair_energy
from sdflow.cli import main

X = np.array([0.5, -1.0, 2.0, 2.0])
TOTAL = np.ones(4)
Pair = namedtuple("Pair", "w b")


def interpreted(function):
    return sdflow.program(function, target="interpreter")


def cubes(x, scale=1.0):
    return (x * x * x).sum() * scale


def accumulated(x):
    TOTAL[:] *= x
    return TOTAL.sum()


def noisy(x, rng):
    for _ in range(2):
        x = x * rng.random(4)
        print("drawn")
    return x.sum()


def test_draws_are_constants_and_effects_happen_once(capsys):
    gradient = sdflow.grad(interpreted(noisy))(X, np.random.default_rng(0))
    np.testing.assert_allclose(gradient, np.random.default_rng(0).random((2, 4)).prod(axis=0))
    assert capsys.readouterr().out == "drawn\n" * 2


def test_argnums_keywords_and_values():
    value, (by_scale, by_x) = sdflow.value_and_grad(interpreted(cubes), (1, 0))(X, 2.0)
    assert (value, by_scale, type(by_scale)) == (cubes(X, 2.0), cubes(X), float)
    np.testing.assert_allclose(by_x, 6 * X * X)
    np.testing.assert_allclose(sdflow.grad(interpreted(cubes))(X, scale=3.0), 9 * X * X)


def test_a_partial_of_a_gradient_is_still_a_gradient():
    np.testing.assert_allclose(interpreted(functools.partial(sdflow.grad(cubes), scale=2.0))(X), 6 * X * X)


def test_auxiliary_results_pass_through():
    gradient, aux = sdflow.grad(interpreted(lambda x: (x.sum(), {"best": x.argmax()})), has_aux=True)(X)
    assert (gradient.tolist(), aux) == ([1] * 4, {"best": 2})


def test_one_array_given_twice_counts_as_two():
    np.testing.assert_allclose(sdflow.grad(interpreted(lambda a, b: (a * b * b).sum()))(X, X), X * X)


def test_containers_and_objects_keep_their_structure():
    @dataclasses.dataclass
    class Model:
        layer: Pair
        gain: float
        name: str = "model"

    def loss(both):
        return (both["model"].layer.w * both["x"][0] + both["model"].layer.b).sum() * both["model"].gain

    found = sdflow.grad(interpreted(loss))({"model": Model(Pair(X, 2 * X), 3.0), "x": [X + 1, 7]})
    model = {"layer": Pair(3 * (X + 1), 3 + 0 * X), "gain": (X * (X + 3)).sum()}
    np.testing.assert_equal(found, {"model": model, "x": [3 * X, None]})


def test_the_values_of_a_sparse_matrix():
    a = scipy.sparse.csr_array(np.triu(np.outer(X, X)))
    by_values, by_x = sdflow.grad(interpreted(lambda a, x: ((a @ x) ** 2).sum()), (0, 1))(a, X)
    np.testing.assert_allclose(by_values, np.outer(2 * (a @ X), X)[np.triu_indices(4)])
    np.testing.assert_allclose(by_x, 2 * a.T @ (a @ X))


def test_a_pullback_outlives_a_change_to_its_arguments():
    x = X.copy()
    result, pullback = sdflow.vjp(interpreted(lambda x: x * x), x)
    x[:] = 0
    np.testing.assert_equal((result, pullback(np.ones(4))), (X * X, (2 * X,)))


def test_programs_call_derivatives():
    def descend(x):
        for _ in range(3):
            x -= 0.01 * sdflow.grad(lambda y, z: cubes(y) + y[0] * z[1])(x, x)
        result, pullback = sdflow.vjp(np.sin, x)
        return pullback(result)[0] + sdflow.jvp(np.exp, (x,), (x,))[1]

    x = X.copy()
    for _ in range(3):
        x -= 0.01 * (3 * x * x + [x[1], 0, 0, 0])
    np.testing.assert_allclose(interpreted(descend)(X.copy()), np.sin(x) * np.cos(x) + x * np.exp(x))


def test_a_tangent_may_be_a_view():
    program = interpreted(lambda x, v: sdflow.jvp(np.sin, (x,), (v[::-1],))[1])
    np.testing.assert_allclose(program(X, X + 1), np.cos(X) * (X + 1)[::-1])


def test_second_derivatives_where_the_first_vanishes():
    def residual(x):
        y = x.copy()
        for _ in range(2):
            y[1:] = y[1:] * x[1:]
        return ((y - X ** np.array([1, 3, 3, 3])) ** 2).sum()

    gradient, expected = sdflow.grad(interpreted(residual)), 2 * np.array([1, *(3 * X[1:] ** 2)]) ** 2
    np.testing.assert_allclose(sdflow.jvp(gradient, (X,), (np.ones(4),))[1], expected)
    np.testing.assert_allclose(sdflow.grad(interpreted(lambda x: gradient(x).sum()))(X), expected)


def test_what_is_not_taken_contributes_zero_and_ties_share():
    def guarded(x):
        roots = np.sqrt(x)
        return np.where(x > 0, roots, 0).sum() + np.sqrt(np.maximum(x, 0))[0] + np.log(x)[2] + x.max()

    with np.errstate(invalid="ignore", divide="ignore"):
        found = sdflow.grad(interpreted(guarded))(X)
    np.testing.assert_allclose(found, [2**0.5, 0, 0.5 / 2**0.5 + 1, 0.5 / 2**0.5 + 0.5])


def test_a_complex_gradient_is_the_steepest_ascent():
    assert sdflow.grad(interpreted(lambda z: abs(z) ** 2))(1 + 2j) == pytest.approx(2 + 4j)


def test_custom_derivatives():
    @sdflow.custom_jvp(lambda primals, tangents, result: tangents[0] * primals[0] + tangents[1])
    def rounded(x, shift=0.0):
        return np.floor(x + shift)

    def loss(x):
        return (rounded(x) * sdflow.stop_gradient(x)).sum()

    np.testing.assert_equal((interpreted(loss)(X), sdflow.grad(interpreted(loss))(X)), (loss(X), X * X))
    assert sdflow.jvp(interpreted(loss), (X,), (np.ones(4),))[1] == (X * X).sum()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sdflow.grad(cubes)(np.arange(3)), "Argument 0.* must hold floats, but is int64"),
        (lambda: sdflow.grad(lambda x: x * x)(X), "returns one float, not a 1-d array"),
        (lambda: sdflow.grad(cubes, 2)(X), "argnums is 2"),
        (lambda: sdflow.grad(cubes, "x"), "argnums must be"),
        (lambda: sdflow.grad(cubes, memory="1 GB"), "memory must be"),
        (lambda: sdflow.jvp(cubes, (X,), (X[1:],)), r"tangent has the shape \(3,\)"),
        (lambda: sdflow.vjp(interpreted(accumulated), X)[1](1.0), "changes TOTAL, which is no argument"),
        (lambda: sdflow.grad(lambda x: sdflow.callback(np.sin, x, like=x).sum())(X), r"py:\d+: .* no derivative"),
        (lambda: sdflow.vjp(interpreted(noisy), X, np.random.default_rng())[1](1.0), "a second time"),
        (lambda: sdflow.jvp(cubes, X, X), "two tuples"),
        (lambda: sdflow.vjp(lambda x: x[x > 0], X), "depends on data"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(sdflow.SdflowError, match=message):
        call()


def test_the_command_line_takes_gradients(tmp_path):
    (tmp_path / "loss.py").write_text("def loss(a, x):\n    return (a * x * x).sum()\n")
    np.save(tmp_path / "x.npy", X)
    values, graph, output = ["3.0", str(tmp_path / "x.npy")], str(tmp_path / "loss.sdflow"), str(tmp_path / "out.npy")
    assert not main(["convert", str(tmp_path / "loss.py"), *values, "-o", graph])
    for place in (str(tmp_path / "loss.py"), graph):
        assert not main(["run", place, *values, "--grad", "x", "-t", "interpreter", "-o", output])
        np.testing.assert_allclose(np.load(output), 6 * X)


def test_a_hessian_vector_product_agrees_with_jax():
    jax = pytest.importorskip("jax")
    position, along = np.random.default_rng(0).random((2, 20, 3))
    with jax.enable_x64():
        expected = jax.jvp(jax.grad(pair_energy), (position,), (along,))[1]
    np.testing.assert_allclose(sdflow.jvp(sdflow.grad(pair_energy), (position,), (along,))[1], expected, rtol=1e-10)
