"""BatchProducts."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from sdflow.errors import Refusal
from sdflow.ir import Call, Graph, Loop, MatMul, Memlet, Tensor, body_around, redirect, uses_of
from sdflow.symbolic import Subset, view_axis
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.editing import Place, call_of, element_of
from sdflow.transformations.core.statements import altered, may_stop


@dataclass(frozen=True)
class BatchProducts(Transformation[MatMul]):
    """Compute before a loop, as one tall product, what each trip multiplies by the same matrix.

    before: for t: (p) p = x[t] @ w; h = f(h, p)
    after:  ps = x @ w; for t: h = f(h, ps[t])
    """

    def sites(self, graph: Graph) -> Iterable[MatMul]:
        return [node for node in graph.all(MatMul) if isinstance(body_around(node).parent, Loop)]

    def check(self, graph: Graph, site: MatMul) -> Refusal | None:
        loop, call = body_around(site).parent, call_of(site)
        if not isinstance(loop, Loop) or loop.axis is None or not loop.body.structured or may_stop(loop):
            return Refusal("the product does not stand in a counted loop that runs all its trips.")
        a, b, out = (call.operands()[port] for port in ("a", "b", "out"))
        sizes = (loop.axis.length, *a.shape, *out.tensor.shape)
        if a.ndim != 2 or b.ndim != 2 or not all(size.is_constant and size.offset > 0 for size in sizes):
            return Refusal("it needs two matrices, and sizes that are known.", remedy="Apply Specialize first.")
        if loop.axis.name in b.subset.symbols or (call.uses.reads | call.uses.symbols) & altered(loop.body.uses):
            return Refusal("the factors depend on earlier trips, or the right one on the index.")
        writers = [step for step in loop.body.statements() if out.tensor.name in uses_of(step).changes]
        if out.tensor.name not in loop.tensors or out.memlet != out.tensor.whole() or len(writers) > 1:
            return Refusal("the result is not an array of the trip that only the product writes.")
        return None

    def rewrite(self, graph: Graph, site: MatMul) -> MatMul:
        loop, call = body_around(site).parent, call_of(site)
        assert isinstance(loop, Loop) and loop.axis is not None
        axis, out, place = loop.axis, loop.tensors[call.memlets["out"].name], Place(loop)
        rows, width = out.shape
        tall = Tensor(graph.namer().fresh(f"{out.name}s"), out.dtype, (axis.length * rows, width), storage=out.storage)

        def moved(memlet: Memlet) -> Memlet:
            row, column = memlet.indices
            return replace(memlet, tensor=tall.name, subset=Subset((axis.position * rows + row, column), memlet.shape))

        left = stacked(call, loop)
        loop.body.set_statements(
            redirect(s, out.name, moved) for s in loop.body.statements() if element_of(s) is not site
        )
        loop.undeclare(out.name)
        node = MatMul(location=site.location)
        place.fill([Call(node, {"a": left, "b": call.memlets["b"], "out": tall.whole()}), loop], [tall])
        return node


def stacked(call: Call, loop: Loop) -> Memlet:
    """The left factors of all trips, one below another."""
    assert loop.axis is not None
    a, row = call.operands()["a"], view_axis(0)
    trip = {loop.axis.name: loop.axis.range.at(row // a.shape[0])}
    indices = tuple(index.substitute(trip) for index in a.subset.at((row % a.shape[0], view_axis(1))))
    return Memlet(a.tensor.name, Subset(indices, (loop.axis.length * a.shape[0], a.shape[1])))
