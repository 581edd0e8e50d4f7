"""What a program can be made of, and the containers that go in and come out."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

import sdflow
from tests.support import assert_matches

X = np.arange(12.0).reshape(3, 4)
N = sdflow.symbol("N")
REPEATS = range(4)


def interpreted(function):
    return sdflow.program(function, target="interpreter")


def scaled(x, gain=2.0, shift=0.0):
    return x * gain + shift


@functools.wraps(scaled)
def swapped(x, shift=1.0, gain=3.0):
    return scaled(x, gain, shift)


@functools.wraps(scaled)
def doubled(*args, **kwargs):
    return 2 * scaled(*args, **kwargs)


@dataclass
class Layer:
    weights: np.ndarray

    def __call__(self, x, shift=0.0):
        return x @ self.weights + shift


@dataclass(frozen=True)
class Step:
    dt: float


class Moments(NamedTuple):
    mean: np.ndarray
    more: dict


@pytest.mark.parametrize(
    "function",
    [
        swapped,
        doubled,
        Layer(X.T),
        Layer(X.T).__call__,
        functools.partial(scaled, gain=5),
        functools.partial(scaled, X),
    ],
)
def test_any_callable_is_called_as_it_is(function):
    program = interpreted(function)
    assert_matches(program(X), function(X))
    assert_matches(program(X, shift=4), function(X, shift=4))


def test_a_method_follows_its_object():
    layer = Layer(X.T.copy())
    program = sdflow.program(layer.__call__)
    for step in REPEATS:
        layer.weights = layer.weights + step
        assert_matches(program(X), layer(X))


def test_a_list_is_not_a_tuple():
    def pick(x, where):
        return x[where], isinstance(where, list)

    program = interpreted(pick)
    for where in ([0, 2], (0, 2), [1, 1]):
        assert_matches(program(X, where), pick(X, where))


def test_a_long_list_is_one_argument():
    def weighted(x, weights):
        return x.astype(np.float32) * weights[7] + sum(weights), np.asarray(weights)[::50]

    program, weights = interpreted(weighted), [k / 8 for k in range(3000)]
    assert_matches(program(X, weights), weighted(X, weights))
    assert len(program.to_graph(X, weights).arguments) == 2
    with pytest.raises(sdflow.Unsupported, match="long list"):
        interpreted(lambda log: log.append(1.0))(weights)


def test_the_numbers_in_a_dict_do_not_make_variants():
    def affine(x, p):
        return x * p["gain"] + p["shift"]

    program = interpreted(affine)
    for gain in np.linspace(0, 1, 5).tolist():
        for p in ({"gain": gain, "shift": X}, {"shift": X, "gain": gain}):
            assert_matches(program(X, p), affine(X, p))
    assert len(program.variants) == 2


def test_equal_objects_may_differ():
    program = interpreted(lambda k, step: k * step.dt)
    assert [program(np.arange(3), Step(dt)).dtype for dt in (1, 1.0)] == [np.int64, np.float64]


def test_dicts_and_named_tuples_are_returned():
    @sdflow.program
    def moments(x):
        return Moments(x.mean(axis=0), {"top": x.max(), "ends": (x[0, 0], x[-1, -1])})

    for _ in REPEATS:
        assert_matches(moments(X).mean, X.mean(axis=0))
        assert moments(X).more == {"top": 11, "ends": (0, 11)}


def test_one_array_given_twice_is_itself():
    program, other = sdflow.program(lambda a, b: a * 0 if a is b else a + b), X.copy()
    for _ in REPEATS:
        assert_matches(program(X, other), 2 * X)
        assert_matches(program(X, X), 0 * X)
    with pytest.raises(sdflow.Unsupported, match="global"):
        interpreted(lambda a: a is X)(X)


def test_an_annotation_may_be_quoted():
    def total(x: "sdflow.float64[N]"):
        return x.sum()

    assert sdflow.compile(sdflow.program(total).to_graph(), "interpreter")(X[0]) == 6


def test_a_postponed_annotation_may_name_a_local_symbol():
    rows = sdflow.symbol("rows")

    def mean(x: "sdflow.float64[rows, columns]"):  # noqa: F821
        return x.sum(axis=0) / rows

    assert_matches(interpreted(mean)(X), X.mean(axis=0))


def test_a_program_takes_symbols_by_name():
    program = sdflow.program(lambda x: x[:N] * N)
    for n in (1, 2, 2, 2, 3):
        assert_matches(program(X, N=n), X[:n] * n)
    with pytest.raises(sdflow.SdflowError, match="unexpected keyword"):
        program(X, M=1)


def test_a_graph_is_called_as_its_function_is(tmp_path):
    def chosen(x, flag, p, gain=2.0):
        return x * gain + p["ends"][1] if flag and p["mode"] == "add" else x

    p = {"mode": "add", "ends": (0.5, X)}
    sdflow.save(sdflow.program(chosen).to_graph(X, True, p), tmp_path / "chosen.sdflow")
    compiled = sdflow.compile(sdflow.load(tmp_path / "chosen.sdflow"), "interpreter")
    assert_matches(compiled(X, True, p), 3 * X)
    assert_matches(compiled(X, p=p, gain=3.0), 4 * X)
    assert_matches(compiled(X, 0.5, X), 3 * X)
    for flag, other in ((False, p), (True, {**p, "mode": "keep"}), (True, dict(reversed(p.items())))):
        with pytest.raises(sdflow.SdflowError, match="built in"):
            compiled(X, flag, other)


class Dial:
    def __init__(self):
        self.turns = 0

    def __len__(self):
        return self.turns % 2

    def __getitem__(self, key):
        return self.turns + key

    def __rmul__(self, other):
        return other * self.turns

    def __iter__(self):
        return iter([self.turns])


@pytest.mark.parametrize(
    "use",
    [lambda d: 1 if d else 2, lambda d: len(d), lambda d: d[1], lambda d: 2 * d, lambda d: sum(d), lambda d: 1 in d],
)
def test_special_methods_are_asked_again(use):
    program, dial = interpreted(lambda x, dial: x * use(dial)), Dial()
    for dial.turns in REPEATS:
        assert_matches(program(X, dial), X * use(dial))


def test_a_default_that_grows_is_seen():
    gains = [1.0]

    def by_default(x, gains=gains):
        return x * gains[-1]

    programs = [sdflow.program(by_default), sdflow.program(functools.partial(lambda g, x: x * g[-1], gains))]
    for step in REPEATS:
        for program in programs * 3:
            assert_matches(program(X), X * gains[-1])
        gains.append(step + 0.5)


def test_an_iterator_is_not_used_up():
    steps = iter([1, 2])
    with pytest.raises(sdflow.Unsupported, match="iterator"):
        interpreted(lambda x, steps: x + sum(steps))(X, steps)
    assert list(steps) == [1, 2]
