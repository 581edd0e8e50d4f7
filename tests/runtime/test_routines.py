"""External routines and transfers, on the emulator's stream and on a GPU's."""

import contextlib

import ml_dtypes
import numpy as np
import pytest

from sdflow.codegen.abi import External
from sdflow.ir import Copy, IndexFacts, MatMul, Tensor
from sdflow.runtime.calling.facts import check_facts
from sdflow.runtime.calling.staging import Staging
from sdflow.runtime.cpu.routines import run_on_host
from sdflow.runtime.gpu.emulated import emulated_stream
from sdflow.runtime.gpu.routines.launcher import run_on_device
from sdflow.symbolic import Range
from tests.support import NATIVE_TARGETS, assert_matches, widen

RNG = np.random.default_rng(0)


@pytest.fixture(params=NATIVE_TARGETS)
def staging(request):
    with contextlib.ExitStack() as stack:
        stream = emulated_stream() if request.param == "emulator" else None
        if request.param == "cuda":
            from sdflow.runtime.gpu.driver import Gpu
            from sdflow.runtime.gpu.streams import stream_on

            stream = stream_on(Gpu.current(), 0)
            stack.enter_context(stream.active())
        staging = Staging(stream, stack)
        staging.on_device = stream is not None
        yield staging


def run(staging, node, *operands):
    if staging.on_device:
        placed = [staging.argument(x, True, written=x is operands[-1]) for x in operands]
        run_on_device(staging.queue, External(node, ()), placed, fault=0)
        staging.finish()
    else:
        run_on_host(node, operands)
    return operands[-1]


def random(*shape, dtype=np.float32):
    values = RNG.normal(size=shape)
    return (values + 1j * RNG.normal(size=shape) if np.dtype(dtype).kind == "c" else values).astype(dtype)


PRODUCTS = {
    "plain": (random(5, 7), random(7, 3)),
    "transposed": (random(7, 5).T, random(3, 7).T),
    "sliced": (random(9, 9)[1:6, 2:], random(14, 6)[::-2, ::2]),
    "matrix and vector": (random(5, 7), random(14)[::2]),
    "vector and matrix": (random(7), random(7, 3)),
    "vectors": (random(7), random(7)),
    "outer": (random(5, 1), random(1, 3)),
    "stacks": (random(2, 3, 5, 7), random(2, 3, 7, 4)),
    "broadcast stacks": (random(2, 1, 5, 7), random(3, 7, 4)),
    "vector and stack": (random(7), random(3, 7, 4)),
    "stack and vector": (random(3, 5, 7), random(7)),
    "broadcast rows": (np.broadcast_to(random(7), (5, 7)), random(7, 3)),
    "nothing to sum": (random(5, 0), random(0, 3)),
    **{
        np.dtype(dtype).name: (random(5, 16, dtype=dtype), random(16, 8, dtype=dtype))
        for dtype in (np.float16, ml_dtypes.bfloat16, np.float64, np.complex64, np.complex128)
    },
}


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("case", PRODUCTS)
def test_matmul(staging, case, order):
    a, b = PRODUCTS[case]
    expected = widen(a) @ widen(b)
    out = np.ones(expected.shape, a.dtype, order)
    assert_matches(run(staging, MatMul(), a, b, out), expected, length=16, scale=4)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.complex128])
def test_strided_copies_leave_gaps_alone(staging, dtype):
    source, memory = abs(random(4, 6, 5) * 9).astype(dtype).transpose(2, 0, 1)[::-1], np.zeros((5, 8, 7), dtype)
    expected = memory.copy()
    expected[:, ::2, 1:] = source
    run(staging, Copy(), source, memory[:, ::2, 1:])
    np.testing.assert_array_equal(memory, expected)


@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64])
def test_facts_about_indices(staging, dtype):
    def check(*values):
        array = staging.argument(np.array(values, dtype), staging.on_device, written=False)
        tensor = Tensor("at", np.dtype(dtype), facts=IndexFacts(Range.of(1, 6), sorted=True))
        check_facts(tensor, array, {}, staging.queue if staging.on_device else None)

    check(1, 1, 5)
    for values, error in [((0, 1), IndexError), ((1, 6), IndexError), ((2, 1), ValueError)]:
        with pytest.raises(error):
            check(*values)
