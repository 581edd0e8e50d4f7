"""The definition of an exported function. It checks what `runtime.signature` and `runtime.facts` do, and calls."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence

from sdflow.codegen.abi import ENTRY, Failure, Module
from sdflow.codegen.printing import Printer
from sdflow.codegen.spelling import ctype
from sdflow.codegen.standalone.interface import Interface
from sdflow.codegen.writer import Writer
from sdflow.ir import Aligned, Storage, Tensor
from sdflow.symbolic import Condition, Expr, at_least, sym
from sdflow.symbolic.facts import Facts

_EXPORTED = 'extern "C" __attribute__((visibility("default")))'
_RESULT_ALIGNMENT_ON_GPU = 16


def wrapper(interface: Interface, module: Module, guards: Sequence[tuple[Condition, Failure]]) -> str:
    out, name = Writer(), interface.graph.name
    out.line(f'#include "standalone{"_cuda" * interface.on_gpu}.h"\n')
    _table(out, "const char* const sdflow_failures", (_string(_message(failure)) for failure in module.failures))
    if interface.on_gpu:
        kernels = (f"sdflow::kernel({k.name}, {k.threads}, {k.cluster})" for k in module.kernels)
        _table(out, "const sdflow::Kernel sdflow_kernels", kernels)
        sides = (external.operands for external in module.externals)
        copies = (f"{{{a.dtype.itemsize}, {int(a.on_device)}, {int(b.on_device)}}}" for a, b in sides)
        _table(out, "const sdflow::StridedCopy sdflow_copies", copies)
    with out.block(f"{_EXPORTED} int {name}({', '.join(declaration for declaration, _ in interface.parameters())})"):
        function = _Function(interface, out)
        function.check_sizes(guards)
        function.check_arrays()
        function.call(module)
    out.line(f"\n{_EXPORTED} const char* {name}_error() {{ return sdflow::last_error; }}")
    if interface.own_sizes:
        out.line(f"\n{_EXPORTED} void {name}_free(void* result) {{ sdflow::heap::release(nullptr, result); }}")
    return out.render().text


class _Function:
    def __init__(self, interface: Interface, out: Writer) -> None:
        self.interface, self.graph, self.out, self.names = interface, interface.graph, out, interface.context.names
        self.printer = Printer(interface.context, out, self.graph, Facts())
        self.arrays = [t for t in interface.tensors.values() if not (t.resizable or interface.by_value(t))]

    def check_sizes(self, guards: Sequence[tuple[Condition, Failure]]) -> None:
        signs = [at_least(sym(name), 0) for name in self.interface.symbols if self.graph.symbols[name].nonnegative]
        for condition in (*signs, *(a for a in self.graph.assumptions if isinstance(a, Condition))):
            self._refuse(str(self.printer.condition(condition.negated())), f"assumes {condition}")
        for condition, failure in guards:
            broken = self.printer.condition(condition.negated())
            self.out.line(f"if ({broken}) return sdflow::report(SDFLOW_RAISED, {_string(_message(failure))});")

    def check_arrays(self) -> None:
        written = self.interface.written
        for tensor in self.arrays:
            layout = f"{self._list(tensor.shape)}, {self._list(tensor.layout)}"
            self.out.line(
                f"const sdflow::View<{tensor.ndim}> {self._view(tensor)}{{{self.names[tensor.name]}, {layout}}};"
            )
            bytes_ = self._alignment(tensor)
            need = f"needs {tensor.name} at an address that is a multiple of {bytes_}, and not null"
            self._refuse(f"!sdflow::is_aligned({self._view(tensor)}, {bytes_})", need)
            if tensor.name in written and tensor.strides is not None:
                overlapping = f"sdflow::overlaps_itself({self._view(tensor)})"
                self._refuse(overlapping, f"writes to {tensor.name}, whose elements overlap one another")
        for a, b in itertools.combinations(self.arrays, 2):
            if not written.isdisjoint((a.name, b.name)):
                both = ", ".join(f"{self._view(tensor)}, {tensor.dtype.itemsize}" for tensor in (a, b))
                self._refuse(f"sdflow::overlap({both})", f"writes to {a.name} or {b.name}, which overlap")

    def call(self, module: Module) -> None:
        out, names, tensors = self.out, self.names, self.interface.tensors
        on_gpu = f"sdflow::DeviceCall rt({names.own('stream')}, sdflow_kernels, sdflow_copies);"
        out.line(on_gpu if self.interface.on_gpu else "sdflow::HostCall rt;")
        for tensor in tensors.values():
            if tensor.name in self.graph.arguments and (tensor.facts.within or tensor.facts.sorted):
                self._check_indices(tensor)
        slots = (
            "nullptr" if tensors[name].resizable else f"(void*){self._address(tensors[name])}"
            for name in module.tensors
        )
        out.line(f"void* tensors[] = {{{', '.join(slots) or 'nullptr'}}};")
        sizes = ("0" if name in self.interface.own_sizes else names[name] for name in module.symbols)
        out.line(f"int64_t symbols[] = {{{', '.join(sizes) or '0'}}};")
        out.line(f"SDFLOW_TRY(sdflow::outcome(rt.finish({ENTRY}(tensors, symbols, &rt)), rt, sdflow_failures));")
        for name in module.resizable:
            out.line(f"*(void**){names[name]} = tensors[{module.tensors.index(name)}];")
        for name in self.interface.own_sizes:
            out.line(f"*{names[name]} = symbols[{module.symbols.index(name)}];")
        out.line("return SDFLOW_OK;")

    def _check_indices(self, tensor: Tensor) -> None:
        within, is_sorted = tensor.facts.within, tensor.facts.sorted
        view = self._view(tensor) if tensor in self.arrays else f"{{{self._address(tensor)}, {{}}, {{}}}}"
        bounds = (
            ", ".join(str(self.printer.index(n)) for n in (within.start, within.stop, within.step)) if within else ""
        )
        kind = f"sdflow::Indices<{ctype(tensor.dtype)}, {tensor.ndim}>"
        indices = f"{kind}{{{view}, {bounds or '0, 0, 0'}, {str(is_sorted).lower()}}}"
        facts = " and ".join([*([f"within {within}"] if within else []), *(["sorted"] if is_sorted else [])])
        message = _string(f"{self.graph.name} assumes that the values of {tensor.name} are {facts}")
        on_device = tensor.storage == Storage.GPU_GLOBAL
        self.out.line(
            f"SDFLOW_TRY(({f'rt.check({indices}, {message})' if on_device else f'{indices}.check({message})'}));"
        )

    def _alignment(self, tensor: Tensor) -> int:
        assumed = [a.bytes for a in self.graph.assumptions if isinstance(a, Aligned) and a.tensor == tensor.name]
        if tensor.storage == Storage.GPU_GLOBAL and tensor.name not in self.graph.arguments and tensor.ndim:
            assumed.append(_RESULT_ALIGNMENT_ON_GPU)
        return math.lcm(tensor.dtype.alignment, *assumed)

    def _address(self, tensor: Tensor) -> str:
        return "&" * self.interface.by_value(tensor) + self.names[tensor.name]

    def _view(self, tensor: Tensor) -> str:
        return self.names.own(f"{tensor.name}_view")

    def _list(self, values: Sequence[Expr]) -> str:
        return f"{{{', '.join(str(self.printer.index(value)) for value in values)}}}"

    def _refuse(self, condition: str, cause: str) -> None:
        message = _string(f"{self.graph.name} {cause}")
        self.out.line(f"if ({condition}) return sdflow::report(SDFLOW_BAD_ARGUMENT, {message});")


def _table(out: Writer, declaration: str, entries: Iterable[str]) -> None:
    """A last, empty entry keeps it from having no size."""
    with out.block(f"static {declaration}[] =", ";\n"):
        for entry in entries:
            out.line(f"{entry},")
        out.line("{},")


def _message(failure: Failure) -> str:
    return f"{failure.location}: " * bool(failure.location) + f"{failure.exception}: {failure.message}"


def _string(text: str) -> str:
    """A literal in which nothing of the text can end it or be an escape."""
    data = text.encode(errors="replace")
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in data) + '"'
