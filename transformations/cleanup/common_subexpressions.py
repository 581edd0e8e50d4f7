"""RemoveCommonSubexpressions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from sdflow.ir import Assign, Call, Copy, Field, Load, Map, Memlet, Op, Scalar, StateGraph, Statement, Uses, uses_of
from sdflow.transformations.cleanup.drafts import Cleanup, Draft, Versions
from sdflow.transformations.core.statements import altered, needed, structured_bodies, user_count


@dataclass(frozen=True)
class RemoveCommonSubexpressions(Cleanup):
    """Compute once what one body computes twice: a scalar expression, a reduction in a sweep, or a library node.

    Nodes with different labels are kept apart.

    before: y = exp(x) + 1; z = exp(x) * 2
    after:  t = exp(x); y = t + 1; z = t * 2
    """

    SOUGHT = "repeated computation"

    def fill(self, draft: Draft) -> None:
        for body in reversed(structured_bodies(draft.graph)):
            statements = list(_without_twin_totals(draft, list(_without_repeated_calls(body.statements()))))
            draft.set(body, _Sharing(draft, body).apply(statements))


def _without_repeated_calls(statements: Sequence[Statement]) -> Iterator[Statement]:
    """A repeated call becomes a copy of the first one's result."""
    versions = Versions()
    results: dict[object, tuple[Call, int]] = {}
    for statement in statements:
        versions.advance(altered(uses_of(statement)))
        if not isinstance(statement, Call) or isinstance(statement.node, Copy) or statement.node.OUTPUTS != ("out",):
            yield statement
            continue
        first, stamp = results.get(_signature(statement), (statement, -1))
        target, source = statement.memlets["out"], first.memlets["out"]
        if stamp == versions.stamp(_names(first)):
            yield Call(Copy(location=statement.location), {"x": source, "out": target})
        else:
            results[_signature(statement)] = statement, versions.stamp(_names(statement))
            yield statement


def _signature(call: Call) -> object:
    own = tuple(value for name, value in call.node.properties().items() if name not in ("id", "location"))
    out = call.operands()["out"]
    return type(call.node), own, tuple(call.memlets[port] for port in call.node.INPUTS), out.dtype, out.tensor.storage


def _names(call: Call) -> frozenset[str]:
    return call.uses.tensors | call.uses.symbols


def _without_twin_totals(draft: Draft, statements: Sequence[Statement]) -> Iterator[Statement]:
    """Of two scalars that start alike and that a sweep updates alike, the second becomes a copy of the first."""
    starts: dict[str, Scalar] = {}
    for statement in statements:
        yield statement
        if isinstance(statement, Map) and statement.body.structured:
            yield from _drop_twins(draft, statement, starts)
        for name in altered(uses_of(statement)):
            starts.pop(name, None)
        if isinstance(statement, Assign) and not statement.target.wcr and not needed(statement.uses):
            starts[statement.target.name] = statement.value


def _drop_twins(draft: Draft, sweep: Map, starts: dict[str, Scalar]) -> Iterator[Assign]:
    versions, kept = Versions(), []
    totals: dict[object, Assign] = {}
    for step in draft.statements(sweep.body):
        first = step
        if isinstance(step, Assign) and step.target.name in starts and _is_only_update(step, sweep):
            key = step.target.wcr, step.value, starts[step.target.name], versions.stamp(needed(step.uses))
            first = totals.setdefault(key, step)
        if first is step:
            kept.append(step)
        elif isinstance(first, Assign) and isinstance(step, Assign):
            yield Assign(Memlet.of(step.element), first.element, step.location)
        versions.advance(altered(uses_of(step)))
    draft.set(sweep.body, kept)


def _is_only_update(step: Assign, sweep: Map) -> bool:
    name = step.target.name
    is_alone = user_count(name, sweep.body) == 1 and name not in sweep.uses.reads
    return step.target.wcr is not None and not step.target.indices and is_alone


class _Sharing:
    """Numbers the values that a body's assignments compute, and holds the repeated ones in new scalars."""

    def __init__(self, draft: Draft, body: StateGraph) -> None:
        self.draft, self.body = draft, body
        self.numbers: dict[object, int] = {}
        self.counts: Counter[int] = Counter()
        self.repeated: set[int] = set()
        self.holders: dict[int, Load] = {}
        self.result: list[Statement] = []

    def apply(self, statements: Sequence[Statement]) -> Sequence[Statement]:
        versions = Versions()
        numberings: list[dict[Scalar, int]] = [{} for _ in statements]
        for statement, numbering in zip(statements, numberings, strict=True):
            if isinstance(statement, Assign):
                self._number(statement.value, versions, numbering)
                self._count(statement.value, numbering)
            versions.advance(altered(uses_of(statement)))
        if not self.repeated:
            return statements
        for statement, numbering in zip(statements, numberings, strict=True):
            if isinstance(statement, Assign):
                statement = replace(statement, value=statement.value.fold(partial(self._share, statement, numbering)))
            self.result.append(statement)
        return self.result

    def _number(self, value: Scalar, versions: Versions, numbering: dict[Scalar, int]) -> None:
        key: object
        for node in value.bottom_up():
            if node.operands:
                kind = node.name if isinstance(node, Op) else node.position if isinstance(node, Field) else type(node)
                key = kind, node.dtype, tuple(numbering[operand] for operand in node.operands)
            else:
                key = node, versions.stamp(needed(Uses.of(node)))
            numbering[node] = self.numbers.setdefault(key, len(self.numbers))

    def _count(self, value: Scalar, numbering: dict[Scalar, int]) -> None:
        """Finds the operations that are used twice. The operands of one count once, since it will be computed once."""
        pending = [value]
        while pending:
            node = pending.pop()
            number = numbering[node]
            self.counts[number] += 1
            if self.counts[number] == 2 and isinstance(node, Op):
                self.repeated.add(number)
            elif self.counts[number] == 1 or (self.counts[number] == 2 and node.operands):
                pending += node.operands

    def _share(self, assign: Assign, numbering: dict[Scalar, int], node: Scalar, operands: list[Scalar]) -> Scalar:
        number = numbering[node]
        if number not in self.repeated:
            return node.with_operands(operands)
        if number not in self.holders:
            self.holders[number] = self.draft.new_scalar(self.body, "common", node.dtype)
            self.result.append(Assign(Memlet.of(self.holders[number]), node.with_operands(operands), assign.location))
        return self.holders[number]
