"""The caller's side of a call: whose arrays it passes, on which device, and on which streams."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from sdflow.errors import Unsupported
from sdflow.ir.dtypes import DType
from sdflow.runtime.calling.arrays import Array, DeviceArray, address_of, is_regular, is_writable, overlap
from sdflow.runtime.calling.libraries import (
    DEFAULT_STREAM,
    NUMPY,
    Library,
    Maker,
    Request,
    library_of,
    library_of_array,
    stream_handle,
)
from sdflow.runtime.calling.signature import ArgumentError

if TYPE_CHECKING:
    from sdflow.runtime.gpu.driver import Gpu
    from sdflow.runtime.gpu.streams import CudaStream


class Origin(NamedTuple):
    """An array as it was passed. `array` is a copy of `view` where generated code cannot read that in place."""

    value: Any
    library: Library
    view: Array
    array: Array
    captured: bool


@dataclass(frozen=True)
class Ordering:
    """How a call on `stream` takes its turn among the work on its arrays.

    before  the other streams of its arrays. Unless the caller chose the stream, they wait for the call in turn
    waits   whether the host waits for the call
    """

    stream: CudaStream
    before: tuple[CudaStream, ...] = ()
    is_chosen: bool = False
    waits: bool = False

    @property
    def is_plain(self) -> bool:
        return not (self.before or self.waits)

    @contextlib.contextmanager
    def context(self, arrays: Sequence[Any] = ()) -> Iterator[None]:
        with self.stream.active():
            self.begin()
            yield
            self.end(arrays)

    def begin(self) -> None:
        for other in self._others():
            self.stream.wait_for(other)

    def end(self, arrays: Sequence[Any]) -> None:
        """`arrays` are those that the call used. Their libraries would reuse their memory as soon as they are gone."""
        if self.is_chosen and self.before:
            if held := [x for x in arrays if not library_of_array(x).lend(x, self.stream.handle)]:
                self.stream.hold(held)
            return
        for other in self._others():
            other.wait_for(self.stream)
        if self.waits and not self.stream.is_capturing():
            self.stream.synchronize()

    def _others(self) -> Sequence[CudaStream]:
        """A CUDA graph that is being captured cannot depend on work outside it."""
        if self.before and self.stream.is_capturing():
            return [other for other in self.before if other.is_capturing()]
        return self.before


class Caller:
    def __init__(self, stream: object = None) -> None:
        self.stream = None if stream is None else stream_handle(stream)
        self.origins: dict[int, Origin] = {}
        self.on_device: list[Origin] = []

    def methods_of(self, array: object) -> str | None:
        origin = self.origins.get(id(array))
        return origin.library.methods if origin else None

    def view(self, value: Any, captured: bool = False) -> Any:
        """An array of any library as an `Array`, and anything else as it is. A captured one may be anywhere."""
        library = library_of(value)
        if library is None:
            return value
        view = array = library.view(value)
        if not is_regular(view):
            if isinstance(view, DeviceArray):
                raise Unsupported("A device array is misaligned for its dtype.", remedy="Pass a copy.")
            array = view.astype(view.dtype.newbyteorder("="))
            array.flags.writeable = is_writable(view)
        self.origins[id(array)] = origin = Origin(value, library, view, array, captured)
        if isinstance(view, DeviceArray):
            self._note_device(origin, view)
        return array

    def _note_device(self, origin: Origin, view: DeviceArray) -> None:
        for other in self.on_device:
            assert isinstance(other.view, DeviceArray)
            if other.view.device != view.device:
                raise ArgumentError(
                    f"The arguments are on different devices: GPU {other.view.device} and GPU {view.device}.",
                    remedy="Move them to one.",
                )
        self.on_device.append(origin)

    def captured(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """Those of the arrays that a function found by itself, and was not given."""
        return {name: x for name, x in arrays.items() if id(x) in self.origins and self.origins[id(x)].captured}

    def refuse_mixing(self) -> None:
        on_host = [origin for origin in self.origins.values() if not isinstance(origin.view, DeviceArray)]
        if self.on_device and (
            strays := [origin.view for origin in on_host if origin.view.ndim and not origin.captured]
        ):
            raise ArgumentError(
                f"The arguments are on different devices: one of shape {strays[0].shape} is on the host, "
                f"and one of shape {self.on_device[0].view.shape} on the GPU.",
                remedy="Move them to one.",
            )

    @property
    def library(self) -> Library:
        """That of results: the first device array's, or else the first that is not NumPy."""
        origins = (*self.on_device, *self.origins.values())
        return next((origin.library for origin in origins if origin.library is not NUMPY), NUMPY)

    def gpu(self) -> Gpu:
        from sdflow.runtime.gpu.driver import Gpu

        if not self.on_device:
            return Gpu.current()
        _, library, view, *_ = self.on_device[0]
        assert isinstance(view, DeviceArray)
        return library.gpu(view)

    def ordering(self) -> Ordering:
        """With `stream=`, what comes after the call is the caller's to order."""
        from sdflow.runtime.gpu.streams import stream_on

        gpu = self.gpu()
        handles = dict.fromkeys(origin.library.stream(origin.value) for origin in self.on_device)
        chosen = next(iter(handles), DEFAULT_STREAM) if self.stream is None else self.stream
        others = tuple(stream_on(gpu, handle) for handle in handles if handle != chosen)
        waits = self.stream is None and not all(origin.library.orders_work for origin in self.on_device)
        return Ordering(stream_on(gpu, chosen), others, self.stream is not None, waits)

    def maker(self, dtype: DType, stream: CudaStream | None) -> Maker:
        """Makes results: of the arguments' own type, and where they are."""
        request = Request(dtype, stream.gpu, stream.handle) if stream and self.on_device else Request(dtype)
        return self.library.maker(request)

    def empty(self, dtype: DType, shape: tuple[int, ...], strides: tuple[int, ...], stream: CudaStream | None) -> Any:
        """A result, with these strides in bytes if its library allows them."""
        unit = self.library.stride_bytes(dtype)
        return self.maker(dtype, stream)(shape, tuple(stride // unit for stride in strides))

    def passed(self, array: Any) -> Any:
        """The object that a viewed array stands for."""
        origin = self.origins.get(id(array))
        return origin.value if origin else array

    def name_buffer(self, buffer: Array) -> None:
        """Gives the memory that overlapping arguments share an array of their library, so that it can be returned."""
        origin = next(origin for origin in self.origins.values() if overlap(origin.array, buffer))
        offset = address_of(buffer) - address_of(origin.view)
        value = origin.library.part(origin.value, origin.view, offset, buffer.shape, buffer.strides)
        self.origins[id(buffer)] = Origin(value, origin.library, buffer, buffer, captured=False)

    def write_back(self, array: Array) -> None:
        """Makes a write to an argument known to its owner."""
        origin = self.origins.get(id(array))
        if origin is None:
            return
        if not isinstance(origin.view, DeviceArray) and origin.view is not array:
            origin.view[...] = array
        origin.library.changed(origin.value)

    def refuse_hidden_overlap(self, written: Array) -> None:
        """Copies no longer overlap as the arrays that they stand for do."""
        origin = self.origins.get(id(written))
        if origin is None:
            return
        for other in self.origins.values():
            copied = origin.view is not origin.array or other.view is not other.array
            if copied and other is not origin and overlap(origin.view, other.view):
                raise ArgumentError(
                    "A written argument overlaps another, and one of them is misaligned or byte-swapped.",
                    remedy="Pass a copy of one of them.",
                )
