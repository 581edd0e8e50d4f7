"""Host arrays of other libraries, and calls without the extension module."""

import ctypes
import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import sdflow
from sdflow.runtime import doctor
from sdflow.runtime.build import nvrtc
from sdflow.runtime.calling import dlpack
from sdflow.runtime.calling.libraries import stream_handle
from sdflow.runtime.calling.shortcuts import native
from tests.api import graphs
from tests.support import assert_matches

X = np.arange(12, dtype=np.float32).reshape(3, 4)
REPEATS = range(4)


def foreign(array, versioned=True):
    export = array.__dlpack__ if versioned else lambda stream: array.__dlpack__()
    return SimpleNamespace(__dlpack__=export, __dlpack_device__=array.__dlpack_device__)


@pytest.mark.parametrize("versioned", [False, True])
@pytest.mark.parametrize("array", [X, X.T[::-1], X[1:, ::2] > 5, X[:0], np.array(2j), X.astype(np.uint16)])
def test_dlpack_views_share_the_producers_memory(array, versioned):
    view = dlpack.view(foreign(array, versioned))
    np.testing.assert_array_equal(view, array, strict=True)
    assert np.shares_memory(view, array) or not array.size


def test_a_dlpack_view_keeps_its_producer_alive_and_no_longer():
    array = X.copy()
    array.flags.writeable = False
    view, alive = dlpack.view(foreign(array)), weakref.ref(array)
    assert not view.flags.writeable
    del array
    assert alive() is not None
    del view
    gc.collect()
    assert alive() is None


def test_dlpack_arrays_are_written_in_place():
    y, accumulate = np.zeros(3), sdflow.compile(graphs.accumulate())
    for _ in REPEATS:
        accumulate(foreign(y), foreign(np.ones(3)))
    assert y.tolist() == [len(REPEATS)] * 3
    with pytest.raises(sdflow.SdflowError, match="read-only"):
        accumulate(foreign(y, versioned=False), np.ones(3))


def test_other_devices_and_other_arithmetic_are_refused():
    scaled = sdflow.compile(graphs.scaled(), "interpreter")
    metal = SimpleNamespace(__dlpack__=None, __dlpack_device__=lambda: (8, 0))
    swapped = foreign(X.astype(">f4"))
    for x, message in [
        (metal, "DLPack type 8"),
        (swapped, "cannot be shared"),
        (np.ma.masked_less(X, 3), "MaskedArray"),
    ]:
        with pytest.raises(sdflow.SdflowError, match=message):
            scaled(x, 1)


def test_streams_are_known_in_each_form():
    forms = [{"__cuda_stream__": lambda: (0, 64)}, {"__cuda_stream__": (0, 64)}, {"handle": ctypes.c_void_p(64)}]
    assert {stream_handle(SimpleNamespace(**form)) for form in forms} == {64}
    assert list(map(stream_handle, (0, 1, 2))) == [0, 0, 2]
    for wrong in (-1, True, 2.0, "main"):
        with pytest.raises(sdflow.SdflowError, match="takes a CUDA stream"):
            stream_handle(wrong)


def test_a_gpu_that_is_newer_than_nvrtc_gets_ptx():
    pytest.importorskip("cuda.bindings")
    source = 'extern "C" __global__ void fill(int* x) { *x = 1; }'
    known, newer = nvrtc.compile_cuda(source, 90), nvrtc.compile_cuda(source, 990)
    assert known.binary.startswith(b"\x7fELF")
    assert newer.binary == newer.ptx.encode() + b"\0"
    assert known.usage["fill"].registers and newer.usage["fill"].registers


def test_torch_tensors_give_torch_tensors():
    torch = pytest.importorskip("torch")
    scaled, accumulate = sdflow.compile(graphs.scaled("bfloat16")), sdflow.compile(graphs.accumulate())
    x, y = torch.from_numpy(X).bfloat16(), torch.zeros(3, dtype=torch.float64)
    for count in REPEATS:
        assert torch.equal(scaled(x, count), x * count)
        same, total = accumulate(y, torch.ones_like(y))
        assert (same is y, y._version, total.shape, total.item()) == (True, count + 1, (), 3)
    with pytest.raises(sdflow.SdflowError, match="gradients"):
        scaled(x.requires_grad_(), 1)


@pytest.mark.filterwarnings("ignore")
def test_what_torch_records_is_right_or_refused():
    torch = pytest.importorskip("torch")
    double, x, forward_ad = sdflow.program(lambda x: 2 * x), torch.ones(3), torch.autograd.forward_ad
    for _ in REPEATS:
        double(x)
    with pytest.raises(sdflow.SdflowError, match="traced"):
        torch.jit.trace(lambda x: double(x), x)
    recorded = pytest.importorskip("torch.fx.experimental.proxy_tensor").make_fx(lambda x: double(x))(x)
    assert torch.equal(recorded(3 * x), 6 * x)
    with pytest.raises(sdflow.SdflowError, match="no memory"):
        torch.vmap(double)(torch.ones(2, 3))
    with torch._subclasses.FakeTensorMode():
        assert double(torch.ones(3)).shape == (3,)
    with forward_ad.dual_level():
        assert torch.equal(forward_ad.unpack_dual(double(forward_ad.make_dual(x, x))).tangent, 2 * x)


def test_jax_arrays_give_new_jax_arrays():
    jax = pytest.importorskip("jax")
    x, scaled = jax.device_put(X, jax.devices("cpu")[0]), sdflow.compile(graphs.scaled())
    results = [scaled(x, count) for count in REPEATS]
    assert {type(y) for y in results} == {type(x)}
    assert_matches(results, [X * count for count in REPEATS])
    for transform in (jax.jit, jax.grad, jax.vmap):
        with pytest.raises(sdflow.SdflowError, match="traced by JAX"):
            transform(lambda x: scaled(x, 2).sum())(x)
    assert_matches(jax.jit(lambda y: scaled(x, 2) + y)(x), X * 3)


def test_calls_work_without_the_extension(monkeypatch):
    monkeypatch.setattr(native, "module", lambda: None)
    accumulate, element, memory = sdflow.compile(graphs.accumulate()), sdflow.compile(graphs.element()), np.ones(32)
    for count in REPEATS:
        assert accumulate(memory[:8], memory[16:24])[1] == 8
        assert element(memory[:8], count) == count + 2
    with pytest.raises(ValueError, match="overlaps"):
        accumulate(memory[:8], memory[6:14])
    with pytest.raises(IndexError):
        element(memory[:8], 8)


def test_the_doctor_says_what_to_install(monkeypatch):
    assert next(finding for finding in doctor.report() if finding.subject == "C++ compiler").works
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert any("install it, or unset CXX" in str(finding) and not finding.works for finding in doctor.report())
