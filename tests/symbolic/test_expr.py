import operator
import pickle
import random

import pytest

from sdflow import symbolic
from sdflow.errors import SdflowError
from sdflow.symbolic import Range, Subset, expr, maximum, minimum, parse_expr, parse_subset, sym, view_axis

a, b, n = sym("a"), sym("b"), sym("n")
OPERATIONS = [(f, f) for f in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)]
OPERATIONS += [(minimum, min), (maximum, max)]


def random_expression(rng, values, depth):
    """An expression, and its value by Python's arithmetic."""
    if depth == 0:
        leaf = rng.choice([*values, rng.randint(-9, 9), rng.randint(1, 4)])
        return (sym(leaf), values[leaf]) if leaf in values else (expr(leaf), leaf)
    (left, x), (right, y) = (random_expression(rng, values, rng.randrange(depth)) for _ in range(2))
    ours, pythons = rng.choice(OPERATIONS)
    return (ours(left, right), pythons(x, y)) if y else (left, x)


def test_simplifying_printing_and_substituting_keep_the_value():
    rng = random.Random(0)
    for _ in range(3000):
        values = {name: rng.randint(-20, 20) for name in "abn"}
        expression, value = random_expression(rng, values, 5)
        assert expression.evaluate(values) == value, expression
        assert expression.substitute(values) == value
        assert parse_expr(str(expression)) == expression


def test_equal_values_have_one_form():
    assert (a + b) * (a - b) == a * a - b * b
    assert (4 * a + 8 * b + 3) // 4 == a + 2 * b
    assert (a * n + b) % n == b % n
    assert a // 2 // 3 == a // 6
    assert minimum(n, n + 1, minimum(a, n - 1)) == minimum(a, n - 1)
    assert pickle.loads(pickle.dumps(a // n)) == a // n


def test_coefficient():
    assert (a * n + 2 * a + b).coefficient("a") == n + 2
    assert b.coefficient("a") == 0
    assert (a * a).coefficient("a") is None
    assert (a // 2).coefficient("a") is None


@pytest.mark.parametrize("bounds", [(7,), (2, 9, 3), (9, 2, -3), (9, -1, -1), (5, 5), (3, 1), (1, 3, -1)])
def test_range_length(bounds):
    assert max(Range.of(*bounds).length.constant, 0) == len(range(*bounds))


@pytest.mark.parametrize(
    "text", ["", "a", "0:n, a", "n - 1:-1:-1", "0:2*n:2", "_1, _0 over n, b", "a over n", "over n"]
)
def test_subsets_print_as_they_parse(text):
    assert str(parse_subset(text)) == text


def test_views_compose():
    rows = Subset.of(Range.of(1, n), Range.of(0, 2 * b, 2)).transposed((1, 0))
    assert rows.shape == (b, n - 1)
    assert rows.at((3, 4)) == (5, 6)
    assert rows.view(Subset((view_axis(0), view_axis(0)), (b,))).at((a,)) == (a + 1, 2 * a)


@pytest.mark.parametrize("text", ["n >= 1", "n % 4 == 0", "n <= 7", "a != b"])
def test_conditions_print_as_they_parse(text):
    condition = symbolic.parse_condition(text)
    assert str(condition) == text
    values = {"a": 1, "b": 2, "n": 8}
    assert condition.holds(values) != condition.negated().holds(values)


@pytest.mark.parametrize("text", ["", "1.5", "f(x)", "a.b", "2 ** 99", "a +", "-" * 500 + "a", "(a+b+n+1)*" * 40 + "1"])
def test_other_text_is_refused(text):
    with pytest.raises(SdflowError):
        parse_expr(text)
