"""The gradient of weights that all trips of a loop share, as one long product instead of one for each trip."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

from sdflow.ir import Assign, Axis, Call, Load, MatMul, Op, Operand, Scalar, Statement, uses_of
from sdflow.symbolic import Subset, view_axis
from sdflow.transformations.differentiation.elementwise import Space, as_elementwise
from sdflow.transformations.differentiation.slicing import uses_in
from sdflow.transformations.differentiation.workspace import Workspace


@dataclass(frozen=True)
class SummedProduct:
    """Each trip computes `call`, and `step` adds its result to a total."""

    call: Call
    space: Space
    step: Assign

    @property
    def factors(self) -> frozenset[str]:
        return self.call.uses.reads

    def write(self, work: Workspace, call: Call, axis: Axis) -> None:
        """Join the factors of all trips along the axis that is summed over. `call` reads them from their tapes."""
        operands, (row, column) = work.operands(call), (view_axis(0), view_axis(1))
        depth = operands["a"].shape[1]
        length = work.count(axis.length) * depth

        def joined(x: Operand, inner: int) -> Operand:
            position, shape = [row, column], list(x.shape)
            trip, position[inner], shape[inner] = position[inner] // depth, position[inner] % depth, length
            indices = (index.substitute({axis.name: trip}) for index in x.subset.at(position))
            whole = Operand(x.tensor, Subset(tuple(indices), tuple(shape)))
            return whole if x.tensor.strides_in(whole.subset) else work.formula("joined", shape, whole.__getitem__)

        work.declare([operands["out"].tensor])
        work.call(MatMul(), a=joined(operands["a"], 1), b=joined(operands["b"], 0), out=operands["out"])
        with self.space.sweeping(work):
            work.add(self.step)


def without_summed_products(
    work: Workspace, backward: Sequence[Statement], own: Collection[str], axis: Axis
) -> tuple[list[Statement], list[SummedProduct]]:
    """Take them out of a trip's backward sweep. `own` names the trip's tensors."""
    users = Counter(name for statement in backward for name in uses_of(statement).tensors)
    writers = Counter(name for statement in backward for name in uses_of(statement).changes)
    bound = uses_in(backward).assigned

    def can_wait(call: Call) -> bool:
        out, sizes = call.memlets["out"], (n.symbols for memlet in call.memlets.values() for n in memlet.shape)
        is_regular = len(out.shape) == 2 and not call.uses.symbols & bound and all(axis.name not in s for s in sizes)
        are_lasting = all(writers[name] <= (name in own) for name in call.uses.reads)
        return is_regular and are_lasting and users[out.name] == 2

    calls = (step for step in backward if isinstance(step, Call) and isinstance(step.node, MatMul))
    products = {call.memlets["out"].name: call for call in calls if call.memlets["out"].name in own and can_wait(call)}
    rest: list[Statement] = []
    found: list[SummedProduct] = []
    for statement in backward:
        space, step = as_elementwise(statement) or (Space(), None)
        terms = list(_addends(step.value)) if step else []
        later = [term for term in terms if isinstance(term, Load) and term.tensor in products]
        is_same_each_trip = not space.bindings and uses_of(statement).symbols.isdisjoint({axis.name, *bound})
        if (
            not (step and later and is_same_each_trip and _is_total(step, terms, later, users))
            or step.target.name in own
        ):
            rest.append(statement)
            continue
        found += [
            SummedProduct(products[t.tensor], space, replace(step, value=step.element + t, node=None)) for t in later
        ]
        if len(terms) > len(later) + 1:
            with work.aside() as shorter, space.sweeping(work):
                work.assign(step.element, reduce(add, (term for term in terms if term not in later)))
            rest += shorter
    return [statement for statement in rest if all(statement is not product.call for product in found)], found


def _is_total(step: Assign, terms: Sequence[Scalar], later: Sequence[Load], users: Counter[str]) -> bool:
    """Whether the step only adds to a tensor that nothing else uses, and reads each of these tensors just once."""
    reads = Counter(load.tensor for term in terms for load in term.loads)
    is_alone = users[step.target.name] == 1 and step.target.wcr is None
    return is_alone and step.element in terms and all(reads[load.tensor] == 1 for load in (*later, step.element))


def _addends(value: Scalar) -> Iterator[Scalar]:
    pending = [value]
    while pending:
        node = pending.pop()
        if isinstance(node, Op) and node.name == "add":
            pending += reversed(node.args)
        else:
            yield node
