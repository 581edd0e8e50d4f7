"""What a tile kernel may not do. Whatever passes here can be emitted."""

from __future__ import annotations

from collections.abc import Iterator

from sdflow.analysis.context import facts_at
from sdflow.analysis.tiles.formulas import Formula
from sdflow.analysis.tiles.kernel import LONGEST_SIDE, MOST_WARPGROUPS, SLAB_ROWS, STEP, TileKernel, tile_kernel
from sdflow.analysis.tiles.memory import reachable, source_of
from sdflow.errors import Refusal
from sdflow.ir import Branch, Call, Element, Load, Loop, Map, Operand, StateGraph, Statement, Storage, Tensor, title
from sdflow.ir.library import Copy, TileProduct
from sdflow.symbolic import Subset, view_axis

_STRAIGHT, _TRANSPOSED = (view_axis(0), view_axis(1)), (view_axis(1), view_axis(0))
_AS_MADE = "Start again from the tiles as FuseTiles and InferLayouts leave them."


def tile_problems(node: Map) -> Iterator[Refusal]:
    """Why a map with tensors in fragments cannot become a kernel. Only the first kind of problem is reported."""
    if not all(body.structured for body in node.all(StateGraph)) or node.derived:
        yield _refusal(node, "A tile kernel has only loops and branches, and no derived indices.")
        return
    if any(binding.limit is not None for binding in node.bindings):
        yield _refusal(node, "A tile kernel cannot check an index.")
        return
    kernel = tile_kernel(node)
    for check in (_tensor_problems, _statement_problems, _ring_problems, _device_problems):
        if found := list(check(kernel)):
            yield from found
            return


def _refusal(element: Element, reason: str, remedy: str = _AS_MADE) -> Refusal:
    return Refusal(reason, element.nearest_location, remedy=remedy, element_ids=(element.id,))


def _tensor_problems(kernel: TileKernel) -> Iterator[Refusal]:
    for tile in kernel.tensors.values():
        sides = [extent.constant or 0 for extent in tile.shape]
        in_fragments = tile.fragments and tile.storage == Storage.REGISTER and tile.ndim in (1, 2) and tile.stages == 1
        in_shared = tile.swizzled and tile.storage == Storage.GPU_SHARED and tile.ndim == 2 and tile.stages > 0
        if bool(in_fragments) == bool(in_shared):
            yield _refusal(kernel.map, f"`{tile}` is neither a tile in fragments nor a swizzled one in shared memory.")
        elif not all(0 < side <= LONGEST_SIDE and side % STEP == 0 for side in sides):
            reason = f"The sides of `{tile}` must be constant multiples of {STEP}, up to {LONGEST_SIDE}."
            yield _refusal(kernel.map, reason, "Go through its long axis in steps, with StreamAxis.")
        elif tile.fragments and (tile.fragments.warpgroups, sides[0]) != (kernel.warpgroups, kernel.rows):
            yield _refusal(kernel.map, f"`{tile}` has other rows or warpgroups than the kernel's other tiles.")
        elif tile.fragments and not (
            0 < kernel.warpgroups <= MOST_WARPGROUPS and kernel.slabs * SLAB_ROWS * kernel.warpgroups == sides[0]
        ):
            reason = f"{kernel.warpgroups} warpgroups cannot share the rows of `{tile}` in slabs of {SLAB_ROWS}."
            yield _refusal(kernel.map, reason, f"Use 1 to {MOST_WARPGROUPS} warpgroups, and rows to match.")


def _statement_problems(kernel: TileKernel) -> Iterator[Refusal]:
    for step in kernel.statements:
        if reason := _fault(kernel, step):
            element = step if isinstance(step, Element) else getattr(step, "node", None) or kernel.map
            yield _refusal(element, f"A tile kernel cannot run `{title(element)}`: {reason}.")


def _fault(kernel: TileKernel, step: Statement) -> str | None:
    match step:
        case Loop(axis=axis) if axis and axis.range.step == 1:
            return None
        case Branch() if not step.condition.loads and not step.all(Copy) and not step.all(TileProduct):
            return None
        case Call(node=Copy()):
            return _copy_fault(kernel, step.node, **step.operands())
        case Call(node=TileProduct()):
            return _product_fault(kernel, **step.operands())
    formula = Formula.of(step)
    return _formula_fault(kernel, formula) if formula else "it is no formula, copy, tile product or counted loop"


def _copy_fault(kernel: TileKernel, node: Element, x: Operand, out: Operand) -> str | None:
    if not out.tensor.swizzled or out.subset.indices != _STRAIGHT or x.tensor.storage != Storage.GPU_GLOBAL:
        return "a copy goes from global memory to the corner of a swizzled tile"
    if x.tensor.name in kernel.map.uses.changes:
        return f"copies run ahead, and the kernel writes {x.tensor.name}"
    source = source_of(x, out.tensor, node, kernel.varying)
    return f"tiles of {x.tensor.name} cannot be copied, since {source}" if isinstance(source, str) else None


