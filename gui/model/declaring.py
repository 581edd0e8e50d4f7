"""Edits to names and declarations: tensors, symbols, the graph's interface, and any element's properties."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal, TypeAlias

from sdflow import ir
from sdflow.errors import SdflowError
from sdflow.gui.model.ports import data_edges, rejoin_ports, retype
from sdflow.gui.model.values import checked_name
from sdflow.ir.connecting import mend_borders
from sdflow.symbolic import Condition, Subset, sym

Role: TypeAlias = Literal["temporary", "argument", "result", "argument and result"]


def graph_of(element: ir.Element) -> ir.Graph:
    assert element.graph is not None
    return element.graph


def declare_symbols(graph: ir.Graph, names: Iterable[str]) -> None:
    """Names that are new to the graph become its symbols."""
    new = sorted(set(names) - ir.declared_names(graph) - set(graph.symbols))
    if new:
        graph.symbols = {**graph.symbols, **dict.fromkeys(new, ir.Symbol())}


def set_property(element: ir.Element, name: str, value: Any) -> None:
    old = getattr(element, name)
    if value == old:
        return
    setattr(element, name, value)
    if isinstance(element, ir.Access) and name == "name":
        _follow_access(element, old)
    elif isinstance(element, ir.Tasklet):
        rejoin_ports(element)
    elif isinstance(element, ir.Map | ir.Loop) and name in ("params", "axis"):
        _follow_axes(element, *(axes if isinstance(axes, tuple) else (axes,) * bool(axes) for axes in (old, value)))
    mend_borders(element)


def _follow_access(access: ir.Access, old: str) -> None:
    for edge in (*data_edges(access, reading=True), *data_edges(access, reading=False)):
        edge.memlet = replace(edge.memlet, tensor=access.name)
        other = edge.source if edge.target is access else edge.target
        if isinstance(other, ir.Map):
            rename_inside(other, {old: access.name})
        retype(other)
    drop_if_unused(access, old)


def _follow_axes(nest: ir.Map | ir.Loop, old: tuple[ir.Axis, ...], new: tuple[ir.Axis, ...]) -> None:
    """An index that only changed its name is renamed in the body too."""
    before, after = [axis.name for axis in old], [axis.name for axis in new]
    if len(old) == len(new):
        names = {a: b for a, b in zip(before, after, strict=True) if a not in after and b not in before}
        if names:
            rename_inside(nest, names)
    declare_symbols(graph_of(nest), (name for axis in new for name in axis.range.symbols))


def set_tensor(scope: ir.Scope, name: str, tensor: ir.Tensor) -> None:
    """Memlets of the whole tensor follow its shape, and ports its dtype."""
    old = scope.tensors[name]
    if tensor == old:
        return
    if tensor.name != name:
        rename(scope, name, tensor.name)
    scope.declare(tensor)
    if not tensor.resizable:
        declare_symbols(graph_of(scope), tensor.symbols)
    for edge in scope.all(ir.Edge):
        if edge.memlet.tensor == tensor.name:
            node = edge.target if isinstance(edge.source, ir.Access) else edge.source
            if isinstance(node, ir.LibraryNode) and edge.memlet.subset == Subset.whole(old.shape):
                edge.memlet = replace(edge.memlet, subset=Subset.whole(tensor.shape))
            if tensor.dtype != old.dtype:
                retype(node)


def rename(scope: ir.Scope, old: str, new: str) -> None:
    """Rename a tensor or symbol where it is declared and wherever it is used."""
    graph = graph_of(scope)
    if checked_name(new) in ir.declared_names(graph).union(graph.symbols):
        raise SdflowError(f"The name {new} is taken.", remedy="Choose another.")
    rename_inside(scope, {old: new})
    if scope is graph:
        graph.arguments = tuple(new if name == old else name for name in graph.arguments)
        graph.symbols = {new if name == old else name: symbol for name, symbol in graph.symbols.items()}
        graph.results = _renamed_results(graph.results, old, new)
        graph.assumptions = tuple(_renamed_assumption(assumption, old, new) for assumption in graph.assumptions)


def rename_inside(root: ir.Element, names: Mapping[str, str]) -> None:
    """Property by property, since a state that is still being drawn has no reading as steps."""
    rewriter = ir.Rewriter({old: sym(new) for old, new in names.items()}, names)
    for element in root.walk():
        for name, old in element.properties().items():
            if name in element.CHILDREN or isinstance(old, ir.Element) or old == ir.Memlet():
                continue
            if name == "tensors":
                new: Any = {names.get(key, key): rewriter.apply(tensor) for key, tensor in old.items()}
            elif isinstance(element, ir.Access | ir.Allocate | ir.Swap) and name in ("name", "first", "second"):
                new = names.get(old, old)
            else:
                new = rewriter.apply(old)
            if new != old:
                setattr(element, name, new)


def _renamed_results(results: ir.Results, old: str, new: str | None) -> ir.Results:
    """With None as the new name, the result is left out."""
    if isinstance(results, ir.Result):
        if results.tensor != old:
            return results
        return replace(results, tensor=new) if new else None
    if results is None:
        return None
    members = [(member, _renamed_results(member, old, new)) for member in results]
    kept = tuple(after for before, after in members if after is not None or before is None)
    return kept if len(kept) > 1 or len(kept) == len(results) else next(iter(kept), None)


def _renamed_assumption(assumption: ir.Assumption, old: str, new: str) -> ir.Assumption:
    if isinstance(assumption, Condition):
        return assumption.substitute({old: sym(new)})
    return replace(assumption, tensor=new) if assumption.tensor == old else assumption


def role_of(graph: ir.Graph, name: str) -> Role:
    if name in graph.arguments:
        return "argument and result" if name in graph.result_tensors else "argument"
    return "result" if name in graph.result_tensors else "temporary"


def set_role(graph: ir.Graph, name: str, role: Role) -> None:
    if ("argument" in role) != (name in graph.arguments):
        others = tuple(argument for argument in graph.arguments if argument != name)
        graph.arguments = (*others, name) if "argument" in role else others
    if "result" not in role and name in graph.result_tensors:
        graph.results = _renamed_results(graph.results, name, None)
    elif "result" in role and name not in graph.result_tensors:
        earlier = graph.results if isinstance(graph.results, tuple) else (graph.results,)
        graph.results = ir.Result(name) if graph.results is None else (*earlier, ir.Result(name))


def is_used(scope: ir.Nest, name: str) -> bool:
    return name in scope.body.uses.tensors or any(access.name == name for access in scope.all(ir.Access))


def drop_if_unused(place: ir.Element, name: str) -> None:
    """A tensor's declaration goes with its last use."""
    owner = place.owner_of(name)
    if isinstance(owner, ir.Nest) and not is_used(owner, name):
        remove_tensor(owner, name)


def remove_tensor(scope: ir.Nest, name: str) -> None:
    if is_used(scope, name):
        raise SdflowError(f"{name} is still in use.", remedy="Delete its nodes first.")
    scope.undeclare(name)
    if isinstance(scope, ir.Graph):
        set_role(scope, name, "temporary")
        scope.assumptions = tuple(a for a in scope.assumptions if not (isinstance(a, ir.Aligned) and a.tensor == name))


def remove_symbol(graph: ir.Graph, name: str) -> None:
    assumed = (a.symbols for a in graph.assumptions if isinstance(a, Condition))
    if name in graph.uses.symbols.union(*assumed):
        raise SdflowError(f"{name} is still in use.", remedy="Change the shapes and ranges that name it first.")
    graph.symbols = {other: symbol for other, symbol in graph.symbols.items() if other != name}
    set_role(graph, name, "temporary")
