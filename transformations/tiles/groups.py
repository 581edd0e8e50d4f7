"""Read some statements of one body as formulas, in which only the totals of reductions are still stored."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from networkx.utils import UnionFind

from sdflow.analysis.tiles.formulas import Formula
from sdflow.errors import Refusal, Refused
from sdflow.ir import (
    Assign,
    Axis,
    Call,
    Cast,
    Const,
    DType,
    Index,
    Load,
    Map,
    MatMul,
    Namer,
    Node,
    Op,
    Reduce,
    Scalar,
    Schedule,
    StateGraph,
    Statement,
    assignments_in,
    body_around,
    const,
    expansion,
    node_of,
    title,
    uses_of,
)
from sdflow.ir.dtypes import kind_of
from sdflow.ir.operations import OPERATIONS
from sdflow.symbolic import Expr, Range
from sdflow.transformations.core.statements import Effects, is_confined, may_stop, positions, statement_of, user_count

_DEEPEST = 8


def refused(reason: str, remedy: str = "Leave that statement out.") -> Refused:
    return Refused(Refusal(reason, remedy=remedy))


class Group:
    """`formulas` do what the statements do. Their axes are named alike where `totals` tie them together.

    Each total is set by one formula and updated by the next. `dropped` are the temporaries that are no longer needed.
    """

    def __init__(self, nodes: Sequence[Node], namer: Namer) -> None:
        self.body, self.namer = body_around(nodes[0]), namer
        if any(body_around(node) is not self.body for node in nodes) or not self.body.structured:
            raise refused("the statements do not stand in one row.")
        self.nodes = sorted(set(nodes), key=positions(self.body).__getitem__)
        self.statements = [statement_of(node) for node in self.nodes]
        self.totals: dict[str, DType] = {}
        self.formulas: list[Formula] = []
        self._private: set[str] = set()
        self._latest: dict[str, Formula] = {}
        self._check_order()
        for statement in self.statements:
            self._flatten(statement, (), {}, {})
        self.dropped = self._store_results()
        self._name_axes()

    def _check_order(self) -> None:
        """The statements all move to the place of the last."""
        first, last = (positions(self.body)[node] for node in (self.nodes[0], self.nodes[-1]))
        moving, members = Effects(), {positions(self.body)[node] for node in self.nodes}
        for at, statement in enumerate(self.body.statements()[first:last], first):
            if at in members:
                moving.add(statement)
            elif (shared := moving.shared_with(statement)) or may_stop(statement):
                why = f"uses {min(shared)}" if shared else "may raise or jump"
                raise refused(f"a statement between them {why}.", "Take it in too, or fuse fewer.")

    # ---- From nests to formulas ----

    def _flatten(
        self, step: Statement, axes: tuple[Axis, ...], values: Mapping[str, Expr], own: Mapping[str, tuple[Expr, ...]]
    ) -> None:
        """A map's own tensors get one more index for each axis around them, which `own` holds."""
        if isinstance(step, Assign):

            def placed(value: Scalar) -> Scalar:
                return value.substitute(values).map(lambda node: _with_prefix(node, own))

            self._add(Formula(axes, step.element, step.value, step.target.wcr, step.location).map(placed))
        elif isinstance(step, Call) and isinstance(step.node, MatMul | Reduce):
            for part in expansion(step, self.namer):
                self._flatten(part, axes, values, own)
        elif isinstance(step, Map) and _is_plain(step, frozenset(values)):
            fresh = {axis: Axis(self.namer.fresh("axis"), Range.of(axis.length)) for axis in step.params}
            axes += tuple(new for new in fresh.values() if new.length != 1)
            moved = {old.name: old.range.at(new.index if new in axes else 0) for old, new in fresh.items()}
            self._private |= step.tensors.keys()
            inner = {**own, **dict.fromkeys(step.tensors, tuple(axis.index for axis in axes))}
            for statement in step.body.statements():
                self._flatten(statement, axes, {**values, **moved}, inner)
        else:
            what = title(step.node if isinstance(step, Call) else step) if isinstance(step, Call | Map) else "a loop"
            raise refused(f"`{what}` is not made of plain maps and assignments alone.")

    def _add(self, formula: Formula) -> None:
        formula = replace(formula, value=formula.value.map(self._forwarded))
        if formula.wcr:
            formula = self._through_a_total(formula)
        if formula.reduced or not _is_one_to_one(formula):
            raise refused(f"several iterations may write one element of {formula.name}.")
        if formula.name in self._latest and not (
            self._is_whole(formula) and self._is_whole(self._latest[formula.name])
        ):
            raise refused(f"{formula.name} is written in parts.")
        self._latest[formula.name] = formula

    def _through_a_total(self, update: Formula) -> Formula:
        """`t += v` becomes `total = 0; total += v; t = t + total`."""
        combiner, old = update.wcr, self._forwarded(update.target)
        assert combiner is not None
        if not update.reduced:
            return replace(update, value=combiner.combined(old, update.value), wcr=None)
        if not combiner.reorderable or combiner.identity is None or combiner.may_overflow_if_regrouped:
            raise refused(f"the reduction into {update.name} has to keep its order.")
        name = self.namer.fresh("total" if combiner.operator == "add" else combiner.name)
        self.totals[name] = combiner.dtype
        total = Load(name, tuple(axis.index for axis in update.kept), combiner.dtype)
        self.formulas += [
            Formula(update.kept, total, combiner.identity, None, update.location),
            replace(update, target=total),
        ]
        value = total if old == combiner.identity else combiner.combined(old, total)
        return Formula(update.kept, update.target, value, None, update.location)

    def _forwarded(self, node: Scalar) -> Scalar:
        """What an element holds, if one of the formulas so far has set it, or if it is a function of its indices."""
        if isinstance(node, Cast) and isinstance(node.operand, Const):
            return node.operand.astype(node.dtype)
        if isinstance(node, Load) and node.tensor not in self._latest and (known := self._constant(node)):
            return known
        source = (self._latest.get(node.tensor) or self._pattern(node.tensor)) if isinstance(node, Load) else None
        if source is None or not isinstance(node, Load):
            return node
        if not self._is_whole(source):
            raise refused(f"{node.tensor} is read after only a part of it was written.")
        pairs = zip(source.target.indices, node.indices, strict=True)
        return source.value.substitute({str(own): index for own, index in pairs if own.name})

    def _only_writer(self, name: str) -> tuple[int, Statement] | None:
        """The one statement that sets a temporary of this body, and its position."""
        if name in self.totals or name in self._private or not is_confined(name, self.body):
            return None
        writers = [(at, step) for at, step in enumerate(self.body.statements()) if name in uses_of(step).changes]
        return writers[0] if len(writers) == 1 else None

    def _constant(self, value: Scalar, depth: int = 0) -> Const | None:
        """The value, if it follows from constants alone, as a scale such as `128 ** -0.5` does."""
        if isinstance(value, Load):
            _, step = (None if value.indices or depth > _DEEPEST else self._only_writer(value.tensor)) or (0, None)
            return self._constant(step.value, depth + 1) if isinstance(step, Assign) and not step.target.wcr else None
        if not isinstance(value, Op | Cast):
            number = value.value.constant if isinstance(value, Index) else None
            return value if isinstance(value, Const) else None if number is None else const(number, value.dtype)
        known = [self._constant(operand, depth + 1) for operand in value.operands if depth < _DEEPEST]
        operands = [operand.dtype.type(operand.value) for operand in known if operand]
        if len(operands) < len(value.operands) or kind_of(value.dtype) != "f":
            return None
        with np.errstate(all="ignore"):
            return const(
                OPERATIONS[value.name].function(*operands) if isinstance(value, Op) else operands[0], value.dtype
            )

    def _pattern(self, name: str) -> Formula | None:
        """The formula of an earlier temporary that reads no data, such as a mask."""
        writer = self._only_writer(name)
        if writer is None or writer[0] >= positions(self.body)[self.nodes[0]]:
            return None
        found = Formula.of(writer[1])
        is_steady = (
            found and not found.wcr and not found.reads and self.body.uses.assigned.isdisjoint(found.value.symbols)
        )
        return found if found and is_steady and self._is_whole(found) else None

    def _is_whole(self, formula: Formula) -> bool:
        """Whether it sets every element, each at plain indices."""
        lengths = {axis.index: axis.length for axis in formula.axes}
        shape = self._declared_shape(formula.name)
        indices = formula.target.indices[len(formula.target.indices) - len(shape) :]
        return all(lengths.get(index, 1 if index == 0 else None) == n for index, n in zip(indices, shape, strict=True))

    def _declared_shape(self, name: str) -> tuple[Expr, ...]:
        scopes = (scope for node in self.nodes for scope in node.all(Map) if name in scope.tensors)
        owner = next(scopes, None) if name in self._private else self.body.owner_of(name)
        return owner.tensors[name].shape if owner else ()

    def _store_results(self) -> list[str]:
        uses = Counter(name for statement in self.statements for name in uses_of(statement).tensors)
        shared = [name for name in self._latest if name not in self._private]
        read = frozenset().union(
            *(formula.reads for formula in (*self.formulas, *map(self._latest.__getitem__, shared)))
        )
        dropped = [
            name
            for name in shared
            if uses[name] == user_count(name, self.body) and is_confined(name, self.body) and name not in read
        ]
        results = [self._latest[name] for name in shared if name not in dropped]
        needed = set().union(*(formula.reads for formula in results))
        for formula in reversed(self.formulas):
            needed |= formula.reads if formula.name in needed else set()
        self.formulas = [formula for formula in self.formulas if formula.name in needed] + results
        self.totals = {name: dtype for name, dtype in self.totals.items() if name in needed}
        written = self._private.union(shared)
        for formula in self.formulas:
            for load in formula.value.loads:
                if load.tensor in written and load != formula.target:
                    raise refused(f"{load.tensor} is read before it is written, at another element.")
        return dropped

    # ---- Axes ----

    def _name_axes(self) -> None:
        ties: UnionFind[object] = UnionFind()
        for at, formula in enumerate(self.formulas):
            for key, axis in self._ties(formula):
                ties.union(key, (at, axis))
        names: dict[object, Axis] = {}
        for at, formula in enumerate(self.formulas):
            axes = [names.setdefault(ties[at, a], Axis(self.namer.fresh("axis"), a.range)) for a in formula.axes]
            if len(set(axes)) < len(axes) or [a.range for a in axes] != [a.range for a in formula.axes]:
                raise refused("a result is read along other axes than those that it is written along.")
            renamed = formula.substitute({old.name: new.index for old, new in zip(formula.axes, axes, strict=True)})
            self.formulas[at] = replace(renamed, axes=tuple(axes))

    def _ties(self, formula: Formula) -> Iterator[tuple[object, Axis]]:
        """Besides totals, two products that share their left operand tie their depths."""
        for load in (formula.target, *formula.value.loads):
            for position, index in enumerate(load.indices if load.tensor in self.totals else ()):
                if (axis := formula.axis(str(index))) is None:
                    raise refused("a result is read shifted, reshaped or at single elements.")
                yield (load.tensor, position), axis
        left = formula.factors and formula.factors[0]
        if isinstance(left, Load) and left.indices[-1:] == (formula.reduced[0].index,) and len(formula.kept) > 1:
            yield (left.tensor, formula.reduced[0].range), formula.reduced[0]


