"""One call of Python as a node: its arguments become inputs, and its result outputs."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from sdflow.errors import Location, Unsupported
from sdflow.frontend.arrays.arguments import ScalarSpec
from sdflow.frontend.arrays.conversion import data_of
from sdflow.frontend.arrays.storing import store
from sdflow.frontend.arrays.values import Array, Number, Sparse, Stream, Value, as_number, integer, is_number, leaves
from sdflow.frontend.python.changes import Builder, Export, OneCall
from sdflow.frontend.python.frames import Closure
from sdflow.frontend.python.heap import Appended, Held, Instance
from sdflow.frontend.python.held import Known, Shelf, known_of
from sdflow.frontend.python.outside import Live
from sdflow.frontend.python.results import returned
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import Call, Memlet, Result, Tensor, const, op
from sdflow.ir.dtypes import BOOL, INT64, as_dtype
from sdflow.ir.library import Callback
from sdflow.ir.library.callback import KEY
from sdflow.ir.library.effect import NEXT_TURN, TURN
from sdflow.symbolic import Expr

Keywords = Mapping[str, Value]
_SCIPY_FORMATS: dict[object, str] = {("ds", (0, 1)): "csr", ("ds", (1, 0)): "csc", ("uq", (0, 1)): "coo"}


@dataclass(frozen=True)
class Shaped:
    """A result that is an array, whose shape may be symbolic."""

    dtype: Any
    shape: Sequence[Expr | int]


class _Arguments(Export):
    """The function gets copies, with what the program has assigned so far."""

    def value(self, value: Value) -> Builder:
        if isinstance(value, Stream) and value.item is integer:
            return self._made(range, *map(integer, (value.range.start, value.range.stop, value.range.step)))
        if isinstance(value, slice):
            return self._made(slice, value.start, value.stop, value.step)
        if isinstance(value, Sparse) and (kind := _SCIPY_FORMATS.get((value.format.levels, value.format.order))):
            parts = value.values, tuple(map(integer, value.shape)), *map(Array.of, value.indices)
            return self._made(partial(_scipy_matrix, kind, value.is_matrix), *parts)
        if isinstance(value, Closure):
            cause = "A function that is defined inside the program cannot be called from Python."
            raise Unsupported(cause, self.t.location, "Define it outside, and pass it what it needs.")
        if isinstance(value, Appended):
            value.on_read()
        if assigned := self.t.outside.assigned_to(value):
            return self._made(_with_attributes, lambda: value, assigned)
        return self.copy(value)

    def _made(self, make: Callable[..., Any], *parts: Value) -> Builder:
        members = self.value(parts)
        return lambda call: make(*members(call))


def _scipy_matrix(kind: str, is_matrix: bool, values: Any, shape: Any, *indices: Any) -> Any:
    import scipy.sparse

    parts = (values, indices[1:]) if kind == "coo" else (values, *indices[::-1])
    return getattr(scipy.sparse, f"{kind}_{'matrix' if is_matrix else 'array'}")(parts, shape)


def _with_attributes(owner: Callable[[], Any], attributes: Mapping[str, Any]) -> Any:
    vars(made := copy.copy(owner())).update(attributes)
    return made


@dataclass
class _Results:
    """Makes the value that stands for a result, and the steps that put a real one into the outputs."""

    t: Tracer
    name: str
    location: Location | None
    outputs: list[Array] = field(default_factory=list)

    def like(self, model: Value) -> tuple[Value, Callable[[Any, Sequence[Any]], None]]:
        t, at = self.t, len(self.outputs)
        if model is None:
            return None, lambda result, outputs: None
        if isinstance(model, tuple | list | dict):
            return self._container(model)
        if isinstance(model, Known):
            t.effects.shelves.append(shelf := Shelf())
            held = t.created(Instance(Held, {"handle": self.number(INT64, weak=True), "known": model}))
            return held, lambda result, outputs: outputs[at].fill(shelf.put(result))
        if is_number(model):
            value: Value = self.number(as_number(model).dtype, as_number(model).weak)
        else:
            self.outputs.append(value := t.allocate(t.target or "result", as_dtype(model.dtype), tuple(model.shape)))
        return value, lambda result, outputs: self._fill(outputs[at], np.asarray(result))

    def number(self, dtype: Any, weak: bool = False) -> Number:
        self.outputs.append(array := self.t.allocate(self.t.target or "result", dtype))
        return Number(self.t.freeze(array).tree, weak)

    def _container(self, model: Any) -> tuple[Value, Callable[[Any, Sequence[Any]], None]]:
        parts = {key: self.like(model[key]) for key in (model if isinstance(model, dict) else range(len(model)))}

        def put(result: Any, outputs: Sequence[Any]) -> None:
            if not isinstance(result, dict if isinstance(model, dict) else tuple | list) or len(result) != len(parts):
                raise self._mismatch(f"a {type(result).__name__}", f"a {type(model).__name__} of {len(parts)}")
            for key, (_, put_member) in parts.items():
                put_member(result[key], outputs)

        values = [value for value, _ in parts.values()]
        if isinstance(model, tuple):
            return getattr(model, "_make", tuple)(values), put
        return self.t.created(dict(zip(parts, values, strict=True)) if isinstance(model, dict) else values), put

    def _fill(self, output: Any, result: Any) -> None:
        if result.shape != output.shape or result.dtype != output.dtype:
            raise self._mismatch(*(f"{x.dtype}{list(x.shape)}" for x in (result, output)))
        output[...] = result

    def _mismatch(self, actual: str, expected: str) -> Unsupported:
        remedy = "Call it through sdflow.callback, with a `like` that fits every call, or outside the function."
        return Unsupported(f"{self.name} gave {actual}, where the program expects {expected}.", self.location, remedy)


def call_python(
    t: Tracer,
    name: str,
    function: Callable[..., Any],
    arguments: Sequence[Value] = (),
    keywords: Keywords | None = None,
    *,
    like: Value = None,
    written: Sequence[Array] = (),
    node: Callback | None = None,
) -> Value:
    """`like` is a model of the result: numbers, arrays, `Shaped`, `Known` for an object, or containers of those.

    `written` are the arrays among the arguments that the function may change.
    """
    if t.draft.in_map:
        raise Unsupported(f"{name} runs in order, so not in a parallel loop.", t.location, "Loop over a range.")
    t.settle_held()
    export, results = _Arguments(t), _Results(t, name, t.location)
    build = export.value(t.settle((tuple(arguments), dict(keywords or {}), tuple(written))))
    data = returned(t, tuple(export.data), None)
    inputs, read = _inputs(data.results)
    value, put = results.like(like)
    first_extra = len(results.outputs)
    changes = [(results.number(BOOL), results.like(array)[0]) for array in written]
    errors: tuple[Any, ...] = tuple(error for one in t.handlers[::-1] if not one.is_lenient for error in one.errors)
    caught = results.number(INT64) if errors else None
    count = len(inputs)

    def run(*arrays: Any) -> None:
        positional, named, copies = build(OneCall(data.of(read(iter(arrays))), {}))
        outputs, before, position = arrays[count:], [array.tobytes() for array in copies], -1
        try:
            result = function(*positional, **named)
        except errors as error:
            position = next(at for at, kind in enumerate(errors) if isinstance(error, kind))
        else:
            put(result, outputs)
        if errors:
            outputs[-1].fill(position)
        for at, array in enumerate(copies):
            flag, content = outputs[first_extra + 2 * at :][:2]
            flag[...], content[...] = array.tobytes() != before[at], array

    _emit(t, node or Callback(), name, run, [t.tensors[tensor].whole() for tensor in inputs], results.outputs)
    for array, (is_changed, content) in zip(written, changes, strict=True):
        with t.when(is_changed.tree):
            store(t, array, content)
    for at, error in enumerate(errors if caught else ()):
        assert caught is not None
        with t.when(op("equal", caught.tree, at)):
            t.raise_error(error, f"raised by {name}")
    return value


def _inputs(results: Any) -> tuple[list[str], Callable[[Iterator[Any]], Any]]:
    """The tensors, and what makes values of their arrays. An array is copied, since the function may keep it."""
    if isinstance(results, Result):
        reads: dict[str, Callable[[Iterator[Any]], Any]] = {
            "python": lambda arrays: next(arrays).item(),
            "scalar": lambda arrays: next(arrays)[()],
        }
        return [results.tensor], reads.get(results.kind, lambda arrays: np.array(next(arrays)))
    parts = [_inputs(member) for member in results]
    return [name for names, _ in parts for name in names], lambda arrays: [read(arrays) for _, read in parts]


def _emit(
    t: Tracer, node: Callback, name: str, run: Callable[..., None], inputs: Sequence[Memlet], outputs: Sequence[Array]
) -> None:
    key, turn = _key_and_turn(t)
    alike = sum(other.partition(" #")[0] == name for other in t.effects.functions)
    node.name, node.inputs, node.outputs = f"{name} #{alike + 1}" if alike else name, len(inputs), len(outputs)
    t.effects.functions[node.name], node.location = run, t.location
    memlets = {KEY: key, TURN: turn, NEXT_TURN: turn} | {f"x{at}": memlet for at, memlet in enumerate(inputs)}
    t.emit(Call(node, memlets | {f"y{at}": output.memlet for at, output in enumerate(outputs)}))
    for output in outputs:
        t.aliases.last_change[output.load.tensor] = t.aliases.now


def _key_and_turn(t: Tracer) -> tuple[Memlet, Memlet]:
    if t.effects.ports is None:
        functions = t.effects.functions
        key = t.outside.live_number("callbacks", Live(lambda: functions.key, int), ScalarSpec(INT64, weak=True))
        with at_the_start(t):
            turn = t.computed(Array(const(0), ()), "turn")
        t.effects.ports = Memlet.of(key.tree), turn.memlet
    return t.effects.ports


@contextmanager
def at_the_start(t: Tracer) -> Iterator[None]:
    """What is traced inside runs once, before the program's own statements."""
    held, handlers, t.held, t.handlers = t.held, t.handlers, [], []
    with t.inside(t.effects.prelude):
        yield
    t.held, t.handlers = held, handlers
    t.aliases.born |= {item.name: 1 for item in t.effects.prelude.items if isinstance(item, Tensor)}


