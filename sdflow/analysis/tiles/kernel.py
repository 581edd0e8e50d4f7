"""What a tile kernel comes to: its threads, its rings of shared memory and its registers.

A block has some warpgroups that compute, each on its own rows, and one more that only copies tiles into shared memory.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from sdflow.ir import Branch, Call, Device, Loop, Map, Nest, Schedule, StateGraph, Statement, Tensor, cached_on_graph
from sdflow.ir.library import Copy, TileProduct
from sdflow.ir.stategraph import uses_of
from sdflow.symbolic import Expr, minimum

WARPGROUP = 128
SLAB_ROWS = 64
"""A warpgroup multiplies this many rows at once."""
STEP = 16
"""The depth of one instruction. Every side of a tile is a multiple of it."""
LONGEST_SIDE = 256
PANEL_BYTES = 128
"""Shared tiles lie in panels of this width, whose pieces the swizzle permutes."""
MOST_WARPGROUPS = 4

_SWIZZLE_PERIOD = 1024
_BARRIER_BYTES = 8
DESCRIPTOR_BYTES = 128
_COPYING_REGISTERS = {2: 40, 3: 32, 4: 24}
_MOST_REGISTERS = 255


def is_tile_kernel(node: Map) -> bool:
    return node.schedule == Schedule.GPU_BLOCK and any(t.fragments for n in node.all(Nest) for t in n.tensors.values())


def runs_in_background(call: Call) -> bool:
    return isinstance(call.node, TileProduct) and call.node.instruction == "wgmma"


def statements_in(body: StateGraph) -> Iterator[Statement]:
    """The statements of a body and of its loops and branches, each before those inside it."""
    for statement in body.statements():
        yield statement
        if isinstance(statement, Loop | Branch):
            for inner in (statement.body,) if isinstance(statement, Loop) else (statement.then, statement.otherwise):
                yield from statements_in(inner)


@dataclass(frozen=True)
class Ring:
    """The stages of a shared tile. `offset` and `barriers` are in bytes. A resident tile is the same for all blocks."""

    tensor: Tensor
    copy: Call
    offset: int
    barriers: int
    is_resident: bool


def stage_bytes(tile: Tensor) -> int:
    rows, columns = (extent.offset for extent in tile.shape)
    return rows * -(-columns * tile.dtype.itemsize // PANEL_BYTES) * PANEL_BYTES


@dataclass(frozen=True)
class TileKernel:
    map: Map
    device: Device

    def __str__(self) -> str:
        copies = "the copy engine" if self.uses_copy_engine else "one more warpgroup"
        return (
            f"a kernel of {self.blocks} blocks that take tile after tile, with {self.warpgroups} warpgroups for the "
            f"formulas and products, {copies} for the copies, and {self.shared_bytes} bytes of shared memory"
        )

    @cached_property
    def statements(self) -> list[Statement]:
        return list(statements_in(self.map.body))

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return {name: tensor for nest in self.map.all(Nest) for name, tensor in nest.tensors.items()}

    @cached_property
    def varying(self) -> frozenset[str]:
        """The symbols that the host does not know."""
        return frozenset(index for nest in self.map.all(Nest) for index in nest.indices)

    def calls(self, kind: type) -> list[Call]:
        return [step for step in self.statements if isinstance(step, Call) and isinstance(step.node, kind)]

    @cached_property
    def instructions(self) -> frozenset[str]:
        return frozenset(node.instruction for node in self.map.all(TileProduct))

    @cached_property
    def uses_copy_engine(self) -> bool:
        """If not, the threads of the last warpgroup make the copies."""
        return self.device.compute_capability[0] == 9 and "mma" not in self.instructions

    @cached_property
    def left_operands(self) -> frozenset[str]:
        return frozenset(call.memlets["a"].name for call in self.calls(TileProduct))

    @cached_property
    def warpgroups(self) -> int:
        return next(tensor.fragments.warpgroups for tensor in self.tensors.values() if tensor.fragments)

    @cached_property
    def rows(self) -> int:
        return next(tensor.shape[0].offset for tensor in self.tensors.values() if tensor.fragments)

    @property
    def slabs(self) -> int:
        """How many each warpgroup has."""
        return self.rows // (SLAB_ROWS * self.warpgroups)

    @property
    def threads(self) -> int:
        return WARPGROUP * (self.warpgroups + 1)

    @property
    def blocks(self) -> Expr:
        """Each block takes tile after tile, so that its copies run ahead into the next."""
        return minimum(self.map.trips, self.device.multiprocessors)

    @cached_property
    def rings(self) -> dict[str, Ring]:
        rings, offset, barriers = {}, 0, self._tile_bytes + DESCRIPTOR_BYTES
        for copy in self.calls(Copy):
            tile = self.tensors[copy.memlets["out"].name]
            is_resident = copy.uses.symbols.isdisjoint(self.varying) and copy.node.enclosing(Loop) is self._outer_loop
            rings[tile.name] = Ring(tile, copy, offset, barriers, is_resident)
            offset += stage_bytes(tile) * tile.stages
            barriers += 2 * _BARRIER_BYTES * tile.stages
        return rings

    @property
    def _outer_loop(self) -> Loop | None:
        return self.map.enclosing(Loop)

    @cached_property
    def _tile_bytes(self) -> int:
        return sum(stage_bytes(tile) * tile.stages for tile in self.tensors.values() if tile.swizzled)

    @property
    def descriptor_offset(self) -> int:
        """Where the description of a source is drafted."""
        return self._tile_bytes

    @property
    def shared_bytes(self) -> int:
        barriers = sum(2 * _BARRIER_BYTES * tile.stages for tile in self.tensors.values() if tile.swizzled)
        return _SWIZZLE_PERIOD + self._tile_bytes + DESCRIPTOR_BYTES + barriers

    @property
    def register_limits(self) -> tuple[int | None, int]:
        """For a thread that copies, if it gives some of its registers to the others, and for one that computes."""
        even = min(self.device.registers_per_multiprocessor // self.threads // 8 * 8, _MOST_REGISTERS)
        if not self.uses_copy_engine or self.warpgroups == 1:
            return None, even
        kept = _COPYING_REGISTERS[self.warpgroups]
        return kept, (even * (self.warpgroups + 1) - kept) // self.warpgroups // 8 * 8

    def slots(self, tensor: Tensor) -> int:
        """How many elements of a tile in fragments each thread holds."""
        return self.slabs * (2 if tensor.ndim == 1 else tensor.shape[1].offset // 2)

    @cached_property
    def live_registers(self) -> int:
        """The most that fragments take at once in a thread. An elementwise result may overwrite its operands."""
        spans: dict[str, list[int]] = {}
        steps = [step for step in self.statements if not (isinstance(step, Map) and self._in_branch(step))]
        for at, step in enumerate(steps):
            last = at + sum(inner in steps for inner in statements_in(step.body)) if isinstance(step, Loop) else at
            for name in uses_of(step).tensors:
                spans.setdefault(name, [at, at])[1] = last + isinstance(step, Call | Loop)
        for call in self.calls(TileProduct):
            loop = call.node.enclosing(Loop)
            if (
                runs_in_background(call)
                and loop
                and loop is not self._outer_loop
                and call is loop.body.statements()[-1]
            ):
                spans[call.memlets["a"].name][0] = steps.index(loop)  # it is still read while the next trip starts
        sizes = {name: self.slots(t) * t.dtype.itemsize // 4 for name, t in self.tensors.items() if t.fragments}
        live = ([name for name, (start, stop) in spans.items() if start <= at < stop] for at in range(len(steps)))
        return max(sum(sizes.get(name, 0) for name in names) for names in live)

    def _in_branch(self, formula: Map) -> bool:
        return formula.enclosing(Branch) is not self.map.enclosing(Branch)


@cached_on_graph
def tile_kernel(node: Map) -> TileKernel:
    return TileKernel(node, node.graph.device if node.graph else Device())
