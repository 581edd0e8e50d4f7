"""The array libraries: how to see their arrays without a copy, make new ones, and find their streams.

None is imported here: an argument of one shows that it is loaded.
"""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import operator
import reprlib
import sys
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from sdflow.errors import Unsupported
from sdflow.ir.dtypes import DType, dtype_named
from sdflow.runtime.calling import dlpack
from sdflow.runtime.calling.arrays import Array, DeviceArray, address_of, host_empty, host_view, row_major_strides, span
from sdflow.runtime.calling.signature import ArgumentError

if TYPE_CHECKING:
    from sdflow.runtime.gpu.driver import Gpu

ALIGNMENT = 16
"""Of results, and the most that a program assumes of its arguments."""

DEFAULT_STREAM = 0
_LEGACY_STREAM = 1  # another name for it


Probe: TypeAlias = tuple[int, Hashable, tuple[int, ...], tuple[int, ...]]
"""An array's address, all else about it that a call depends on, its shape and its strides."""

Maker: TypeAlias = Callable[[tuple[int, ...], tuple[int, ...]], Any]
"""Makes an array of a shape, and if it can, with these strides in its library's unit."""


@dataclasses.dataclass(frozen=True)
class Request:
    """Arrays to make: on the host if `gpu` is None, else for use on `stream`."""

    dtype: DType
    gpu: Gpu | None = None
    stream: int = DEFAULT_STREAM