def arrays_in(values: Value) -> list[Array]:
    """Those that the program could see a change of."""
    found = {(x.tree, x.shape): x for x in leaves(values) if isinstance(x, Array) and x.stored and x.writable}
    return list(found.values())


def release_objects(t: Tracer) -> None:
    """At the program's end, as Python drops its variables. That closes files and progress bars."""
    if shelves := list(t.effects.shelves):
        call_python(t, "del", partial(_clear, shelves))


def _clear(shelves: Sequence[Shelf]) -> None:
    for shelf in shelves:
        shelf.boxes.clear()


class _Examples(_Arguments):
    def value(self, value: Value) -> Builder:
        if known := known_of(value):
            return lambda call: known.example
        if isinstance(value, Sparse):
            shape, dtype = [self.t.fixed(extent) for extent in value.shape], value.values.dtype
            return lambda call: _scipy_identity(value, shape, dtype)
        return super().value(value)


def _scipy_identity(like: Sparse, shape: Sequence[int | None], dtype: Any) -> Any:
    import scipy.sparse

    make = scipy.sparse.eye if like.is_matrix else scipy.sparse.eye_array
    return make(*shape, dtype=dtype, format=_SCIPY_FORMATS.get((like.format.levels, like.format.order)))


def with_examples(t: Tracer, value: Value, example_of: Callable[[Array | Number], Any]) -> Any:
    """The value as Python would get it, but made of examples."""
    export = _Examples(t)
    build = export.value(value)
    return build(OneCall([example_of(data_of(t, data)) for data in export.data], {}))
