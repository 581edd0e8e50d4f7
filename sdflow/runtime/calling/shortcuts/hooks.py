"""The parts of a repeated call that stay in Python. Most calls have none."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, TypeAlias

import numpy as np

from sdflow.runtime.calling.arrays import DeviceArray, address_of, host_view, row_major_strides
from sdflow.runtime.calling.call import Call, writable_view
from sdflow.runtime.calling.facts import check_facts, has_facts
from sdflow.runtime.calling.libraries import NUMPY, Maker, library_of_array
from sdflow.runtime.calling.staging import Staging
from sdflow.runtime.gpu.queue import Direction
from sdflow.runtime.gpu.transfers import assign
from sdflow.runtime.table import release_block

Hook: TypeAlias = Callable[[list[Any]], None]
"""It takes the objects in the slots of the module's tensors."""


def before(call: Call, names: Sequence[str], given: Sequence[int]) -> Hook | None:
    """Waits for other streams, and checks index tensors."""
    ordering, stream, symbols = call.ordering, call.stream, call.binding.symbols
    checked = [(at, tensor) for at in given if has_facts(tensor := call.signature.tensors[names[at]])]

    def hook(objects: list[Any]) -> None:
        if ordering:
            with ordering.stream.active():
                ordering.begin()
                check(objects)
        else:
            check(objects)

    def check(objects: list[Any]) -> None:
        for at, tensor in checked:
            check_facts(tensor, library_of_array(objects[at]).view(objects[at]), symbols, stream)

    return hook if checked or (ordering and ordering.before) else None


def after(call: Call, names: Sequence[str], given: Sequence[int]) -> Hook | None:
    """Moves numbers to their homes, lets other streams wait, and tells libraries of writes."""
    ordering = call.ordering if call.ordering and (call.moved or not call.ordering.is_plain) else None
    moved = [(names.index(name), call.makers[name]) for name in call.moved]
    homes = {at: call.homes.get(names[at], call.caller.passed(call.binding.arrays.get(names[at]))) for at in given}
    libraries = {at: library_of_array(home) for at, home in homes.items()}
    written = [
        (at, libraries[at]) for at in given if names[at] in call.signature.written and libraries[at] is not NUMPY
    ]
    on_device = [at for at in given if call.executable.wants_on_device(names[at])]

    def hook(objects: list[Any]) -> None:
        if ordering:
            with ordering.stream.active():
                for at, make in moved:
                    number, objects[at] = objects[at], make((), ())
                    assign(ordering.stream, writable_view(objects[at]), writable_view(number))
                ordering.end([objects[at] for at in on_device])
        for at, library in written:
            library.changed(objects[at])

    return hook if ordering or written else None


def address_in_any_library(array: Any) -> int:
    return library_of_array(array).address(array)


def uploader(call: Call, name: str) -> Maker:
    """Makes a copy of a global array on the device, since it may have changed."""
    array, stream = call.binding.arrays[name], call.stream
    assert stream is not None
    make, size = call.caller.maker(np.dtype(np.uint8), stream), array.size * array.dtype.itemsize

    def copy(shape: object, strides: object) -> Any:
        made = make((size,), (1,))
        if size:
            with stream.active():
                stream.copy(address_in_any_library(made), address_of(array), size, Direction.TO_DEVICE)
        return made

    return copy


def resized_maker(call: Call, name: str) -> Callable[[int, tuple[int, ...]], Any]:
    """Makes a result of the caller's library from the block that the entry left, and frees the block."""
    make, dtype, stream = call.makers[name], call.signature.tensors[name].dtype, call.stream
    on_device, unit = call.executable.wants_on_device(name), library_of_array(call.homes[name]).stride_bytes(dtype)

    def result(address: int, shape: tuple[int, ...]) -> Any:
        with ExitStack() as stack:
            if stream:
                stack.enter_context(stream.active())
            if address:
                stack.callback(stream.release if stream and on_device else release_block, address)
            home = make(shape, row_major_strides(shape, dtype.itemsize // unit))
            view = DeviceArray if on_device else host_view
            block = view(address, dtype, shape, row_major_strides(shape, dtype.itemsize))
            Staging(stream, stack).assign(writable_view(home), block)
        return home

    return result
