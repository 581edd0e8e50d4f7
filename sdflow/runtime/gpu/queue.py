"""A queue of device work. The CUDA driver, the emulator and the recorder are its three kinds."""

from __future__ import annotations

import contextlib
import ctypes
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sdflow.codegen.abi import Kernel
from sdflow.runtime.table import Direction

DEVICE_ALIGNMENT = 256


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


class VendorCall(ABC):
    """The fixed part of a call of one of NVIDIA's libraries. It is hashable, and `str` names it in a profile."""

    is_capturable = True
    """Whether it can be part of a CUDA graph."""

    @abstractmethod
    def enqueue(self, context: int, stream: int, *addresses: int) -> None:
        """Given the handles of the current context and of a stream."""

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
    def zeroed(self, size: int) -> int:
        """Allocates memory that holds zeros."""

    @abstractmethod
    def copy(self, to: int, source: int, size: int, direction: Direction) -> None:
        """On return, the host's side of the copy is done with."""

    @abstractmethod
    def launch(self, launch: Launch, arguments: bytes) -> None: ...

    @abstractmethod
    def invoke(self, call: VendorCall, *addresses: int) -> None: ...

    def is_capturing(self) -> bool:
        """Whether work goes into a CUDA graph instead of being run."""
        return False

    def synchronize(self) -> None:  # noqa: B027
        """Waits for the work so far."""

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


class Stream(Queue):
    """A queue that really runs its work, and keeps scratch memory for replays. Whoever uses that holds `lock`."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.arena = self.arena_bytes = self.zeros = self.zeros_bytes = 0

    @abstractmethod
    def launcher(self, launch: Launch, arguments: ctypes.Array[ctypes.c_char]) -> Callable[[], object]:
        """A function that launches with what `arguments` holds at that time."""

    @abstractmethod
    def upload(self, to: int, data: bytes) -> None: ...

    def relocating(
        self, launch: Launch, arguments: bytes, pointers: Sequence[tuple[int, int, int]]
    ) -> Callable[[Sequence[int]], object]:
        """A function that launches, given the addresses of regions. A pointer is (word, region, offset)."""
        buffer = ctypes.create_string_buffer(arguments, len(arguments))
        words = (ctypes.c_uint64 * (len(buffer) // 8)).from_buffer(buffer)
        launcher = self.launcher(launch, buffer)

        def run(regions: Sequence[int]) -> None:
            with self.lock:
                for word, region, offset in pointers:
                    words[word] = regions[region] + offset
                launcher()

        return run

    def prepared(self, launch: Launch, arguments: bytes) -> Callable[[], object]:
        return self.launcher(launch, ctypes.create_string_buffer(arguments, len(arguments)))

    def launch(self, launch: Launch, arguments: bytes) -> None:
        self.prepared(launch, arguments)()

    def timed(self, enqueue: Callable[[], object]) -> Callable[[], float]:
        """Queues some work, and returns a function that tells its seconds."""
        start = time.perf_counter()
        enqueue()
        seconds = time.perf_counter() - start
        return lambda: seconds

    def graph(self, enqueue: Callable[[Stream], None]) -> Callable[[], object]:
        """A function that repeats the work of `enqueue`, if possible at the cost of one launch."""
        return lambda: enqueue(self)

    def active(self) -> contextlib.AbstractContextManager[object]:
        """What every use of the stream must be inside."""
        return contextlib.nullcontext()

    def reserve(self, arena_bytes: int, zeros_bytes: int) -> None:
        """Replaces the scratch memory with some that is at least this large."""
        arena_bytes, zeros_bytes = max(arena_bytes, self.arena_bytes), max(zeros_bytes, self.zeros_bytes)
        self.drop_scratch()
        arena = self.allocate(max(arena_bytes, 1))  # it may make room by taking every stream's scratch
        try:
            self.zeros = self.zeroed(max(zeros_bytes, 1))
        except BaseException:
            self.release(arena)
            raise
        self.arena, self.arena_bytes, self.zeros_bytes = arena, arena_bytes, zeros_bytes

    def drop_scratch(self) -> None:
        for address in self.take_scratch():
            self.release(address)

    def take_scratch(self) -> list[int]:
        kept = self.arena, self.zeros
        self.arena = self.arena_bytes = self.zeros = self.zeros_bytes = 0
        return [address for address in kept if address]
