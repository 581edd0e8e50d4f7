"""From a function and a description of its arguments to a graph."""

from __future__ import annotations

import ast
import importlib
import inspect
import keyword
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from sdflow.errors import Location, Unsupported
from sdflow.frontend.arrays.arguments import Constant, Spec
from sdflow.frontend.arrays.drafts import GraphWriter
from sdflow.frontend.arrays.values import Array, Failure, Value, leaves
from sdflow.frontend.python.arithmetic import may_turn_complex
from sdflow.frontend.python.calls import call, frame_for, not_a_function, run, signature_of, unbound
from sdflow.frontend.python.changes import Outcome, is_more_than_data, outcome
from sdflow.frontend.python.effects.emitting import release_objects
from sdflow.frontend.python.exceptions import with_errors_returned
from sdflow.frontend.python.forms import NoneMismatch, unpinned
from sdflow.frontend.python.frames import Frame, Skipped, as_error
from sdflow.frontend.python.hoisting import hoist_checks
from sdflow.frontend.python.interface import Inputs, Path, annotated_specs, annotations_of
from sdflow.frontend.python.language import Type
from sdflow.frontend.python.outside import Live, Watch
from sdflow.frontend.python.paths import Unreachable
from sdflow.frontend.python.pruning import prune_checks, prune_flags
from sdflow.frontend.python.results import ViewMaker, returned
from sdflow.frontend.python.rolling import PICKED
from sdflow.frontend.python.strategy import NeedsArray, Retrace, Strategy
from sdflow.frontend.python.totals import defer_checks_of_totals
from sdflow.frontend.python.tracer import Tracer
from sdflow.frontend.python.wrappers import Wrapper, innermost
from sdflow.ir import Builder, Graph, Results, Rewriter, StateGraph, Symbol
from sdflow.ir.garbage import collector_paused
from sdflow.ir.graph import flatten_results
from sdflow.ir.names import Namer
from sdflow.ir.unset import clear_unset

for _registering in ("python.comprehensions", "python.effects.f_strings", "numpy.functions", "python.splitting"):
    importlib.import_module(f"sdflow.frontend.{_registering}")


@dataclass(frozen=True)
class Traced:
    """A function's graph.

    inputs    for each argument of the graph, the parameter that it comes from and then its positions in tuples
    captured  the arrays of globals and closures, which are the graph's last arguments
    compared  the arguments that `is` took to be different arrays
    live      the numbers from outside that are arguments of the graph too, and not built into it
    numbers   those that are built in
    rebound   the readers of those captured arrays that are others at each call
    repack    makes what the function returns from the graph's results, if that is more than plain tuples.
              If it `needs_arguments`, it changes some of them, and takes them by name as `arguments`
    """

    graph: Graph
    inputs: Mapping[str, Path]
    captured: Mapping[str, np.ndarray[Any, Any]]
    watches: tuple[Watch, ...]
    compared: frozenset[str]
    live: Mapping[str, Live]
    numbers: Mapping[Hashable, Sequence[object]]
    rebound: Mapping[str, Callable[[], Any]]
    repack: Callable[..., Any] | None
    needs_arguments: bool

    def is_current(self) -> bool:
        """Whether the globals, closures and helper functions that the graph was made from are unchanged."""
        return all(map(Watch.is_current, self.watches)) and all(map(Live.is_current, self.live.values()))

    @property
    def identities(self) -> tuple[tuple[Callable[[], object], object], ...] | None:
        """A quicker test, where there is one: the trace is current if each reader returns the object beside it.

        It leaves out the layouts of the captured arrays and the types of the live numbers, which a call reads anyway.
        """
        tests = [watch.identities for watch in self.watches]
        return None if None in tests else tuple(pair for pairs in tests for pair in pairs or ())


@collector_paused()
def trace(
    function: Callable[..., Any],
    arguments: Mapping[str, Spec] | None = None,
    sizes: Mapping[str, int] | None = None,
    make_view: ViewMaker | None = None,
    varying: Collection[Hashable] = (),
    strategy: Strategy | None = None,
) -> Traced:
    """Trace a function for a spec of every parameter, or without any for its annotations.

    `sizes` are examples of declared symbols. With `make_view`, results share memory as the function's do.
    `varying` are the keys of `Traced.numbers` that are to be live.
    """
    strategy = strategy or Strategy()
    while True:
        t, known_changes = Tracer(strategy), len(strategy.changed)
        t.outside.varying = varying
        for name, example in (sizes or {}).items():
            t.outside.symbol(name, example)
        try:
            return _trace(t, function, arguments, make_view)
        except Retrace:
            pass
        except Failure as failure:
            raise as_error(failure, t.location) from None
        except NoneMismatch as refusal:
            if strategy.optional:
                raise refusal.with_traceback(None) from None
            strategy.optional = True
        except NeedsArray as need:
            strategy.stored[need.site] = need.form
        except Unsupported as refusal:
            if strategy.rolls and strategy.has_rolled:
                strategy.rolls = False
            elif len(strategy.changed) == known_changes:
                raise refusal.with_traceback(None) from None  # without the frames of the walk


