"""Replaying a recording on a stream: launch by launch, or as a CUDA graph where there are many."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sdflow.codegen.abi import Module
from sdflow.runtime.gpu.queue import Stream
from sdflow.runtime.gpu.recording import LaunchStep, MethodStep, Pointer, Recording
from sdflow.runtime.gpu.server import raise_fault

_GRAPH_FROM_STEPS = 8
_MOST_GRAPHS = 8
_LARGEST_KEPT_ARENA = 256 << 20

_Step = Callable[[Sequence[int]], object]


class Replay:
    """Call it, or `quickest`, with the addresses of the tensors."""

    def __init__(self, module: Module, recording: Recording, stream: Stream) -> None:
        self._module, self._recording, self._stream = module, recording, stream
        self._steps = _prepared(recording, stream)
        self._needs_scratch = bool(recording.arena_bytes or recording.zeros_bytes)
        calls = (step.arguments[0] for step in recording.steps if type(step) is MethodStep and step.method == "invoke")
        self._is_long = len(recording.steps) >= _GRAPH_FROM_STEPS and all(call.is_capturable for call in calls)
        self._graphs: dict[tuple[int, ...], Callable[[], object] | None] = {}
        is_bare = [type(step) for step in recording.steps] == [LaunchStep] and not (
            self._needs_scratch or recording.fault
        )
        self.quickest: _Step = self._steps[0] if is_bare else self.__call__

    def __call__(self, tensors: Sequence[Any]) -> None:
        stream, recording = self._stream, self._recording
        with stream.lock:
            if not (self._needs_scratch or self._is_long):
                for step in self._steps:
                    step(tensors)
            elif recording.arena_bytes > _LARGEST_KEPT_ARENA or stream.is_capturing():
                self._run_on_own_scratch(tensors)
            else:
                if recording.arena_bytes > stream.arena_bytes or recording.zeros_bytes > stream.zeros_bytes:
                    stream.reserve(recording.arena_bytes, recording.zeros_bytes)
                try:
                    self._run((*tensors, stream.arena, stream.zeros), self._is_long)
                except BaseException:
                    stream.drop_scratch()  # the zeros may no longer be zeros
                    raise

    def _run_on_own_scratch(self, tensors: Sequence[int]) -> None:
        """The caller's CUDA graph may run at any time and on any stream, so it cannot share a stream's scratch."""
        zeros = self._stream.zeroed(self._recording.zeros_bytes) if self._recording.zeros_bytes else 0
        try:
            with self._stream.temporary(self._recording.arena_bytes) as arena:
                self._run((*tensors, arena, zeros), as_graph=False)
        finally:
            if zeros:
                self._stream.release(zeros)

    def _run(self, regions: tuple[int, ...], as_graph: bool) -> None:
        graph = self._graph(regions) if as_graph else None
        if graph:
            graph()
        else:
            for step in self._steps:
                step(regions)
        if fault := self._recording.fault:
            raise_fault(self._stream, self._module, regions[fault.region] + fault.offset)

    def _graph(self, slots: Sequence[Any]) -> Callable[[], object] | None:
        """A graph holds its addresses, so one is built only for addresses that have come before."""
        regions = tuple(0 if isinstance(slot, np.ndarray) else slot for slot in slots)  # numbers are in the recording
        if regions not in self._graphs:
            if len(self._graphs) == _MOST_GRAPHS:
                del self._graphs[next(iter(self._graphs))]
            self._graphs[regions] = None
        elif self._graphs[regions] is None:
            self._graphs[regions] = self._stream.graph(functools.partial(_enqueue, self._recording, regions))
        return self._graphs[regions]


def _enqueue(recording: Recording, regions: Sequence[int], stream: Stream) -> None:
    for step in _prepared(recording, stream):
        step(regions)


def _prepared(recording: Recording, stream: Stream) -> list[_Step]:
    """Equal steps, as in a loop, are prepared once."""
    ready = {
        step: _launch(step, stream) if isinstance(step, LaunchStep) else _method(step, stream)
        for step in dict.fromkeys(recording.steps)
    }
    return [ready[step] for step in recording.steps]


def _launch(step: LaunchStep, stream: Stream) -> _Step:
    return stream.relocating(step.launch, step.arguments, [(word, *pointer) for word, pointer in step.pointers])


def _method(step: MethodStep, stream: Stream) -> _Step:
    method = getattr(stream, step.method)
    return lambda regions: method(*[regions[x.region] + x.offset if type(x) is Pointer else x for x in step.arguments])
