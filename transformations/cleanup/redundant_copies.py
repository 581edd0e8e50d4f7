"""RemoveRedundantCopy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sdflow.errors import Refusal
from sdflow.ir import (
    Assign,
    Call,
    Cast,
    Copy,
    DType,
    Graph,
    Load,
    Map,
    MatMul,
    Memlet,
    Search,
    StateGraph,
    Statement,
    Swap,
    body_around,
    redirect,
    uses_of,
)
from sdflow.ir.dtypes import widened
from sdflow.symbolic import Subset, view_axis
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.statements import (
    altered,
    is_confined,
    may_stop,
    positions,
    span_of_users,
    statement_of,
    undeclare,
)


class _Copying(NamedTuple):
    source: Memlet
    target: Memlet


class _Removal(NamedTuple):
    """`temporary` goes, and its users work on `view` instead."""

    temporary: str
    view: Memlet


@dataclass(frozen=True)
class RemoveRedundantCopy(Transformation[Copy | Map]):
    """Remove a copy into or out of a temporary, and let the temporary's users work on the other array.

    before: t = Copy(x); y = MatMul(t, w)
    after:  y = MatMul(x, w)
    """

    def sites(self, graph: Graph) -> Iterator[Copy | Map]:
        for node in graph.walk():
            if isinstance(node, Copy | Map) and body_around(node).structured and copying(statement_of(node)):
                yield node

    def check(self, graph: Graph, site: Copy | Map) -> Refusal | None:
        removal = _removal(site)
        return removal if isinstance(removal, Refusal) else None

    def rewrite(self, graph: Graph, site: Copy | Map) -> None:
        removal, body = _removal(site), body_around(site)
        assert isinstance(removal, _Removal)
        temporary, view = removal

        def move(memlet: Memlet) -> Memlet:
            assert view.subset is not None and memlet.subset is not None
            return replace(memlet, tensor=view.name, subset=view.subset.view(memlet.subset))

        statements = list(body.statements())
        at = positions(body)[site]
        for user in span_of_users(temporary, body):
            if user != at and temporary in uses_of(statements[user]).tensors:
                statements[user] = redirect(statements[user], temporary, move)
        del statements[at]
        body.set_statements(statements)
        undeclare(body, [temporary])


def copying(statement: Statement) -> _Copying | None:
    if isinstance(statement, Call):
        return _Copying(statement.memlets["x"], statement.memlets["out"])
    if not isinstance(statement, Map) or statement.derived or statement.bindings or not statement.body.structured:
        return None
    match statement.body.statements():
        case [Assign(Memlet(wcr=None), (Load() as load) | Cast(Load() as load)) as step] if (
            statement.params and not statement.tensors
        ):
            values = {axis.name: axis.range.at(view_axis(at)) for at, axis in enumerate(statement.params)}
            shape = tuple(axis.length for axis in statement.params)
            source, target = (
                Memlet(element.tensor, Subset(element.indices, shape).substitute(values))
                for element in (load, step.element)
            )
            return _Copying(source, target)
    return None


def _removal(site: Copy | Map) -> _Removal | Refusal:
    body = body_around(site)
    copy = copying(statement_of(site)) if body.structured else None
    if copy is None:
        return Refusal("this is not a copy in structured control flow.")
    source, target = (body.tensor(memlet.name) for memlet in copy)
    if source is target or source.storage != target.storage:
        return Refusal("the copy stays within one tensor, or goes to another kind of memory.")
    earlier, later = _around(site, source.name)
    is_rounding = widened(target.dtype) == source.dtype and _is_product(source.name, earlier, target.dtype, body)
    if source.dtype != target.dtype and not is_rounding:
        return Refusal("the copy converts, and only a matrix product can round its own result.")
    if (
        source.dtype == target.dtype
        and _is_whole_temporary(copy.target, site)
        and _can_read_source(copy, *_around(site, target.name))
    ):
        return _Removal(target.name, copy.source)
    if _is_whole_temporary(copy.source, site) and _can_write_target(copy, earlier, later):
        return _Removal(source.name, copy.target)
    return Refusal(f"the copy is needed: {source.name} and {target.name} hold different values while both are in use.")


def _around(site: Copy | Map, temporary: str) -> tuple[Sequence[Statement], Sequence[Statement]]:
    """The statements before the copy and after it, as far as the temporary is in use."""
    body = body_around(site)
    at, span = positions(body)[site], span_of_users(temporary, body)
    return body.statements()[span.start : at], body.statements()[at + 1 : span.stop]


def _is_whole_temporary(memlet: Memlet, site: Copy | Map) -> bool:
    body, name = body_around(site), memlet.name
    if memlet != body.tensor(name).whole() or not is_confined(name, body):
        return False
    users = body.census.users_of(name)
    searched = (d.offsets for user in users for node in user.all(Map) for d in node.derived if isinstance(d, Search))
    return name not in searched and not any(name in swap.uses.tensors for user in users for swap in user.all(Swap))


def _users(name: str, statements: Sequence[Statement]) -> list[int]:
    return [at for at, statement in enumerate(statements) if name in uses_of(statement).tensors]


def _is_product(name: str, statements: Sequence[Statement], dtype: DType, body: StateGraph) -> bool:
    """Whether the tensor's one user is a matrix product of operands of this type."""
    match [statements[at] for at in _users(name, statements)]:
        case [Call(MatMul(), memlets)]:
            return body.tensor(memlets["a"].name).dtype == dtype
    return False


def _can_read_source(copy: _Copying, earlier: Sequence[Statement], later: Sequence[Statement]) -> bool:
    """Nothing changes either array while the copy is in use."""
    source, target = copy
    if _users(target.name, earlier) or not _is_strided(source):
        return False
    fixed = {source.name, target.name, *(source.subset.symbols if source.subset else ())}
    lifetime = later[: max(_users(target.name, later), default=-1) + 1]
    return all(fixed.isdisjoint(altered(uses_of(statement))) for statement in lifetime)


def _can_write_target(copy: _Copying, earlier: Sequence[Statement], later: Sequence[Statement]) -> bool:
    """Nothing sees the target while the temporary is filled, not even after a jump or an error."""
    source, target = copy
    users = _users(source.name, earlier)
    if not users or _users(source.name, later) or not _is_strided(target):
        return False
    lifetime = earlier[users[0] :]
    symbols = target.subset.symbols if target.subset else frozenset()
    if source.name in uses_of(lifetime[0]).reads or _users(target.name, lifetime):
        return False
    return not any(may_stop(statement) or symbols & uses_of(statement).assigned for statement in lifetime)


def _is_strided(memlet: Memlet) -> bool:
    """Whether a routine could still take the view: a reshape that divides would cost it that."""
    axes = [str(view_axis(axis)) for axis in range(len(memlet.shape))]
    slopes = [[index.coefficient(axis) for index in memlet.indices] for axis in axes]
    return all(None not in row and any(slope != 0 for slope in row) for row in slopes)
