"""The graph: a whole program with its interface, its assumptions and its history."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeAlias

from sdflow.errors import SdflowError
from sdflow.ir.control import Nest
from sdflow.ir.defaults import Default
from sdflow.ir.device import Device
from sdflow.ir.distribution import Distribution
from sdflow.ir.dtypes import INT64
from sdflow.ir.element import Element, cached_on_control, cached_on_header
from sdflow.ir.journal import Journal
from sdflow.ir.names import Namer
from sdflow.ir.rewriting import duplicate
from sdflow.ir.tensor import Tensor
from sdflow.ir.text import text
from sdflow.symbolic import Condition


@dataclass(frozen=True)
class Symbol:
    """An integer that the caller supplies. `hint` is an example for planning, and never part of a proof."""

    hint: int | None = None
    nonnegative: bool = True


@dataclass(frozen=True)
class Aligned:
    """The first element of an argument lies at a multiple of `bytes`. Other tensors in memory are aligned to 64."""

    tensor: str
    bytes: int

    def __str__(self) -> str:
        return f"{self.tensor} is aligned to {self.bytes} bytes"


Assumption: TypeAlias = Condition | Aligned


@dataclass(frozen=True)
class Result:
    """A tensor to return: as an array, or, if it is 0-d, as a NumPy scalar or a Python number."""

    tensor: str
    kind: Literal["array", "scalar", "python"] = "array"


Results: TypeAlias = Result | tuple["Results", ...] | None


@dataclass(frozen=True)
class Traits:
    """What an element was when a step was taken at it, so that it can be found after its source has changed.

    tensors   those that it changes
    source    the text of its line
    criteria  those with which `select` found just it, or found it at `rank`. The optimiser does not look for any
    """

    kind: str
    variables: tuple[str, ...] = ()
    tensors: tuple[str, ...] = ()
    function: str = ""
    source: str = ""
    label: str = ""
    criteria: tuple[str, ...] | None = None
    rank: int | None = None


@dataclass(frozen=True)
class Record:
    """One applied transformation, as plain data.

    site     an int is an element's id, and a str a name
    created  the ids of the elements that the step returned
    traits   of each element of the site, in order
    stage    of the optimiser, if that took the step
    """

    transformation: str
    parameters: Mapping[str, Any]
    site: Any
    summary: str = ""
    created: tuple[int, ...] = ()
    traits: tuple[Traits, ...] = ()
    stage: str = ""


class Graph(Nest):
    """`arguments` names tensors and symbols in the order of a call; other symbols come by name or from shapes.

    An argument that is written overlaps no argument, itself included. That and `assumptions` are checked at each call.
    `sources` holds the text of the user's files by bare name, and `notes` whatever the editor keeps.
    With a `distribution`, the graph is one MPI rank's share of a program.
    """

    name: str = "graph"
    arguments: tuple[str, ...] = ()
    results: Results = None
    symbols: Mapping[str, Symbol] = field(default_factory=dict)
    assumptions: tuple[Assumption, ...] = ()
    history: tuple[Record, ...] = ()
    device: Device = Device()
    defaults: Mapping[str, Default] = field(default_factory=dict)
    sources: Mapping[str, str] = field(default_factory=dict)
    notes: Mapping[str, str] = field(default_factory=dict)
    distribution: Distribution | None = field(default=None, kw_only=True)
    next_id: int = 1

    def __post_init__(self) -> None:
        """Take in the body. Elements that come with an id, as from a file, keep it."""
        elements = list(self.walk())
        next_id = max(self.next_id, *(element.id + 1 for element in elements))
        for element in elements:
            if not element.id:
                element.__dict__["id"], next_id = next_id, next_id + 1
            element.__dict__["graph"] = self
            element.forget_derived()
        self.__dict__.update(
            next_id=next_id, _journal=Journal(), _header_cache={}, _control_cache={}, _by_id={e.id: e for e in elements}
        )

    def restore(self, attribute: str, value: Any) -> None:
        if attribute in ("history", "next_id"):  # No analysis reads them.
            self.__dict__[attribute] = value
            return
        if self.graph and attribute not in ("tensors", "body"):
            self.header_cache.clear()
        super().restore(attribute, value)

    @property
    def header_cache(self) -> dict[object, Any]:
        cache: dict[object, Any] = self.__dict__["_header_cache"]
        return cache

    @property
    def control_cache(self) -> dict[object, Any]:
        cache: dict[object, Any] = self.__dict__["_control_cache"]
        return cache

    @property
    def journal(self) -> Journal:
        journal: Journal = self.__dict__["_journal"]
        return journal

    def enrol(self, newcomers: Iterable[Element]) -> None:
        """Give ids to new elements, and to the new ones below them."""
        pending, next_id = list(newcomers)[::-1], self.next_id
        while pending:
            element = pending.pop()
            element.__dict__["id"] = next_id
            self.perform(_Enrolment(element, self))
            next_id += 1
            pending += [child for child in element.children() if child.graph is not self][::-1]
        if next_id != self.next_id:
            self.next_id = next_id

    def find(self, element_id: int) -> Element | None:
        element: Element | None = self.__dict__["_by_id"].get(element_id)
        return element if element and element.id == element_id and element.graph is self and element.attached else None

    def record(self, step: Record) -> None:
        """Add a step to the history."""
        self.perform(_Recording(self, step))

    @property
    def argument_tensors(self) -> list[Tensor]:
        """The arguments that are no symbols, in order."""
        return [self.tensors[name] for name in self.arguments if name in self.tensors]

    @property
    def result_tensors(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(result.tensor for result in flatten_results(self.results)))

    @property
    @cached_on_header
    def interface(self) -> frozenset[str]:
        """The tensors that the caller sees."""
        return frozenset(self.arguments + self.result_tensors).difference(self.symbols)

    def default_values(self) -> dict[str, Any]:
        """New arrays for tensors, and ints for symbols. An argument that is written, or may vary in size, has none."""
        values: dict[str, Any] = {}
        for name, default in self.defaults.items():
            tensor = self.tensors.get(name)
            if name in self.symbols and (number := default.array(INT64, ())) is not None:
                values[name] = int(number)
            elif tensor and not tensor.symbols and name not in self.body.uses.changes:
                values[name] = default.array(tensor.dtype, tuple(extent.offset for extent in tensor.shape))
        return {name: values[name] for name in self.arguments if values.get(name) is not None}

    @property
    def hints(self) -> dict[str, int]:
        return dict(_hints(self))

    def set_hints(self, sizes: Mapping[str, int]) -> None:
        """Symbols that `sizes` leaves out keep theirs."""
        self.symbols = {
            name: replace(symbol, hint=sizes.get(name, symbol.hint)) for name, symbol in self.symbols.items()
        }

    def assume(self, *assumptions: Assumption) -> None:
        together = tuple(dict.fromkeys((*self.assumptions, *assumptions)))
        if len(together) > len(set(self.assumptions)):
            self.assumptions = together

    def namer(self) -> Namer:
        """A source of names that nothing in the graph has yet. Take one for each rewrite."""
        namer = Namer(self.body.census.declared)
        namer.taken.update(self.tensors, self.symbols, _resizable_sizes(self))
        return namer

    def copy(self) -> Graph:
        """An equal graph with the same ids and history, and nothing to undo."""
        return duplicate(self, keep_ids=True)

    def __deepcopy__(self, memo: dict[int, Any]) -> Graph:
        return self.copy()

    def __getstate__(self) -> dict[str, Any]:
        return {
            **super().__getstate__(),
            "_journal": Journal(),
            "_header_cache": {},
            "_control_cache": {},
            "_by_id": {e.id: e for e in self.walk()},
        }

    def heading(self) -> str:
        returned = "" if self.results is None else f" -> {_results_text(self.results)}"
        return f"graph {self.name}({', '.join(self.arguments)}){returned}"

    def declarations(self) -> list[object]:
        symbols = f"symbols {', '.join(self.symbols)}" if self.symbols else None
        assumed = (f"assume {assumption}" for assumption in self.assumptions)
        return [*filter(None, (symbols, self.distribution)), *assumed, *super().declarations()]

    def __str__(self) -> str:
        return text(self)

    def _repr_svg_(self) -> str | None:
        from sdflow.files.pictures import notebook_svg

        return notebook_svg(self)

    def _repr_html_(self) -> str | None:
        from sdflow.files.pictures import notebook_html

        return notebook_html(self)


class _Enrolment(NamedTuple):
    element: Element
    graph: Graph
    attribute: str = "graph"

    def undo(self) -> None:
        self.element.__dict__["graph"] = None

    def redo(self) -> None:
        self.element.__dict__["graph"] = self.graph
        self.graph.__dict__["_by_id"][self.element.id] = self.element


class _Recording(NamedTuple):
    element: Graph
    step: Record
    attribute: str = "history"

    def undo(self) -> None:
        self.element.restore("history", self.element.history[:-1])

    def redo(self) -> None:
        self.element.restore("history", self.element.history + (self.step,))  # noqa: RUF005


@cached_on_header
def _hints(graph: Graph) -> dict[str, int]:
    return {name: symbol.hint for name, symbol in graph.symbols.items() if symbol.hint is not None}


@cached_on_control
def _resizable_sizes(graph: Graph) -> list[str]:
    return [name for tensor in graph.tensors.values() if tensor.resizable for name in tensor.symbols]


def require_graph(value: object, taker: str) -> None:
    """Refuses what users pass by mistake, which is most often the program itself."""
    if not isinstance(value, Graph):
        remedy = "A program gives one with to_graph(*arguments), a file with sdflow.load, and compiled code as .graph."
        raise SdflowError(f"{taker} takes a graph, not {type(value).__name__}.", remedy=remedy)


def _results_text(results: Results) -> str:
    if isinstance(results, Result):
        return results.tensor
    return "None" if results is None else f"({', '.join(map(_results_text, results))})"


def flatten_results(results: Results) -> Iterator[Result]:
    if isinstance(results, Result):
        yield results
    elif results is not None:
        for member in results:
            yield from flatten_results(member)
