"""A tile kernel: the warpgroup that copies, those that compute, and the launch."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from sdflow.analysis import facts_inside
from sdflow.analysis.kernel_names import kernel_names
from sdflow.analysis.tiles.formulas import Formula
from sdflow.analysis.tiles.kernel import DESCRIPTOR_BYTES, WARPGROUP, Ring, TileKernel, runs_in_background
from sdflow.analysis.tiles.memory import Source, source_of, words_in_a_row
from sdflow.codegen.abi import Kernel
from sdflow.codegen.printing import Printer
from sdflow.codegen.spelling import ctype
from sdflow.codegen.tiles.formulas import FormulaWriter, TilePrinter, fragments_type
from sdflow.codegen.tiles.instructions import define_wgmma
from sdflow.ir import WARP_SIZE, Branch, Call, Element, Fuse, Loop, StateGraph, Statement, Storage
from sdflow.ir.library import Copy, TileProduct
from sdflow.lowering.gpu.tile_waits import AtEnd, Before, Wait
from sdflow.symbolic import view_axis

_MULTIPLIERS = {"wgmma": "start_product", "mma": "multiply_by_warps", "fma": "multiply_by_threads"}


def emit_tile_kernel(kernel: TileKernel, host: Printer) -> None:
    """Add the kernel to the module, and write its launch where `host` stands."""
    with host.context.device.at(kernel.map.id):
        writer = _KernelWriter(kernel, host)
        writer.define()
    writer.launch()


class _KernelWriter:
    def __init__(self, kernel: TileKernel, host: Printer) -> None:
        self.kernel, self.host, self.context, self.out = kernel, host, host.context, host.context.device
        self.names, node = host.context.names, kernel.map
        self.printer = TilePrinter(self.context, self.out, node, facts_inside(node), kernel)
        self.name = self.names.fresh(f"{self.context.graph.name}_{kernel_names(self.context.graph)[node.id]}")
        self.turn, self.descriptors = self.names.own("turn"), self.names.own("descriptors")

    def _parameters(self) -> dict[str, str]:
        """The declaration of each, by its argument."""
        node, declared = self.kernel.map, {}
        tensors = [node.tensor(name) for name in sorted(node.uses.tensors)]
        for tensor in tensors:
            kind, name = ctype(tensor.dtype), self.names[tensor.name]
            pointer = f"{'' if tensor.name in node.uses.changes else 'const '}{kind}* __restrict"
            is_pointer = tensor.storage == Storage.GPU_GLOBAL
            argument = self.host.out.use(name) if is_pointer else str(self.host.element(tensor[()]))
            declared[argument] = f"{pointer if is_pointer else f'const {kind}'} {name}"
        for symbol in sorted(node.uses.symbols.union(*(tensor.symbols for tensor in tensors))):
            declared[f"int64_t({self.host.symbol(symbol)})"] = f"const int64_t {self.names[symbol]}"
        if self.kernel.uses_copy_engine:
            declared[f"{self.descriptors}.data"] = f"sd::Descriptor* {self.descriptors}"
        return declared

    def launch(self) -> None:
        host, kernel, node = self.host, self.kernel, self.kernel.map
        self.context.kernels.append(Kernel(self.name, kernel.threads, 1, node.id, node.location))
        with host.out.block():
            if kernel.uses_copy_engine:
                size = kernel.blocks * len(kernel.rings) * DESCRIPTOR_BYTES
                host.out.line(f"sdflow::DeviceBuffer<char> {self.descriptors}(rt);")
                host.out.line(f"SDFLOW_TRY({self.descriptors}.allocate({host.index(size)}));")
            shape = len(self.context.kernels) - 1, host.index(kernel.blocks), kernel.shared_bytes
            arguments = ", ".join(map(str, (*shape, *self._parameters())))
            host.out.line(f"SDFLOW_TRY(sdflow::launch(rt, {arguments}));  // {self.name}")

    def define(self) -> None:
        kernel, out, group = self.kernel, self.out, self.names.own("group")
        self.context.has_tile_kernels = True
        for call in filter(runs_in_background, kernel.calls(TileProduct)):
            operands = call.operands()
            shape = operands["a"].dtype, operands["out"].tensor.shape[1].offset
            if shape not in self.context.instructions:
                self.context.instructions.add(shape)
                define_wgmma(out, *shape)
        out.line()
        out.line(f'extern "C" __global__ void __launch_bounds__({kernel.threads}, 1)')
        with out.block(f"{self.name}({', '.join(self._parameters().values())})"):
            self._start_rings()
            out.line(f"const int {group} = sd::warpgroup();")
            kept, taken = kernel.register_limits
            with out.block(f"if ({group} == {kernel.warpgroups})"):
                out.comment("This warpgroup copies tiles into shared memory, ahead of the others.")
                if kept:
                    out.line(f"sd::give_registers<{kept}>();")
                self._copy_side()
            with out.block("else"):
                if kept:
                    out.line(f"sd::take_registers<{taken}>();")
                out.line(f"const sd::Fragments<{kernel.slabs}> {self.names.own('fragments')}({group});")
                self._compute_side()

    def _start_rings(self) -> None:
        kernel, out, memory = self.kernel, self.out, self.names.own("memory")
        out.line(f"const unsigned {memory} = sd::tile_memory();")
        for name, ring in kernel.rings.items():
            shape = ", ".join(map(str, (ring.tensor.shape[0], words_in_a_row(ring.tensor), ring.tensor.stages)))
            out.line(f"sd::Ring<{shape}> {self.names[name]}({memory} + {ring.offset}, {memory} + {ring.barriers});")
        with out.block("if (threadIdx.x == 0)"):
            counts = 1 if kernel.uses_copy_engine else WARPGROUP, kernel.warpgroups * WARPGROUP // WARP_SIZE
            for name in kernel.rings:
                out.line(f"{self.names[name]}.start({counts[0]}, {counts[1]});")
        out.line("sd::block_barrier(0);")

    @contextmanager
    def _each_tile(self) -> Iterator[None]:
        node, out, printer, tile = self.kernel.map, self.out, self.printer, self.names.own("tile")
        with out.block(f"for (int {self.turn} = 0;; {self.turn}++)"):
            out.line(f"const int64_t {tile} = sd::tile_in_turn({self.turn}, {printer.index(self.kernel.blocks)});")
            out.line(f"if ({tile} >= {printer.index(node.trips)}) break;")
            for axis, value in zip(node.params, Fuse(node.params, " tile").values, strict=True):
                printer.define("int64_t", axis.name, partial(printer.index, value))
            for binding in node.bindings:
                printer.define("int64_t", binding.name, partial(printer.scalar, binding.value))
            yield

    @contextmanager
    def _loop(self, loop: Loop) -> Iterator[None]:
        assert loop.axis is not None
        index, stop = self.names[loop.axis.name], self.names.own(f"{loop.axis.name}_stop")
        first, last = (self.printer.index(end) for end in (loop.axis.range.start, loop.axis.range.stop))
        self.out.line("#pragma unroll 1")
        with self.out.block(f"for (int {index} = {first}, {stop} = {last}; {index} < {stop}; {index}++)"):
            yield

    def _on_ring(self, ring: Ring, action: str) -> None:
        once = f"if ({self.turn} == 0) " if ring.is_resident else ""
        self.out.line(f"{once}{self.names[ring.tensor.name]}.{action};")

    # ---- The warpgroup that copies ----

    def _source(self, ring: Ring) -> Source:
        source = source_of(ring.copy.operands()["x"], ring.tensor, ring.copy.node, self.kernel.varying)
        assert isinstance(source, Source)
        return source

    def _copy_side(self) -> None:
        kernel, out, index = self.kernel, self.out, self.printer.index
        if kernel.uses_copy_engine:
            out.line(f"if (threadIdx.x % {WARPGROUP} >= {WARP_SIZE}) return;")
        for number, ring in enumerate(kernel.rings.values()):
            source, name = self._source(ring), self.names.own(f"{ring.tensor.name}_source")
            limits, strides = (", ".join(str(index(n)) for n in part) for part in (source.limits, source.strides))
            fields = f"{{{self.names[source.tensor.name]}, {{{limits}}}, {{{strides}}}}}"
            if kernel.uses_copy_engine:
                draft = f"{self.names.own('memory')} + {kernel.descriptor_offset}"
                place = f"{self.descriptors} + {len(kernel.rings)} * blockIdx.x + {number}"
                arguments = f"{place}, {draft}, {ring.tensor.shape[0]}, {fields}"
                out.line(f"const auto {name} = sd::described<{source.tensor.ndim}>({arguments});")
            else:
                out.line(f"const sd::Source<{source.tensor.ndim}> {name}{fields};")
        if kernel.uses_copy_engine:
            out.line(f"if (threadIdx.x % {WARPGROUP}) return;")
        with self._each_tile():
            self._copies(kernel.map.body)
        if not kernel.uses_copy_engine:
            out.line("sd::finish_pieces();")

    def _copies(self, body: StateGraph) -> None:
        for step in body.statements():
            if isinstance(step, Loop) and step.all(Copy):
                with self._loop(step):
                    self._copies(step.body)
            elif isinstance(step, Call) and isinstance(step.node, Copy):
                ring = self.kernel.rings[step.memlets["out"].name]
                corner = ", ".join(f"int({self.printer.index(at)})" for at in self._source(ring).corner)
                with self.out.at(step.node.id):
                    self._on_ring(ring, f"fill({self.names.own(f'{ring.tensor.name}_source')}, {{{corner}}})")

    # ---- The warpgroups that compute ----

    def _compute_side(self) -> None:
        kernel = self.kernel
        if "wgmma" in kernel.instructions:
            self.out.line(f"sd::Products {self.names.own('products')};")
        with self._each_tile():
            for tile in (tile for tile in kernel.tensors.values() if tile.fragments):
                self.out.line(
                    f"{fragments_type(tile.dtype, self.names[tile.name], kernel.slots(tile), paired=tile.ndim == 2)};"
                )
            self._statements(kernel.map.body)
            self._act(kernel.map.decision(AtEnd))

    def _statements(self, body: StateGraph) -> None:
        for step in body.statements():
            element = step.node if isinstance(step, Call) else step
            assert isinstance(element, Element)
            with self.out.at(element.id):
                self._act(element.decision(Before))
                self._statement(step)

    def _statement(self, step: Statement) -> None:
        if isinstance(step, Loop):
            with self._loop(step):
                self._statements(step.body)
                self._act(step.decision(AtEnd))
        elif isinstance(step, Branch):
            for head, arm in ((f"if ({self.printer.scalar(step.condition)})", step.then), ("else", step.otherwise)):
                with self.out.block(head):
                    self._statements(arm)
        elif isinstance(step, Call) and isinstance(step.node, Copy):
            self._on_ring(self.kernel.rings[step.memlets["out"].name], "take()")
        elif isinstance(step, Call):
            self._product(step)
        else:
            formula = Formula.of(step)
            assert formula is not None
            self.out.comment(f"{formula.target}{f' at {formula.location}' if formula.location else ''}")
            FormulaWriter(self.printer, self.kernel, formula).write()

    def _product(self, call: Call) -> None:
        assert isinstance(call.node, TileProduct)
        a, b, out = map(call.operands().__getitem__, ("a", "b", "out"))
        is_straight = [operand.subset.indices[0] == view_axis(0) for operand in (a, b)]
        left, right = (
            f"{self.names[operand.tensor.name]}{f'.latest<{str(turned).lower()}>()' if operand.tensor.swizzled else ''}"
            for operand, turned in ((a, not is_straight[0]), (b, is_straight[1]))
        )
        depth = b.tensor.shape[0 if is_straight[1] else 1]
        shape = f"<{ctype(a.dtype)}, {out.tensor.shape[1]}, {depth}, {str(call.node.accumulates).lower()}>"
        products = f"{self.names.own('products')}, " * runs_in_background(call)
        start = f"{_MULTIPLIERS[call.node.instruction]}{shape}({products}"
        self.out.line(f"sd::{start}{self.names.own('fragments')}, {self.names[out.tensor.name]}, {left}, {right});")

    def _act(self, decision: Before | AtEnd | None) -> None:
        for action in decision.actions if decision else ():
            if isinstance(action, Wait):
                self.out.line(f"{self.names.own('products')}.wait<{action.running}>();")
                for name in action.settled:
                    self.out.line(f"sd::pin_all({self.names[name]});")
            else:
                self.out.line(f"{self.names[action.ring]}.release({action.kept});")