def _trace(
    t: Tracer, callee: Callable[..., Any], arguments: Mapping[str, Spec] | None, make_view: ViewMaker | None
) -> Traced:
    function, is_wrapped = innermost(callee), isinstance(unbound(callee).func, Wrapper)
    leading = () if is_wrapped else unbound(callee).args
    if not isinstance(function, FunctionType) or len(leading) > function.__code__.co_argcount:
        raise not_a_function(callee)
    frame, definition = frame_for(t, function)
    t.location = location = frame.location(definition)
    annotations = annotations_of(frame, definition)
    specs: dict[str, Spec | Type] = dict(zip(function.__code__.co_varnames, map(Constant, leading), strict=False))
    specs |= annotated_specs(signature_of(callee), annotations, t) if arguments is None else arguments
    frame.returns_views = make_view is not None
    inputs, known_changes = Inputs(t, list(specs), has_examples=arguments is not None), len(t.strategy.changed)
    bound = inspect.BoundArguments(signature_of(callee), values := inputs.values(specs, annotations))
    body = partial(call, t, callee, bound.args, bound.kwargs) if is_wrapped else partial(run, frame, values)
    results, repack, needs_arguments = _outcome(replace(frame, variables={}), body, make_view)
    if len(t.strategy.changed) > known_changes:  # what was read before it was assigned is no constant
        raise Retrace
    release_objects(t)
    names = (*inputs.names, *t.outside.captured, *t.outside.live)
    _check_copies(t, {name for name in names if name in t.tensors})
    prune_checks(t)
    prune_flags(t, (result.tensor for result in flatten_results(results)))
    defer_checks_of_totals(t, t.root)
    hoist_checks(t)
    graph = _graph(t, Namer().fresh(function.__name__.strip("<>")), names, results, location)
    clear_unset(graph)
    if t.parallel_loops:
        from sdflow.frontend.python.collisions import resolve_collisions  # analysis is slow to import

        resolve_collisions(graph, t.parallel_loops)
    for finish in t.passes:
        finish(graph)
    outside = t.outside
    from_outside = outside.captured, outside.all_watches(), frozenset(t.compared), outside.live, outside.numbers
    return Traced(graph, inputs.paths, *from_outside, outside.rebound, repack, needs_arguments)


def _outcome(frame: Frame, body: Callable[[], Value], make_view: ViewMaker | None) -> Outcome:
    t, strategy = frame.t, frame.t.strategy
    raises_late = strategy.can_raise_late and (strategy.raises_late or bool(strategy.changed))
    try:
        value, position, raised = with_errors_returned(frame, body) if raises_late else (body(), -1, [])
    except (Unreachable, Skipped):
        return Outcome(None, None)
    value = unpinned(value)
    if make_view is not None:
        _keep_arguments_apart(t, value)
    if strategy.can_raise_late and not strategy.is_complex and may_turn_complex(t.root):
        strategy.is_complex = True
        raise Retrace
    if not raised and not is_more_than_data(t, value):
        return Outcome(*returned(t, value, make_view))
    errors = [partial(as_error, Failure(error, message), location) for error, message, location in raised]
    return outcome(t, value, position, errors, make_view)


def _keep_arguments_apart(t: Tracer, value: Value) -> None:
    """A result that a branch has copied from an argument would not share its memory."""
    copies = {leaf.load.tensor for leaf in leaves(value) if isinstance(leaf, Array) and leaf.stored}
    for twins in t.aliases.twins:
        if (
            twins.copy in copies
            and not t.aliases.born[twins.original]
            and not isinstance(twins.statement, ast.For | ast.While)
        ):
            t.strategy.split(twins.statement)


def _check_copies(t: Tracer, visible: set[str]) -> None:
    """If a copy that tracing made would show, keep the paths apart that it was made for, or else refuse."""
    showing = list(t.aliases.showing(visible))
    copies = {twins.copy for twins, _ in showing}
    causes = [*(twins for twins in t.aliases.twins if twins.original in copies), *(twins for twins, _ in showing)]
    if any(twins.name == PICKED for twins in t.aliases.twins if showing):
        t.strategy.unroll_lists()
    for revise in (t.strategy.split, t.strategy.lengthen_period):
        for twins in causes:
            revise(twins.statement)
    for twins, write in showing:
        if twins.is_reshaped:
            cause = "This writes to an array that NumPy reshapes as a view or as a copy, by how it was laid out."
            raise Unsupported(cause, write.location, "Make the array row-major with .copy() before reshaping it.")
        name = repr(twins.name) if twins.name.isidentifier() and not keyword.iskeyword(twins.name) else "a value"
        name = twins.name if " " in twins.name else name
        raise Unsupported(
            f"This writes to an array that {name} may share with another name, in a way that is decided at run time.",
            write.location,
            f"Give {name} its own array with .copy(), or update one array in place with [...] =.",
        )


def _graph(t: Tracer, name: str, arguments: tuple[str, ...], results: Results, location: Location | None) -> Graph:
    guards, build = t.guards, Builder(t.namer)
    rewriter = Rewriter(guards.replaced)
    build.tensors.update({name: rewriter.apply(t.tensors[name]) for name in arguments if name in t.tensors})
    returned = frozenset(result.tensor for result in flatten_results(results))
    GraphWriter(build, guards.replaced, returned, guards.is_global).write(t.root)
    symbols = {
        name: Symbol(None if parameter.guessed else parameter.example, parameter.nonnegative)
        for name, parameter in guards.parameters.items()
        if parameter.named or name not in guards.replaced
    }
    return Graph(
        name,
        arguments,
        results,
        symbols,
        guards.assumptions(),
        sources=t.sources,
        location=location,
        tensors=dict(build.tensors),
        body=StateGraph.of(build.statements),
    )
