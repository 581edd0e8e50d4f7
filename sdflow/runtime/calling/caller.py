"""The caller's side of a call: whose arrays it passes, on which device, and on which streams."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from sdflow.errors import Unsupported
from sdflow.ir.dtypes import DType
from sdflow.runtime.calling.arrays import Array, DeviceArray, is_regular, is_writable, overlap
from sdflow.runtime.calling.libraries import DEFAULT_STREAM, NUMPY, Library, Request, library_of, stream_handle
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
    """How a call on `stream` takes its turn among the work on its arrays."""

    stream: CudaStream
    before: tuple[CudaStream, ...] = ()
    after: tuple[CudaStream, ...] = ()
    waits: bool = False

    def context(self) -> contextlib.AbstractContextManager[object]:
        return self._in_turn() if self.before or self.waits else self.stream.active()

    def readiness(self) -> Callable[[], bool]:
        """A quick test of whether work may go on the stream without `context`."""
        return (lambda: False) if self.before or self.waits else self.stream.activity_test()

    @contextlib.contextmanager
    def _in_turn(self) -> Iterator[None]:
        with self.stream.active():
            if self.stream.is_capturing():  # a graph cannot depend on work outside it
                yield
                return
            for other in self.before:
                self.stream.wait_for(other)
            yield
            for other in self.after:
                other.wait_for(self.stream)
            if self.waits:
                self.stream.synchronize()


class Caller:
    def __init__(self, stream: object = None) -> None:
        self.stream = None if stream is None else stream_handle(stream)
        self.origins: dict[int, Origin] = {}
        self.on_device: list[Origin] = []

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
        gpu: Gpu = library.gpu(view)
        return gpu

    def ordering(self) -> Ordering:
        """With `stream=`, what comes after the call is the caller's to order."""
        gpu = self.gpu()
        handles = dict.fromkeys(origin.library.stream(origin.value) for origin in self.on_device)
        chosen = next(iter(handles), DEFAULT_STREAM) if self.stream is None else self.stream
        others = tuple(gpu.stream(handle) for handle in handles if handle != chosen)
        if self.stream is not None:
            return Ordering(gpu.stream(chosen), before=others)
        waits = not all(origin.library.orders_work for origin in self.on_device)
        return Ordering(gpu.stream(chosen), others, others, waits)

    def maker(
        self, dtype: DType, shape: tuple[int, ...], strides: tuple[int, ...], stream: CudaStream | None
    ) -> Callable[[], Any]:
        """Makes results: of the arguments' own type, and where they are."""
        if stream and self.on_device:
            return self.library.maker(Request(dtype, shape, strides, stream.gpu, stream.handle))
        return self.library.maker(Request(dtype, shape, strides))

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
