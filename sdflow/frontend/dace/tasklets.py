"""The statements of a tasklet, as assignments, branches and loops."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from sdflow.frontend.arrays.views import squeezed, transposed
from sdflow.frontend.dace.arrays import Container
from sdflow.frontend.dace.dtypes import is_vector, number_type
from sdflow.frontend.dace.expressions import OPERATORS, Reader
from sdflow.frontend.dace.namespace import plain_name
from sdflow.frontend.dace.parts import Damaged, Part, no_counterpart, quoted
from sdflow.frontend.dace.survey import parsed_code, stored_names
from sdflow.frontend.dace.updates import Update, store
from sdflow.frontend.dace.values import Value, apply, as_scalar, converted, truth
from sdflow.ir import Break, Continue, DType, Load, Scalar, Storage, Tensor, const
from sdflow.ir.dtypes import dtype_name, kind_of
from sdflow.symbolic import Expr, Range
from sdflow.symbolic.parse import excerpt


@dataclass(frozen=True)
class Port:
    """The data at a connector. A dynamic one is read or written only where the code says so."""

    array: Container
    update: Update | None = None
    dynamic: bool = False


Outputs = Mapping[str, list[Port]]


def run_tasklet(reader: Reader, node: Part, inputs: Mapping[str, Port], outputs: Outputs) -> None:
    is_cpp = node.get("code")["language"].data == "CPP" if isinstance(node.get("code").data, dict) else False
    code = parsed_code(node.get("code")["string_data"].of(str, "") if is_cpp else node.get("code").text, is_cpp)
    sides = (node.get(side) for side in ("in_connectors", "out_connectors"))
    types = dict(item for side in sides if not isinstance(side.data, list) for item in side.items())
    ports = {**inputs, **{name: ports[0] for name, ports in outputs.items()}}
    vectors = {name: port.array.lanes for name, port in ports.items() if 1 != port.array.lanes == port.array.size}
    vectors |= {name: reader.integer(part["elements"]) for name, part in types.items() if is_vector(part)}

    def seen(name: str, port: Port, lane: tuple[Expr, ...]) -> Port:
        """A connector of a number's type takes the first element, and one of a vector type each in turn."""
        array = port.array
        if name in vectors and len(array.long_axes) == 1:
            return replace(port, array=squeezed(array).select([Range(lane[0], lane[0] + 1)]))
        return (
            replace(port, array=transposed(array, [])) if name in types and isinstance(types[name].data, str) else port
        )

    with reader.build.each(list(vectors.values())[:1], "lane") as lane:
        reads = {name: seen(name, port, lane) for name, port in inputs.items()}
        writes = {name: [seen(name, port, lane) for port in ports] for name, ports in outputs.items()}
        _Tasklet(reader, code, reads, writes, is_cpp).run()


