"""The size of a graph follows the text of its program, and not the number of layers or the length of the data."""

import numpy as np
import pytest

import sdflow
from sdflow.ir import MatMul, Tasklet
from tests.frontend.python.plain import Calls, assert_as_python
from tests.support import TARGETS, assert_like_numpy, assert_matches


def attend(q, k, v):
    e = np.exp((s := q @ k.T) - s.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True) @ v


def transformer(x, blocks):
    for depth, block in enumerate(blocks):
        q, k, v = (np.split(part, 8, axis=1) for part in np.split(x @ block["qkv"], 3, axis=1))
        heads = [attend(*head) for head in zip(q, k, v, strict=True)]
        x = x + np.tanh(np.hstack(heads) @ block["out"][0] + block["out"][1]) * block["scale"] / (depth + 1)
    return x


def transformer_arguments(rng):
    def block():
        out = rng.normal(size=(16, 16)), rng.random(16)
        return {"qkv": rng.normal(size=(16, 48)) / 8, "out": out, "scale": rng.random()}

    return rng.random((5, 16)), [block() for _ in range(4)]


@pytest.mark.parametrize("target", TARGETS)
def test_layers_and_heads_stay_loops(target):
    program, arguments = sdflow.program(transformer, target=target), transformer_arguments(np.random.default_rng(0))
    assert len(program.to_graph(*arguments).all(MatMul)) == 4
    assert_matches(program(*arguments), transformer(*arguments), length=1000)


def by_index(x, weights):
    for layer in range(len(weights)):
        x = np.tanh(x @ weights[layer])
    return x


def heads_by_index(x, weights):
    heads = []
    for head in range(len(weights)):
        heads.append(x @ weights[head])
    return np.hstack(heads)


def keeps_activations(x, weights):
    kept = [x]
    for w in weights:
        x = np.tanh(x @ w)
        kept.append(x)
    kept[-1] += 1
    return x, sum(kept)


def trains(x, weights):
    for w in weights:
        x = np.tanh(x @ w)
        w -= 0.1 * np.outer(x[0], x[1])
    return x


def writes_through_another_name(x, weights):
    for w in weights:
        weights[3][0] += 1
        x = np.tanh(x @ w)
    w += 1
    return x


@pytest.mark.parametrize("function", [by_index, heads_by_index, keeps_activations, trains, writes_through_another_name])
def test_a_list_of_layers_shares_memory_as_in_python(function):
    def arguments(rng):
        return rng.random((2, 3)), [rng.normal(size=(3, 3)) for _ in range(20)]

    assert_like_numpy(sdflow.program(function, target="interpreter"), function, arguments, scale=10)


def test_data_may_choose_an_array_from_a_list():
    def chosen(arrays, k):
        return arrays[k[0]] + 1

    assert_as_python(chosen, *(([np.full(3, at) for at in range(5)], np.array([k])) for k in (1, -1, 5)))


case = Calls()
WORDS = [tuple(np.random.default_rng(n).integers(0, 4, (2, n))) for n in (12, 30)]


@case(*WORDS)
def appended_rows(a, b):
    previous = list(range(len(b) + 1))
    for i in range(len(a)):
        row = [i + 1]
        for j in range(len(b)):
            row.append(min(previous[j + 1] + 1, row[j] + 1, previous[j] + (a[i] != b[j])))
        previous = row
    return previous[-1]


@case(*WORDS)
def rows_that_trade_places(a, b):
    previous, row = [0] * (len(b) + 1), [0] + [1] * len(b)
    for letter in a.tolist():
        for j in range(len(b)):
            row[j + 1] = previous[j] + 1 if letter == b[j] else max(row[j], previous[j + 1])
        previous, row = row, previous
    return previous


@case(*WORDS)
def long_comprehensions(a, b):
    pairs = [x * y for x in a for y in b if x != y]
    return max(p - 1 for p in pairs), min(abs(x - 2) for x in a), sum([p * p for p in pairs]), np.array(list(b))


@case.each()
def test_lists_are_not_unrolled_by_the_length_of_data(function, calls):
    assert_as_python(function, *calls)
    assert len({len(sdflow.program(function).to_graph(*call).all(Tasklet)) for call in calls}) == 1