class Library:
    """NumPy, and what the others change."""

    orders_work = True
    """Whether the library's later work on an array waits for ours. If not, a call ends by waiting itself."""

    has_views = True
    """Whether two of its arrays can be seen to share memory."""

    methods: str | None = None
    """Whose methods its arrays have, if some of those differ from NumPy's."""

    probe: Callable[[Any], Probe] | None = None
    """For repeated calls, so it has to be quick. The extension reads NumPy's arrays by itself."""

    address: Callable[[Any], int] = operator.attrgetter("ctypes.data")

    def view(self, value: Any) -> Array:
        if isinstance(value, np.matrix) or hasattr(type(value), "mask"):
            raise Unsupported(
                f"A {type(value).__name__} does not compute as an ndarray does.", remedy="Convert it with np.asarray."
            )
        array: Array = np.asarray(value)
        return array

    def stride_bytes(self, dtype: DType) -> int:
        """The unit of its strides."""
        return 1

    def maker(self, request: Request) -> Maker:
        return PYCUDA.maker(request) if request.gpu else functools.partial(host_empty, request.dtype)

    def part(self, value: Any, whole: Array, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        """An array in the memory of `value`, whose view is `whole`. The offset and the strides count bytes."""
        if isinstance(whole, DeviceArray):
            from pycuda.gpuarray import GPUArray

            return GPUArray(shape, whole.dtype, base=value, gpudata=whole.address + offset, strides=strides)
        owner = value.base if isinstance(getattr(value, "base", None), np.ndarray) else value
        if not (isinstance(owner, np.ndarray) and owner.flags.forc and owner.size):
            return host_view(address_of(whole) + offset, whole.dtype, shape, strides, whole, whole.flags.writeable)
        offset += 0 if owner is value else address_of(whole) - address_of(owner)
        part = np.ndarray(shape, whole.dtype, owner, offset, strides)
        part.flags.writeable &= whole.flags.writeable
        return part

    def stream(self, value: Any) -> int:
        """The stream that a device array's pending work is on."""
        return DEFAULT_STREAM

    def gpu(self, array: DeviceArray) -> Gpu:
        from sdflow.runtime.gpu.driver import Gpu

        return Gpu.primary(array.device)

    def lend(self, value: Any, stream: int) -> bool:
        """Keeps a device array's memory from reuse until another stream's work so far is done, if it is able to."""
        return False

    def changed(self, value: Any) -> None:
        """Tells the library that an array was written to."""

    def is_traced(self, value: Any) -> bool:
        """Whether the library's compiler is turning the use of the value into a graph of its own."""
        return False

    def is_recorded(self, value: Any) -> bool:
        """Whether the library has to see a call with the value: to trace it, or to differentiate it."""
        return False


class _Torch(Library):
    methods = "torch"
    address = operator.methodcaller("data_ptr")

    @functools.cached_property
    def torch(self) -> Any:
        return sys.modules["torch"]

    @functools.cached_property
    def current_stream(self) -> Callable[[int], int]:
        """By device. The public way builds a Stream, which takes longer than a launch."""
        quick = getattr(self.torch._C, "_cuda_getCurrentRawStream", None)
        return quick or (lambda device: self.torch.cuda.current_stream(device).cuda_stream)

    @functools.cached_property
    def forward_ad(self) -> Any:
        return self.torch.autograd.forward_ad

    def _refuse_special(self, value: Any) -> None:
        """torch sees nothing of a call, so whatever it records of one would be wrong."""
        torch = self.torch
        if value.requires_grad and torch.is_grad_enabled():
            raise ArgumentError(
                "A tensor requires gradients, which only a program computes, and only for dense tensors.",
                remedy="Call a program, pass tensor.detach(), or call under torch.no_grad().",
            )
        if value.layout != torch.strided or value.is_nested or value.device.type not in ("cpu", "cuda"):
            raise Unsupported(
                f"A tensor {'is nested' if value.is_nested else f'has the layout {value.layout}'} on {value.device}.",
                remedy="Pass a dense tensor on the CPU or on a CUDA device.",
            )
        if self._is_traced() or not self._has_memory(value):
            raise Unsupported(
                "A tensor is being traced by torch, or has no memory of its own.",
                remedy="For torch.jit.trace, vmap and the like, wrap the call in torch.library.custom_op.",
            )
        if self.forward_ad.unpack_dual(value).tangent is not None:
            raise ArgumentError("A tensor carries forward gradients, which only a program computes.")
        if value.is_conj() or value.is_neg():
            raise Unsupported("A tensor is a lazy conjugate.", remedy="Pass tensor.resolve_conj().resolve_neg().")

    def is_traced(self, value: Any) -> bool:
        is_fake = self.torch._subclasses.fake_tensor.is_fake(value)
        return not self.torch.jit.is_tracing() and (is_fake or self._is_traced())

    def is_recorded(self, value: Any) -> bool:
        if value.layout != self.torch.strided:
            return False
        is_followed = value.requires_grad and self.torch.is_grad_enabled()
        return is_followed or self.is_traced(value) or self.forward_ad.unpack_dual(value).tangent is not None

    def _is_traced(self) -> bool:
        """make_fx records with tensors that look ordinary."""
        recording = sys.modules.get("torch.fx.experimental.proxy_tensor")
        return bool(self.torch.jit.is_tracing() or (recording and recording.get_proxy_mode()))

    def _is_special(self, value: Any) -> bool:
        return not self._has_memory(value) or self.forward_ad.unpack_dual(value).tangent is not None

    @staticmethod
    def _has_memory(value: Any) -> bool:
        try:
            return value.untyped_storage().device.type != "meta" and bool(value.data_ptr() or not value.numel())
        except RuntimeError:
            return False

    def view(self, value: Any) -> Array:
        self._refuse_special(value)
        dtype = dtype_named(str(value.dtype).removeprefix("torch."))
        strides = tuple(stride * dtype.itemsize for stride in value.stride())
        if value.is_cuda:
            return DeviceArray(value.data_ptr(), dtype, tuple(value.shape), strides, value.get_device(), True, value)
        return host_view(value.data_ptr(), dtype, tuple(value.shape), strides, value)

    def stride_bytes(self, dtype: DType) -> int:
        return dtype.itemsize

    @functools.cached_property
    def probe(self) -> Callable[[Any], Probe]:  # type: ignore[override]
        torch, forward_ad, current_stream = self.torch, self.forward_ad, self.current_stream
        in_mode, tracing = torch.utils._python_dispatch.is_in_torch_dispatch_mode, torch._C._is_tracing

        def probe(value: Any) -> Probe:
            address, device = value.data_ptr(), value.get_device()
            place = current_stream(device) if value.is_cuda else value.device
            refused = (value.requires_grad and torch.is_grad_enabled()) or value.is_conj() or value.is_neg()
            is_unusual = not address or forward_ad._current_level >= 0 or in_mode() or tracing()
            if is_unusual and (self._is_traced() or self._is_special(value)):
                return 0, None, (), ()
            return address, (value.dtype, device, place, refused), value.shape, value.stride()

        return probe

    def maker(self, request: Request) -> Maker:
        torch, gpu, dtype = self.torch, request.gpu, getattr(self.torch, request.dtype.name)
        device = torch.device("cuda", gpu.ordinal) if gpu else torch.device("cpu")
        # What torch.compile's own code calls: it takes half the time, but only knows the current device.
        quick = getattr(getattr(torch._C._dynamo, "guards", None), "_empty_strided_cuda", None)

        def make_anywhere(shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
            return torch.empty_strided(shape, tuple(map(abs, strides)), dtype=dtype, device=device)

        def make_quickly(shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
            return quick(shape, strides, dtype)  # type: ignore[misc]

        def make_for_other_stream(shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
            """The call waits for the current stream, and the allocator is told to wait for the call."""
            self.lend(tensor := make_anywhere(shape, strides), request.stream)
            return tensor

        if gpu and request.stream != self.current_stream(gpu.ordinal):
            return make_for_other_stream
        return make_quickly if gpu and quick and torch.cuda.device_count() == 1 else make_anywhere

    def part(self, value: Any, whole: Array, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        """torch has no negative strides, and flips by copying."""
        size, reversed_axes = whole.dtype.itemsize, [axis for axis, stride in enumerate(strides) if stride < 0]
        start = value.storage_offset() + (offset + span(shape, strides, size)[0]) // size
        part = value.as_strided(shape, [abs(stride) // size for stride in strides], start)
        return part.flip(reversed_axes) if reversed_axes else part

    def lend(self, value: Any, stream: int) -> bool:
        value.record_stream(_torch_stream(stream, value.get_device()))
        return True

    def stream(self, value: Any) -> int:
        return self.current_stream(value.get_device())

    def changed(self, value: Any) -> None:
        if not value.is_inference():
            self.torch.autograd.graph.increment_version(value)


class _CuPy(Library):
    address = operator.attrgetter("data.ptr")

    @functools.cached_property
    def cupy(self) -> Any:
        return sys.modules["cupy"]

    def view(self, value: Any) -> Array:
        return DeviceArray(value.data.ptr, value.dtype, value.shape, value.strides, value.data.device_id, True, value)

    def probe(self, value: Any) -> Probe:
        memory = value.data
        place = value.dtype, memory.device_id, self.cupy.cuda.get_current_stream(memory.device_id).ptr
        return memory.ptr, place, value.shape, value.strides

    def maker(self, request: Request) -> Maker:
        assert request.gpu is not None
        cuda, ndarray, dtype, device = self.cupy.cuda, self.cupy.ndarray, request.dtype, request.gpu.ordinal

        def make(shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
            block = ndarray(shape, dtype, None, None, _order(shape, strides))
            return ndarray(shape, dtype, block.data, strides) if _is_permuted(block, strides) else block

        def make_elsewhere(shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
            """CuPy allocates for the device and the stream that are current at each call."""
            with cuda.Device(device), self._stream_object(request.stream):
                return make(shape, strides)

        def make_on_device(shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
            return (make if cuda.runtime.getDevice() == device else make_elsewhere)(shape, strides)

        if request.stream != stream_handle(cuda.get_current_stream(device)):
            return make_elsewhere
        return make if cuda.runtime.getDeviceCount() == 1 else make_on_device

    def part(self, value: Any, whole: Array, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        return self.cupy.ndarray(shape, whole.dtype, value.data + offset, strides)

    def _stream_object(self, handle: int) -> Any:
        streams = self.cupy.cuda.Stream
        if hasattr(streams, "from_external"):
            return streams.from_external(_StreamHandle(handle))
        return self.cupy.cuda.ExternalStream(handle)

    def stream(self, value: Any) -> int:
        return stream_handle(self.cupy.cuda.get_current_stream(value.data.device_id))


class _Interface(Library):
    """Anything with `__cuda_array_interface__`. Results are PyCUDA's arrays, which cannot name a stream."""

    orders_work = False

    def view(self, value: Any) -> Array:
        from sdflow.runtime.gpu.driver import device_of

        interface = value.__cuda_array_interface__
        if interface.get("mask") is not None:
            raise Unsupported("A device array has a mask.", remedy="Pass its data and its mask as two arrays.")
        dtype, shape = np.dtype(interface["typestr"]), tuple(interface["shape"])
        strides = tuple(interface.get("strides") or row_major_strides(shape, dtype.itemsize))
        address, read_only = interface["data"]
        return DeviceArray(address or 0, dtype, shape, strides, device_of(address), not read_only, value)

    def stream(self, value: Any) -> int:
        return stream_handle(value.__cuda_array_interface__.get("stream") or DEFAULT_STREAM)


class _PyCuda(Library):
    """Its arrays belong to its current context, which need not be the primary one."""

    def view(self, value: Any) -> Array:
        from sdflow.runtime.gpu.driver import device_of

        address = self.address(value)
        return DeviceArray(address, value.dtype, value.shape, value.strides, device_of(address), True, value)

    def probe(self, value: Any) -> Probe:
        context = sys.modules["pycuda.driver"].Context.get_current()
        return self.address(value), (value.dtype, context and context.handle), value.shape, value.strides

    def maker(self, request: Request) -> Maker:
        from sdflow.runtime.gpu.gpuarrays import new_array

        gpu, dtype = request.gpu, request.dtype
        assert gpu is not None

        def make(shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
            block = new_array(gpu, shape, dtype, _order(shape, strides), request.stream)
            return self.part(block, self.view(block), 0, shape, strides) if _is_permuted(block, strides) else block

        return make

    def address(self, value: Any) -> int:
        return 0 if value.gpudata is None else int(value.gpudata)

    def gpu(self, array: DeviceArray) -> Gpu:
        from sdflow.runtime.gpu.driver import Gpu

        return Gpu.of_pycuda() or Gpu.primary(array.device)


class _DLPack(Library):
    orders_work = False

    def view(self, value: Any) -> Array:
        return dlpack.view(value)


class _Jax(_DLPack):
    has_views = False
    methods = "JAX"
    address = operator.methodcaller("unsafe_buffer_pointer")

    def probe(self, value: Any) -> Probe:
        array = self.view(value)
        return address_of(array), (array.dtype, getattr(array, "device", None)), array.shape, array.strides

    def view(self, value: Any) -> Array:
        if isinstance(value, sys.modules["jax"].core.Tracer):
            raise Unsupported(
                "An array is being traced by JAX, as under jax.jit, jax.grad or jax.vmap, and has no memory.",
                remedy="Call the program outside, or through jax.pure_callback.",
            )
        array = dlpack.view(value)
        if isinstance(array, DeviceArray):
            return dataclasses.replace(array, writable=False)
        array.flags.writeable = False
        return array

    def maker(self, request: Request) -> Maker:
        """A result is written into a new array before JAX can have read it."""
        jax = sys.modules["jax"]
        devices = jax.local_devices(backend="cuda" if request.gpu else "cpu")
        device = next(d for d in devices if not request.gpu or d.local_hardware_id == request.gpu.ordinal)
        wide_types = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64

        def make(shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
            with wide_types(True), jax.ensure_compile_time_eval():
                array = jax.numpy.zeros(shape, request.dtype, device=device)
                return (array if shape else array.copy()).block_until_ready()

        return make


NUMPY, PYCUDA, _INTERFACE, _DLPACK = Library(), _PyCuda(), _Interface(), _DLPack()
_BY_CLASS = {
    ("numpy", "ndarray"): NUMPY,
    ("torch", "Tensor"): _Torch(),
    ("cupy", "ndarray"): _CuPy(),
    ("pycuda.gpuarray", "GPUArray"): PYCUDA,
    ("jax", "Array"): _Jax(),
}


def library_of(value: object) -> Library | None:
    """None for what is no array."""
    if isinstance(value, int | float | complex | np.generic | type):
        return None
    for (module, name), library in _BY_CLASS.items():
        if isinstance(value, getattr(sys.modules.get(module), name, ())):
            return library
    if hasattr(value, "__cuda_array_interface__"):
        return _INTERFACE
    return _DLPACK if hasattr(value, "__dlpack__") else None


def library_of_array(array: object) -> Library:
    library = library_of(array)
    assert library is not None
    return library


def stream_handle(stream: Any) -> int:
    """The CUstream of a stream of any library, or of an integer."""
    if (protocol := getattr(stream, "__cuda_stream__", None)) is not None:
        handle = (protocol() if callable(protocol) else protocol)[1]  # its first form was a property
    else:
        names = ("cuda_stream", "ptr", "handle")
        handle = next((getattr(stream, name) for name in names if hasattr(stream, name)), stream)
    if isinstance(handle, ctypes.c_void_p):
        handle = handle.value or 0
    is_handle = isinstance(handle, int | np.integer) or type(handle).__name__ in ("CUstream", "cudaStream_t")
    if not is_handle or isinstance(handle, bool) or (number := int(handle)) < 0:
        raise ArgumentError(
            f"stream= takes a CUDA stream, not {reprlib.repr(stream)}.",
            remedy="Pass a stream of torch, CuPy or PyCUDA, or its handle.",
        )
    return DEFAULT_STREAM if number == _LEGACY_STREAM else number


@dataclasses.dataclass(frozen=True)
class _StreamHandle:
    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


@functools.lru_cache(maxsize=256)
def _torch_stream(handle: int, device: int) -> Any:
    cuda = sys.modules["torch"].cuda
    return cuda.ExternalStream(handle, device) if handle else cuda.default_stream(device)


def _is_permuted(block: Any, strides: tuple[int, ...]) -> bool:
    """Whether the strides go through the memory of a new array in a third order, which takes a view."""
    if len(strides) < 3 or block.strides == strides or not block.size:
        return False
    return span(block.shape, strides, block.dtype.itemsize) == (0, block.nbytes)


def _order(shape: tuple[int, ...], strides: tuple[int, ...]) -> str:
    """For libraries that have these two layouts only."""
    return "F" if len(shape) > 1 and strides[0] < strides[-1] else "C"
