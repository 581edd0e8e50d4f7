"""Tensors as sites."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from sdflow.errors import Refusal
from sdflow.ir import Graph, Nest, Tensor

TensorSite: TypeAlias = str | tuple[Nest, str]
"""A name, which sibling scopes may each declare, or one scope's declaration of it."""


def tensor_names(graph: Graph, wanted: Callable[[Tensor], bool]) -> list[str]:
    tensors = (tensor for scope in graph.all(Nest) for tensor in scope.tensors.values())
    return list(dict.fromkeys(tensor.name for tensor in tensors if wanted(tensor)))


def declarations(graph: Graph, site: TensorSite) -> list[tuple[Nest, Tensor]]:
    scopes, name = (graph.all(Nest), site) if isinstance(site, str) else ([site[0]], site[1])
    return [(scope, scope.tensors[name]) for scope in scopes if name in scope.tensors]


def is_declared(graph: Graph, site: TensorSite) -> Refusal | None:
    if declarations(graph, site):
        return None
    known = ", ".join(tensor_names(graph, lambda tensor: True))
    return Refusal(f"there is no tensor {site if isinstance(site, str) else site[1]}.", remedy=f"There are: {known}.")
