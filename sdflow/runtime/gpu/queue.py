"""A queue of device work. A GPU's stream, the emulator and the plan of a routine are its kinds."""

from __future__ import annotations

import contextlib
import ctypes
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from sdflow.codegen.abi import Kernel
from sdflow.runtime.build import toolchain
from sdflow.runtime.build.support import Background, source_and_flags
from sdflow.runtime.gpu.commands import Command, Commands, Kind, Word

library = Background(lambda: toolchain.load(*source_and_flags(Path(__file__).with_name("server.cpp"))))
"""`server.cpp`."""


class Direction(IntEnum):
    TO_DEVICE = 0
    TO_HOST = 1
    ON_DEVICE = 2


@dataclass(frozen=True, eq=False)
class Code:
    """CUDA source and its kernels. Each kind of queue builds it in its own way."""

    source: str
    kernels: Sequence[Kernel]


class Launch(NamedTuple):
    code: Code
    kernel: int
    blocks: int
    shared_bytes: int


class CallList(NamedTuple):
    """Where the calls of a library are written down, and the handle of the stream that they are for."""

    commands: Commands
    handle: int


class VendorCall(ABC):
    """The fixed part of a call of one of NVIDIA's libraries. It is hashable, and `str` names it in a profile."""

    @abstractmethod
    def enqueue(self, context: int, stream: CallList, *addresses: int) -> None:
        """Given the handle of the current context. The addresses may be `Pointer`s."""

    @abstractmethod
    def emulate(self, *addresses: int) -> None:
        """Does the same to the host's memory."""


class Queue(ABC):
    """Its work runs in the order given."""

    @abstractmethod
    def allocate(self, size: int) -> int: ...

    @abstractmethod
    def release(self, address: int) -> None: ...

    @abstractmethod
    def fill(self, address: int, size: int) -> None:
        """With zeros."""

    @abstractmethod
    def copy(self, to: int, source: int, size: int, direction: Direction) -> None:
        """On return, the host's side of the copy is done with."""

    @abstractmethod
    def launch(self, launch: Launch, *arguments: Word) -> None: ...

    @abstractmethod
    def invoke(self, call: VendorCall, *addresses: int) -> None: ...

    @property
    def context(self) -> int:
        """The handle of the CUDA context, or 0 on the emulator."""
        return 0

    def synchronize(self) -> None:  # noqa: B027
        """Waits for the work so far."""

    def zeroed(self, size: int) -> int:
        """Allocates memory that holds zeros."""
        self.fill(address := self.allocate(size), size)
        return address

    def download(self, address: int, size: int) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        self.copy(ctypes.addressof(buffer), address, size, Direction.TO_HOST)
        return buffer.raw

    @contextlib.contextmanager
    def temporary(self, size: int) -> Iterator[int]:
        address = self.allocate(max(size, 1))
        try:
            yield address
        finally:
            self.release(address)

    def is_shareable(self, address: int) -> bool:
        """Whether another process can map the memory, as MPI does."""
        return True

    def shareable(self, size: int) -> contextlib.AbstractContextManager[int]:
        """As `temporary`, for memory that another process can map."""
        return self.temporary(size)


class NativeStream(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_int64) for name in ("driver", "context", "handle", "most_kept_bytes", "workspaces", "idle")
    )


class Stream(Queue):
    """A queue that really runs its work.

    One without a driver is given each command of generated code in turn, with kernels and calls named by numbers.
    """

    def __init__(self) -> None:
        self.native = NativeStream()
        self._named: dict[int, tuple[Code, int] | VendorCall] = {}
        self._numbers: dict[tuple[Code, int] | VendorCall, int] = {}

    @property
    def context(self) -> int:
        return int(self.native.context)

    def function(self, code: Code, kernel: int) -> int:
        """What a command calls a kernel."""
        return self._number((code, kernel))

    def write_launch(self, commands: Commands, launch: Launch, arguments: Sequence[Word]) -> None:
        code, kernel, blocks, shared_bytes = launch
        grid = blocks, code.kernels[kernel].threads, shared_bytes
        commands.add(Kind.LAUNCH, *arguments, function=self.function(code, kernel), grid=grid)

    def write_call(self, commands: Commands, call: VendorCall, addresses: Sequence[int]) -> None:
        commands.add(Kind.CALL, *addresses, function=self._number(call))

    def carry_out(self, command: Command) -> None:
        match command.kind, self._named.get(command.function):
            case Kind.LAUNCH, (Code() as code, int(kernel)):
                self.launch(Launch(code, kernel, command.blocks, command.shared_bytes), command.arguments)
            case Kind.CALL, VendorCall() as call:
                self.invoke(call, *command.words)
            case Kind.COPY, _:
                to, source, size = command.words
                self.copy(to, source, size, Direction.ON_DEVICE)
            case Kind.FILL, _:
                self.fill(*command.words)

    def graph(self, commands: Iterator[Command]) -> int:
        """The handle of a CUDA graph that does what the commands do, or 0."""
        return 0

    def halt(self, fault: int) -> None:
        """Tells the kernels that are running with this record of a fault to stop."""

    def error(self, status: int, function: int) -> Exception:
        """What to raise for a status of the driver, or of a library's function."""
        raise NotImplementedError

    def timed(self, enqueue: Callable[[], object]) -> Callable[[], float]:
        """Queues some work, and returns a function that tells its seconds."""
        start = time.perf_counter()
        enqueue()
        seconds = time.perf_counter() - start
        return lambda: seconds

    def active(self) -> contextlib.AbstractContextManager[object]:
        """What every use of the stream from Python must be inside."""
        return contextlib.nullcontext()

    def _number(self, named: tuple[Code, int] | VendorCall) -> int:
        number = self._numbers.setdefault(named, id(named))
        self._named.setdefault(number, named)
        return number
