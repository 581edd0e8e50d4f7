import itertools
import random

import pytest

from sdflow.symbolic import Condition, at_least, at_most, expr, isl, maximum, minimum, parse_condition, parse_expr, sym
from sdflow.symbolic.facts import Facts

SIZES = "K >= 0; M >= 0; N >= 0; "
GRID = SIZES + "i >= 0; i < M; j >= 0; j < N"


def conditions(text):
    return tuple(map(parse_condition, text.split(";")))


@pytest.mark.parametrize(
    ("given", "goal"),
    [
        (GRID, "i*N + j < M*N"),
        (GRID + "; k >= 0; k < K", "(i*N + j)*K + k < M*N*K"),
        (GRID, "(i*N + j) // N == i"),
        (GRID, "min(i + 1, M - 1) < M"),
        (GRID, "(j + 1) % N < N"),
        (GRID, "N - 1 - j >= 0"),
        (SIZES + "f >= 0; f < M*N", "f // N < M"),
        (SIZES + "f >= 0; f < M*N*K", "f // (N*K) < M"),
        (SIZES + "f >= 0; f < M*N*K", "f // K // N < M"),
        (SIZES + "f >= 0; f < M*N*K", "f // K % N < N"),
        ("M >= 2; N >= 2; f >= 0; f < (M - 2)*(N - 2)", "f // (N - 2) + 2 < M"),
        (SIZES + "N % 4 == 0; c >= 0; c < N // 4", "4*c + 3 < N"),
        (SIZES + "K >= 1; t >= 0; t < (N + K - 1) // K", "t*K < N"),
        (SIZES + "i >= 0; i < (N + 1) // 2", "2*i < N"),
        (SIZES + "i >= 0; i < N; j >= 0; j <= i", "(i*i + i) // 2 + j >= 0"),
        ("N == 300; i >= 0; i < N", "i*N <= 89700"),
        (GRID.replace("j < N", "j < N*K"), "i*N + j // K < M*N"),
        (SIZES + "f >= 0; f < max(M - 2, 0)*max(N - 2, 0)", "f // max(N - 2, 0) + 2 < M"),
        ("N >= 0; N != 0", "N >= 1"),
    ],
)
def test_proves(given, goal):
    assert Facts(conditions(given)).proves(parse_condition(goal))


@pytest.mark.parametrize(
    ("given", "goal"),
    [
        (GRID, "j*N + i < M*N"),
        (GRID, "i + 1 < M"),
        (SIZES + "f >= 0", "f % N < N"),
        ("f >= 0", "f % d >= 0"),
        (SIZES + "f >= 0; f <= M*N", "f // N < M"),
    ],
)
def test_does_not_prove_what_is_false(given, goal):
    assert not Facts(conditions(given)).proves(parse_condition(goal))


@pytest.mark.parametrize(
    ("given", "value", "expected"),
    [
        ("i >= 0; i < 10", "2*i - 3", (-3, 15)),
        (GRID, "i", (0, None)),
        (GRID, "i - M", (None, -1)),
        (GRID + "; M*N <= 1000", "i*N + j", (0, 999)),
        ("t >= 0; t < 32; i == 32*b + t", "i - 32*b", (0, 31)),
        ("N >= 0", "x % 8 + min(N, 4)", (0, 11)),
    ],
)
def test_bounds(given, value, expected):
    assert Facts(conditions(given)).bounds(parse_expr(value)) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("min(i, M)", "i"),
        ("max(N - 1, 0)", "N - 1"),
        ("(i*N + j) % N", "j"),
        ("(i*N + j) // N", "i"),
        ("min(i, j)",) * 2,
    ],
)
def test_simplify(value, expected):
    assert Facts(conditions(GRID)).simplify(parse_expr(value)) == parse_expr(expected)


def test_simplify_keeps_a_division_by_what_may_be_zero():
    simpler = Facts(conditions(SIZES + "K <= M")).simplify(parse_expr("(max(K, M) + N) // M"))
    assert simpler.evaluate({"K": 0, "M": 0, "N": 1}) == 0


def test_example_is_small_and_true_for_products():
    given = conditions(SIZES + "M*N == 12; M > N; N > 1; K == M*M")
    assert isl.example(given, order=["N", "M"]) == {"N": 2, "M": 6, "K": 36}


def random_expr(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return sym(rng.choice("abc")) if rng.random() < 0.7 else expr(rng.randint(-3, 3))
    left, right = random_expr(rng, depth - 1), random_expr(rng, depth - 1)
    return rng.choice(
        [
            left + right,
            left - right,
            left * right,
            left // right,
            left % right,
            minimum(left, right),
            maximum(left, right),
        ]
    )


def check_against_enumeration(seed):
    rng = random.Random(seed)
    lows = {name: rng.choice([-3, 0, 0, 1]) for name in "abc"}
    given = [at_least(sym(name), low) for name, low in lows.items()]
    given += [at_most(sym(name), 4) for name in "abc" if rng.random() < 0.5]
    given += [Condition(random_expr(rng, 2), rng.choice([">=", ">=", "==", "!="])) for _ in range(rng.randint(0, 2))]
    points = (
        dict(zip("abc", point, strict=True)) for point in itertools.product(*(range(low, 6) for low in lows.values()))
    )
    points = [point for point in points if all(condition.holds(point) for condition in given)]
    facts, value = Facts(given), random_expr(rng, 3)
    seen = [value.evaluate(point) for point in points]
    if not seen:
        return
    low, high = facts.bounds(value)
    assert low is None or low <= min(seen)
    assert high is None or high >= max(seen)
    assert not facts.proves(at_least(value, min(seen) + 1))
    assert not facts.proves(at_most(value, max(seen) - 1))
    simpler = facts.simplify(value)
    assert [simpler.evaluate(point) for point in points] == seen


@pytest.mark.parametrize("block", range(4))
def test_nothing_false_is_proved_about_random_expressions(block):
    for seed in range(block * 40, block * 40 + 40):
        check_against_enumeration(seed)


def test_lasting_conditions_join_a_proof_only_where_they_bear_on_it():
    sizes = [sym(f"n{k}") for k in range(100)]
    facts = Facts.of_lasting([*(at_least(size, k) for k, size in enumerate(sizes)), at_least(sizes[3], sizes[50])])
    inside = facts.assuming(at_least(sym("i"), sizes[3]))
    assert inside.symbols == {"i", "n3", "n50"}
    assert inside.proves(at_least(sym("i") + sizes[7], 57))
    assert not inside.proves(at_least(sym("i") + sizes[7], 58))
    assert inside.without({"i"}).bounds(sizes[99] + sizes[3]) == (149, None)
    assert facts.simplify(maximum(sizes[9], 5)) == sizes[9]
