"""`server.cpp` against a driver that hands its work to the emulator, and on a GPU."""

import ctypes
from collections import Counter
from ctypes import POINTER, c_int, c_int64, c_uint

import numpy as np
import pytest

import sdflow
from sdflow.runtime.calling.arrays import host_empty
from sdflow.runtime.gpu import executables, server
from sdflow.runtime.gpu.commands import DRIVER_FUNCTIONS, Command, Kind
from sdflow.runtime.gpu.emulated import EmulatedStream
from sdflow.runtime.gpu.queue import NativeStream, library
from tests.api import graphs
from tests.support import CUDA, assert_matches

CONTEXT, HANDLE, NOT_READY = 55, 77, 600


class DrivenStream(EmulatedStream):
    """Its functions are declared as cuda.h declares them. `counts` has how often each was called."""

    def __init__(self):
        super().__init__()
        self.counts, self.graphs, self.contexts, self.capturing, self.status = Counter(), [None], [0], 0, 0
        word, out = c_int64, POINTER(c_int64)
        functions = {
            "cuLaunchKernel": (self.launch_kernel, word, *[c_uint] * 7, word, word, out),
            "cuMemcpyDtoDAsync_v2": (self.move, word, word, word, word),
            "cuMemcpyDtoHAsync_v2": (self.move, word, word, word, word),
            "cuMemsetD8Async": (lambda to, value, size, _: self.fill(to, size), word, ctypes.c_ubyte, word, word),
            "cuStreamQuery": (lambda _: NOT_READY * (self.counts["cuStreamQuery"] % 2), word),
            "cuStreamIsCapturing": (lambda _, to: to.__setitem__(0, self.capturing), word, POINTER(c_int)),
            "cuCtxGetCurrent": (lambda to: to.__setitem__(0, self.contexts[-1]), out),
            "cuCtxPushCurrent_v2": (self.contexts.append, word),
            "cuCtxPopCurrent_v2": (lambda to: to.__setitem__(0, self.contexts.pop()), out),
            "cuGraphLaunch": (self.launch_graph, word, word),
            "cuGraphExecDestroy": (lambda graph: self.graphs.__setitem__(graph, None), word),
            "cuMemAllocHost_v2": (lambda to, size: to.__setitem__(0, self.allocate(size)), out, word),
            "cuMemFreeHost": (self.release, word),
            "cuMemFree_v2": (self.release, word),
            "cuCtxSynchronize": (lambda: None,),
        }
        self.functions = [self.counted(name, *functions[name]) for name in DRIVER_FUNCTIONS]
        self.table = (ctypes.c_void_p * len(functions))(*(ctypes.cast(f, ctypes.c_void_p) for f in self.functions))
        self.native = NativeStream(ctypes.addressof(self.table), CONTEXT, HANDLE, 1 << 20)

    def counted(self, name, function, *parameters):
        return ctypes.CFUNCTYPE(c_int, *parameters)(lambda *x: self.counts.update([name]) or function(*x) or 0)

    def launch_kernel(self, function, blocks, y, z, threads, ty, tz, shared, stream, parameters, extra):
        expected = (y, z, ty, tz, stream, parameters, extra[0], extra[2], extra[4], self.contexts[-1])
        if expected != (1, 1, 1, 1, HANDLE, 0, 1, 2, 0, CONTEXT) or self.status:
            return self.status or 1
        arguments = ctypes.string_at(extra[1], c_int64.from_address(extra[3]).value)
        return self.carry_out(Command(Kind.LAUNCH, arguments, function, blocks, threads, shared))

    def move(self, to, source, size, stream):
        ctypes.memmove(to, source, size)

    def graph(self, commands):
        self.graphs.append(list(commands))
        return len(self.graphs) - 1

    def launch_graph(self, graph, stream):
        for command in self.graphs[graph]:
            self.carry_out(command)

    def write_call(self, commands, call, addresses):
        parameters = [c_int64] * len(addresses)
        commands.constants.append(function := self.counted("library", call.emulate, *parameters))
        commands.add(Kind.CALL, *addresses, function=ctypes.cast(function, ctypes.c_void_p).value)

    def error(self, status, function):
        return RuntimeError(f"status {status}")


