"""What mpiexec or srun tells a process through its environment, and how one process ends the whole job."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time
from types import TracebackType
from typing import NoReturn

_RANK = ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PALS_RANKID")
_SIZE = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_LOCAL_RANK = ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "PALS_LOCAL_RANKID", "SLURM_LOCALID")
_LOCAL_SIZE = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "PALS_LOCAL_SIZE")
_SHARED = "_is_raised_on_all_ranks"
_SECONDS_TO_FORWARD_OUTPUT = 0.2


def _number(names: tuple[str, ...]) -> int | None:
    return next((int(os.environ[name]) for name in names if os.environ.get(name, "").isdecimal()), None)


def is_launched() -> bool:
    return _number(_RANK) is not None


def rank() -> int:
    return _number(_RANK) or 0


def launched_size() -> int | None:
    return _number(_SIZE)


def local_rank() -> int:
    """Among the ranks on this machine."""
    return (_number(_LOCAL_RANK) or 0) if is_launched() else 0


def join_job() -> None:
    """Takes only this rank's part of the machine's cores, and lets an uncaught exception end the job."""
    cores, neighbours = os.cpu_count() or 1, _number(_LOCAL_SIZE) or 1
    if neighbours > 1:
        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else cores
        os.environ.setdefault("OMP_NUM_THREADS", str(max(min(allowed, cores // neighbours), 1)))
    if launched_size() != 1:
        end_job_on_exception()


def mark_as_shared(error: BaseException) -> None:
    setattr(error, _SHARED, True)


def is_shared(error: BaseException) -> bool:
    """Whether all ranks are raising it, so that none is left waiting."""
    return hasattr(error, _SHARED)


def end_job_on_exception() -> None:
    """Otherwise the rank would wait in MPI_Finalize for the others, while they wait for its messages."""
    previous, process = sys.excepthook, os.getpid()

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        previous(kind, error, traceback)
        if os.getpid() != process or hasattr(sys, "ps1"):
            return
        reason, mpi = f"{kind.__name__}: {error}", sys.modules.get("mpi4py.MPI")
        if not (mpi and mpi.Is_initialized()):
            _end_unstarted_job(reason)
        elif not mpi.Is_finalized() and mpi.COMM_WORLD.size > 1:
            end_job(reason)

    if getattr(previous, "__module__", None) != __name__:
        sys.excepthook = hook


def _end_unstarted_job(reason: str) -> None:
    """After a mere exit, MPICH leaves the others waiting in MPI_Init. So a signal follows Python's orderly end."""
    if (_number(("PMI_SIZE",)) or 1) > 1:
        _announce(rank(), reason)
        import ctypes

        libc = ctypes.CDLL(None)
        libc["__cxa_atexit"](libc["raise"], ctypes.c_void_p(signal.SIGKILL), None)


def end_job(reason: str) -> NoReturn:
    """Ends every rank. MPI has been started."""
    world = sys.modules["mpi4py.MPI"].COMM_WORLD
    _announce(world.rank, reason)
    world.Abort(1)
    os._exit(1)


def _announce(own_rank: int, reason: str) -> None:
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.write(f"Rank {own_rank} ends the job. {reason}\n")
        sys.stderr.flush()
    time.sleep(_SECONDS_TO_FORWARD_OUTPUT)  # a launcher drops what it has not read when the end comes
