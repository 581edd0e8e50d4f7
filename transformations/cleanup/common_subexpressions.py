"""RemoveCommonSubexpressions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sdflow.ir import Assign, Call, Copy, Field, Load, Map, Memlet, Op, Scalar, StateGraph, Statement, Uses, uses_of
from sdflow.transformations.cleanup.drafts import Cleanup, Draft, Versions
from sdflow.transformations.core.statements import altered, needed, structured_bodies, user_counts


@dataclass(frozen=True)
class RemoveCommonSubexpressions(Cleanup):
    """Compute once what one body computes twice: a scalar expression, a reduction in a sweep, or a library node.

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
    own = tuple(value for name, value in call.node.properties().items() if name not in ("id", "label", "location"))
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
    is_alone = user_counts(sweep.body)[name] == 1 and name not in sweep.uses.reads
    return step.target.wcr is not None and not step.target.indices and is_alone


class _Sharing:
    """Numbers the values that a body's assignments compute, and holds the repeated ones in new scalars."""

    def __init__(self, draft: Draft, body: StateGraph) -> None:
        self.draft, self.body = draft, body
        self.numbers: dict[object, int] = {}
        self.counts: Counter[int] = Counter()
        self.holders: dict[int, Load] = {}
        self.result: list[Statement] = []

    def apply(self, statements: Sequence[Statement]) -> Sequence[Statement]:
        versions = Versions()
        numberings: list[dict[int, int]] = [{} for _ in statements]
        for statement, numbering in zip(statements, numberings, strict=True):
            if isinstance(statement, Assign):
                self._number(statement.value, versions, numbering)
                self._count(statement.value, numbering)
            versions.advance(altered(uses_of(statement)))
        if max(self.counts.values(), default=0) < 2:
            return statements
        for statement, numbering in zip(statements, numberings, strict=True):
            if isinstance(statement, Assign):
                statement = replace(statement, value=self._share(statement.value, statement, numbering))
            self.result.append(statement)
        return self.result

    def _number(self, node: Scalar, versions: Versions, numbering: dict[int, int]) -> int:
        key: object
        if node.operands:
            kind = node.name if isinstance(node, Op) else node.position if isinstance(node, Field) else type(node)
            key = kind, node.dtype, tuple(self._number(operand, versions, numbering) for operand in node.operands)
        else:
            key = node, versions.stamp(needed(Uses.of(node)))
        numbering[id(node)] = self.numbers.setdefault(key, len(self.numbers))
        return numbering[id(node)]

    def _count(self, node: Scalar, numbering: dict[int, int]) -> None:
        number = numbering[id(node)]
        if isinstance(node, Op):
            self.counts[number] += 1
        if self.counts[number] < 2:
            for operand in node.operands:
                self._count(operand, numbering)

    def _share(self, node: Scalar, assign: Assign, numbering: dict[int, int]) -> Scalar:
        number = numbering[id(node)]
        if number in self.holders or not node.operands:
            return self.holders.get(number, node)
        value = node.with_operands([self._share(operand, assign, numbering) for operand in node.operands])
        if self.counts[number] < 2:
            return value
        self.holders[number] = self.draft.new_scalar(self.body, "common", node.dtype)
        self.result.append(Assign(Memlet.of(self.holders[number]), value, assign.location))
        return self.holders[number]
