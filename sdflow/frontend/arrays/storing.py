"""Assignment to arrays. As in NumPy, the right side is read in full before anything is written."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np

from sdflow.frontend.arrays.conversion import can_cast, converted
from sdflow.frontend.arrays.tracer import ArrayTracer, truth_of
from sdflow.frontend.arrays.values import Array, Data, Failure, Number, axes, complex_whole
from sdflow.frontend.arrays.views import broadcast, strides_of
from sdflow.ir import Load, Scalar, op
from sdflow.symbolic import ZERO, Expr, Func, Range, at_least, is_view_axis, less, unequal, view_axis


def begin_write(t: ArrayTracer, target: Array) -> None:
    """Get ready to change an array in place."""
    t.settle(target)
    if not target.writable:
        raise Failure(ValueError, "assignment destination is read-only")
    t.note_write(target.load.tensor)


def store(t: ArrayTracer, target: Array, value: Data) -> None:
    """`target[...] = value`."""
    whole = complex_whole(target)
    if whole is not None:
        part = broadcast(t, Array(converted(t, value, target.dtype), value.shape), target.shape).tree
        parts = [part if target.tree == op(name, whole.tree) else op(name, whole.tree) for name in ("real", "imag")]
        target, value = whole, Array(op("complex", *parts), whole.shape)
    begin_write(t, target)
    if isinstance(value, Number) and target.shape and len(value.tree.operands) > 0:
        t.settle(value)
    source = broadcast(t, Array(converted(t, value, target.dtype), value.shape), target.shape)
    is_view = isinstance(value, Array) and value.stored and isinstance(source.tree, Load)
    if not (is_view and _copies_vector_in_place(t, target, replace(source, stored=True))):
        write(t, target, source)


@cache
def _numpy_copies_vectors_in_place() -> bool:
    probe = np.arange(5)
    probe[::2] = probe[:3]
    return bool(probe[4] != 2)


def _copies_vector_in_place(t: ArrayTracer, target: Array, source: Array) -> bool:
    """NumPy copies one vector to another element by element, even if unequal strides make it read what it has written.

    Where that may show, as in `a[1] = a[:, 4]`, this writes the same loop and says so.
    """
    if target.ndim != 1 or not _numpy_copies_vectors_in_place() or not _may_be_overwritten(t, source.load, target):
        return False
    (step,), (source_step,) = (strides_of(t, array) or [ZERO] for array in (target, source))
    if t.holds(less(step, 0)):
        last = target.shape[0] - 1 - view_axis(0)
        return _copies_vector_in_place(t, *(array.view([last], target.shape) for array in (target, source)))
    if t.same(step, source_step) or not (t.holds(less(0, step)) and t.holds(less(0, source_step))):
        return False
    start, source_start = (t.tensors[x.load.tensor].offset(x.element([ZERO]).indices) for x in (target, source))
    if t.holds(at_least(source_start, start)) and t.holds(at_least(source_step, step)):
        return False  # each element is read before it is written
    is_backward = truth_of(less(source_start, start)) & truth_of(less(start, source_start + target.size * source_step))
    for condition in is_backward, ~is_backward:
        with t.when(condition), t.over(target.shape, in_order=True) as (k,):
            position = [target.size - 1 - k if condition is is_backward else k]
            t.assign(target.element(position), source.at(position))
    return True


def store_result(t: ArrayTracer, target: Array, result: Data, name: str) -> None:
    """Write what a function computed to its `out`."""
    if not isinstance(target, Array):
        raise Failure(TypeError, "return arrays must be of ArrayType")
    check_cast(result, target, name)
    if result.ndim > target.ndim:
        shapes = f"{t.shown(*target.shape)} doesn't match the broadcast shape {t.shown(*result.shape)}"
        raise Failure(ValueError, f"non-broadcastable output operand with shape {shapes}")
    store(t, target, result)


def check_cast(result: Data, target: Array, name: str) -> None:
    if not can_cast(result.dtype, target.dtype):
        types = f"from dtype('{result.dtype}') to dtype('{target.dtype}')"
        raise Failure(TypeError, f"Cannot cast {name} output {types} with casting rule 'same_kind'")


def write(t: ArrayTracer, target: Array, source: Array) -> None:
    """Copy between arrays of one shape and dtype, which may overlap."""
    if source.tree == target.tree:
        return
    for version in t.versions(source):
        version = _detached(t, version, target)
        with t.over(target.shape, in_order=not is_plainly_one_to_one(t, target)) as position:
            t.assign(target.element(position), version.at(position))


def is_plainly_one_to_one(t: ArrayTracer, target: Array) -> bool:
    """Whether analysis will see that no two positions are one element."""
    return target.load.tensor not in t.overlapping and all(_is_affine(t.guards.normal(i)) for i in target.load.indices)


def _is_affine(index: Expr) -> bool:
    for atoms, _ in index.terms:
        if any(map(is_view_axis, Expr({atoms: 1}).symbols)):
            atom = atoms[0]
            by_constant = isinstance(atom, Func) and atom.args[-1].is_constant and _is_affine(atom.args[0])
            if len(atoms) > 1 or not (isinstance(atom, str) or by_constant):
                return False
    return True


def _detached(t: ArrayTracer, source: Array, target: Array) -> Array:
    """The source in a form that writing the target cannot disturb."""
    risky = [load for load in source.tree.loads if _may_be_overwritten(t, load, target)]
    if not risky:
        return source
    if any(len(_axes_used(load, source)) == source.ndim for load in risky):
        return t.computed(source)
    copies: dict[Scalar, Scalar] = {load: _snapshot(t, load, source) for load in risky}
    return Array(source.tree.map(lambda node: copies.get(node, node) if isinstance(node, Load) else node), source.shape)


def _axes_used(load: Load, source: Array) -> list[int]:
    return [axis for axis in range(source.ndim) if f"_{axis}" in load.symbols]


def _snapshot(t: ArrayTracer, load: Load, source: Array) -> Scalar:
    """A copy of a row or other small part that is broadcast."""
    used = _axes_used(load, source)
    position = [view_axis(used.index(axis)) if axis in used else ZERO for axis in range(source.ndim)]
    part = Array(load, source.shape).view(position, [source.shape[axis] for axis in used])
    return t.computed(part, f"{load.tensor}_old").at([axes(source.ndim)[axis] for axis in used])


def _may_be_overwritten(t: ArrayTracer, load: Load, target: Array) -> bool:
    if load.tensor != target.load.tensor or not target.shape:
        return False
    if load.tensor in t.overlapping:
        return True
    if load == target.load:
        return False
    return not any(_never_meet(t, a, b, target) for a, b in zip(load.indices, target.load.indices, strict=True))


def _never_meet(t: ArrayTracer, first: Expr, second: Expr, target: Array) -> bool:
    """Whether two subscripts differ for all pairs of positions."""
    with t.inside(t.new_draft()):
        a, b = (
            index.substitute({f"_{k}": t.axis(f"i{k}", Range.of(n)).index for k, n in enumerate(target.shape)})
            for index in (first, second)
        )
        claims = (unequal(a, b),) if t.guards.is_global(a - b) else (less(a, b), less(b, a))
        return any(t.holds(claim, guard=False) for claim in claims)
