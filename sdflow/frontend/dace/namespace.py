"""What the names of one SDFG stand for. A nested SDFG is inlined, so each has new names of its own."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import numpy as np

from sdflow.errors import SdflowError
from sdflow.frontend.arrays.values import Shape
from sdflow.frontend.dace import values
from sdflow.frontend.dace.arrays import Container, dense_strides
from sdflow.frontend.dace.dtypes import Struct, dtype_of, is_vector, struct_of
from sdflow.frontend.dace.expressions import Meaning, Reader
from sdflow.frontend.dace.parts import Damaged, Part, no_counterpart, quoted
from sdflow.frontend.dace.survey import Survey
from sdflow.frontend.dace.values import Ratio, Value, as_scalar, converted
from sdflow.frontend.dace.versions import Version
from sdflow.ir import Binding, DType, GraphBuilder, Load, Map, Storage, const
from sdflow.ir.builder import Frame
from sdflow.ir.dtypes import INT32, INT64
from sdflow.symbolic import ONE, Expr, expr, product, sym

MAX_DIMENSIONS = 32
MAX_CONSTANT_SIZE = 10_000

_LARGEST_REGISTER_ARRAY = 1024
_STORAGES = {
    **dict.fromkeys(("Register", "SVE_Register"), Storage.REGISTER),
    "GPU_Global": Storage.GPU_GLOBAL,
    "GPU_Shared": Storage.GPU_SHARED,
}
_KINDS = {"Stream": "streams", "ArrayReference": "references", "ContainerArray": "arrays of arrays or structures"}


def plain_name(name: str) -> str:
    """DaCe's own names start with underscores."""
    return re.sub(r"\W", "_", name.partition(" ")[0].lstrip("_")[:60]) or "t"


def storage_of(descriptor: Part) -> Storage:
    """The memory of other devices becomes the host's."""
    return _STORAGES.get(descriptor.get("storage").member_name, Storage.HOST)


def lanes_of(descriptor: Part, reader: Reader) -> Expr:
    dtype = descriptor.get("dtype")
    return reader.integer(dtype["elements"]) if is_vector(dtype) else ONE


def layout_of(descriptor: Part, reader: Reader) -> tuple[Shape, Shape, Shape]:
    """The shape, the strides and the offset."""
    if descriptor.type not in ("Array", "Scalar", "ArrayView"):
        raise no_counterpart(_KINDS.get(descriptor.type, f"data of the kind {quoted(descriptor.type)}"))
    if len(descriptor.get("shape").of(list, [])) > MAX_DIMENSIONS:
        raise SdflowError(f"An array has more than the limit of {MAX_DIMENSIONS} dimensions.")
    shape, strides, offset = (tuple(map(reader.integer, descriptor.get(key))) for key in ("shape", "strides", "offset"))
    shape = shape or (ONE,)
    size: Value = ONE
    for extent in shape:
        size = values.apply("multiply", size, extent)  # which refuses one that is beyond the limits
    if {len(strides), len(offset)} - {0, len(shape)}:
        raise descriptor.damaged("The shape, the strides and the offset differ in length.")
    strides, lanes = strides or dense_strides(shape), lanes_of(descriptor, reader)
    if lanes == 1:
        return shape, strides, offset
    if strides[-1] != 1 or any(shift != 0 for shift in offset):
        raise no_counterpart("an array of vectors with an offset, or with gaps between them")
    return (*shape[:-1], shape[-1] * lanes), (*(stride * lanes for stride in strides[:-1]), ONE), ()


