"""Nonzero: where a mask is true."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np

from sdflow.ir.dtypes import BOOL, INT64
from sdflow.ir.nodes import LibraryNode, Operand
from sdflow.ir.routine import CRoutine, provided_by
from sdflow.symbolic import ZERO, Expr

if TYPE_CHECKING:
    from sdflow.ir.builder import Builder


class Nonzero(LibraryNode):
    """The row-major positions of the true elements of `x`, in order. `out` has exactly as many as there are."""

    INPUTS = ("x",)
    MAY_RAISE = False
    ROUNDS_SIZES = True

    def shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        if (operands["x"].dtype, operands["out"].dtype, operands["out"].ndim) != (BOOL, INT64, 1):
            raise ValueError("x must be a mask, and out a vector of int64")
        return {}

    def likely_shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        return {"out": (operands["x"].subset.size // 2,)}

    def expand(self, build: Builder, operands: Mapping[str, Operand]) -> None:
        x, out = operands["x"], operands["out"]
        found, flat, position = build.tensor("found", INT64)[()], ZERO, []
        build.assign(found, 0)
        with ExitStack() as loops:
            for extent in x.shape:
                position.append(loops.enter_context(build.loop(k=extent)))
                flat = flat * extent + position[-1]
            # Every position is written and a false one overwritten, since a branch on the mask would be mispredicted.
            with build.if_(found < out.shape[0]):
                build.assign(out[build.bind("at", found, limit=out.shape[0])], flat)
                build.assign(found, found + x[tuple(position)].astype(INT64))

    def run(self, x: Any, out: Any) -> None:
        out[...] = np.flatnonzero(x)

    def c_routine(self, *dtypes: Any) -> CRoutine:
        return CRoutine("sd::nonzero", '#include "routines/cpu/nonzero.h"')

    run_on_gpu = provided_by("sdflow.runtime.gpu.routines.scanning:nonzero")
