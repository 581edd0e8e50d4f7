"""The adjoints of the active tensors, at one point of the backward sweep."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from sdflow.ir import Const, Load, Reduce, Scalar, Swap, Tensor, const, where
from sdflow.ir.builder import Frame
from sdflow.ir.combiner import plain
from sdflow.ir.derivatives import converted
from sdflow.ir.dtypes import widened
from sdflow.symbolic import Func
from sdflow.symbolic.estimates import atoms_of
from sdflow.transformations.differentiation.elementwise import Inverse, Space, chosen_inverse, inverse
from sdflow.transformations.differentiation.expressions import Term, summed
from sdflow.transformations.differentiation.workspace import Workspace, at, elements


def _is_view(value: Scalar) -> bool:
    """Whether it costs nothing to repeat, and its bounds can still be proved inside other subscripts."""
    if not isinstance(value, Load):
        return isinstance(value, Const)
    return not any(isinstance(atom, Func) for index in value.indices for atom in atoms_of(index))


class Adjoints:
    """An adjoint is a sum of terms, and perhaps of the contents of its buffer.

    A term covers the whole tensor, in terms of the view axes, and reads only arrays that are written once. Those fuse
    as any NumPy expression does. Buffers take the scatters, and carry adjoints in and out of control flow.
    """

    def __init__(self, work: Workspace, masked: Collection[str]) -> None:
        self.work, self._masked = work, masked
        self.shifts = 0
        """How many terms have been made that are not computed from elements at their own position."""
        self._terms: dict[str, list[Term]] = {}
        self._buffers: dict[str, tuple[Tensor, Frame]] = {}
        self._buffered: set[str] = set()

    def is_zero(self, name: str) -> bool:
        return name not in self._buffered and not self._terms.get(name)

    def add(self, name: str, term: Term) -> None:
        self._terms[name] = [*self._terms.get(name, ()), term]

    def total(self, name: str) -> Term:
        """All of an adjoint as a formula, which holds until the next change to it."""
        buffered = [Term(elements(self._buffers[name][0]), name not in self._masked)] if name in self._buffered else []
        terms = [*buffered, *self._terms.get(name, ())]
        return summed(terms) if terms else Term(const(0, self.work.known[name].dtype), False)

    def take_whole(self, name: str) -> Term:
        """An adjoint, which becomes zero."""
        term = self._as_one_term(name)
        self._terms[name] = []
        return term

    def take(self, space: Space, element: Load, *, clearing: bool) -> Term:
        """The adjoint of the element that each iteration writes. An overwrite is `clearing`."""
        name, work = element.tensor, self.work
        found = inverse(work, space, element.indices, work.known[name].shape) if clearing else None
        if found is None and (clearing or name in self._buffered):
            element = self.buffer(name)[element.indices]
            taken = space.computed(work, f"d_{name}", element)
            if clearing:
                with space.sweeping(work, element):
                    work.assign(element, 0)
            return Term(taken, name not in self._masked)
        term = self._as_one_term(name)
        if found is not None:
            self._terms[name] = [Term(where(found.is_touched, 0, term.value), False)] if found.tests else []
        return Term(at(term.value, element.indices), term.is_dense)

    def give(self, space: Space, element: Load, term: Term) -> None:
        """Add to the adjoint of the element that each iteration reads; as a gather, if the iteration can be found."""
        name, work, value = element.tensor, self.work, term.value
        found = inverse(work, space, element.indices, work.known[name].shape)
        if found is None and name not in self._buffered:
            found = chosen_inverse(work, space, element)
        choosing = element.symbols if found is None else found.positions
        others = [k for k, axis in enumerate(space.params) if axis.length != 1 and axis.name not in choosing]
        is_one_place = len(others) == len(space.params) and name in self._buffered
        if found is None and (not others or is_one_place or space.needs_bindings(element)):
            return self._scatter(space, element, value)
        if others or not isinstance(value, Load | Const) or space.needs_bindings(value):
            value = space.computed(work, f"d_{name}", value)
        if others:
            space, value = self._summed_over(space, others, work.known[value.loads[0].tensor])
        if found is None:
            return self._scatter(space, element, value)
        self._gather(name, space, found, Term(value, term.is_dense))

    def _gather(self, name: str, space: Space, found: Inverse, term: Term) -> None:
        value = at(space.by_position(term.value), [found.positions.get(axis.name, 0) for axis in space.params])
        self.shifts += any(position.name is None for position in found.positions.values())
        self.add(name, Term(where(found.is_touched, value, 0), False) if found.tests else term._replace(value=value))

    def _scatter(self, space: Space, element: Load, value: Scalar) -> None:
        single = {a.name: a.range.start for a in space.params if a.length == 1}
        target = self.buffer(element.tensor)[element.indices].substitute(single)
        assert isinstance(target, Load)
        with space.sweeping(self.work, target, value):
            self.work.assign(target, value, "add")

    def _summed_over(self, space: Space, axes: list[int], terms: Tensor) -> tuple[Space, Scalar]:
        rest, dtype = Space(tuple(a for k, a in enumerate(space.params) if k not in axes)), widened(terms.dtype)
        sums = self.work.tensor(f"{terms.name}_sum", dtype, *rest.shape(self.work))
        self.work.call(Reduce(plain("add", dtype), tuple(axes)), x=terms, out=sums)
        return rest, sums[rest.position]

    def _as_one_term(self, name: str) -> Term:
        term = self.total(name)
        if name in self._buffered or not _is_view(term.value):
            term = term._replace(
                value=elements(self.work.computed(f"d_{name}", term.value, self.work.known[name].shape))
            )
        self._buffered.discard(name)
        self._terms[name] = [term]
        return term

    def gather_in(self, name: str, gradient: Tensor) -> None:
        """Let the tensor that takes an adjoint in the end be its buffer, which saves a copy."""
        if gradient.dtype == widened(gradient.dtype):
            self._buffers[name] = gradient, self.work.nearest_scope

    def finish(self, name: str, gradient: Tensor) -> None:
        if name in self._buffered and self._buffers[name][0] is gradient:
            self.buffer(name)
        else:
            self.work.fill(gradient, converted(self.total(name).value, gradient.dtype))

    def buffer(self, name: str) -> Tensor:
        """Move all of an adjoint into its buffer."""
        work, tensor = self.work, self.work.known[name]
        if name not in self._buffers:
            self._buffers[name] = work.tensor(f"d_{name}", widened(tensor.dtype), *tensor.shape), work.nearest_scope
        buffer = self._buffers[name][0]
        if name not in self._buffered:
            work.fill(buffer, self.total(name).value)
        elif self._terms.get(name) and work.in_map:
            work.fill(buffer, summed(self._terms[name]).value, "add")
        elif self._terms.get(name):
            work.fill(buffer, self.total(name).value)
        self._buffered.add(name)
        self._terms[name] = []
        return buffer

    @contextmanager
    def across(self, names: Iterable[str] | None, *, is_loop: bool = False) -> Iterator[None]:
        """For the body of a scope or a branch, which finds these adjoints in their buffers and leaves them there."""
        outside, shifts = (dict(self._terms), dict(self._buffers), set(self._buffered)), self.shifts
        yield
        if names is None:
            return
        for name in names:
            if is_loop and self.shifts > shifts and not self.work.in_map:
                self._swap_in(name)
            self.buffer(name)
        self._terms, self._buffers, self._buffered = outside

    def _swap_in(self, name: str) -> None:
        """A stencil cannot overwrite what it reads, and a swap saves copying its result back."""
        buffer, scope = self._buffers[name]
        if name not in self._buffered and buffer.shape:
            spare = replace(buffer, name=self.work.namer.fresh(f"{buffer.name}_next"))
            self.work.known[spare.name] = scope.tensors[spare.name] = spare
            self.work.fill(spare, self.total(name).value)
            self.work.add(Swap(buffer.name, spare.name))
            self._buffered.add(name)
            self._terms[name] = []