class Namespace:
    """`given` has the values of free symbols, and `arrays` the data that comes from outside.

    Transients, constants and the symbols that transitions assign are declared when they are first met.
    """

    def __init__(self, sdfg: Part, build: GraphBuilder, given: Callable[[str], Value | None], outer: Namespace | None):
        self.sdfg, self.build, self.outer = sdfg, build, outer
        self.survey = Survey(sdfg)
        self.version: Version = outer.version if outer else Version.of(sdfg)
        self.structures = self.survey.structures
        self.descriptors = self.structures.descriptors
        self.arrays: dict[str, Container] = {}
        self.prologue = Frame(None)
        self.remarks: list[str] = outer.remarks if outer else []
        self._frames = list(build.frames)
        self._given = given
        self._fixed: dict[str, Meaning | None] = {}
        self._variables: dict[str, Expr | Load] = {}
        own = filter(None, (struct_of(descriptor.get("dtype")) for descriptor in self.descriptors.values()))
        self.structs: list[Struct] = list(dict.fromkeys((*own, *(outer.structs if outer else ()))))

    def reader(self) -> Reader:
        return Reader(self.build, self._meaning, self.structs, self.remarks, self.version)

    def entry_reader(self) -> Reader:
        """For what is evaluated before the SDFG starts."""
        return Reader(self.build, self._on_entry, self.structs, self.remarks, self.version)

    @contextmanager
    def at_start(self) -> Iterator[None]:
        """What is written in the block runs before the first state."""
        frames, self.build.frames = self.build.frames, [*self._frames, self.prologue]
        try:
            yield
        finally:
            self.build.frames = frames

    # ---- Symbols ----

    def declared_type(self, name: str) -> DType | None:
        part = self.sdfg.get("symbols")[name]
        return dtype_of(part) if part else None

    def varies(self, symbols: frozenset[str]) -> bool:
        """Whether transitions assign any of these symbols of the graph."""
        return not symbols.isdisjoint(map(str, self._variables.values()))

    def is_settled(self, node: ast.expr, reader: Reader) -> bool:
        """Whether no name in an expression still waits for its first assignment."""
        names = {name.id for name in ast.walk(node) if isinstance(name, ast.Name)} - reader.local.keys()
        return all(name in self._variables or name not in self.survey.assigned for name in names)

    def _meaning(self, name: str) -> Meaning | None:
        if self.structures.resolved(name) in self.descriptors:
            return self.array(name)
        if name not in self.survey.assigned:
            return self._on_entry(name)
        if name not in self._variables:
            self.start_variable(name)
        return self._variables.get(name)

    def _on_entry(self, name: str) -> Meaning | None:
        if name not in self._fixed:
            with self.at_start():
                self._fixed[name] = self._first_value(name)
        return self._fixed[name]

    def _first_value(self, name: str) -> Meaning | None:
        if self.sdfg.get("constants_prop")[name]:
            return self._constant(name)
        found = self.arrays[name] if name in self.arrays else None if "." in name else self._given(name)
        if found is None and self.outer and self.outer._has_constant(name):
            return self.outer._on_entry(name)
        return found

    def _has_constant(self, name: str) -> bool:
        return bool(self.sdfg.get("constants_prop")[name] or (self.outer and self.outer._has_constant(name)))

    def start_variable(self, name: str) -> None:
        """Give a symbol that transitions assign the value that it has on entry."""
        value = self._on_entry(name)
        if value is not None and not isinstance(value, Container):
            with self.at_start():
                self.assign(name, value)

    def assign(self, name: str, value: Value) -> None:
        """An integer stays a symbol. Any other value lives in a register."""
        declared = self.declared_type(name)
        if name not in self._variables:
            is_whole = isinstance(value, Ratio) or as_scalar(value).dtype.kind in "iu"
            if is_whole and (declared is None or declared.kind in "iu"):
                self._variables[name] = sym(self.build.namer.fresh(plain_name(name)))
            else:
                dtype = as_scalar(value).dtype
                with self.at_start():
                    wide = dtype if declared is None or dtype.names else np.promote_types(declared, dtype)
                    self._variables[name] = self.build.register(plain_name(name), wide)
        variable = self._variables[name]
        if isinstance(variable, Load):
            self.build.assign(variable, converted(value, variable.dtype))
            return
        whole = as_scalar(self.reader().index(value) if isinstance(value, Ratio) else value)
        if declared is None and not values.is_integer(whole):
            raise no_counterpart(f"the symbol {quoted(name)}, which changes its type", "Declare its type.")
        if declared not in (None, INT32, INT64) or not values.is_integer(whole):
            whole = whole.astype(declared)
        self.build.add(Binding(str(variable), whole, location=self.build.location))

    # ---- Constants ----

    def _constant(self, name: str) -> Meaning:
        entry = self.sdfg.get("constants_prop")[name]
        if len(entry.of(list)) != 2:
            raise entry.damaged("Expected a descriptor and a value.")
        descriptor, data = entry
        with data.blamed():
            dtype = dtype_of(descriptor.get("dtype"))
            numbers = _numbers(data, dtype)
        if not numbers.ndim:
            return expr(int(numbers)) if dtype in (INT32, INT64) else const(numbers, dtype)
        root = self
        while root.outer:
            root = root.outer
        with root.at_start():
            tensor = self.build.tensor(plain_name(name), dtype, *numbers.shape)
            for position in np.ndindex(numbers.shape):
                self.build.assign(tensor[position], const(numbers[position], dtype))
        return Container.of(tensor)

    # ---- Data ----

    def array(self, name: str) -> Container:
        """A transient that is first met here lives as long as the SDFG."""
        name = self.structures.resolved(name)
        if name not in self.arrays:
            if name not in self.descriptors:
                raise Damaged(f"There is no array {quoted(name)}.")
            if self.descriptors[name].type == "ArrayView":
                raise no_counterpart(f"using the view {quoted(name)} away from its access node")
            self.declare(name, self.reader(), private=False)
        return self.arrays[name]

    def declare(self, name: str, reader: Reader, *, private: bool) -> None:
        """Make a transient. A private one belongs to the map that is being written."""
        descriptor, constant = self.descriptors[name], None
        with descriptor.blamed():
            shape, strides, offset = layout_of(descriptor, reader)
            if self.sdfg.get("constants_prop")[name]:
                constant = self._on_entry(name)
            if isinstance(constant, Container):
                self.arrays[name] = replace(constant.reshaped(shape), strides=strides)
                return
            extents = () if product(shape) == 1 else shape
            with nullcontext() if private else self.at_start():
                storage = self._storage(storage_of(descriptor), extents)
                tensor = self.build.tensor(
                    plain_name(name), dtype_of(descriptor.get("dtype")), *extents, storage=storage
                )
                if constant is not None:
                    self.build.assign(tensor[()], converted(constant, tensor.dtype))
            lanes = lanes_of(descriptor, reader)
            self.arrays[name] = replace(Container.of(tensor), shape=shape, strides=strides, offset=offset, lanes=lanes)

    def _storage(self, wanted: Storage, shape: Shape) -> Storage:
        maps = [frame.nest for frame in self.build.frames if isinstance(frame.nest, Map)]
        if any(node.has_gpu_schedule for node in maps):
            return wanted if wanted == Storage.GPU_SHARED else Storage.REGISTER
        if wanted in (Storage.GPU_GLOBAL, Storage.GPU_SHARED):
            return wanted
        size = product(shape)
        is_small = wanted == Storage.REGISTER and maps and size.is_constant and size.offset <= _LARGEST_REGISTER_ARRAY
        return Storage.REGISTER if is_small or not shape else Storage.HOST


def _numbers(part: Part, dtype: DType) -> np.ndarray:
    data = part["data"].data if isinstance(part.data, dict) else part.data
    try:
        with np.errstate(all="ignore"):
            numbers = np.array(data, dtype)
    except (ValueError, TypeError, OverflowError):
        raise Damaged(f"The constant does not hold numbers of the type {dtype}.") from None
    if numbers.size > MAX_CONSTANT_SIZE or dtype.names:
        raise no_counterpart(f"constant structs, or arrays of over {MAX_CONSTANT_SIZE:,} elements", "Pass an argument.")
    return numbers
