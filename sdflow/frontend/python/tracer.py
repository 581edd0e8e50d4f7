"""The state of one trace of a Python function."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sdflow.errors import Location, Unsupported
from sdflow.frontend.arrays.drafts import Draft
from sdflow.frontend.arrays.errstate import raising
from sdflow.frontend.arrays.guards import Interval
from sdflow.frontend.arrays.tracer import RUN_TIME_ERRORS, ArrayTracer
from sdflow.frontend.arrays.values import Array, Failure, Limitation, Value, complex_whole, leaves
from sdflow.frontend.python.foreign import Foreign
from sdflow.frontend.python.heap import Heap, Origin, store_of
from sdflow.frontend.python.held import Shelf
from sdflow.frontend.python.outside import Outside
from sdflow.frontend.python.strategy import Site, Strategy
from sdflow.ir import Graph, Index, Load, Loop, Map, Memlet, Op, Scalar, const
from sdflow.ir.combiner import plain
from sdflow.ir.dtypes import BOOL
from sdflow.ir.library.callback import Functions
from sdflow.symbolic import Expr


class Made(NamedTuple):
    """A list or dict, where it was made, and what it held then."""

    container: Any
    draft: Draft
    site: Site | None
    first: Any


class Raised(NamedTuple):
    error: type[Exception]
    message: str
    location: Location | None


@dataclass
class Effects:
    """What the calls of Python share.

    prelude     the statements that run before the program's own
    ports       the key of `functions` and the turn, once there is a call
    dropped     the places of the calls whose results nothing uses
    shelves     keep the objects that Python holds for the program
    generators  where the caller's random generators are, by their ids
    after_loop  what is to be traced once the current loop has ended
    """

    prelude: Draft
    functions: Functions = field(default_factory=Functions)
    ports: tuple[Memlet, Memlet] | None = None
    dropped: set[Location | None] = field(default_factory=set)
    shelves: list[Shelf] = field(default_factory=list)
    generators: dict[int, Value] = field(default_factory=dict)
    after_loop: list[Callable[[], object]] = field(default_factory=list)


@dataclass
class Handler:
    """An `except` that was entered at the time `opened`. `jump` leads to it, with a position among `raised`.

    One that `is_lenient` is the call's own. It lets an error pass where a jump would keep a loop in order.
    """

    errors: tuple[type, ...]
    arrivals: list[Any]
    jump: Callable[[int], None]
    opened: int
    is_lenient: bool
    raised: list[Raised] = field(default_factory=list)


class Tracer(ArrayTracer):
    """Adds what the walk over Python needs.

    sources         the text of the traced functions, by file
    compared        the arguments that `is` took to be different arrays
    refilled        the tensors that hold a variable where paths meet
    target          the variable that the current statement assigns, after which new arrays are named
    parallel_loops  the user's own `sdflow.map` loops
    folded          the constants that approximate functions gave while tracing, each with its formula
    passes          what is done to the graph once it is whole, such as differentiating a region
    callers         the places of the calls that are being inlined
    containers      the lists and dicts that the function has made, by their ids
    handlers        those that an error here would meet, the nearest last
    stateful_loops  the bodies of the loops that assign cells
    """

    def __init__(self, strategy: Strategy) -> None:
        super().__init__()
        self.strategy = strategy
        self.outside = Outside(self, strategy, self.adopted)
        self.heap = Heap()
        self.handlers: list[Handler] = []
        self._failed: Load | None = None
        self.stateful_loops: set[Draft] = set()
        self.foreign = Foreign(self, self.outside.libraries)
        self.sources: dict[str, str] = {}
        self.compared: set[str] = set()
        self.refilled: set[str] = set()
        self.target: str | None = None
        self.parallel_loops: list[Map] = []
        self.folded: dict[Scalar, Op] = {}
        self.passes: list[Callable[[Graph], None]] = []
        self.callers: list[Location | None] = []
        self.containers: dict[int, Made] = {}
        self.splice(prelude := self.new_draft())
        self.effects = Effects(prelude)

    def note_sequence(self, value: Value) -> None:
        self.foreign.refuse_pair(value)
        self.outside.ask([value], "iter")

    def created(self, value: Any, site: Site | None = None) -> Any:
        """Note where and when a list, a dict or an object was made."""
        store = store_of(value)
        self.containers[id(store)] = Made(store, self.draft, site, store.copy())
        self.heap.born[id(store)] = self.aliases.tick()
        self.heap.namespaces |= {id(store)} if store is not value else set()
        self.settle([leaf for leaf in leaves(value) if not (isinstance(leaf, Array) and complex_whole(leaf))])
        return value

    def adopted(self, origin: Origin) -> None:
        """Note that a store stands for one of the caller's."""
        self.heap.origins[id(origin.store)] = origin
        self.heap.namespaces |= {id(origin.store)} if origin.has_attributes else set()
        if isinstance(origin.store, list | dict):
            self.containers[id(origin.store)] = Made(origin.store, self.root, None, origin.store.copy())

    @contextmanager
    def catching(self, handlers: Sequence[Handler]) -> Iterator[None]:
        outer, self.handlers = self.handlers, [*self.handlers, *reversed(handlers)]
        try:
            yield
        finally:
            self.handlers = outer

    def handler_of(self, error: type[Exception]) -> Handler | None:
        return next((handler for handler in reversed(self.handlers) if issubclass(error, handler.errors)), None)

    def can_raise(self, error: type[Exception]) -> bool:
        """Whether the error can come as the program runs."""
        return error in RUN_TIME_ERRORS or (self.handler_of(error) is not None and not self.draft.in_map)

    def catches(self, error: type[Exception]) -> bool:
        """Whether a check that fails here leads to a handler."""
        handler = self.handler_of(error)
        if handler is None or not handler.is_lenient:
            return handler is not None
        body = next((draft for draft in self.draft.path() if draft.nest), None)
        is_in_order = (
            body is None or body in self.stateful_loops or (isinstance(body.nest, Loop) and not body.nest.axis)
        )
        return is_in_order and error is not OverflowError and not self.draft.in_map

    def fail(self, error: type[Exception], message: str) -> None:
        if self.catches(error) or error not in RUN_TIME_ERRORS:
            self.raise_error(error, message)
        else:
            super().fail(error, str(message))

    def raise_error(self, error: type[Exception], message: str) -> None:
        handler = None if isinstance(message, Limitation) else self.handler_of(error)
        maps = [draft for draft in self.draft.path() if isinstance(draft.nest, Map)]
        if handler is None or (handler.is_lenient and maps):
            if error not in RUN_TIME_ERRORS:
                raise Failure(error, message)
            super().fail(error, str(message))
            return
        if self._failed is not None and error is FloatingPointError:
            self.assign(self._failed, const(True), plain("logical_or", BOOL))
            return
        if maps and maps[0].opened > handler.opened:
            cause = f"An operation on many elements may raise {error.__name__} here, which compiled code cannot catch."
            raise Unsupported(cause, self.location, "Test for the condition first, or catch a narrower class.")
        if (raised := Raised(error, message, self.location)) not in handler.raised:
            handler.raised.append(raised)
        self.splice(end := self.new_draft())  # what ends the path is added later, and goes if the check does
        with self.inside(end):
            handler.jump(handler.raised.index(raised))

    @contextmanager
    def over(self, shape: Sequence[Expr], *, in_order: bool = False) -> Iterator[tuple[Expr, ...]]:
        """NumPy raises a floating-point error when an operation is complete, so a map can leave it to a flag."""
        handler = self.handler_of(FloatingPointError) if self._failed is None and not self.draft.in_map else None
        if is_first := bool(shape and handler and not handler.is_lenient and raising()):
            self._failed = self.computed(Array(const(False), ()), "failed").load
        try:
            with super().over(shape, in_order=in_order) as position:
                yield position
        finally:
            failed, self._failed = self._failed, None if is_first else self._failed
        if is_first and failed is not None:
            self.fail_if(failed, FloatingPointError, "floating-point error")

    def bind_anew(self, hint: str, tree: Scalar, *, limit: Expr | None = None, within: Interval | None = None) -> Expr:
        """An index that is out of bounds raises by itself, past any handler."""
        if limit is not None and hint == "at" and self.catches(IndexError):
            self.fail_if((tree < Index(-limit)) | (tree >= Index(limit)), IndexError, "index is out of bounds")
        return super().bind_anew(hint, tree, limit=limit, within=within)
