"""The Python side of `server.cpp`, which serves generated code on a stream."""

from __future__ import annotations

import ctypes
import threading
from typing import NoReturn

from sdflow.runtime.gpu.commands import commands_at
from sdflow.runtime.gpu.plans import Plan
from sdflow.runtime.gpu.queue import Code, Direction, Stream, library
from sdflow.runtime.gpu.routines.launcher import run_on_device
from sdflow.runtime.table import Entry, Server, address_of_function, operands_at

_MOST_PLANS = 1024


class _Device(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("stream", "kernels", "rounds_sizes")),
        ("plans", ctypes.c_void_p * 1024),
    )


class DeviceServer(Server):
    """Runs an entry on one stream, from any threads. `server.cpp` calls its methods by name."""

    def __init__(self, entry: Entry, code: Code, stream: Stream) -> None:
        super().__init__(entry)
        self.stream = stream
        fields = [
            word for at, kernel in enumerate(code.kernels) for word in (stream.function(code, at), kernel.threads)
        ]
        self._kernels = (ctypes.c_int64 * len(fields))(*fields)
        flags = [external.node.ROUNDS_SIZES for external in self.module.externals]
        self._rounds_sizes = (ctypes.c_bool * len(flags))(*flags)
        self._device = _Device(*map(ctypes.addressof, (stream.native, self._kernels, self._rounds_sizes)))
        self.program.run_on_device = address_of_function(library().sdflow_run_on_device)
        self.program.device = ctypes.addressof(self._device)
        self._plans: dict[bytes, Plan] = {}
        self._placed: list[Plan] = []
        self._in_use = threading.local()

    def allocate(self, size: int) -> int:
        return self.stream.allocate(size)

    def release(self, address: int) -> None:
        self.stream.release(address)

    def copy(self, to: int, source: int, size: int, direction: int) -> None:
        self.stream.copy(to, source, size, Direction(direction))

    def carry_out(self, command: int) -> None:
        self.stream.carry_out(*commands_at(command, 1))

    def graph(self, commands: int, count: int) -> int:
        return self.stream.graph(commands_at(commands, count))

    def halt(self, fault: int) -> None:
        self.stream.halt(fault)

    def refused(self, status: int, function: int) -> NoReturn:
        raise self.stream.error(status, function)

    def plan(self, number: int, views: int, layouts: int, size: int, place: int) -> int:
        """The first plan for a place stays there for good, since any thread may be following it."""
        key = ctypes.string_at(layouts, size)
        if (plan := self._plans.get(key)) is None:
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            external = self.module.externals[number]
            plan = self._plans[key] = Plan(self.stream, external, operands_at(external, views), key)
        if not self._device.plans[place]:
            self._placed.append(plan)
            self._device.plans[place] = plan.address
        self._in_use.plan = plan  # another thread may clear the table meanwhile
        return plan.address

    def call(self, number: int, views: int, fault: int = 0) -> None:
        external = self.module.externals[number]
        run_on_device(self.stream, external, operands_at(external, views), fault)
