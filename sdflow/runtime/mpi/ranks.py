"""The processes that run a distributed graph together, and how they stay in step when one of them fails."""

from __future__ import annotations

import contextlib
import hashlib
import pickle
import threading
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from sdflow.errors import SdflowError
from sdflow.ir import Combiner
from sdflow.runtime.calling.arrays import Array, HostArray
from sdflow.runtime.mpi import launcher

Parcels: TypeAlias = Sequence[tuple[int, Array]]
"""Row-major arrays, each with the other rank. Those between two ranks are paired in order."""

FAILED = 0
SECONDS_FOR_OTHERS_TO_FAIL = 5.0


class OutOfStep(SdflowError):
    """The ranks do not all make the same call."""


class Ranks:
    """A lone process. A subclass has company, and gives the messages."""

    rank, size = 0, 1
    takes_device_memory = False

    def __init__(self) -> None:
        self.bytes_sent = 0
        self._lock = threading.RLock()

    # ---- Messages. All ranks call each of them, and all arrays are row-major. ----

    def exchange(self, sends: Parcels, receives: Parcels) -> None: ...

    def broadcast(self, array: HostArray) -> None:
        """From the first rank, in place."""

    def all_gather(self, array: HostArray, bounds: Sequence[int]) -> None:
        """In place: rank `r` has the rows from `bounds[r]` to `bounds[r + 1]`."""

    def all_reduce(self, states: HostArray, combiner: Combiner) -> None:
        """In place."""

    def exclusive_scan(self, states: HostArray, combiner: Combiner) -> None:
        """In place. What the first rank is left with means nothing."""

    def collect(self, value: Any) -> list[Any]:
        """Each rank's small Python value."""
        return [value]

    def all_say(self, word: int, seconds: float | None) -> bool | None:
        """Whether all ranks give the same word; None if they have not all come in time. It passes other messages."""
        return True

    # ---- Staying in step ----

    @contextlib.contextmanager
    def preparing(self) -> Iterator[None]:
        """Work without messages, before `together`. What it raises on any rank is raised on all."""
        with self._lock, self._sharing_errors(None):
            yield

    @contextlib.contextmanager
    def together(self, doing: str) -> Iterator[None]:
        """Work that all ranks describe alike. What one raises is raised on all, or ends the job if they wait for it."""
        with self._lock:
            self._meet(doing)
            with self._sharing_errors(SECONDS_FOR_OTHERS_TO_FAIL):
                yield
            self._meet("has finished")

    @contextlib.contextmanager
    def _sharing_errors(self, seconds: float | None) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self.size > 1 and not launcher.is_shared(error):
                if self.all_say(FAILED, seconds) is None:
                    launcher.end_job(f"{type(error).__name__}: {error}")
                self.collect(_portable(error))
                launcher.mark_as_shared(error)
            raise

    def _meet(self, doing: str) -> None:
        if self.size == 1 or self.all_say(word_for(doing), None):
            return
        said = self.collect(doing)
        rank, error = next(((r, other) for r, other in enumerate(said) if isinstance(other, Exception)), (0, None))
        if error is None:
            rank = next(r for r, other in enumerate(said) if other != said[0])
            remedy = "Every rank has to make the same calls, with the same values for all but the blocks."
            error = OutOfStep(f"The ranks are out of step.\nRank 0 {said[0]}.\nRank {rank} {said[rank]}.", None, remedy)
        else:
            error.add_note(f"It was raised on rank {rank}.")
        launcher.mark_as_shared(error)
        raise error


def word_for(doing: str) -> int:
    return 1 + int.from_bytes(hashlib.blake2b(doing.encode(errors="replace"), digest_size=7).digest())


def _portable(error: Exception) -> Exception:
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
    return copy


ALONE = Ranks()
