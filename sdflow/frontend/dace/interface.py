"""The outermost SDFG: its arguments, symbols and results."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from sdflow.frontend.dace import values
from sdflow.frontend.dace.arrays import Container, dense_strides
from sdflow.frontend.dace.control import run_sdfg
from sdflow.frontend.dace.dtypes import dtype_of
from sdflow.frontend.dace.namespace import Namespace, lanes_of, layout_of, storage_of
from sdflow.frontend.dace.parts import Part, no_counterpart, quoted
from sdflow.frontend.dace.values import Value
from sdflow.ir import Graph, GraphBuilder, Result, Storage, Symbol, Tensor
from sdflow.ir.dtypes import INT32, INT64
from sdflow.symbolic import ONE, Expr

_RESULT = re.compile(r"__return(?:_(\d{1,6}))?")


def translate(document: Any) -> tuple[Graph, list[str]]:
    """The graph of a parsed `.sdfg` file, and warnings. Its states may branch, and its accesses are unchecked."""
    sdfg = Part(document)
    with sdfg.blamed():
        interface = _Interface(sdfg)
        return interface.graph(), interface.space.remarks


class _Interface:
    def __init__(self, sdfg: Part) -> None:
        self.sdfg = sdfg
        self.build = GraphBuilder(re.sub(r"\W", "_", sdfg.get("name").of(str, "graph")[:100]), sdfg.location)
        self.space = Namespace(sdfg, self.build, self._symbol, None)
        self.names: dict[str, str] = {}
        """The graph's name for each argument and symbol."""

    def graph(self) -> Graph:
        space, given = self.space, [name.of(str) for name in self.sdfg.get("arg_names")]
        named = [name + member for name in given for member in space.structures.members(name)]
        outside = {name: part for name, part in space.descriptors.items() if not part.get("transient").of(bool, False)}
        outside = {name: part for name, part in outside.items() if not self.sdfg.get("constants_prop")[name]}
        for name, dtype in self.sdfg.get("symbols").items():
            is_bound = name in space.survey.assigned or name in space.survey.parameters or name in space.descriptors
            is_free = not is_bound and not name.startswith("__")
            if name in named or (is_free and str(dtype.data).startswith(("int", "uint"))):
                space.entry_reader().meaning(name)
        for name in sorted(outside, key=lambda name: outside[name].type != "Scalar"):
            with outside[name].blamed():
                space.arrays[name] = self._argument(name, outside[name])
        sizes = self._sizes()
        for name in space.survey.assigned:
            if name in self.names:
                space.start_variable(name)
        run_sdfg(space)

        results = {int(found[1] or -1): self.names[name] for name in outside if (found := _RESULT.fullmatch(name))}
        others = sorted(self.names, key=lambda name: (name not in outside or outside[name].type == "Scalar", name))
        order = [*(n for n in named if n in self.names), *(n for n in others if n in outside or self._is_tensor(n))]
        self.build.arguments = [self.names[name] for name in dict.fromkeys(order) if not _RESULT.fullmatch(name)]
        self.build.symbols = {name: Symbol(nonnegative=name in sizes) for name in self.build.symbols}
        returned = tuple(Result(results[position]) for position in sorted(results))
        return self.build.finish(returned[0] if list(results) == [-1] else returned or None)

    def _is_tensor(self, name: str) -> bool:
        return self.names[name] in self.build.tensors

    def _sizes(self) -> frozenset[str]:
        """The symbols that the shapes of arguments use. The others may be negative."""
        return frozenset().union(*(extent.symbols for tensor in self.build.tensors.values() for extent in tensor.shape))

    def _symbol(self, name: str) -> Value | None:
        """A symbol that is no integer becomes a scalar argument."""
        dtype = self.space.declared_type(name)
        if dtype is None and name in values.NUMBERS:
            return None
        if dtype is None or dtype.kind in "iu":
            return self._integer(name)
        tensor = self.build.tensor(name, dtype)
        self.names[name] = tensor.name
        return tensor[()]

    def _integer(self, name: str) -> Expr:
        symbol = self.build.symbol(name.replace(".", "_"))
        self.names[name] = str(symbol)
        return symbol

    def _argument(self, name: str, descriptor: Part) -> Container:
        """An integer that is only read becomes a symbol, so that proofs can use it."""
        with self.build.aside() as computed:
            shape, strides, offset = layout_of(descriptor, self.space.entry_reader())
        dtype, is_scalar = dtype_of(descriptor.get("dtype")), descriptor.type == "Scalar"
        key, name, lanes = name, name.replace(".", "_"), lanes_of(descriptor, self.space.entry_reader())
        is_scalar = is_scalar and lanes == 1
        if computed or descriptor.type == "ArrayView":
            raise no_counterpart(f"the argument {quoted(name)}, which is a view or has a shape that must be computed")
        if is_scalar and dtype in (INT32, INT64) and key not in self.space.survey.written:
            value = self._integer(key)
            with self.space.at_start():
                holder = self.build.tensor(f"{name}_value", dtype, storage=Storage.REGISTER)
                self.build.assign(holder[()], value)
            return replace(_scalar(holder), value=value)
        storage = Storage.GPU_GLOBAL if storage_of(descriptor) == Storage.GPU_GLOBAL else Storage.HOST
        if is_scalar and not _RESULT.fullmatch(name):
            array = _scalar(self.build.tensor(name, dtype, storage=storage))
        else:
            is_dense = all(n == 1 or a == b for n, a, b in zip(shape, strides, dense_strides(shape), strict=True))
            layout = None if is_dense or _RESULT.fullmatch(name) else strides
            tensor = self.build.tensor(name, dtype, *shape, strides=layout, storage=storage)
            array = replace(Container.of(tensor), strides=strides, offset=offset, lanes=lanes)
        self.names[key] = array.tensor.name
        return array


def _scalar(tensor: Tensor) -> Container:
    return replace(Container.of(tensor), shape=(ONE,), strides=(ONE,))
