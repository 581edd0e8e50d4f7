"""A program as a part of PyTorch: a node of autograd, and an operator in the graphs of `torch.compile`."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from sdflow.api.gradients.linear_maps import Pullback, Tangent
from sdflow.api.gradients.trees import Tree, is_float
from sdflow.errors import Unsupported
from sdflow.frontend.arrays.arguments import ArraySpec, spec_of
from sdflow.frontend.arrays.values import Data, Number, Value, as_array
from sdflow.frontend.python.calls import Keywords, call
from sdflow.frontend.python.tracer import Tracer
from sdflow.frontend.python.tracing import trace
from sdflow.frontend.python.wrappers import Wrapper
from sdflow.ir import Result, Results
from sdflow.ir.dtypes import dtype_named
from sdflow.runtime.calling.libraries import library_of


@dataclasses.dataclass(frozen=True)
class OnLeaves(Wrapper):
    """As torch wants it: a function of a flat list of values, which it leaves alone, that returns new arrays.

    `modules` has an entry for each value of the call: the module that it is, such as `self`, or None. Their parameters
    follow the values, so that they get gradients.
    """

    structure: Any
    modules: tuple[torch.nn.Module | None, ...]

    __signature__ = inspect.signature(lambda *leaves: None)

    def __sdflow_trace__(self, t: Tracer, arguments: Sequence[Value], keywords: Keywords) -> Value:
        given = {load.tensor for leaf in Tree.of(t, tuple(arguments)).leaves for load in leaf.tree.loads}
        own = [value if module is None else module for module, value in zip(self.modules, arguments, strict=False)]
        for parameter, value in zip(_parameters(self.modules), arguments[len(own) :], strict=True):
            t.outside.substitute(parameter, value)
        result = call(t, self.function, *pytree.tree_unflatten(own, self.structure))
        for name, found in t.outside.captured.items():
            if t.outside.read(found, "requires_grad", functools.partial(getattr, found, "requires_grad", False)):
                cause = f"{name} requires gradients, but is neither an argument nor a parameter of one."
                raise Unsupported(cause, t.location, "Pass it or its module, or call under torch.no_grad().")
        for write in (write for name in sorted(given) for write in t.aliases.writes.get(name, ())):
            cause = "This writes to an argument, which torch cannot follow while it records."
            raise Unsupported(cause, write.location, "Write to a copy and return that, or call under torch.no_grad().")

        def new(data: Data) -> Data:
            if isinstance(data, Number):
                return dataclasses.replace(data, weak=data.weak and not is_float(data))
            return t.computed(as_array(data), "result")

        return Tree.of(t, result).with_leaves(new)


Compiler = Callable[[Wrapper], Callable[..., Any]]
"""Gives the program of a function."""


def call_recorded(function: Callable[..., Any], compiler: Compiler, args: Sequence[Any], kwargs: Keywords) -> Any:
    leaves, structure = pytree.tree_flatten((args, dict(kwargs)))
    modules = tuple(leaf if isinstance(leaf, torch.nn.Module) else None for leaf in leaves)
    site = _Site(OnLeaves(function, structure, modules), compiler)
    leaves = [leaf if module is None else None for leaf, module in zip(leaves, modules, strict=True)]
    return pytree.tree_unflatten(_Node.apply(site, *leaves, *_parameters(modules)), site.results)


def _parameters(modules: Sequence[torch.nn.Module | None]) -> list[torch.Tensor]:
    found = (x for module in modules if module is not None for x in module.parameters() if x.requires_grad)
    return list({id(x): x for x in found}.values())


@dataclasses.dataclass
class _Site:
    """One call. `results` becomes the structure of what it returns."""

    function: OnLeaves
    compiler: Compiler
    results: Any = None

    def __call__(self, *leaves: Any) -> Any:
        return self.compiler(self.function)(*leaves)

    def derived(self, wrapper: Callable[..., Wrapper], *more: Any) -> Callable[..., Any]:
        return self.compiler(wrapper(self.function, *more))


class _Node(torch.autograd.Function):  # type: ignore[misc]
    """It keeps only the arguments. Its derivatives are programs too, so they can be differentiated in their turn."""

    @staticmethod
    def forward(ctx: Any, site: _Site, *leaves: Any) -> tuple[Any, ...]:
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        ctx.site, ctx.others = site, [None if isinstance(leaf, torch.Tensor) else (leaf,) for leaf in leaves]
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        is_traced = any(map(library_of(tensors[0]).is_traced, tensors))  # type: ignore[union-attr]
        result = _call_operator(site, ctx.others, tensors) if is_traced else site(*leaves)
        outputs, site.results = pytree.tree_flatten(result)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        wanted = tuple(position for position, needed in enumerate(ctx.needs_input_grad[1:]) if needed)
        cotangent = pytree.tree_unflatten([x if x is None else _plain(x) for x in cotangents], ctx.site.results)
        found = ctx.site.derived(Pullback, wanted)(_leaves(ctx.others, ctx.saved_tensors), cotangent)
        return None, *map(dict(zip(wanted, found, strict=True)).get, range(len(ctx.others)))

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        tangents = tuple(x if x is None else _plain(x) for x in tangents)
        return tuple(pytree.tree_leaves(ctx.site.derived(Tangent)(_leaves(ctx.others, ctx.saved_tensors), tangents)[1]))


Others = Sequence[tuple[Any] | None]
"""The leaves of a call, each in a tuple, with None in the places of tensors."""


def _leaves(others: Others, tensors: Sequence[Any]) -> tuple[Any, ...]:
    rest = iter(tensors)
    return tuple(next(rest) if other is None else other[0] for other in others)


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.resolve_conj().resolve_neg() if tensor.is_complex() else tensor


_RECORDED: dict[str, tuple[_Site, Others]] = {}
"""What the calls of the operator stand for. Compiled graphs may make them at any later time."""


@torch.library.custom_op("sdflow::call", mutates_args=())  # type: ignore[untyped-decorator]
def _operator(tensors: Sequence[torch.Tensor], key: str) -> list[torch.Tensor]:
    if key not in _RECORDED:
        raise Unsupported("This graph calls a program of another process.", remedy="Export it again here.")
    site, others = _RECORDED[key]
    return [leaf for leaf in pytree.tree_leaves(site(*_leaves(others, tensors))) if leaf is not None]


@_operator.register_fake  # type: ignore[untyped-decorator]
def _(tensors: Sequence[torch.Tensor], key: str) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(_empty_result(*_RECORDED[key], tensors)) if leaf is not None]


def _call_operator(site: _Site, others: Others, tensors: Sequence[torch.Tensor]) -> Any:
    """An exported graph may outlive the process, and must not find another program under its key."""
    others = [other and (_concrete(other[0]),) for other in others]
    key = f"{site.function.__name__}.{uuid.uuid4() if torch.compiler.is_exporting() else len(_RECORDED)}"
    _RECORDED[key] = site, others
    results = iter(_operator(list(tensors), key))
    return pytree.tree_map(lambda leaf: leaf if leaf is None else next(results), _empty_result(site, others, tensors))


def _concrete(value: Any) -> Any:
    kinds = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
    return kinds[type(value)](value) if type(value) in kinds else value


def _empty_result(site: _Site, others: Others, tensors: Sequence[torch.Tensor]) -> Any:
    specs = [ArraySpec(dtype_named(str(x.dtype).removeprefix("torch.")), tuple(map(int, x.shape))) for x in tensors]
    traced = trace(site.function, {"leaves": _leaves([x and (spec_of(*x),) for x in others], specs)})
    graph, device = traced.graph, max(tensors, key=lambda x: x.is_cuda).device

    def empty(results: Results) -> Any:
        if not isinstance(results, Result):
            return results and tuple(map(empty, results))
        tensor = graph.tensors[results.tensor]
        if tensor.resizable or results.kind == "python":
            cause = f"torch cannot trace {graph.name}, which returns a Python number or an array of unknown size."
            raise Unsupported(cause, tensor.location, "Return arrays whose sizes follow from those of the arguments.")
        shape = [extent.evaluate(graph.hints) for extent in tensor.shape]
        return torch.empty(shape, dtype=getattr(torch, tensor.dtype.name), device=device)

    return traced.repack(empty(graph.results)) if traced.repack else empty(graph.results)
