import itertools

import numpy as np
import pytest

from sdflow.errors import SdflowError
from sdflow.ir import Port, Tensor, const, op
from sdflow.ir.dtypes import FLOAT32, NAMES
from sdflow.ir.operations import OPERATIONS
from sdflow.ir.parsing import parse_scalar
from sdflow.symbolic import sym

DTYPES = [np.dtype(name) for name in NAMES if name != "bfloat16"]


@pytest.mark.parametrize(
    "name", ["add", "subtract", "divide", "floor_divide", "power", "maximum", "less", "left_shift"]
)
def test_promotion_is_numpys(name):
    for left, right in itertools.product(DTYPES, [*DTYPES, 1, 1.0]):
        operands = Port("a", left), Port("b", right) if isinstance(right, np.dtype) else right
        try:
            expected = getattr(np, name)(np.ones(1, left), np.ones(1, right) if isinstance(right, np.dtype) else right)
        except TypeError:
            with pytest.raises(TypeError):
                op(name, *operands)
        else:
            assert op(name, *operands).dtype == expected.dtype, (left, right)


@pytest.mark.parametrize("name", ["sqrt", "exp", "absolute", "isnan", "invert"])
def test_unary_types_are_numpys(name):
    for dtype in DTYPES[:9] if name == "invert" else DTYPES:
        assert op(name, Port("a", dtype)).dtype == OPERATIONS[name].function(np.ones(1, dtype)).dtype


def test_constants_compare_by_their_bits():
    assert const(np.nan) == const(np.nan)
    assert const(0.0) != const(-0.0)
    assert const(1, "int32") != const(1, "int64")
    assert const(0.1, "float32").value == float(np.float32(0.1))


def test_text_reads_back():
    x = Tensor("x", FLOAT32, (sym("n"),))
    value = parse_scalar("max(x[i + 1], -inf) * a ** 2 if i < n - 1 and a > 0 else -0.5", {"a": FLOAT32}, {"x": x})
    assert value.dtype == FLOAT32
    assert value.loads == [x[sym("i") + 1]]
    assert parse_scalar(str(value), {"a": FLOAT32}, {"x": x}) == value


@pytest.mark.parametrize("text", ["__import__('os')", "a.real", "a << 1", "exp(a, a)", "'text'", "a.f0", "int8(300)"])
def test_other_text_is_refused(text):
    with pytest.raises(SdflowError):
        parse_scalar(text, {"a": FLOAT32})
