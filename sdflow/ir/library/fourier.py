"""Fourier: discrete Fourier transforms."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sdflow.ir.dtypes import FLOAT64, INT64, real_part
from sdflow.ir.nodes import AxisLabels, LibraryNode, Operand
from sdflow.ir.routine import provided_by
from sdflow.ir.scalar import Scalar, op, scalar, where
from sdflow.ir.tensor import Tensor
from sdflow.symbolic import Expr, maximum, minimum, total

if TYPE_CHECKING:
    from sdflow.ir.builder import Builder

_LIKELY_STAGES = 10


class Fourier(LibraryNode):
    """The transform along `axes`, with the positive exponent if `inverse`, and never scaled.

    If `x` is real, `out` has only the first `n // 2 + 1` frequencies along the last of `axes`, as in `np.fft.rfftn`.
    If `out` is real, the same holds of `x`, as in `np.fft.irfftn`.
    """

    INPUTS = ("x",)
    MAY_RAISE = False

    axes: tuple[int, ...] = (0,)
    inverse: bool = False

    def shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        x, out = operands["x"], operands["out"]
        kinds = x.dtype.char + out.dtype.char
        if kinds not in ("FF", "DD", *(("Ff", "Dd") if self.inverse else ("fF", "dD"))):
            raise ValueError("the operands must be complex and of one precision, but for a real signal")
        if x.ndim != out.ndim or not 0 < len(self.axes) == len(set(self.axes) & set(range(x.ndim))):
            raise ValueError(f"the axes {self.axes} are not distinct axes of both operands")
        signal, spectrum = ("out", "x") if self.inverse else ("x", "out")
        shape = list(operands[signal].shape)
        if not kinds.isupper():
            shape[self.axes[-1]] = shape[self.axes[-1]] // 2 + 1
        return {spectrum: tuple(shape)}

    def axis_labels(self, ranks: Mapping[str, int]) -> AxisLabels:
        every = tuple(range(ranks["x"]))
        out = tuple(len(every) + self.axes.index(axis) if axis in self.axes else axis for axis in every)
        return AxisLabels({"x": every, "out": out}, tuple(axis for axis in every if axis not in self.axes))

    def operations(self, operands: Mapping[str, Operand]) -> Expr:
        signal = operands["out" if self.inverse else "x"]
        lengths = (signal.shape[axis].constant for axis in self.axes)
        return total(5 * signal.subset.size * (n.bit_length() - 1 if n else _LIKELY_STAGES) for n in lengths)

    def expand(self, build: Builder, operands: Mapping[str, Operand]) -> None:
        x, out, last = operands["x"], operands["out"], self.axes[-1]
        shape, dtype = (out if self.inverse else x).shape, np.result_type(x.dtype, out.dtype)
        work = build.tensor("work", dtype, *shape)
        with build.over(shape) as index:
            if out.dtype == dtype:
                build.assign(work[index], x[index])
            else:  # each frequency stands for its mirror image too, unless it is that image
                k, length = index[last], shape[last]
                given = x[(*index[:last], minimum(k, length // 2), *index[last + 1 :])]
                counted = where(op("greater", k, 0) & op("less", 2 * k, length), given + given, given)
                build.assign(work[index], where(op("less_equal", 2 * k, length), counted, scalar(0, dtype)))
        for axis in self.axes:
            _stockham(build, work, axis, 1 if self.inverse else -1)
        with build.over(out.shape) as index:
            value = work[tuple(minimum(k, length - 1) for k, length in zip(index, shape, strict=True))]
            build.assign(out[index], value if out.dtype == dtype else op("real", value))

    run = provided_by("sdflow.runtime.cpu.fourier:run")
    c_routine = provided_by("sdflow.runtime.cpu.fourier:c_routine")
    run_on_gpu = provided_by("sdflow.runtime.gpu.routines.fourier:transform")

    def tangent(self, build: Builder, operands: Mapping[str, Operand], tangents: Mapping[str, Operand]) -> None:
        build.call(Fourier(self.axes, self.inverse), x=tangents["x"], out=tangents["out"])

    def is_linear_in(self, ports: Collection[str]) -> bool:
        return True

    def adjoint(self, build: Builder, operands: Mapping[str, Operand], adjoints: Mapping[str, Operand]) -> None:
        """The opposite transform. In half a spectrum, most frequencies stand for their mirror images too."""
        seed, out, last = adjoints["out"], adjoints["x"], self.axes[-1]
        opposite, length = Fourier(self.axes, not self.inverse), (seed if self.inverse else out).shape[last]

        def weighted(x: Operand, factor: float, index: tuple[Expr, ...]) -> Scalar:
            is_paired = op("greater", index[last], 0) & op("less", 2 * index[last], length)
            return where(is_paired, x[index] * factor, x[index])

        if seed.dtype == out.dtype:
            build.call(opposite, x=seed, out=out)
        elif self.inverse:
            build.set(out, partial(weighted, build.result_of(opposite, out.dtype, out.shape, x=seed), 2))
        else:
            build.call(opposite, x=build.formula("halved", seed.shape, partial(weighted, seed, 0.5)), out=out)


def _stockham(build: Builder, work: Tensor, axis: int, sign: int) -> None:
    """Each stage joins transforms of length `done` into ones that are longer by the next prime factor."""
    length = work.shape[axis]

    def place(hint: str, value: Scalar) -> Expr:
        return minimum(maximum(build.bind(hint, value), 0), length - 1)

    roots, joined = build.tensor("roots", work.dtype, length), build.tensor("joined", work.dtype, *work.shape)
    with build.map(k=length) as k:
        angle = scalar(k).astype(FLOAT64) * (sign * 2 * math.pi) / scalar(length).astype(FLOAT64)
        parts: list[Any] = [op(name, angle).astype(real_part(work.dtype)) for name in ("cos", "sin")]
        build.assign(roots[k], op("complex", *parts))
    done, radix = (build.tensor(name, INT64)[()] for name in ("done", "radix"))
    build.assign(done, 1)
    build.assign(radix, 2)
    with build.while_(done < length):
        with build.while_(op("not_equal", scalar(length) // done % radix, 0)):
            build.assign(radix, radix + 1)
        terms = build.bind("terms", radix)
        with build.over(work.shape) as index:
            apart = build.register("apart", INT64, scalar(length) // (done * radix))
            frequency = build.register("frequency", INT64, scalar(index[axis]) // apart)
            first = frequency % done * radix * apart + scalar(index[axis]) % apart
            sum_ = build.register("sum", work.dtype, 0)
            with build.map(term=terms) as term:
                source = (*index[:axis], place("source", first + apart * term), *index[axis + 1 :])
                build.assign(sum_, work[source] * roots[place("root", frequency * apart * term % length)], "add")
            build.assign(joined[index], sum_)
        with build.over(work.shape) as index:
            build.assign(work[index], joined[index])
        build.assign(done, done * radix)
