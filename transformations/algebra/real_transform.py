"""TransformToReal."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from sdflow.analysis import accesses
from sdflow.errors import Refusal
from sdflow.ir import (
    Assign,
    Builder,
    Graph,
    Load,
    Map,
    Nest,
    Op,
    Operand,
    Scalar,
    State,
    Storage,
    as_steps,
    assignments_in,
    body_around,
    node_of,
    op,
)
from sdflow.ir.dtypes import real_part
from sdflow.ir.library import Fourier
from sdflow.symbolic import Expr
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.editing import call_of
from sdflow.transformations.core.statements import is_confined


@dataclass(frozen=True)
class TransformToReal(Transformation[Fourier]):
    """Compute only the real part of a complex Fourier transform, if nothing reads the other. That is half the work.

    before: y = Fourier(x); map i: z[i] = real(y[i])
    after:  map k: h[k] = (x[k] + conjugate(x[-k])) / 2; y = Fourier(h), to a real signal; map i: z[i] = y[i]
    """

    def sites(self, graph: Graph) -> Iterable[Fourier]:
        return graph.all(Fourier)

    def check(self, graph: Graph, site: Fourier) -> Refusal | None:
        x, out = (call_of(site).operands()[port] for port in ("x", "out"))
        name, body = out.tensor.name, body_around(site)
        if x.dtype != out.dtype:
            return Refusal("one side of the transform is real already.")
        if out.tensor.storage != Storage.HOST or site.enclosing(Map):
            return Refusal(
                "the transform is on a GPU or in a map.", remedy="Apply this step before those that put it there."
            )
        if not body.structured or not is_confined(name, body) or out.tensor.resizable:
            return Refusal(f"{name} is not a temporary of one body of structured control flow.")
        readers = {node_of(step) for step in _with_real_loads(site) if not _reads_complex(step, name)}
        others = [touch for touch in accesses(body) if touch.tensor == name and touch.element is not site]
        if any(touch.mode != "read" or touch.element not in readers for touch in others):
            return Refusal(f"more than the real part of {name} is used.")
        return None

    def rewrite(self, graph: Graph, site: Fourier) -> None:
        x, out = (call_of(site).operands()[port] for port in ("x", "out"))
        owner, state, last = site.owner_of(out.tensor.name), site.parent, site.axes[-1]
        assert owner is not None and isinstance(state, State)
        for step in _with_real_loads(site):
            parent = node_of(step).parent
            assert isinstance(parent, State)
            parent.replace({node_of(step): [step]})

        def symmetric(index: tuple[Expr, ...]) -> Scalar:
            opposite = tuple(
                (n - k) % n if at in site.axes else k for at, (k, n) in enumerate(zip(index, x.shape, strict=True))
            )
            a, b = (x[index], x[opposite]) if site.inverse else (x[opposite], x[index])
            return op("complex", (op("real", a) + op("real", b)) * 0.5, (op("imag", a) - op("imag", b)) * 0.5)

        build, signal = Builder(graph.namer(), site.location), replace(out.tensor, dtype=real_part(out.dtype))
        half = build.formula("half", [n // 2 + 1 if at == last else n for at, n in enumerate(x.shape)], symmetric)
        build.call(Fourier(site.axes, inverse=True), x=half, out=Operand(signal, out.subset))
        owner.declare(signal)
        (site.enclosing(Nest) or graph).declare(*build.tensors.values())
        state.replace({site: as_steps(build.statements)})


def _with_real_loads(site: Fourier) -> list[Assign]:
    """The statements that read the result, with each load of a real part as a load of a real array."""
    name = call_of(site).memlets["out"].name

    def real_load(node: Scalar) -> Scalar:
        match node:
            case Op("real", (Load(tensor, indices),)) if tensor == name:
                return Load(name, indices, node.dtype)
            case Op("real", (Op("complex", (real, _)),)):
                return real
        return node

    readers = (step for step in assignments_in(body_around(site)) if name in step.uses.reads)
    return [replace(step, value=step.value.map(real_load)) for step in readers]


def _reads_complex(step: Assign, name: str) -> bool:
    return any(load.tensor == name and load.dtype.kind == "c" for load in step.value.loads)