@pytest.fixture
def stream(monkeypatch):
    monkeypatch.setattr(executables, "emulated_stream", lambda: driven)
    yield (driven := DrivenStream())
    library().sdflow_free_workspaces(ctypes.byref(driven.native))
    assert not driven.blocks and not any(driven.graphs) and driven.contexts == [0]


@pytest.fixture(params=["emulator", CUDA])
def target(request, stream):
    return request.param


def settle(u, limit):
    trips = 0
    while u.max() > limit:
        for _ in range(8):
            u[:] = 0.45 * (np.roll(u, 1) + u[::-1])
        trips += 1
    return trips


def test_the_trips_of_a_loop_that_data_ends_become_one_graph(target, stream):
    u, expected = (np.sin(np.linspace(0, np.pi, 20_000)) for _ in range(2))
    trips = settle(expected, 1e-5)
    assert sdflow.program(settle, target=target)(u, 1e-5) == trips > 8
    assert_matches(u, expected, length=100)
    if target == "emulator":
        assert len(stream.graphs) == 2 and stream.counts["cuGraphLaunch"] >= trips - 4


def test_graphs_never_run_on_stale_numbers_or_addresses(target):
    def relax(x, rate):
        for _ in range(12):
            x[:] = np.roll(x, 1) * rate + x.mean()
        return x

    program, start = sdflow.program(relax, target=target), np.random.default_rng(0).random(300)
    for rate in [0.5] * 5 + [0.25] * 5:
        assert_matches(program(start.copy(), rate), relax(start.copy(), rate), start.size)


def test_a_long_loop_repeats_its_batches_and_keeps_its_scratch(stream):
    compiled, x = sdflow.compile(graphs.smoothing(), "emulator"), np.random.default_rng(0).random(9)
    expected = graphs.smoothed(x, 1700)
    compiled(x, 1700)
    assert_matches(x, expected, length=1700)
    assert (stream.counts["cuGraphLaunch"], len(stream.blocks)) == (2, 1)


def test_a_captured_call_keeps_nothing_and_makes_no_graph(stream):
    compiled, x = sdflow.compile(graphs.smoothing(), "emulator"), np.ones(9)
    stream.capturing = 1
    for _ in range(5):
        compiled(x, 6)
    assert (stream.counts["cuLaunchKernel"], stream.counts["cuStreamQuery"], stream.blocks) == (60, 0, {})


def test_the_call_after_a_failure_works(stream):
    program, x = sdflow.program(lambda x, i: x[i].sum(), target="emulator"), np.arange(5.0)
    for _ in range(2):
        with pytest.raises(IndexError, match="index 7 "):
            program(x, np.array([1, 7]))
        assert program(x, np.array([1, 3])) == 4
        stream.status = 700
        with pytest.raises(RuntimeError, match="status 700"):
            program(x, np.array([1, 3]))
        stream.status = 0


def test_a_routine_is_planned_once_for_all_addresses(stream, monkeypatch):
    def chain(x, weights):
        for i in range(len(weights)):
            x = x @ weights[i]
        return x

    plans, plan = [], server.Plan
    monkeypatch.setattr(server, "Plan", lambda *arguments: plans.append(1) or plan(*arguments))
    program, rng = sdflow.program(chain, target="emulator"), np.random.default_rng(0)
    for _ in range(3):
        plans.clear()
        numbers = host_empty(np.dtype(float), (4, 128, 128), (1 << 17, 1 << 10, 8), 256)  # a plan goes by alignment
        x, weights = rng.random(out=numbers)[0], numbers[1:]
        assert_matches(program(x, weights), chain(x, weights), length=1000)
    assert (len(plans), stream.counts["library"]) == (0, 9)