def _is_plain(node: Map, outer: frozenset[str]) -> bool:
    is_box = outer.isdisjoint(node.header_uses.symbols) and not node.derived and not node.bindings
    return (
        is_box
        and node.body.structured
        and node.schedule in (None, Schedule.GPU_THREAD)
        and not any(
            tensor.resizable or tensor.symbols & (outer | set(node.indices)) for tensor in node.tensors.values()
        )
    )


def _with_prefix(node: Scalar, own: Mapping[str, tuple[Expr, ...]]) -> Scalar:
    if isinstance(node, Load) and node.tensor in own:
        return replace(node, indices=own[node.tensor] + node.indices)
    return node


def _is_one_to_one(formula: Formula) -> bool:
    """Maps promise that for plain writes, but not for updates."""
    names = {axis.name for axis in formula.axes}
    return all(
        len(index.symbols & names) <= 1 and all(index.coefficient(n) is not None for n in names)
        for index in formula.target.indices
    )


def chains(body: StateGraph, longest: int = 24) -> Iterator[tuple[Node, ...]]:
    """For each product, the ever longer rows of statements that work on its result, with products that join them."""
    steps = [step for step in body.statements() if isinstance(step, Map) or _multiplies(step) or _reduces(step)]
    nodes = [node_of(step) for step in steps if isinstance(step, Map | Call)]
    for first in (at for at, step in enumerate(steps) if _multiplies(step)):
        members, results = {first}, set(uses_of(steps[first]).changes)
        yield (nodes[first],)
        for last in range(first + 1, min(first + longest, len(steps))):
            if not results.isdisjoint(uses_of(steps[last]).reads):
                members |= _sources(steps, first, last)
                results.update(*(uses_of(steps[at]).changes for at in members))
                yield tuple(nodes[at] for at in sorted(members))


