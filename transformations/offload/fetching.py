"""Bring the device's values that host control flow depends on to the host."""

from __future__ import annotations

from dataclasses import replace

from sdflow.ir import (
    Binding,
    Branch,
    Break,
    Call,
    Copy,
    Element,
    Load,
    Loop,
    Memlet,
    Namer,
    Nest,
    Scalar,
    State,
    StateGraph,
    Storage,
    Tensor,
    Transition,
    const,
    op,
)
from sdflow.ir.dtypes import as_dtype


class Fetcher:
    """Puts a copy of each such element just before the condition or binding that reads it."""

    def __init__(self, body: StateGraph, namer: Namer) -> None:
        scope = body.enclosing(Nest)
        assert scope is not None
        self._body, self._scope, self._namer = body, scope, namer

    def run(self) -> None:
        for block in self._body.blocks:
            if isinstance(block, Branch) and self._on_device(block.condition):
                self._fetch_for_branch(block)
            elif isinstance(block, Loop) and self._on_device(block.condition):
                self._test_inside(block)
        for transition in self._body.transitions:
            if any(self._on_device(binding.value) for binding in transition.assignments):
                self._fetch_for_bindings(transition)
        for transition in self._body.transitions:
            if self._on_device(transition.condition):
                self._fetch_for_condition(transition)

    def _on_device(self, value: Scalar | None) -> list[Load]:
        loads = value.loads if value else []
        return [load for load in loads if self._scope.tensor(load.tensor).storage == Storage.GPU_GLOBAL]

    def _fetched(self, value: Scalar, near: Element) -> tuple[State, Scalar]:
        """A state that copies, and the value in terms of the copies."""
        copies = {load: Tensor(self._namer.fresh(f"{load.tensor}_host"), load.dtype) for load in self._on_device(value)}
        self._scope.declare(*copies.values())
        calls = (
            Call(Copy(location=near.nearest_location), {"x": Memlet.of(load), "out": copy.whole()})
            for load, copy in copies.items()
        )
        return State.of(calls), value.map(lambda n: copies[n][()] if isinstance(n, Load) and n in copies else n)

    def _fetch_for_branch(self, branch: Branch) -> None:
        state, branch.condition = self._fetched(branch.condition, branch)
        for transition in self._body.transitions:
            if transition.target is branch:
                transition.target = state
        at = self._body.blocks.index(branch)
        self._body.blocks = (*self._body.blocks[:at], state, *self._body.blocks[at:])
        self._body.add(Transition(state, branch))

    def _test_inside(self, loop: Loop) -> None:
        """The test runs before each trip, also after a `continue`, so it moves to the start of the body."""
        assert loop.condition is not None
        state, condition = self._fetched(loop.condition, loop)
        leave = Branch(op("logical_not", condition), StateGraph.of([Break()]), location=loop.location)
        body, loop.condition = loop.body, const(True)
        entry = [Transition(state, leave), *(Transition(leave, first) for first in body.blocks[:1])]
        body.blocks, body.transitions = (state, leave, *body.blocks), (*entry, *body.transitions)

    def _fetch_for_bindings(self, transition: Transition) -> None:
        """One binding may give the subscript that the next one reads, so each gets its own copies."""
        bindings, target, last = transition.assignments, transition.target, transition
        transition.assignments = ()
        for binding in bindings:
            if self._on_device(binding.value):
                binding = self._limited(binding)
                state, value = self._fetched(binding.value, transition)
                binding, last.target, last = replace(binding, value=value), state, Transition(state, target)
                self._body.add(state, last)
            last.assignments += (binding,)

    def _limited(self, binding: Binding) -> Binding:
        """A copy lacks the facts of its tensor, so the range that proofs rest on is checked."""
        load = binding.value
        within = self._scope.tensor(load.tensor).facts.within if isinstance(load, Load) else None
        if within is None or within.start != 0 or binding.limit is not None:
            return binding
        return replace(binding, value=load.astype(as_dtype("uint64")), limit=within.stop)

    def _fetch_for_condition(self, transition: Transition) -> None:
        """The copies are made only if no earlier way out of the block is taken."""
        assert transition.condition is not None
        source = transition.source
        state, transition.condition = self._fetched(transition.condition, transition)
        exits = self._body.transitions_from(source)
        for later in exits[exits.index(transition) :]:
            later.source = state
        self._body.add(state, Transition(source, state))
