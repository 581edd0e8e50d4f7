"""Random numbers: the stream and the state that is left are NumPy's."""

import numpy as np
import pytest

import sdflow
from sdflow.ir.library import Draw
from tests.support import CUDA, TARGETS


def one_at_a_time(rng, n):
    out = np.zeros((n, 9))
    for i in range(n):
        out[i, :3] = rng.random(), rng.uniform(-1, i), rng.normal(2, 0.5)
        out[i, 3:6] = rng.standard_normal(), rng.exponential(1 + i), rng.integers(10 + i)
        out[i, 6:] = rng.integers(-5, 1 << 40), rng.normal(1, 0), rng.poisson(3.0)
    return out


def one_at_a_time_from_the_module(_, n):
    np.random.seed(n)
    out = np.zeros((n, 8))
    for i in range(n):
        out[i, :4] = np.random.rand(), np.random.uniform(high=3), np.random.randn(), np.random.randint(3, 9 + i)
        out[i, 4:6] = np.random.exponential(), np.random.normal(1, 2)
        out[i, 6:] = np.random.randn(3).max(), np.random.random()
    return out, np.random.randint(5)


def made_inside(_, n):
    out = np.zeros((3, 4))
    for i in range(3):
        rng, old = np.random.default_rng(n + i), np.random.RandomState(i)
        other = np.random.Generator(np.random.Philox(n))
        out[i] = rng.random(), rng.gamma(2.0, size=2)[1], old.randn(), other.normal()
    return out


def whole_arrays(rng, n):
    x = rng.random((n, 2))
    rng.shuffle(x)
    kept = x[x[:, 0] > 0.5]
    return (
        x,
        rng.normal(x[:, 0], [[1.0], [2.0]]),
        rng.standard_normal(len(kept), np.float32),
        rng.integers(0, 4, size=n, dtype=np.uint8, endpoint=True),
        rng.integers(7),
        rng.choice(n, 3, replace=False),
        rng.choice(n),
        rng.choice(x, 2, p=np.full(n, 1 / n)),
        rng.choice([1.5, 2.5]),
        rng.permutation(n),
        rng.permutation(x),
        rng.binomial(5, 0.5),
        rng.multinomial(n, [0.5, 0.5], 2),
        rng.multivariate_normal(x[0], np.eye(2), size=n),
        rng.random(out=x[0]),
        rng.random(()),
    )


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("function", [one_at_a_time, one_at_a_time_from_the_module, made_inside, whole_arrays])
def test_the_stream_and_the_state_are_numpys(function, target):
    outcomes = []
    for version in function, sdflow.program(function, target=target):
        rng = np.random.default_rng(5)
        np.random.seed(1)
        results = [version(rng, n) for n in (7, 7, 8)]
        outcomes.append((results, rng.bit_generator.state, np.random.get_state()[1:]))
    np.testing.assert_equal(*outcomes)
    plain, compiled = ([(type(x), np.result_type(x)) for x in outcome[0][0]] for outcome in outcomes)
    assert plain == compiled


@pytest.mark.parametrize("target", ["cpu", CUDA])
def test_a_large_array_is_a_formula_that_fuses_with_its_reader(target):
    def hits(rng, n):
        before = rng.integers(9, dtype=np.int32)  # leaves half of a draw for the next
        return before, rng.random((n, 3)), (rng.random(n) < 0.5).sum(), rng.integers(9, dtype=np.int32)

    program = sdflow.program(hits, target=target)
    np.testing.assert_equal(*(version(np.random.default_rng(1), 400_001) for version in (hits, program)))
    assert "float64[400001]" not in str(program.variant(np.random.default_rng(1), 400_001).graph)


def test_single_draws_do_not_go_through_python(monkeypatch):
    def walk(rng, n):
        position = 0.0
        for _ in range(n):
            position += rng.normal() * np.random.randn()
        return position

    program, rng = sdflow.program(walk, target="cpu"), np.random.default_rng(0)
    assert len(program.to_graph(rng, 5).all(Draw)) == 2
    monkeypatch.setattr(Draw, "run", lambda *_: pytest.fail("a draw was left to Python"))
    assert program(rng, 1000) != 0


@pytest.mark.parametrize("low", [3, 4])
def test_numpy_refuses_bad_parameters(low):
    program = sdflow.program(lambda rng, low: rng.integers(low, 3), target="cpu")
    with pytest.raises(ValueError, match="low >= high"):
        program(np.random.default_rng(0), low)


def test_a_parallel_loop_cannot_draw():
    def fill(x):
        for i in sdflow.map[0 : len(x)]:
            x[i] = np.random.rand()

    with pytest.raises(sdflow.Unsupported, match="in order"):
        sdflow.program(fill)(np.zeros(4))