def _sources(steps: Sequence[Statement], first: int, last: int) -> set[int]:
    """A statement, and the chains from products that lead to it. The right operand of a product is left in memory."""
    step, found = steps[last], {last}
    wanted = {step.memlets["a"].name} if isinstance(step, Call) and _multiplies(step) else uses_of(step).reads
    for at in (at for at in range(first + 1, last) if not wanted.isdisjoint(uses_of(steps[at]).changes)):
        chain = _sources(steps, first, at)
        found |= chain if any(_multiplies(steps[member]) for member in chain) else set()
    return found


def _reduces(step: Statement) -> bool:
    return isinstance(step, Call) and isinstance(step.node, Reduce)


def _multiplies(step: Statement) -> bool:
    """Whether it is a product of matrices, as a node or written out."""
    if isinstance(step, Call):
        return isinstance(step.node, MatMul) and all(len(memlet.shape) > 1 for memlet in step.memlets.values())
    updates = (update for update in assignments_in(step) if update.target.wcr) if isinstance(step, Map) else ()
    return any(_is_term_of_a_product(update.value) for update in updates)


def _is_term_of_a_product(term: Scalar) -> bool:
    if not isinstance(term, Op) or term.name != "multiply":
        return False
    left, right = (factor.symbols for factor in term.args)
    return bool(left & right and left - right and right - left)
