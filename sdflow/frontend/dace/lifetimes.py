"""Give each temporary whose size is computed a scope in which that size is known and stays the same."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sdflow.ir import (
    Binding,
    Branch,
    Graph,
    Index,
    Loop,
    Namer,
    Nest,
    Region,
    StateGraph,
    Statement,
    Tensor,
    reconnect,
    uses_of,
)
from sdflow.symbolic import sym


def scope_temporaries(graph: Graph) -> None:
    namer = graph.namer()
    for nest in graph.all(Nest):
        assigned = nest.body.uses.assigned
        late = [tensor for tensor in nest.tensors.values() if tensor.symbols & assigned]
        if late and nest.body.structured:
            nest.undeclare(*(tensor.name for tensor in late))
            _place(nest.body, late, namer)
            reconnect([nest.body])


@dataclass(frozen=True)
class _Life:
    """The positions of the first statement that could have the tensor, and of the last one that uses it."""

    tensor: Tensor
    start: int
    end: int


def _place(body: StateGraph, tensors: Sequence[Tensor], namer: Namer) -> None:
    statements = list(body.statements())
    uses = [uses_of(statement) for statement in statements]
    lives: list[_Life] = []
    deeper: dict[StateGraph, list[Tensor]] = {}
    for tensor in tensors:
        users = [at for at, use in enumerate(uses) if tensor.name in use.tensors]
        setters = [at for at, use in enumerate(uses) if tensor.symbols & use.assigned]
        arms = [_bodies(statements[at], tensor) for at in users if at in setters]
        if len(arms) == len(users) and all(arms):
            for inner in (inner for arm in arms for inner in arm):
                deeper.setdefault(inner, []).append(tensor)
        else:
            lives.append(_Life(tensor, max((at + 1 for at in setters if at < users[0]), default=0), users[-1]))
    for inner, group in deeper.items():
        _place(inner, group, namer)
    if lives:
        lives.sort(key=lambda life: life.start)
        body.set_statements(_scoped(statements, 0, len(statements), lives, namer))


def _bodies(statement: Statement, tensor: Tensor) -> list[StateGraph]:
    """The bodies of a statement that use a tensor, if nothing else of it does."""
    match statement:
        case Loop() | Region() if tensor.name not in statement.header_uses.tensors:
            bodies = [statement.body]
        case Branch() if all(load.tensor != tensor.name for load in statement.condition.loads):
            bodies = [statement.then, statement.otherwise]
        case _:
            bodies = []
    return [body for body in bodies if tensor.name in body.uses.tensors] if all(b.structured for b in bodies) else []


def _scoped(statements: list[Statement], start: int, stop: int, lives: list[_Life], namer: Namer) -> list[Statement]:
    """The statements from `start` to `stop`. A scope lasts until all that start in it have ended."""
    result: list[Statement] = []
    while lives:
        first, end, count = lives[0].start, lives[0].end, 1
        while count < len(lives) and lives[count].start <= end:
            end, count = max(end, lives[count].end), count + 1
        group, lives = lives[:count], lives[count:]
        inner = _scoped(statements, first, end + 1, [life for life in group if life.start > first], namer)
        own = [life.tensor for life in group if life.start == first]
        changing = frozenset().union(*(uses_of(statement).assigned for statement in inner))
        copies = {name: namer.fresh(name) for name in sorted(changing) if any(name in t.symbols for t in own)}
        sizes = {name: sym(copy) for name, copy in copies.items()}
        tensors = {t.name: replace(t, shape=tuple(extent.substitute(sizes) for extent in t.shape)) for t in own}
        result += [*statements[start:first], *(Binding(copy, Index(sym(name))) for name, copy in copies.items())]
        result.append(Region(namer.fresh("scope"), tensors=tensors, body=StateGraph.of(inner)))
        start = end + 1
    return result + statements[start:stop]
