"""Decide what runs on the device and what is kept there, and make it so."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import groupby

from sdflow.analysis import on_gpu
from sdflow.ir import (
    Assign,
    Branch,
    Call,
    Copy,
    Element,
    Loop,
    Map,
    Namer,
    Nest,
    Schedule,
    State,
    StateGraph,
    Step,
    Storage,
    Swap,
    Tensor,
    Uses,
    as_steps,
    node_of,
)
from sdflow.transformations.core.editing import Place
from sdflow.transformations.offload.fetching import Fetcher
from sdflow.transformations.offload.mirrors import mirror
from sdflow.transformations.offload.serial import is_better_on_device, is_serial

Key = tuple[Nest, str]
"""A tensor: the scope that declares it, and its name."""


class Placement:
    """Offloads the body of a scope.

    Maps and library nodes run on the device, and their tensors live there; a scalar that they only read is passed by
    value. Statements between them follow their data. Control flow and serial loops stay on the host, as do the loops
    `for_host`.
    """

    def __init__(self, root: Nest, namer: Namer, for_host: Collection[Loop] = ()) -> None:
        self._namer, self._for_host = namer, for_host
        self._bodies: list[StateGraph] = []
        self._kernels: list[Map] = []
        self._calls: list[Call] = []
        self._assigns: list[Assign] = []
        self._swaps: list[Swap] = []
        self._serial: list[Loop] = []
        self._device: dict[Key, None] = {}
        self._survey(root.body)

    def apply(self) -> None:
        self._choose_tensors()
        for scope, names in groupby(self._device, key=lambda key: key[0]):
            scope.declare(*(replace(scope.tensors[name], storage=Storage.GPU_GLOBAL) for _, name in names))
        for kernel in self._kernels:
            make_kernel(kernel)
        for body in self._bodies:
            for state in body.blocks:
                if isinstance(state, State):
                    self._launch_assigns(state)
        for loop in self._serial:
            self._place_serial(loop)
        for body in self._bodies:
            Fetcher(body, self._namer).run()

    # ---- What there is ----

    def _survey(self, body: StateGraph) -> None:
        self._bodies.append(body)
        for block in body.blocks:
            if isinstance(block, State):
                for step in block.steps():
                    self._survey_step(step)
            elif isinstance(block, Swap):
                self._swaps.append(block)
            elif isinstance(block, Loop) and (block in self._for_host or is_serial(block)):
                self._serial.append(block)
            elif isinstance(block, Nest | Branch):
                for inner in block.children():
                    assert isinstance(inner, StateGraph)
                    self._survey(inner)

    def _survey_step(self, step: Step) -> None:
        if isinstance(step, Assign):
            self._assigns.append(step)
        elif isinstance(step, Call):
            self._calls += [] if crosses_devices(step) or step.node.HAS_EFFECTS else [step]
        elif stays_on_host(step):
            self._survey(step.body)
        else:
            self._kernels.append(step)

    # ---- Tensors ----

    def _choose_tensors(self) -> None:
        for call in self._calls:
            self._move(call.node, call.uses.tensors)
        for kernel in self._kernels:
            self._move_for_kernel(kernel, kernel.uses)
        count = -1
        while count != len(self._device):
            count = len(self._device)
            for assign in self._assigns:
                if self._touches_device(node_of(assign), assign.uses.tensors):
                    self._move_for_kernel(node_of(assign), assign.uses)
            for swap in self._swaps:
                if self._touches_device(swap, swap.uses.tensors):
                    self._move(swap, swap.uses.tensors)

    def _move_for_kernel(self, place: Element, uses: Uses) -> None:
        self._move(place, uses.changes | {name for name in uses.reads if place.tensor(name).ndim})

    def _move(self, place: Element, names: Iterable[str]) -> None:
        self._device.update(dict.fromkeys(_key(place, name) for name in sorted(names)))

    def _touches_device(self, place: Element, names: Iterable[str]) -> bool:
        return any(_key(place, name) in self._device or _is_on_device(place.tensor(name)) for name in names)

    # ---- Statements ----

    def _launch_assigns(self, state: State) -> None:
        """Neighbouring statements on device data share a kernel of one thread."""

        def needs_kernel(step: Step) -> bool:
            return isinstance(step, Assign) and self._touches_device(state, step.uses.tensors)

        runs = [(is_kernel, list(steps)) for is_kernel, steps in groupby(state.steps(), key=needs_kernel)]
        if any(is_kernel for is_kernel, _ in runs):
            state.set_steps(step for is_kernel, run in runs for step in ([_one_thread(run)] if is_kernel else run))

    def _place_serial(self, loop: Loop) -> None:
        tensors = [loop.tensor(name) for name in sorted(loop.uses.tensors)]
        there = [tensor for tensor in tensors if _is_on_device(tensor)]
        by_value = [tensor for tensor in tensors if not tensor.ndim and tensor.name not in loop.uses.changes]
        if there and all(t in there or t in by_value for t in tensors) and is_better_on_device(loop, there):
            place = Place(loop)
            kernel = _one_thread([loop])
            place.fill([kernel])
            make_kernel(kernel)
            return
        for inner in loop.all(Map):
            inner.schedule = inner.schedule or Schedule.SEQUENTIAL
        mirror(loop, loop, there, Storage.HOST, self._namer)


def _key(place: Element, name: str) -> Key:
    owner = place.owner_of(name)
    assert isinstance(owner, Nest)
    return owner, name


def _is_on_device(tensor: Tensor) -> bool:
    return tensor.storage == Storage.GPU_GLOBAL


def _one_thread(statements: Sequence[Step | Loop]) -> Map:
    return Map(schedule=Schedule.GPU_THREAD, body=StateGraph.of(statements), location=statements[0].location)


def stays_on_host(node: Map) -> bool:
    """Whether a map only groups kernels. Without parameters it is a kernel just if it reduces into registers."""
    if node.has_gpu_schedule:
        return False
    if node.schedule == Schedule.MPI_RANK or any(inner.has_gpu_schedule for inner in node.all(Map)):
        return True
    if node.params or node.derived or node.bindings:
        return False
    is_dataflow = node.body.structured and all(isinstance(s, Assign | Map) for s in node.body.statements())
    return not (is_dataflow and node.tensors and all(t.storage == Storage.REGISTER for t in node.tensors.values()))


def make_kernel(kernel: Map) -> None:
    """Spread a map over the grid, unless it has a GPU schedule."""
    if not kernel.has_gpu_schedule:
        kernel.schedule = Schedule.GPU_THREAD
    keep_in_thread(kernel)


def keep_in_thread(node: Map) -> None:
    """Leave nothing of the host inside a map."""
    for scope in node.all(Nest):
        if isinstance(scope, Map) and scope.schedule == Schedule.CPU_THREAD:
            scope.schedule = None
        if on_host := [tensor for tensor in scope.tensors.values() if tensor.storage == Storage.HOST]:
            scope.declare(*(replace(tensor, storage=Storage.REGISTER) for tensor in on_host))


def crosses_devices(call: Call) -> bool:
    """Whether a call copies between the host and the device."""
    sides = {_is_on_device(operand.tensor) for operand in call.operands().values()}
    return isinstance(call.node, Copy) and len(sides) > 1 and not on_gpu(call.node)


def place_expansion(call: Call, steps: Sequence[Step], namer: Namer) -> Sequence[Step]:
    """Put the steps that replace a library node where the node ran."""
    operands = [operand.tensor for operand in call.operands().values()]
    if on_gpu(call.node):
        for step in steps:
            if isinstance(step, Map):
                keep_in_thread(step)
        return steps
    if not any(map(_is_on_device, operands)):
        return steps
    scope = Map(tensors={tensor.name: tensor for tensor in operands}, body=StateGraph.of(steps))
    Placement(scope, namer).apply()
    scope.undeclare(*(tensor.name for tensor in operands))
    return [scope] if scope.tensors else as_steps(scope.body.statements())
