"""Trace a call into a region of its own, which is differentiated once the graph is whole."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

from sdflow.api.gradients.trees import Tree, is_float, like
from sdflow.errors import SdflowError, Unsupported
from sdflow.frontend.arrays.drafts import Nested
from sdflow.frontend.arrays.values import Array, Data, Value, as_array, kind_name
from sdflow.frontend.python.calls import call
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import Const, Edge, Graph, Region, Rewriter, Scalar, const, uses_of
from sdflow.ir.derivatives import converted
from sdflow.ir.library.effect import NEXT_TURN
from sdflow.runtime.memory import spare_bytes


class TracedCall:
    """The variables are copies, so that one array given twice counts as two, and the function may write to them.

    inputs  the arguments to differentiate by
    result  what the function returned, copied out of the region
    """

    def __init__(
        self,
        t: Tracer,
        function: Value,
        arguments: Sequence[Value],
        keywords: Mapping[str, Value],
        positions: Collection[int],
    ) -> None:
        t.settle_held()
        self.t, self._region = t, Region(t.namer.fresh("derivative"), location=t.location)
        self.inputs = [Tree.of(t, arguments[at]) for at in positions]
        self._variables: list[Array] = []
        self._made: set[str] = set()
        given = {at: tree.with_leaves(self._variable) for at, tree in zip(positions, self.inputs, strict=True)}
        arguments = t.settle([given.get(at, argument) for at, argument in enumerate(arguments)])
        stored = (leaf for leaf in Tree.of(t, (*arguments, *t.settle(keywords).values())).leaves)
        self._preserved = {load.tensor for leaf in (*stored, *self._variables) for load in leaf.tree.loads}
        self._body = t.new_draft()
        with t.inside(self._body):
            self._start = t.new_draft()
            t.emit(self._start)
            returned = Tree.of(t, call(t, function, arguments, keywords))
        self.result = Tree.of(t, returned.with_leaves(self._exported))
        t.emit(Nested(self._region, self._body))

    def pull_back(
        self, outputs: Sequence[Data], seeds: Sequence[Scalar], memory: int | None, has_run: bool
    ) -> list[Value]:
        """The gradient for each input."""
        from sdflow.transformations.differentiation.modes import pull_back

        if has_run:
            self.t.passes.append(self._refuse_other_changes)
        gradients = [self._outside(f"d_{variable.load.tensor}", variable) for variable in self._variables]
        step = partial(
            pull_back,
            gradients=_by_name(self._variables, [gradient.load.tensor for gradient in gradients]),
            memory=spare_bytes() if memory is None else memory,
            has_run=has_run,
        )
        return self._finished(step, _by_name(outputs, seeds), self.inputs, gradients)

    def push_forward(self, seeds: Sequence[Scalar]) -> Value:
        """The tangent of the result."""
        from sdflow.transformations.differentiation.modes import push_forward

        tangents = [self._outside("d_result", output) for output in self.result.floats]
        names = _by_name(self.result.floats, [tangent.load.tensor for tangent in tangents])
        step = partial(push_forward, tangents=names)
        return self._finished(step, _by_name(self._variables, seeds), [self.result], tangents)[0]

    def _refuse_other_changes(self, graph: Graph) -> None:
        """A second run would start from what the first has left."""
        own = {*self._preserved, *self._made}
        for region in self._regions_in(graph):
            turns = {edge.memlet.tensor for edge in region.all(Edge) if edge.port == NEXT_TURN}
            if changed := sorted(region.uses.changes - own - turns):
                cause = f"A pullback runs the function again, but that changes {changed[0]}, which is no argument."
                raise Unsupported(cause, region.location, "Pass it as an argument, return it, or use sdflow.grad.")

    def _regions_in(self, graph: Graph) -> list[Region]:
        """A trace that was tried and thrown away leaves none."""
        return [region for region in graph.all(Region) if region.name == self._region.name]

    def _finished(
        self, step: Callable[..., None], seeds: Mapping[str, Scalar], trees: Sequence[Tree], arrays: Sequence[Array]
    ) -> list[Value]:
        def differentiate(graph: Graph) -> None:
            names, sizes = {array.load.tensor for array in arrays}, Rewriter(self.t.guards.replaced)
            for region in self._regions_in(graph):
                region.body.set_statements(s for s in region.body.statements() if names.isdisjoint(uses_of(s).changes))
                final = {name: sizes.apply(seed) for name, seed in seeds.items()}
                step(region, seeds=final, preserved=self._preserved, may_assume=True)

        self.t.passes.append(differentiate)
        models = [leaf for tree in trees for leaf in tree.floats]
        values = iter([like(model, self.t, array) for model, array in zip(models, arrays, strict=True)])
        return [tree.derivative(values) for tree in trees]

    def _variable(self, data: Data) -> Data:
        if not is_float(data):
            return data
        loads = data.tree.loads
        self._variables.append(self.t.computed(as_array(data), loads[0].tensor if loads else "variable"))
        return like(data, self.t, self._variables[-1])

    def _exported(self, data: Data) -> Data:
        t = self.t
        if isinstance(data.tree, Const) and not (is_float(data) or data.shape):
            return data
        if not all(t.knows(extent.symbols) for extent in data.shape):
            cause = "The size of a result that is differentiated depends on data."
            raise Unsupported(cause, t.location, "Reduce it to a fixed size, or choose elements with np.where.")
        array = t.allocate("result", data.dtype, data.shape)
        self._made.add(array.load.tensor)
        with t.inside(self._body), t.over(array.shape) as position:
            t.assign(array.element(position), data.at(position))
        return like(data, t, array)

    def _outside(self, hint: str, model: Data) -> Array:
        """A new array that is declared before the region. Until its true writer is there, the region clears it."""
        t = self.t
        array = t.allocate(hint, model.dtype, model.shape)
        self._made.add(array.load.tensor)
        items = t.draft.items
        items.insert(
            next(k for k, item in enumerate(items) if getattr(item, "nest", None) is self._region), items.pop()
        )
        with t.inside(self._start), t.over(array.shape) as position:
            t.assign(array.element(position), const(0, array.dtype))
        return array


def seeds_for(t: Tracer, models: Sequence[Data], given: Sequence[Data]) -> list[Scalar]:
    """Call this before the region begins, or with values that were stored by then."""
    for data in given:
        t.note_reads(data.tree)
    return [converted(data.tree, model.dtype) for model, data in zip(models, given, strict=True)]


def require_floats(t: Tracer, tree: Tree, role: str) -> None:
    if not tree.floats:
        kind = f"{tree.data.dtype}" if tree.data is not None else kind_name(tree.value)
        raise SdflowError(f"{role} must hold floats, but is {kind}.", t.location, "Convert it, as with float(x).")


def _by_name(stored: Sequence[Data], values: Sequence[Value]) -> dict[str, Value]:
    return {data.tree.loads[0].tensor: value for data, value in zip(stored, values, strict=True)}
