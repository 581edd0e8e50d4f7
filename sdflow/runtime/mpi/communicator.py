"""Ranks on mpi4py."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import math
import os
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sdflow.errors import MissingDependency, SdflowError
from sdflow.ir import Combiner
from sdflow.runtime.calling.arrays import Array, HostArray, address_of
from sdflow.runtime.mpi import launcher
from sdflow.runtime.mpi.combining import combine_into
from sdflow.runtime.mpi.ranks import Parcels, Ranks, word_for

try:
    from mpi4py import MPI
except (ImportError, RuntimeError) as error:
    _advice = "pip install '.[mpi]' in sdflow's folder, and mpich where the machine has no MPI of its own"
    raise MissingDependency(f"MPI is not available ({str(error).splitlines()[0]}): {_advice}.") from None

LARGEST_MESSAGE = 1 << 30
"""In bytes. Before MPI 4, counts and displacements are C ints."""

_SUMMED_BY_MPI = ("i", "l", "q", "f", "d", "F", "D")
_SECONDS_BETWEEN_LOOKS = 0.005

_process = os.getpid()
_joined: list[Communicator] = []


class Communicator(Ranks):
    """It talks on duplicates, so that none of its messages meets one of the user's."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        super().__init__()
        self.rank, self.size = comm.rank, comm.size
        self._data, self._words = comm.Dup(), comm.Dup()
        self._extremes = np.zeros(2, np.int64)
        self.takes_device_memory = _takes_device_memory()

    @staticmethod
    def of(comm: object) -> Communicator:
        _check_usable()
        comm = MPI.COMM_WORLD if comm is None else comm
        if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
            raise SdflowError(f"comm= takes an intracommunicator of mpi4py that holds this rank, not {comm!r}.")
        key = _start()
        found = comm.Get_attr(key)
        if not isinstance(found, Communicator):
            found = Communicator(comm)
            comm.Set_attr(key, found)
            _joined.append(found)
        return found

    def exchange(self, sends: Parcels, receives: Parcels) -> None:
        requests = [self._data.Irecv(piece, rank) for rank, array in receives for piece in _pieces(array)]
        requests += [self._data.Isend(piece, rank) for rank, array in sends for piece in _pieces(array)]
        MPI.Request.Waitall(requests)
        self.bytes_sent += sum(array.size * array.dtype.itemsize for _, array in sends)

    def broadcast(self, array: HostArray) -> None:
        for piece in _pieces(array):
            self._data.Bcast(piece)
        self.bytes_sent += array.nbytes * (self.rank == 0)

    def all_gather(self, array: HostArray, bounds: Sequence[int]) -> None:
        row_bytes = math.prod(array.shape[1:]) * array.itemsize
        for number, (memory, _) in enumerate(_pieces(array)):
            ends = np.clip(np.array(bounds) * row_bytes - number * LARGEST_MESSAGE, 0, len(memory))
            self._data.Allgatherv(MPI.IN_PLACE, (memory, np.diff(ends).tolist(), ends[:-1].tolist(), MPI.BYTE))
        self.bytes_sent += (bounds[self.rank + 1] - bounds[self.rank]) * row_bytes

    def all_reduce(self, states: HostArray, combiner: Combiner) -> None:
        self._reduce(self._data.Allreduce, states, combiner)

    def exclusive_scan(self, states: HostArray, combiner: Combiner) -> None:
        self._reduce(self._data.Exscan, states, combiner)

    def _reduce(self, collective: Any, states: HostArray, combiner: Combiner) -> None:
        flat, most = states.reshape(-1), max(LARGEST_MESSAGE // states.itemsize, 1)
        with _operation(combiner) as (datatype, operation):
            for start in range(0, flat.size, most):
                part = flat[start : start + most]
                collective(MPI.IN_PLACE, (part.view(np.uint8), part.size, datatype), operation)
        self.bytes_sent += states.nbytes

    def collect(self, value: Any) -> list[Any]:
        return self._data.allgather(value)

    def all_say(self, word: int, seconds: float | None) -> bool | None:
        _check_usable()
        request, extremes = self.start_saying(word)
        if seconds is None:
            request.Wait()
        else:
            deadline = time.monotonic() + seconds
            while not request.Test():
                if time.monotonic() > deadline:
                    return None
                time.sleep(_SECONDS_BETWEEN_LOOKS)
        return bool(extremes[0] == -extremes[1])

    def start_saying(self, word: int) -> tuple[MPI.Request, HostArray]:
        """The request, and where it leaves the highest word and minus the lowest."""
        self._extremes[:] = word, -word
        return self._words.Iallreduce(MPI.IN_PLACE, self._extremes, MPI.MAX), self._extremes


def _pieces(array: Array) -> Iterator[tuple[MPI.buffer, MPI.Datatype]]:
    address, size = address_of(array), array.size * array.dtype.itemsize
    for start in range(0, size, LARGEST_MESSAGE):
        yield MPI.buffer.fromaddress(address + start, min(size - start, LARGEST_MESSAGE)), MPI.BYTE


@contextlib.contextmanager
def _operation(combiner: Combiner) -> Iterator[tuple[MPI.Datatype, MPI.Op]]:
    """Even minimum and maximum are our own: MPI does not say what its operations make of NaN."""
    dtype = combiner.dtype
    if combiner.operator == "add" and dtype.char in _SUMMED_BY_MPI:
        yield MPI.Datatype.fromcode(dtype.char), MPI.SUM
        return

    def combine(earlier: Any, later: Any, datatype: MPI.Datatype) -> None:
        combine_into(combiner, np.frombuffer(earlier, dtype), np.frombuffer(later, dtype))

    datatype, operation = MPI.BYTE.Create_contiguous(dtype.itemsize).Commit(), MPI.Op.Create(combine, commute=False)
    try:
        yield datatype, operation
    finally:
        operation.Free()  # mpi4py has room for only 32
        datatype.Free()


def _takes_device_memory() -> bool:
    if chosen := os.environ.get("SDFLOW_MPI_DEVICE_MEMORY"):
        return chosen != "0"
    query = getattr(ctypes.CDLL(MPI.__file__), "MPIX_Query_cuda_support", None)
    return bool(query and query())


def _check_usable() -> None:
    if os.getpid() != _process:
        raise SdflowError("MPI cannot be used after a fork.", remedy="Give the child process plain arrays.")
    if not MPI.Is_initialized() or MPI.Is_finalized():
        raise SdflowError("MPI is not running.", remedy="Use distributed arrays between MPI.Init and MPI.Finalize.")
    if not MPI.Is_thread_main() and MPI.Query_thread() < MPI.THREAD_SERIALIZED:
        remedy = 'Call from the main thread, or leave mpi4py.rc.thread_level at "multiple".'
        raise SdflowError("This MPI serves only the thread that started it.", remedy=remedy)


@functools.cache
def _start() -> int:
    """Returns the key under which a user's communicator keeps its ranks."""
    size, expected = MPI.COMM_WORLD.size, launcher.launched_size()
    if size == 1 and expected not in (None, 1):
        remedy = "Start the job with the mpiexec of the MPI library that mpi4py loads."
        raise SdflowError(f"{expected} processes were started, but each of them is alone in MPI.", remedy=remedy)
    if size > 1:
        launcher.end_job_on_exception()
        # MPI_Finalize first deletes the attributes of COMM_SELF, but mpi4py's own call comes when Python is gone.
        atexit.register(_leave)
        MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: _leave()), True)
    return MPI.Comm.Create_keyval()


def _leave() -> None:
    """Ends the job if another rank is in a call that this one will never make, as after `sys.exit`."""
    if os.getpid() != _process or not _joined or MPI.Is_finalized():
        return
    requests, answers = zip(*(ranks.start_saying(word_for("has ended")) for ranks in _joined), strict=True)
    _joined.clear()
    for _ in requests:
        highest, lowest = answers[MPI.Request.Waitany(list(requests))]
        if highest != -lowest:
            launcher.end_job("It has exited, while others wait for it.")
