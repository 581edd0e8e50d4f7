"""DaCe's library nodes, as ours where we have them, and otherwise as maps."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from sdflow.frontend.arrays.values import Shape
from sdflow.frontend.arrays.views import moved, repeated, rolled, squeezed, transposed, with_new_axes
from sdflow.frontend.dace.arrays import Container
from sdflow.frontend.dace.expressions import Reader, parsed
from sdflow.frontend.dace.parts import Damaged, Part, no_counterpart, quoted
from sdflow.frontend.dace.tasklets import Outputs, Port
from sdflow.frontend.dace.updates import Update, copy, fill, store, temporary
from sdflow.frontend.dace.values import Value, apply, as_scalar, converted
from sdflow.ir import Const, LibraryNode, MatMul, Reduce
from sdflow.ir.combiner import plain
from sdflow.ir.dtypes import dtype_named, widened
from sdflow.ir.library import Cholesky, Fourier, Inverse, Solve
from sdflow.symbolic import ONE, ZERO, Expr, Range

_SUM = Update("a", "b", ast.BinOp(ast.Name("a"), ast.Add(), ast.Name("b")))


def run_library_node(reader: Reader, node: Part, inputs: Mapping[str, Port], outputs: Outputs) -> None:
    path = node["classpath"].of(str, f"dace.libraries.{node.type}")
    name = path.rpartition(".")[2]
    if name not in _NODES or not path.startswith("dace.libraries."):
        raise no_counterpart(f"the library node {quoted(name)}", "Expand it in DaCe to its pure implementation.")
    ports = [port for ports in outputs.values() for port in ports]
    if len(ports) != 1:
        raise Damaged(f"{name} needs one output, and has {len(ports)}.")
    _NODES[name](_Node(reader, node, {name: port.array for name, port in inputs.items()}, ports[0]))


@dataclass(frozen=True)
class _Node:
    reader: Reader
    part: Part
    inputs: Mapping[str, Container]
    output: Port

    def input(self, name: str | None = None) -> Container:
        """The input of this name, or else the only one."""
        found = [array for port, array in self.inputs.items() if name in (None, port)]
        if len(found) != 1:
            raise Damaged(f"The input {name} is missing." if name else "Expected one input.")
        return found[0]

    def flag(self, name: str, default: bool = False) -> bool:
        return self.part.get(name).of(bool, default)

    def number(self, name: str, default: str) -> Value:
        part = self.part.get(name)
        return self.reader.value(parsed(part.text if part else default))

    def axes(self, name: str, array: Container) -> list[int]:
        axes = [axis.of(int) for axis in self.part.get(name)]
        axes = [axis + array.ndim if axis < 0 else axis for axis in axes]
        if len(set(axes)) < len(axes) or not all(0 <= axis < array.ndim for axis in axes):
            raise self.part.get(name).damaged(f"These are not distinct axes of an array of {array.ndim} dimensions.")
        return axes

    def out(self, shape: Shape) -> Container:
        """The output, with the axes of one element that `shape` has."""
        if len(self.output.array.long_axes) != sum(extent != 1 for extent in shape):
            raise Damaged(f"The output does not have the shape ({', '.join(map(str, shape))}).")
        return self.output.array.reshaped(shape)

    def produce(self, shape: Shape, write: Callable[[Container], None], addend: Container | None = None) -> None:
        """`out = alpha * x + beta * addend`, where `write` makes x. The addend is the output unless it is given."""
        out, alpha, beta = self.out(shape), self.number("alpha", "1"), self.number("beta", "0")
        overlaps = any(array.tensor.name == out.tensor.name for array in self.inputs.values())
        if _is(alpha, 1) and _is(beta, 0) and not overlaps and self.output.update is None:
            write(out)
            return
        result = temporary(self.reader.build, out, shape, out.dtype)
        write(result)
        with self.reader.build.each(shape) as index:
            value: Value = result[index] if _is(alpha, 1) else apply("multiply", alpha, result[index])
            if not _is(beta, 0) and (addend or self.output.update is None):
                old = repeated(addend, shape)[index] if addend else out[index]
                value = apply("add", value, old if _is(beta, 1) else apply("multiply", beta, old))
            store(self.reader, out[index], value, self.output.update)

    def call(self, node: LibraryNode, shape: Shape, addend: Container | None = None, **operands: Container) -> None:
        memlets = {port: array.memlet for port, array in operands.items()}
        self.produce(shape, lambda out: self.reader.build.call(node, **memlets, out=out.memlet), addend)


def _is(value: Value, number: int) -> bool:
    return bool((value.value if isinstance(value, Const) else value) == number)


def _with_rank(array: Container, rank: int) -> Container:
    """Drop axes of one element, the first ones first, until this many are left."""
    short = [axis for axis in range(array.ndim) if axis not in array.long_axes][: max(array.ndim - rank, 0)]
    array = transposed(array, [axis for axis in range(array.ndim) if axis not in short])
    if array.ndim > rank:
        raise Damaged(f"{array.tensor.name} has {array.ndim} dimensions here, and needs {rank}.")
    return with_new_axes(array, range(rank - array.ndim))


def _transposed(array: Container, really: bool = True) -> Container:
    return moved(array, -1, -2) if really else array


def _reduce(node: _Node) -> None:
    """Without an identity, the result is combined with what the output holds."""
    x, reader, update = node.input(), node.reader, Update.of(node.part.get("wcr"))
    if update is None:
        raise Damaged("The reduction has no function.")
    axes = node.axes("axes", x) if node.part.get("axes") else list(range(x.ndim))
    kept, axes = [a for a in x.long_axes if a not in axes], [a for a in x.long_axes if a in axes]
    shape, dtype = tuple(x.shape[axis] for axis in kept), node.output.array.dtype
    identity = node.number("identity", "") if node.part.get("identity") else None

    def fold(out: Container) -> None:
        if identity is not None:
            fill(reader, out, identity)
        with reader.build.each(shape) as index, reader.build.each([x.shape[axis] for axis in axes], "k") as reduced:
            store(reader, out[index], transposed(x, kept + axes)[index + reduced], update)

    operation = update.operation(dtype)
    if identity is None:
        fold(node.out(shape))
    elif operation is None or not axes or as_scalar(identity).loads:
        node.produce(shape, fold)
    else:
        combiner = plain(operation, widened(dtype))
        initial = converted(identity, combiner.dtype)
        positions = tuple(map(x.long_axes.index, axes))
        node.call(Reduce(combiner, positions, None if initial == combiner.identity else initial), shape, x=squeezed(x))


def _product(node: _Node, a: Container, b: Container) -> None:
    batch = max(a.shape[:-2], b.shape[:-2], key=len)
    if a.ndim > 1 and b.ndim > 1:
        a, b = (repeated(array, batch + array.shape[-2:]) for array in (a, b))
    shape = (*batch, *a.shape[-2:-1], *b.shape[-1:][: b.ndim - 1])
    addend = node.inputs.get("_cin") or node.inputs.get("_c")
    node.call(MatMul(), shape, addend and _with_rank(addend, len(shape)), a=a, b=b)


def _matmul(node: _Node) -> None:
    """An axis of one element may be a subscript, or belong to a matrix. The output tells which."""
    a, b = (
        _transposed(x, node.flag(flag) and x.ndim > 1)
        for x, flag in zip(map(node.input, ("_a", "_b")), ("transA", "transB"), strict=True)
    )
    wanted = len(node.output.array.long_axes)
    ranks = (range(max(len(array.long_axes), 1), max(array.ndim, 1) + 1) for array in (a, b))
    for left, right in ((_with_rank(a, m), _with_rank(b, n)) for m, n in itertools.product(*ranks)):
        batch = max(left.shape[:-2], right.shape[:-2], key=len)
        extents = (*batch, *left.shape[-2:-1], *right.shape[-1:][: right.ndim - 1])
        if sum(extent != 1 for extent in extents) == wanted and (left.shape[-1] == 1) == (right.shape[-2:][0] == 1):
            return _product(node, left, right)
    raise Damaged("The shapes of the matrix product do not fit.")


def _gemm(node: _Node) -> None:
    a, b = (_with_rank(array, max(len(array.long_axes), 2)) for array in (node.input("_a"), node.input("_b")))
    _product(node, _transposed(a, node.flag("transA")), _transposed(b, node.flag("transB")))


def _gemv(node: _Node) -> None:
    _product(node, _transposed(_with_rank(node.input("_A"), 2), node.flag("transA")), _with_rank(node.input("_x"), 1))


def _dot(node: _Node) -> None:
    x, y = _with_rank(node.input("_x"), 1), _with_rank(node.input("_y"), 1)
    if node.flag("conjugate") and x.dtype.kind == "c":
        x, plain_x = temporary(node.reader.build, x, x.shape, x.dtype), x
        _elementwise(node, x, "conjugate", plain_x)
    if node.part.get("n"):
        x, y = (replace(array, shape=(node.reader.integer(node.part.get("n")),)) for array in (x, y))
    _product(node, x, y)


def _axpy(node: _Node) -> None:
    x, y, factor = _with_rank(node.input("_x"), 1), _with_rank(node.input("_y"), 1), node.number("a", "a")
    with node.reader.build.each(x.shape) as index:
        value = apply("add", apply("multiply", factor, x[index]), y[index])
        store(node.reader, node.out(x.shape)[index], value, node.output.update)


def _ger(node: _Node) -> None:
    a, x, y = (_with_rank(node.input(name), rank) for name, rank in (("_A", 2), ("_x", 1), ("_y", 1)))
    with node.reader.build.each(a.shape) as index:
        outer = apply("multiply", apply("multiply", node.number("alpha", "1"), x[index[:1]]), y[index[1:]])
        store(node.reader, node.out(a.shape)[index], apply("add", outer, a[index]), node.output.update)


def _permute(node: _Node, x: Container) -> None:
    x = squeezed(x)
    node.produce(x.shape, lambda out: copy(node.reader, x, out))


def _tensor_transpose(node: _Node) -> None:
    axes = node.axes("axes", node.input())
    _permute(node, transposed(_with_rank(node.input(), len(axes)), axes))


def _contract(node: _Node, operands: Sequence[tuple[Container, Sequence[Hashable]]], kept: Sequence[Hashable]) -> None:
    """The sum of products, where each operand comes with a label for each axis."""
    build = node.reader.build
    extents = {label: n for array, labels in operands for label, n in zip(labels, array.shape, strict=True)}
    summed = [label for label in extents if label not in kept]
    if not extents.keys() >= set(kept):
        raise Damaged("The output has an axis that no input has.")

    def write(out: Container) -> None:
        with build.each(out.shape) as index:
            total = build.register("acc", widened(out.dtype), 0)
            with build.each([extents[label] for label in summed], "k") as reduced:
                at = dict(zip((*kept, *summed), index + reduced, strict=True))
                term: Value = ONE
                for array, labels in operands:
                    factor = array[[at[label] for label in labels]].astype(total.dtype)
                    term = factor if term is ONE else apply("multiply", term, factor)
                store(node.reader, total, term, _SUM)
            build.assign(out[index], total)

    node.produce(tuple(extents[label] for label in kept), write)


def _tensordot(node: _Node) -> None:
    a, b = node.input("_left_tensor"), node.input("_right_tensor")
    pairs = dict(zip(node.axes("right_axes", b), node.axes("left_axes", a), strict=False))
    left, right = list(range(a.ndim)), [pairs.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    kept = [label for label in left + right if label not in pairs.values()]
    order = [axis.of(int) for axis in node.part.get("permutation")] or list(range(len(kept)))
    if sorted(order) != list(range(len(kept))):
        raise node.part.get("permutation").damaged("This is no permutation of the output's axes.")
    _contract(node, [(a, left), (b, right)], [kept[axis] for axis in order])


def _einsum(node: _Node) -> None:
    given, arrow, kept = node.part.get("einsum_str").of(str).replace(" ", "").partition("->")
    terms, arrays = given.split(","), [node.inputs[name] for name in sorted(node.inputs)]
    if len(terms) != len(arrays) or len(set(kept)) < len(kept) or not given.replace(",", "").isalpha():
        raise no_counterpart(f"the einsum {quoted(given + arrow + kept)} of {len(arrays)} inputs")
    kept = kept if arrow else "".join(sorted(label for label in set(given) - {","} if given.count(label) == 1))
    _contract(node, [(_with_rank(array, len(term)), term) for array, term in zip(arrays, terms, strict=True)], kept)


def _cholesky(node: _Node) -> None:
    a, upper, build = _with_rank(node.input(), 2), not node.flag("lower", True), node.reader.build
    node.produce(
        a.shape, lambda out: build.call(Cholesky(), a=_transposed(a, upper).memlet, out=_transposed(out, upper).memlet)
    )


def _inverse(node: _Node) -> None:
    a = _with_rank(node.input(), 2)
    node.call(Inverse(), a.shape, a=a)


def _solve(node: _Node) -> None:
    b = node.input("_bin")
    b = _with_rank(b, max(len(b.long_axes), 1))
    node.call(Solve(), b.shape, a=_with_rank(node.input("_ain"), 2), b=b)


def _csr_product(node: _Node) -> None:
    reader, build = node.reader, node.reader.build
    offsets, columns, entries = (_with_rank(node.input(name), 1) for name in ("_a_rows", "_a_cols", "_a_vals"))
    b = node.input("_b")
    b = _transposed(_with_rank(b, max(len(b.long_axes), 1)), node.flag("transB"))

    def write(out: Container) -> None:
        with build.each(out.shape) as index:
            total = build.register("acc", widened(out.dtype), 0)
            bounds: list[Expr] = [reader.index(offsets[[index[0] + end]], "bound") for end in (ZERO, ONE)]
            with build.map(k=Range(*bounds)) as k:
                row = reader.index(columns[[k]], "column")
                store(reader, total, apply("multiply", entries[[k]], b[(row, *index[1:])]), _SUM)
            build.assign(out[index], total)

    addend = node.inputs.get("_cin")
    node.produce((offsets.shape[0] - 1, *b.shape[1:]), write, addend and _with_rank(addend, b.ndim))


def _fourier(node: _Node, *, inverse: bool) -> None:
    x, build = _with_rank(node.input(), 1), node.reader.build
    signal, spectrum = (temporary(build, x, x.shape, dtype_named("complex128")) for _ in range(2))
    copy(node.reader, x, signal)
    build.call(Fourier((0,), inverse), x=signal.memlet, out=spectrum.memlet)
    with build.each(x.shape) as index:
        value = apply("multiply", spectrum[index], node.number("factor", "1"))
        store(node.reader, node.out(x.shape)[index], value, node.output.update)


def _elementwise(node: _Node, out: Container, name: str, *operands: Container) -> None:
    with node.reader.build.each(out.shape) as index:
        elements = (repeated(_with_rank(operand, out.ndim), out.shape)[index] for operand in operands)
        store(node.reader, out[index], apply(name, *elements))


def _merge(node: _Node) -> None:
    operands = [node.input(f"_mrg_{name}") for name in ("mask", "t", "f")]
    node.produce(node.output.array.shape, lambda out: _elementwise(node, out, "where", *operands))


def _broadcast(node: _Node) -> None:
    """`dim` counts from 1, and is the axis that the input lacks. If it is null, axes line up as in NumPy."""
    x, shape = node.input(), node.output.array.shape
    if node.part.get("dim") or "dim" not in node.part["attributes"].of(dict):
        axis = node.part.get("dim").of(int, 1) - 1
        x = with_new_axes(_with_rank(x, len(shape) - 1), [axis])
    node.produce(shape, lambda out: copy(node.reader, repeated(_with_rank(x, len(shape)), shape), out))


def _roll(node: _Node) -> None:
    x, axis = node.input(), node.part.get("dim").of(int, 1) - 1
    if not 0 <= axis < x.ndim:
        raise node.part.get("dim").damaged("The array has no such axis.")
    sign = 1 if node.part.get("direction").of(str, "FORTRAN") == "NUMPY" else -1
    _permute(node, rolled(x, axis, sign * node.reader.integer(node.part.get("shift"))))


def _fill(node: _Node) -> None:
    value = node.input().first if node.inputs else node.number("value", "0")
    node.produce(node.output.array.shape, lambda out: fill(node.reader, out, value))


_NODES: dict[str, Callable[[_Node], None]] = {
    "Reduce": _reduce,
    "MatMul": _matmul,
    "Gemm": _gemm,
    "BatchedMatMul": _gemm,
    "Gemv": _gemv,
    "Dot": _dot,
    "Axpy": _axpy,
    "Ger": _ger,
    "Einsum": _einsum,
    "TensorDot": _tensordot,
    "Transpose": lambda node: _permute(node, _transposed(_with_rank(node.input(), 2))),
    "TensorTranspose": _tensor_transpose,
    "Cholesky": _cholesky,
    "Inv": _inverse,
    "Solve": _solve,
    "FFT": lambda node: _fourier(node, inverse=False),
    "IFFT": lambda node: _fourier(node, inverse=True),
    "CSRMV": _csr_product,
    "CSRMM": _csr_product,
    "MergeLibraryNode": _merge,
    "Broadcast": _broadcast,
    "CShift": _roll,
    "FillLibraryNode": _fill,
    "CopyLibraryNode": lambda node: _permute(node, node.input().reshaped(node.output.array.shape)),
}
