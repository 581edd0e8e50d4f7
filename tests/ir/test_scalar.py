import itertools
import pickle

import numpy as np
import pytest

import sdflow
from sdflow.errors import SdflowError
from sdflow.ir import GraphBuilder, Port, Tensor, const, op
from sdflow.ir.dtypes import FLOAT32, NAMES
from sdflow.ir.operations import OPERATIONS
from sdflow.ir.parsing import parse_scalar
from sdflow.ir.postfix import from_postfix, to_postfix
from sdflow.symbolic import sym
from sdflow.transformations import optimize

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
    assert const(np.nan) != const(-np.nan)
    assert const(1, "int32") != const(1, "int64")
    assert const(0.1, "float32").value == float(np.float32(0.1))


def squared(value, times):
    for _ in range(times):
        value = value * value - 1
    return value


def test_equal_expressions_are_one_object():
    value = squared(Port("a", FLOAT32), 60)
    assert value is squared(Port("a", FLOAT32), 60)
    assert value is pickle.loads(pickle.dumps(value))
    assert value.bind(a=Port("b", FLOAT32)) is squared(Port("b", FLOAT32), 60)


def test_a_shared_node_is_visited_once_and_in_order():
    value = squared(Port("a", FLOAT32), 60)
    for nodes in (list(value.walk())[::-1], list(value.bottom_up())):
        assert len(nodes) == 122
        assert all(nodes.index(operand) < at for at, node in enumerate(nodes) for operand in node.operands)


def test_a_shared_part_is_written_once():
    value = squared(Port("t0", FLOAT32), 30)
    assert len(str(value)) < 1000 and len(to_postfix(value)) < 200
    assert parse_scalar(str(value), {"t0": FLOAT32}) is value
    assert from_postfix(to_postfix(value)) is value
    with pytest.raises(SdflowError, match="no earlier instruction"):
        from_postfix(["port float32 a", "again 1", "add"])


@pytest.mark.parametrize("target", ["interpreter", "cpu", "emulator"])
def test_sixty_squarings_are_saved_optimised_and_run(target, tmp_path):
    build = GraphBuilder()
    x, y = build.argument("x", "int64", 40), build.tensor("y", "int64", 40)
    with build.map(i=40) as i:
        build.assign(y[i], squared(x[i], 60))
    sdflow.save(build.finish(y), tmp_path / "squares.sdflow")
    graph, data = sdflow.load(tmp_path / "squares.sdflow"), np.arange(40)
    assert (sdflow.compile(graph, target)(data) == squared(data, 60)).all()
    assert len(str(optimize(graph, target))) < 10_000
    assert (sdflow.compile(graph, "interpreter")(data) == squared(data, 60)).all()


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
