"""Ranks that are threads of one process, so that many programs and cuts can be tried without a launch for each."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from sdflow.runtime.calling.arrays import address_of, host_view
from sdflow.runtime.mpi.combining import combine_into
from sdflow.runtime.mpi.ranks import Ranks

PATIENCE = 60


class Board:
    def __init__(self, size):
        self.barrier, self.slots = threading.Barrier(size, timeout=PATIENCE), [None] * size

    def shared(self, rank, value):
        self.slots[rank] = value
        self.barrier.wait()
        values = list(self.slots)
        self.barrier.wait()
        return values


def raw(array):
    """The emulator's device memory is the host's."""
    return host_view(address_of(array), np.dtype("u1"), (array.size * array.dtype.itemsize,), (1,), array)


class Thread(Ranks):
    """Stricter than MPI: every message has to be expected, at its exact size."""

    def __init__(self, rank, size, data, words):
        super().__init__()
        self.rank, self.size, self._data, self._words = rank, size, data, words

    def _all(self, kind, value):
        kinds, values = zip(*self._data.shared(self.rank, (kind, value)), strict=True)
        assert len(set(kinds)) == 1, kinds
        return list(values)

    def collect(self, value):
        return self._all("collect", value)

    def all_say(self, word, seconds):
        return len(set(self._words.shared(self.rank, word))) == 1

    def exchange(self, sends, receives):
        posted = self._all("exchange", [(to, raw(array).copy()) for to, array in sends])
        for source, parcels in enumerate(posted):
            expected = [array for rank, array in receives if rank == source]
            for array, data in zip(expected, [data for to, data in parcels if to == self.rank], strict=True):
                assert raw(array).shape == data.shape
                raw(array)[...] = data
        self.bytes_sent += sum(raw(array).size for _, array in sends)

    def broadcast(self, array):
        array[...] = self._all(("broadcast", array.shape), array.copy())[0]

    def all_gather(self, array, bounds):
        assert array.flags.c_contiguous
        own = array[bounds[self.rank] : bounds[self.rank + 1]].copy()
        array[...] = np.concatenate(self._all(("gather", array.shape), own))

    def all_reduce(self, states, combiner):
        self._fold(self._all(("reduce", states.shape), states.copy()), states, combiner)

    def exclusive_scan(self, states, combiner):
        self._fold(self._all(("scan", states.shape), states.copy())[: max(self.rank, 1)], states, combiner)

    def _fold(self, parts, states, combiner):
        states[...] = parts[-1]
        for earlier in parts[-2::-1]:
            combine_into(combiner, earlier, states)


def on_threads(size, work):
    """What `work(ranks)` returns on each rank."""
    data, words = Board(size), Board(size)

    def run(rank):
        try:
            return work(Thread(rank, size, data, words))
        except BaseException:
            data.barrier.abort(), words.barrier.abort()
            raise

    with ThreadPoolExecutor(size) as pool:
        futures = [pool.submit(run, rank) for rank in range(size)]
    errors = [future.exception() for future in futures if future.exception()]
    if errors:
        raise min(errors, key=lambda error: isinstance(error, threading.BrokenBarrierError))
    return [future.result() for future in futures]