def _product_fault(kernel: TileKernel, a: Operand, b: Operand, out: Operand) -> str | None:
    def sides(operand: Operand) -> tuple[int, ...]:
        is_turned = operand.tensor.swizzled and operand.subset.indices == _TRANSPOSED
        shape = tuple(extent.offset for extent in operand.tensor.shape)
        return shape[::-1] if is_turned else shape if operand.subset.indices == _STRAIGHT else ()

    if not b.tensor.swizzled or not out.tensor.fragments or a.tensor.name not in kernel.tensors:
        return "its left operand must be a tile, its right one a swizzled tile, and its result in fragments"
    if {len(sides(operand)) for operand in (a, b, out)} != {2}:
        return "its operands must start at the corners of their tiles"
    (rows, depth), (other_depth, columns) = sides(a), sides(b)
    return None if (depth, (rows, columns)) == (other_depth, sides(out)) else "the sides of its tiles do not fit"


def _formula_fault(kernel: TileKernel, formula: Formula) -> str | None:
    """A thread holds whole rows only together with three others, so they are what it can reduce."""
    if not 1 <= len(formula.axes) <= 2 or formula.axes[0] not in formula.kept:
        return "a formula runs over the rows of a tile and maybe its columns, and reduces only the columns"
    if formula.reduced and not (formula.wcr and formula.wcr.reorderable and formula.name in kernel.tensors):
        return "a reduction needs a combiner that may be reordered, and a result in fragments"
    if formula.wcr and formula.name not in kernel.tensors:
        return "global memory can be written, but not updated"
    index = tuple(axis.index for axis in formula.axes)
    tiles = [
        (load, kernel.tensors[load.tensor]) for load in (formula.target, *formula.value.loads) if _is_tile(kernel, load)
    ]
    if not all(tile.fragments and load.indices == index[: tile.ndim] for load, tile in tiles):
        return "a thread reaches only its own elements of tiles in fragments"
    widths = {tile.shape[1] for _, tile in tiles if tile.ndim == 2}
    return (
        None
        if len(widths) == len(index) - 1 or (not widths and columns_of(kernel, formula))
        else "its tiles differ in width"
    )


def _is_tile(kernel: TileKernel, load: Load) -> bool:
    return load.tensor in kernel.tensors


def columns_of(kernel: TileKernel, formula: Formula) -> int:
    """The width of the tile that a formula over two axes runs on; 0 if it has none."""
    tiles: list[Tensor | None] = [kernel.tensors.get(load.tensor) for load in (formula.target, *formula.value.loads)]
    widths = [tile.shape[1].offset for tile in tiles if tile and tile.ndim == 2]
    longest = widths[0] if widths else facts_at(kernel.map).bounds(formula.axes[1].length)[1] or 0
    return -(-longest // STEP) * STEP if longest <= LONGEST_SIDE else 0


def _ring_problems(kernel: TileKernel) -> Iterator[Refusal]:
    """Each tile is filled once, at the level where it is declared, and before any product reads it."""
    copies = kernel.calls(Copy)
    for tile in (tile for tile in kernel.tensors.values() if tile.swizzled):
        users = [step for step in kernel.statements if isinstance(step, Call) and tile.name in step.uses.tensors]
        own = [copy for copy in copies if tile.name in copy.uses.changes]
        if len(own) != 1 or users[0].node is not own[0].node or tile.name not in _scope_of(own[0]).tensors:
            yield _refusal(kernel.map, f"{tile.name} must be filled by one copy, in its own scope, before it is used.")
        elif any(_reads_more(user, own[0]) for user in users[1:]):
            yield _refusal(kernel.map, f"A product reads another part of {tile.name} than its copy fills.")


def _scope_of(call: Call) -> Map | Loop:
    return next(scope for scope in call.node.ancestors() if isinstance(scope, Map | Loop))


def _reads_more(product: Call, copy: Call) -> bool:
    filled = copy.memlets["out"]
    assert filled.subset is not None
    fitting: tuple[Subset | None, ...] = filled.subset, filled.subset.transposed((1, 0))
    return any(memlet.subset not in fitting for memlet in product.memlets.values() if memlet.name == filled.name)


def _device_problems(kernel: TileKernel) -> Iterator[Refusal]:
    device, node = kernel.device, kernel.map
    major, minor = device.compute_capability
    if {"wgmma", "mma"} <= kernel.instructions:
        yield _refusal(node, "A kernel cannot use both wgmma and mma.")
    elif major < 8 or ("wgmma" in kernel.instructions and major != 9):
        reason = f"sm_{major}{minor} cannot run a tile kernel with {' and '.join(sorted(kernel.instructions))}."
        yield _refusal(node, reason, "wgmma needs sm_90, and the others sm_80 or later.")
    if kernel.shared_bytes > device.shared_bytes_per_block:
        reason = f"The tiles take {kernel.shared_bytes:,} bytes of shared memory, of {device.shared_bytes_per_block:,}."
        yield _refusal(node, reason, "Use smaller tiles, or fewer stages.")
    for ring in kernel.rings.values():
        source = ring.copy.operands()["x"].tensor
        if not all(map(facts_at(node).proves, reachable(source))):
            yield _refusal(node, f"The sides of {source.name} may not fit 32 bits.", "Assume that they do.")
