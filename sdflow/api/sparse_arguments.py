"""Sparse matrices among the arguments of a NumPy program."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from sdflow.api.specs import Path
from sdflow.api.variants import Sparsity
from sdflow.frontend.arrays.arguments import SparseSpec
from sdflow.frontend.python.tracing import Traced
from sdflow.runtime.calling.caller import Caller
from sdflow.runtime.sparse.fitting import fitted, spacings
from sdflow.runtime.sparse.kinds import is_matrix, operand_of
from sdflow.runtime.sparse.placing import laid_out


class SparseArguments:
    """Views a call's values. A sparse one becomes a tuple: its `SparseSpec`, its extents, and then its arrays."""

    def __init__(self, caller: Caller, target: str | None) -> None:
        self._caller, self._target = caller, target
        self.are_as_given = True

    def view(self, name: str, value: Any) -> Any:
        operand = operand_of(value)
        if operand is None:
            return self._caller.view(value)
        levels = fitted(name, operand, operand.levels.format, canonical=False)
        views = levels.mapped(self._caller.view).arrays
        arrays = [laid_out(self._caller, view, tuple(range(view.ndim))) for view in views]
        self.are_as_given &= levels is operand.levels and all(a is b for a, b in zip(arrays, views, strict=True))
        on_gpu = self._target in ("cuda", "emulator") or bool(self._caller.on_device)
        is_square = len(set(levels.shape)) == 1
        spec = SparseSpec(
            levels.format, is_square, is_matrix(operand.kind.library), operand.kind.is_owned, spacings(levels, on_gpu)
        )
        return spec, *levels.shape, *arrays


def sparsity_of(traced: Traced, given: Mapping[Path, Any]) -> Sparsity:
    specs = {path[:-1]: value for path, value in given.items() if isinstance(value, SparseSpec)}
    tensors = {name: traced.graph.tensors.get(name) for name, path in traced.inputs.items() if path[:-1] in specs}
    owned = {name: specs[traced.inputs[name][:-1]].is_owned for name, x in tensors.items() if x and x.facts.within}
    return Sparsity(
        tuple(name for name in owned if owned[name]),
        tuple(name for name in owned if not owned[name]),
        tuple(spacing for spec in specs.values() for spacing in spec.spacings),
    )