class _Tasklet:
    def __init__(
        self, outer: Reader, code: list[ast.stmt], inputs: Mapping[str, Port], outputs: Outputs, is_cpp: bool
    ) -> None:
        self.build, self.code, self.outputs = outer.build, code, dict(outputs)
        self.stores = Counter(stored_names(code))
        self.reader = outer.within({name: ports[0].array for name, ports in outputs.items()})
        self.reader.in_tasklet, self.reader.in_cpp = True, is_cpp
        self.variables: dict[str, Load] = {}
        self.tensors = next(frame for frame in reversed(self.build.frames) if frame.nest).tensors
        self.loops = 0
        written = {port.array.tensor.name for ports in outputs.values() for port in ports}
        is_one_step = len(code) == 1 and sum(self.stores.values()) <= 1 and not isinstance(code[0], ast.Expr)
        for name, port in inputs.items():
            self.reader.local[name] = array = port.array
            may_change = array.tensor.name in written and not is_one_step and not port.dynamic
            if not array.long_axes and name not in outputs and (may_change or name in self.stores):
                self._declare(name, array.dtype, self.reader.loaded(array, name))
            elif port.dynamic and array.tensor.ndim:
                self.reader.lazy.add(name)

    def run(self) -> None:
        """An output that is not dynamic is combined once, with the value that it has at the end."""
        held = {}
        for name, ports in list(self.outputs.items()):
            array, is_static = ports[0].array, any(port.update and not port.dynamic for port in ports)
            if is_static and not array.long_axes and (self.stores[name] > 1 or self._is_read(name)):
                held[name] = self.outputs.pop(name)
                self._declare(name, array.dtype)
        self._block(self.code)
        for name, ports in held.items():
            for port in ports:
                store(self.reader, port.array.first, self.variables[name], port.update)

    def _is_read(self, name: str) -> bool:
        nodes = (node for statement in self.code for node in ast.walk(statement))
        reads = any(isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load) for node in nodes)
        return reads and name in self.stores

    def _declare(self, name: str, dtype: DType, value: Value | None = None) -> None:
        """A local lives as long as the tasklet, wherever it is first set."""
        fresh = self.build.namer.fresh(plain_name(name))
        self.tensors[fresh] = tensor = Tensor(fresh, dtype, storage=Storage.REGISTER, location=self.build.location)
        self.variables[name] = tensor[()]
        self.reader.local[name] = Container.of(tensor)
        if value is not None:
            store(self.reader, tensor[()], value)

    def _block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, node: ast.stmt) -> None:
        value = self.reader.value
        match node:
            case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=parts)) if len(targets) == len(
                parts
            ):
                self._assign_all(targets, [value(part) for part in parts])
            case ast.Assign(targets=[target]):
                self._assign(target, value(node.value))
            case ast.Assign(targets=targets):
                self._assign_all(targets, [value(node.value)] * len(targets))
            case ast.AugAssign(target=target, op=op) if type(op) in OPERATORS:
                self._assign(target, value(ast.BinOp(target, op, node.value)))
            case ast.AnnAssign(target=ast.Name(id=name), annotation=ast.Name(id="auto"), value=ast.expr() as first):
                known = value(first)
                self._declare(name, as_scalar(known).dtype, known)
            case ast.AnnAssign(target=ast.Name(id=name), annotation=ast.Name(id=kind) | ast.Attribute(attr=kind)):
                if (dtype := number_type(kind)) is not None and name not in self.variables and name not in self.outputs:
                    self._declare(name, dtype)
                if node.value:
                    self._assign(node.target, value(node.value))
            case ast.If():
                with self.build.if_(truth(value(node.test))):
                    self._block(node.body)
                with self.build.else_():
                    self._block(node.orelse)
            case ast.For(target=ast.Name(id=name), iter=ast.Call(func=ast.Name(id="range"), args=bounds), orelse=[]):
                self._for(name, bounds, node.body)
            case ast.While(orelse=[]):
                with self.build.while_(const(True)):
                    with self.build.if_(~truth(value(node.test))):
                        self.build.add(Break())
                    self._loop_body(node.body)
            case ast.Break() | ast.Continue() if self.loops:
                self.build.add(Break() if isinstance(node, ast.Break) else Continue())
            case ast.Expr(value=ast.Call(func=ast.Name(id="py_divmod" | "cpp_divmod" | "np_modf" as name)) as call):
                self._two_results(name, call.args)
            case ast.Expr(value=ast.BinOp(op=ast.LShift() | ast.RShift()) | ast.Constant()) | ast.Pass():
                pass  # memlets as the user wrote them, and docstrings
            case ast.Expr():
                value(node.value)
            case _:
                raise no_counterpart(f"the statement {excerpt(node)} in a tasklet")

    def _for(self, name: str, bounds: list[ast.expr], body: list[ast.stmt]) -> None:
        if not 1 <= len(bounds) <= 3 or name in stored_names(body):
            raise no_counterpart(f"this loop over {quoted(name)} in a tasklet")
        trips = Range.of(*(self.reader.index(self.reader.value(bound)) for bound in bounds))
        before = self.reader.local.pop(name, None)
        with self.build.loop(**{plain_name(name): trips}) as self.reader.local[name]:
            self._loop_body(body)
        del self.reader.local[name]
        self.reader.local.update({} if before is None else {name: before})

    def _loop_body(self, body: list[ast.stmt]) -> None:
        self.loops += 1
        self._block(body)
        self.loops -= 1

    def _two_results(self, function: str, operands: list[ast.expr]) -> None:
        given = [self.reader.kept(self.reader.value(operand)) for operand in operands[:-2]]
        if len(given) != (1 if function == "np_modf" else 2):
            raise Damaged(f"{function} has the wrong number of operands.")
        if function == "np_modf":
            results = [apply("fmod", *given, 1.0), apply("trunc", *given)]
        elif function == "py_divmod":
            results = [apply("floor_divide", *given), apply("remainder", *given)]
        else:
            results = [apply("trunc", apply("divide", *given)), apply("fmod", *given)]
        self._assign_all(operands[-2:], results)

    def _assign_all(self, targets: list[ast.expr], results: list[Value]) -> None:
        held = [self.build.register("value", value.dtype, value) for value in map(as_scalar, results)]
        for target, value in zip(targets, held, strict=True):
            self._assign(target, value)

    def _assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(id=name) | ast.Subscript(value=ast.Name(id=name)) if name in self.outputs:
                ports = self.outputs[name]
                if len(ports) > 1:
                    value = self.build.register("value", as_scalar(value).dtype, as_scalar(value))
                for port in ports:
                    store(self.reader, self._element(port.array, target), value, port.update)
            case ast.Subscript(value=ast.Name(id=name)) if isinstance(array := self.reader.local.get(name), Container):
                store(self.reader, self.reader.element(array, target.slice), value)  # an input is a pointer too
            case ast.Name(id=name) if name in self.variables:
                self._reassign(name, value)
            case ast.Name(id=name) if self.stores[name] == 1 and not isinstance(value, Scalar):
                self.reader.local[name] = value
            case ast.Name(id=name):
                self._declare(name, as_scalar(value).dtype, value)
            case _:
                raise no_counterpart(f"assigning to {excerpt(target)}", "Assign to an output connector or to a name.")

    def _element(self, array: Container, target: ast.expr) -> Load:
        if isinstance(target, ast.Subscript):
            return self.reader.element(array, target.slice)
        self.reader.loaded(array, getattr(target, "id", ""))
        return array.first

    def _reassign(self, name: str, value: Value) -> None:
        """Python would change the local's type, and DaCe's C++ would cut the value."""
        variable, dtype = self.variables[name], as_scalar(value).dtype
        if kind_of(variable.dtype) in "biu" and kind_of(dtype) in "fc" and not self.reader.in_cpp:
            what = f"the local {quoted(name)}, which is first {dtype_name(variable.dtype)} and then {dtype_name(dtype)}"
            raise no_counterpart(what, "Give it a first value of the later type, such as 0.0.")
        self.build.assign(variable, converted(value, variable.dtype))
