"""Keep the types of ports, tasklets and combiners in step with the tensors that they are joined to."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from sdflow import ir
from sdflow.errors import SdflowError
from sdflow.gui.model.values import builtin_combiner, builtin_name
from sdflow.ir.dtypes import FLOAT32
from sdflow.ir.parsing import parse_scalar


def state_of(node: ir.Element) -> ir.State:
    assert isinstance(node.parent, ir.State)
    return node.parent


def tensor_at(element: ir.Element, name: str | None) -> ir.Tensor | None:
    owner = element.owner_of(name) if name else None
    return owner.tensors[name] if owner and name else None


def visible_tensors(element: ir.Element) -> dict[str, ir.Tensor]:
    scopes = [scope for scope in (element, *element.ancestors()) if isinstance(scope, ir.Scope)]
    return {name: tensor for scope in reversed(scopes) for name, tensor in scope.tensors.items()}


def data_edges(node: ir.Node, reading: bool) -> list[ir.Edge]:
    state = state_of(node)
    return [edge for edge in (state.edges_into(node) if reading else state.edges_from(node)) if edge.memlet.tensor]


def port_dtypes(node: ir.Node, reading: bool) -> dict[str, ir.DType]:
    tensors = ((edge.port, tensor_at(node, edge.memlet.tensor)) for edge in data_edges(node, reading))
    return {port: tensor.dtype for port, tensor in tensors if tensor}


def parse_tasklet(tasklet: ir.Tasklet, text: str) -> ir.Scalar:
    """A name that is no symbol is a port. New ports take over, in order, the edges that lose theirs."""
    joined = port_dtypes(tasklet, reading=True)
    ports, graph = tasklet.ports | joined, tasklet.graph
    assert graph is not None
    draft = parse_scalar(text, ports)
    own = (name for scope in graph.all(ir.Scope) for name in scope.tensors)
    symbols = ir.declared_names(graph).difference(own).union(graph.symbols)
    new = sorted(draft.symbols - symbols, key=text.index)
    used = {node.name for node in draft.walk() if isinstance(node, ir.Port)}
    spare = [dtype for port, dtype in joined.items() if port not in used]
    ports |= dict(zip(new, spare + [FLOAT32] * len(new), strict=False))
    return parse_scalar(text, ports, dtype=next(iter(port_dtypes(tasklet, reading=False).values()), None))


def rejoin_ports(tasklet: ir.Tasklet) -> None:
    edges = data_edges(tasklet, reading=True)
    free = [port for port in tasklet.ports if all(edge.port != port for edge in edges)]
    for edge, port in zip([edge for edge in edges if edge.port not in tasklet.ports], free, strict=False):
        edge.port = port


def retype(node: ir.Node) -> None:
    """What cannot be typed again is left as it is, for validation to report."""
    with contextlib.suppress(SdflowError):
        inputs, outputs = port_dtypes(node, reading=True), port_dtypes(node, reading=False)
        if isinstance(node, ir.Tasklet):
            _retype_tasklet(node, inputs, next(iter(outputs.values()), node.expression.dtype))
        for name, value in node.properties().items():
            if isinstance(value, ir.Combiner) and inputs:
                setattr(node, name, _retyped(value, next(iter(inputs.values()))))
        for edge in data_edges(node, reading=False):
            wcr = edge.memlet.wcr
            if wcr and edge.port in outputs and wcr.dtype != outputs[edge.port]:
                edge.memlet = replace(edge.memlet, wcr=_retyped(wcr, outputs[edge.port]))


def _retype_tasklet(tasklet: ir.Tasklet, inputs: dict[str, ir.DType], output: ir.DType) -> None:
    tree, ports = tasklet.expression, tasklet.ports
    if tree.dtype != output or any(ports.get(port, dtype) != dtype for port, dtype in inputs.items()):
        text = str(tree.operand if isinstance(tree, ir.Cast) else tree)
        tasklet.expression = parse_tasklet(tasklet, text)


def _retyped(combiner: ir.Combiner, dtype: ir.DType) -> ir.Combiner:
    name = builtin_name(combiner)
    return builtin_combiner(name, dtype) if name and combiner.input_dtype != dtype else combiner
