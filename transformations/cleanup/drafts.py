"""What the clean-ups of a whole graph share: they draft new bodies first, and change the graph only if any differs."""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from sdflow.errors import Refusal
from sdflow.ir import (
    DType,
    Graph,
    Load,
    Map,
    Namer,
    Nest,
    StateGraph,
    Statement,
    Storage,
    Tensor,
    cached_on_graph,
    nest_around,
)
from sdflow.transformations.core.base import Transformation


class Draft:
    """New statements for some bodies, and new tables of tensors for some scopes."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.bodies: dict[StateGraph, Sequence[Statement]] = {}
        self._tensors: dict[Nest, dict[str, Tensor]] = {}

    def __bool__(self) -> bool:
        return bool(self.bodies or self._tensors)

    @cached_property
    def namer(self) -> Namer:
        return self.graph.namer()

    def statements(self, body: StateGraph) -> Sequence[Statement]:
        return self.bodies[body] if body in self.bodies else body.statements()

    def set(self, body: StateGraph, statements: Sequence[Statement]) -> None:
        if tuple(statements) != tuple(self.statements(body)):
            self.bodies[body] = statements

    def tensors(self, nest: Nest) -> dict[str, Tensor]:
        """The table to change."""
        if nest not in self._tensors:
            self._tensors[nest] = dict(nest.tensors)
        return self._tensors[nest]

    def new_scalar(self, body: StateGraph, hint: str, dtype: DType) -> Load:
        storage = Storage.REGISTER if body.enclosing(Map) else Storage.HOST
        tensor = Tensor(self.namer.fresh(hint), dtype, storage=storage)
        self.tensors(nest_around(body))[tensor.name] = tensor
        return tensor[()]

    def undeclare(self, nest: Nest, names: Iterable[str]) -> None:
        for name in names:
            del self.tensors(nest)[name]

    def commit(self) -> None:
        for nest, tensors in self._tensors.items():
            nest.tensors = tensors
        for body, statements in self.bodies.items():
            body.set_statements(statements)


@dataclass(frozen=True)
class Cleanup(Transformation[Graph]):
    """A rewrite of the whole graph that is always legal, and is refused only if it would change nothing."""

    SOUGHT: ClassVar[str]

    @abstractmethod
    def fill(self, draft: Draft) -> None:
        """Draft the changes to `draft.graph`."""

    def sites(self, graph: Graph) -> Iterator[Graph]:
        yield graph

    def check(self, graph: Graph, site: Graph) -> Refusal | None:
        return None if self._draft(graph) else Refusal(f"{graph.name} has no {self.SOUGHT}.")

    def rewrite(self, graph: Graph, site: Graph) -> None:
        self._draft(graph).commit()

    def _draft(self, graph: Graph) -> Draft:
        drafts = _drafts(graph)
        if self not in drafts:
            drafts[self] = Draft(graph)
            self.fill(drafts[self])
        return drafts[self]


@cached_on_graph
def _drafts(graph: Graph) -> dict[Cleanup, Draft]:
    return {}


class Versions:
    """Counts the changes to each tensor and symbol during a walk, to tell whether a value still holds."""

    def __init__(self) -> None:
        self._changes: Counter[str] = Counter()

    def advance(self, names: Iterable[str]) -> None:
        self._changes.update(names)

    def stamp(self, names: Iterable[str]) -> int:
        """A number that grows whenever one of these changes."""
        return sum(self._changes[name] for name in names)
