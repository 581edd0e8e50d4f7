"""One call of an executable, in full: any library, any place, any layout. `shortcuts` repeats the simple ones."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from sdflow.ir import Result, Results, Tensor
from sdflow.ir.graph import flatten_results
from sdflow.runtime.calling.arrays import (
    Array,
    DeviceArray,
    address_of,
    has_strides,
    host_view,
    is_row_major,
    is_writable,
    overlap,
    overlaps_itself,
    row_major_strides,
)
from sdflow.runtime.calling.caller import Caller
from sdflow.runtime.calling.facts import check_facts, has_facts
from sdflow.runtime.calling.libraries import ALIGNMENT, Maker, library_of_array
from sdflow.runtime.calling.signature import ArgumentError, Binding, layout_of
from sdflow.runtime.calling.staging import Staging
from sdflow.runtime.executables import Executable
from sdflow.runtime.table import exception_of


class Call:
    """`binding` holds arrays that `caller` has viewed. A result's home is the object that is returned for it.

    uploaded   the global arrays that a call on device arrays only reads there
    moved      the numbers that `run` computed on the other side of the bus from their homes
    is_direct  whether it used all other arrays in place
    """

    def __init__(self, executable: Executable, caller: Caller, binding: Binding, out: Any = None) -> None:
        self.executable, self.signature = executable, executable.signature
        self.caller, self.binding = caller, binding
        self.results = list(flatten_results(self.signature.results))
        self.outs = self._outs(out)
        self.ordering = caller.ordering() if executable.needs_gpu or caller.on_device else None
        self.stream = self.ordering.stream if self.ordering else None
        if caller.stream is not None and not self.ordering:
            raise ArgumentError("stream= was given, but nothing runs on a GPU.", remedy="Pass device arrays.")
        self.makers: dict[str, Maker] = {}
        self.homes: dict[str, Any] = {}
        self.uploaded = [name for name in caller.captured(binding.arrays) if self._is_uploaded(name)]
        self.moved: list[str] = []
        self.is_direct = False
        self._downloaded: dict[str, Array] = {}

    def run(self) -> Any:
        written = [array for name, array in self.binding.arrays.items() if name in self.signature.written]
        for array in written:
            self.caller.refuse_hidden_overlap(array)
        with ExitStack() as stack:
            if self.ordering:
                stack.enter_context(self.ordering.context([origin.value for origin in self.caller.on_device]))
            staging = Staging(self.stream, stack)
            self._execute(staging)
        for array in (*written, *(out for out in self.outs if out is not None)):
            self.caller.write_back(array)
        returned = map(self._returned, self.results, self.outs)
        return nested(self.signature.results, returned)

    def placed_arguments(self, staging: Staging) -> dict[str, Array]:
        """The arguments where the code needs them, once it is sure that it will stay within them."""
        for condition, failure in self.signature.guards:
            if not condition.holds(self.binding.symbols):
                raise exception_of(failure)
        placed = {}
        for name, array in self.binding.arrays.items():
            check_facts(self.signature.tensors[name], array, self.binding.symbols, self.stream)
            on_device, written = self.executable.wants_on_device(name), name in self.signature.written
            own = Staging(self.stream, staging.stack) if name in self.uploaded else staging
            placed[name] = own.argument(array, on_device, written, self.signature.alignment(name))
        return placed

    def _is_uploaded(self, name: str) -> bool:
        array, tensor = self.binding.arrays[name], self.signature.tensors[name]
        is_read_there = self.executable.wants_on_device(name) and name not in self.signature.written
        is_plain = isinstance(array, np.ndarray) and is_row_major(array) and not has_facts(tensor)
        is_returned = any(result.tensor == name for result in self.results)
        return bool(self.caller.on_device) and is_read_there and is_plain and not is_returned

    def _execute(self, staging: Staging) -> None:
        symbols, placed, views = self.binding.symbols, self.placed_arguments(staging), dict(self.binding.arrays)
        delivery = Staging(self.stream, staging.stack)  # for the copies that a shortcut makes too
        for tensor in self.signature.outputs:
            if not tensor.resizable:
                shape, strides = layout_of(tensor, symbols)
                home = views[tensor.name] = self._home(tensor, shape, strides)
                on_device = self.executable.wants_on_device(tensor.name)
                if isinstance(home, DeviceArray) == on_device and self._can_write_in_place(tensor, home, strides):
                    placed[tensor.name] = home
                elif self.caller.on_device and not shape and tensor.name in self.makers:
                    self.moved.append(tensor.name)
                    placed[tensor.name] = delivery.result(home, strides, on_device)
                else:
                    placed[tensor.name] = staging.result(home, strides, on_device)
        resized = self.executable.run(placed, symbols, self.stream, staging.stack)
        staging.finish()
        delivery.finish()
        for name, array in resized.items():
            strides = row_major_strides(array.shape, array.dtype.itemsize)
            views[name] = self._home(self.signature.tensors[name], array.shape, strides)
            delivery.assign(views[name], array)
        for result, out in zip(self.results, self.outs, strict=True):
            self._deliver(result, out, views[result.tensor], staging)
        self.is_direct = not staging.is_used

    def _outs(self, out: Any) -> list[Array | None]:
        if out is None:
            return [None] * len(self.results)
        given = out if isinstance(out, tuple | list) else (out,)
        if len(given) != len(self.results):
            raise ArgumentError(f"{self.signature.name} has {len(self.results)} results, but out= has {len(given)}.")
        on_device = bool(self.caller.on_device)
        has_arrays = any(origin.view.ndim and not origin.captured for origin in self.caller.origins.values())
        outs = [self.caller.view(value) for value in given]
        for position, array in enumerate(outs):
            if array is None:
                continue
            if not isinstance(array, np.ndarray | DeviceArray) or not is_writable(array) or overlaps_itself(array):
                raise ArgumentError("out= takes writable arrays.")
            if has_arrays and isinstance(array, DeviceArray) != on_device:
                raise ArgumentError("out= and the arguments are on different devices.", remedy="Move them to one.")
            if any(other is not None and overlap(array, other) for other in outs[:position]):
                raise ArgumentError("The arrays of out= overlap.")
        return outs

    def _home(self, tensor: Tensor, shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
        """Where a result is to end up: its first `out` that no argument overlaps, or else a new array."""
        uses = [
            (result, out) for result, out in zip(self.results, self.outs, strict=True) if result.tensor == tensor.name
        ]
        for _, out in uses:
            if out is not None:
                self._check_out(out, tensor, shape)
                if not any(overlap(out, array) for array in self.binding.arrays.values()):
                    self.homes[tensor.name] = self.caller.origins[id(out)].value
                    return out
        caller = Caller() if all(result.kind == "python" for result, _ in uses) else self.caller
        self.makers[tensor.name] = caller.maker(tensor.dtype, self.stream)
        home = self.homes[tensor.name] = caller.empty(tensor.dtype, shape, strides, self.stream)
        return writable_view(home)

    def _check_out(self, out: Array, tensor: Tensor, shape: tuple[int, ...]) -> None:
        if out.dtype != tensor.dtype or out.shape != shape:
            raise ArgumentError(
                f"{self.signature.name} returns {tensor.dtype} of shape {shape}, "
                f"but out= is {out.dtype} of shape {out.shape}."
            )

    def _can_write_in_place(self, tensor: Tensor, home: Array, strides: tuple[int, ...]) -> bool:
        alignment = max(ALIGNMENT, self.signature.alignment(tensor.name))
        return has_strides(home, strides) and address_of(home) % alignment == 0

    def _deliver(self, result: Result, out: Array | None, view: Array, staging: Staging) -> None:
        """What is left to do for one returned value once its tensor is complete."""
        tensor = self.signature.tensors[result.tensor]
        if out is not None and out is not view:
            self._check_out(out, tensor, view.shape)
            staging.assign(out, view)
        elif result.kind == "python" and isinstance(view, DeviceArray):
            self._downloaded[result.tensor] = number = np.empty((), tensor.dtype)
            staging.assign(number, view)

    def _returned(self, result: Result, out: Array | None) -> Any:
        if out is not None:
            return self.caller.origins[id(out)].value
        name = result.tensor
        if name in self.binding.arrays and name not in self.homes:
            self.homes[name] = self.caller.passed(self.binding.arrays[name])
        on_host = self._downloaded.get(name) if result.kind == "python" else None
        return converted(result, self.homes[name] if on_host is None else on_host)


def writable_view(home: Any) -> Array:
    """Of a new array, which its library may take to be read-only already."""
    view = library_of_array(home).view(home)
    if isinstance(view, DeviceArray) or view.flags.writeable:
        return view
    return host_view(address_of(view), view.dtype, view.shape, view.strides, view)


def converted(result: Result, home: Any) -> Any:
    """A result as it is returned. Other libraries have no scalars but their 0-d arrays."""
    if result.kind == "python":
        return home.item()
    return home[()] if result.kind == "scalar" and isinstance(home, np.ndarray) else home


def nested(results: Results, values: Iterator[Any]) -> Any:
    if isinstance(results, Result):
        return next(values)
    return None if results is None else tuple([nested(member, values) for member in results])


def split_options(
    kwargs: Mapping[str, Any], own: Mapping[str, object] | tuple[str, ...]
) -> tuple[dict[str, Any], Any, Any]:
    """The other keywords, `out` and `stream`. Those two are options unless the program has parameters so named."""
    rest = dict(kwargs)
    out, stream = (None if name in own else rest.pop(name, None) for name in ("out", "stream"))
    return rest, out, stream
