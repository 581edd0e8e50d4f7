"""Checks that each name is declared once, and is used only where it has a value."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import networkx as nx

from sdflow.analysis.validation.check import problem
from sdflow.errors import Refusal
from sdflow.ir import (
    Access,
    Aligned,
    Allocate,
    Binding,
    Block,
    Branch,
    Edge,
    Element,
    Graph,
    LibraryNode,
    Loop,
    Map,
    Nest,
    Search,
    State,
    StateGraph,
    Swap,
    Tasklet,
    Tensor,
    Transition,
    Uses,
    title,
    uses_of,
)
from sdflow.ir.names import is_valid_name


def name_problems(graph: Graph) -> list[Refusal]:
    scopes = _Scopes()
    scopes.visit(graph)
    return [*scopes.problems, *_interface_problems(graph)]


def _interface_problems(graph: Graph) -> Iterator[Refusal]:
    for at, name in enumerate(graph.arguments):
        if name not in graph.tensors and name not in graph.symbols:
            yield problem(graph, f"The argument {name} is no tensor or symbol of the graph.", "Declare or remove it.")
        elif name in graph.arguments[:at]:
            yield problem(graph, f"The argument {name} is listed twice.", "Remove one.")
    for name in graph.result_tensors:
        if name not in graph.tensors:
            yield problem(graph, f"The result {name} is no tensor of the graph.", "Declare or remove it.")
    for assumption in graph.assumptions:
        if isinstance(assumption, Aligned):
            known = assumption.tensor in graph.tensors and assumption.bytes > 0
        else:
            known = assumption.symbols <= graph.symbols.keys()
        if not known:
            yield problem(graph, f"The assumption `{assumption}` cannot be checked at a call.", "Remove it.")


class _Scopes:
    """Walks a graph in program order. `unset` holds the symbols that no binding can have reached yet."""

    def __init__(self) -> None:
        self.kinds: dict[str, str] = {}
        self.unset: set[str] = set()
        self.problems: list[Refusal] = []

    def visit(self, element: Element) -> None:
        match element:
            case Nest():
                mark = len(self.kinds)
                self._header(element)
                self._scope(element)
                while len(self.kinds) > mark:
                    self.unset.discard(self.kinds.popitem()[0])
            case StateGraph():
                self._body(element)
            case State():
                for child in element.children():
                    self.visit(child)
            case Branch():
                self._use(element, Uses.of(element.condition))
                self.visit(element.then)
                self.visit(element.otherwise)
            case Transition():
                self._use(element, Uses.of(element.condition))
                for binding in element.assignments:
                    self._read(element, binding)
                    self.unset.discard(binding.name)
            case Access():
                self._tensors(element, (element.name,))
            case Edge():
                self._symbols(element, element.memlet.subset.symbols if element.memlet.subset else ())
            case Tasklet() | LibraryNode() | Allocate() | Swap():
                self._use(element, element.uses)

    def _header(self, scope: Nest) -> None:
        if isinstance(scope, Graph):
            self._declare(scope, scope.symbols, "symbol")
        elif isinstance(scope, Loop):
            self._use(scope, scope.header_uses)
            self._declare(scope, scope.indices, "symbol")
        elif isinstance(scope, Map):
            for axis in scope.params:
                self._symbols(scope, axis.range.symbols)
            self._declare(scope, [axis.name for axis in scope.params], "symbol")
            for derivation in scope.derived:
                self._symbols(scope, derivation.symbols.union(derivation.sources))
                self._tensors(scope, (derivation.offsets,) if isinstance(derivation, Search) else ())
                self._declare(scope, [axis.name for axis in derivation.axes], "symbol")
            for binding in scope.bindings:
                self._read(scope, binding)
                self._declare(scope, (binding.name,), "symbol")

    def _scope(self, scope: Nest) -> None:
        fixed = [tensor for tensor in scope.tensors.values() if not tensor.resizable]
        for tensor in fixed:
            self._symbols(scope, tensor.symbols)
        self._declare(scope, scope.tensors, "tensor")
        for tensor in scope.tensors.values():
            if tensor.resizable:
                self._declare(scope, filter(None, (extent.name for extent in tensor.shape)), "symbol")
                self._symbols(scope, tensor.symbols)
        if isinstance(scope, Graph | Map):
            bound = _bound_in(scope.body)
            self.unset.update(self._declare(scope, bound, "symbol"))
        else:
            self._keep_shapes(scope, fixed)
        if isinstance(scope, Loop):
            self.unset -= scope.uses.assigned
        self.visit(scope.body)

    def _keep_shapes(self, scope: Nest, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            for name in sorted(tensor.symbols & scope.body.uses.assigned):
                reason = f"The shape of {tensor.name} uses {name}, which changes while the tensor lives."
                self.problems.append(problem(scope, reason, "Bind the size to a symbol of its own first."))

    def _body(self, body: StateGraph) -> None:
        for group in _in_order(body):
            members = set(group)
            cycle = [t for block in group for t in body.transitions_from(block) if t.target in members]
            if cycle:
                self.unset -= Uses.union([*(block.uses for block in group), *(t.uses for t in cycle)]).assigned
            for block in group:
                self.visit(block)
                for transition in body.transitions_from(block):
                    self.visit(transition)

    def _declare(self, scope: Element, names: Iterable[str], kind: str) -> list[str]:
        declared = []
        for name in names:
            if not is_valid_name(name):
                self.problems.append(problem(scope, f"{name[:40]!r} is not a valid name.", "Use a Python identifier."))
            if name in self.kinds:
                reason = f"`{title(scope)}` declares or binds {name}, which is a {self.kinds[name]} there already."
                self.problems.append(problem(scope, reason, "Give one of them another name."))
            else:
                self.kinds[name] = kind
                declared.append(name)
        return declared

    def _read(self, element: Element, binding: Binding) -> None:
        self._use(element, uses_of(binding))

    def _use(self, element: Element, uses: Uses) -> None:
        self._tensors(element, sorted(uses.tensors))
        self._symbols(element, uses.symbols)

    def _tensors(self, element: Element, names: Iterable[str]) -> None:
        for name in names:
            if self.kinds.get(name) != "tensor":
                remedy = "Declare it in the graph or in a scope around this."
                self.problems.append(problem(element, f"There is no tensor {name} here.", remedy))

    def _symbols(self, element: Element, names: Iterable[str]) -> None:
        for name in sorted(name for name in names if self.kinds.get(name) != "symbol" or name in self.unset):
            if name in self.unset:
                reason, remedy = f"`{title(element)}` uses {name} before it is bound.", "Bind it earlier."
            elif name in self.kinds:
                reason, remedy = (
                    f"`{title(element)}` uses the tensor {name} as a symbol.",
                    "Bind a symbol to its value.",
                )
            else:
                reason, remedy = f"`{title(element)}` uses {name}, which is unbound.", "Declare it as a symbol."
            self.problems.append(problem(element, reason, remedy))


def _in_order(body: StateGraph) -> list[list[Block]]:
    """The blocks, each after all that can lead to it. Those of a cycle form one group; those never reached are last."""
    line = body.chain()
    if line is not None:
        return [[item] for item in line if not isinstance(item, Binding)]
    rank = {block: position for position, block in enumerate(body.blocks)}
    reached = {body.blocks[0], *nx.descendants(body.network, body.blocks[0])}
    cycles = nx.condensation(nx.DiGraph(body.network.subgraph(reached)))
    groups = {key: sorted(cycles.nodes[key]["members"], key=rank.__getitem__) for key in cycles}
    order = nx.lexicographical_topological_sort(cycles, key=lambda key: rank[groups[key][0]])
    return [*(groups[key] for key in order), [block for block in body.blocks if block not in reached]]


def _bound_in(element: Element) -> dict[str, None]:
    """The symbols that transitions bind, outside inner maps."""
    if isinstance(element, Transition):
        return dict.fromkeys(binding.name for binding in element.assignments)
    children = (child for child in element.children() if not isinstance(child, State))
    return {name: None for child in children for name in _bound_in(child)}
