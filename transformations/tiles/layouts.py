"""InferLayouts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from sdflow.analysis import facts_at
from sdflow.analysis.tiles.kernel import SLAB_ROWS, is_tile_kernel
from sdflow.analysis.tiles.legality import tile_problems
from sdflow.analysis.tiles.memory import PIECE_BYTES, reachable
from sdflow.errors import Refusal, Refused
from sdflow.ir import (
    Aligned,
    Call,
    Element,
    Fragments,
    Graph,
    Loop,
    Map,
    Memlet,
    Namer,
    Nest,
    Schedule,
    Storage,
    Tensor,
    maps_below,
)
from sdflow.ir.library import Copy, TileProduct
from sdflow.symbolic import Expr, Subset
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.editing import call_of
from sdflow.transformations.core.statements import replace_statement, statement_of
from sdflow.transformations.tiles.groups import refused
from sdflow.transformations.tiles.tiling import refusal_of, side_for


@dataclass(frozen=True)
class InferLayouts(Transformation[Map]):
    """Make a map with tile products a kernel, in which every tile lies as the tensor cores want it.

    The products leave their results in fragments, and that layout spreads to all other tiles of the map, so formulas
    run on the registers where the products are. Operands from global memory get swizzled tiles in shared memory, each
    filled as far outside the loops as it can be. Arguments are assumed to be aligned, and their sides to fit 32 bits.

    before: map t [gpu_thread]: (s): s = TileProduct(x[...], w[...]); ...
    after:  map t [gpu_block]: (s, a, b): a = Copy(x[...]); b = Copy(w[...]); s = TileProduct(a, b); ...

    warpgroups  that share the rows of a tile; by default one for each 64

    Returns the map.
    """

    warpgroups: int | None = None

    def sites(self, graph: Graph) -> Iterator[Map]:
        return (node for node in maps_below(graph) if node.all(TileProduct) and not is_tile_kernel(node))

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        return refusal_of(self, graph, site)

    def rewrite(self, graph: Graph, site: Map) -> Map:
        products = site.all(TileProduct)
        if not products or not site.has_gpu_schedule or site.enclosing(Map):
            raise refused(
                "the map has no tile product, or is not on the GPU.", "Apply GpuOffload and UseTileProducts first."
            )
        _assume_reachable(graph, site)
        rows = call_of(products[0]).operands()["out"].tensor.shape[0]
        layout = Fragments(self.warpgroups or (rows.constant or 0) // SLAB_ROWS or 1)
        for scope in site.all(Nest):
            scope.declare(*(replace(t, storage=Storage.REGISTER, fragments=layout) for t in scope.tensors.values()))
        staging, outside = _Staging(rows, graph.namer()), site.uses.tensors
        for call in map(call_of, products):
            staged = {port: staging.of(call, port) for port in call.node.INPUTS if call.memlets[port].name in outside}
            replace_statement(call.node, [Call(call.node, {**call.memlets, **staged})])
        site.schedule = Schedule.GPU_BLOCK
        if refusal := next(tile_problems(site), None):
            raise Refused(refusal)
        return site


def _assume_reachable(graph: Graph, node: Map) -> None:
    stated = {assumption.tensor for assumption in graph.assumptions if isinstance(assumption, Aligned)}
    for tensor in (node.tensor(name) for name in sorted(node.uses.tensors)):
        if tensor.name in graph.arguments and tensor.name not in stated and tensor.shape:
            graph.assume(Aligned(tensor.name, PIECE_BYTES))
        for limit in reachable(tensor) if tensor.ndim > 1 else ():
            if limit.symbols <= graph.symbols.keys() and not facts_at(node).proves(limit):
                graph.assume(limit)


@dataclass
class _Staging:
    rows: Expr
    namer: Namer
    tiles: dict[tuple[Element, Memlet], Memlet] = field(default_factory=dict)

    def of(self, call: Call, port: str) -> Memlet:
        """The operand in a shared tile, whose rows lie along memory. Products that read the same elements share it."""
        user: Element = call.node
        operand = call.operands()[port]
        while isinstance(scope := user.enclosing(Nest), Loop) and operand.subset.symbols.isdisjoint(scope.indices):
            user = scope
        assert scope is not None
        if (scope, operand.memlet) not in self.tiles:
            strides = operand.tensor.strides_in(operand.subset)
            order = (1, 0) if strides and strides[0] == 1 != strides[1] else (0, 1)
            sides = self.rows if port == "a" else side_for(operand.shape[0]), side_for(operand.shape[1])
            name, shape = self.namer.fresh(f"{operand.tensor.name}_shared"), tuple(sides[at] for at in order)
            scope.declare(Tensor(name, operand.dtype, shape, storage=Storage.GPU_SHARED, swizzled=True))
            source = operand.subset.transposed(order)
            filled = Subset.whole(source.shape)
            ends = {"x": Memlet(operand.tensor.name, source), "out": Memlet(name, filled)}
            replace_statement(user, [Call(Copy(location=call.location), ends), statement_of(user)])
            self.tiles[scope, operand.memlet] = Memlet(name, filled.transposed(order))
        return self.tiles[scope, operand.memlet]
