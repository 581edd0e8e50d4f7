"""Comprehensions and generator expressions. A short one is unrolled, and a long one is traced as a function's loop."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.integers import SHORT_LIST, UNROLL_LIMIT, constant_of, members_of, stream_of
from sdflow.frontend.arrays.values import Stream, Value
from sdflow.frontend.python import lists
from sdflow.frontend.python.calls import FOLDS, call
from sdflow.frontend.python.cases import single
from sdflow.frontend.python.containers import needing_array
from sdflow.frontend.python.expressions import Method
from sdflow.frontend.python.frames import Closure, Frame, evaluate, expression
from sdflow.frontend.python.liveness import Liveness
from sdflow.frontend.python.operators import truth
from sdflow.frontend.python.rolling import by_position
from sdflow.frontend.python.statements import assign_to
from sdflow.frontend.python.strategy import Site
from sdflow.symbolic import ZERO

Comprehension: TypeAlias = ast.ListComp | ast.GeneratorExp
_NO_NAMES = Liveness(ast.Lambda(ast.arguments([], [], None, [], [], None, []), ast.Constant(None)))
_TOTAL, _POSITION = "for", "in"  # no variable of the user's can have these names


@expression.register
def _comprehension(node: ast.ListComp | ast.GeneratorExp | ast.DictComp, frame: Frame) -> Value:
    t, site = frame.t, frame.site
    _prepare(node, frame)
    inner = replace(frame, enclosing=frame, variables={}, slots={}, locals=frozenset(), liveness=_NO_NAMES)
    if isinstance(node, ast.DictComp):
        keys = (constant_of(t, evaluate(node.key, inner), "A key") for _ in _trips(node.generators, inner, None))
        return t.created({key: t.settle(evaluate(node.value, inner)) for key in keys})
    if site in t.strategy.stored:
        return _as_loop(node, frame, site)
    first, *others = node.generators
    iterable = t.settle(single(t, evaluate(first.iter, frame)))
    if frame.file and not others and not first.ifs and isinstance(iterable, tuple | list) and by_position(t, iterable):
        step = ast.Expr(ast.Call(ast.Attribute(_variable(_TOTAL), "append", ast.Load()), [node.elt], []))
        start = ast.Assign([_variable(_TOTAL, ast.Store)], _given(items := t.created([], site)))
        _run(node, frame, start, _loops(node.generators, iterable, step))
        return items
    generators = [
        ast.comprehension(first.target, ast.copy_location(_given(iterable), first.iter), first.ifs, 0),
        *others,
    ]
    return t.created([t.settle(evaluate(node.elt, inner)) for _ in _trips(generators, inner, site)], site)


def _prepare(node: Comprehension | ast.DictComp, frame: Frame) -> None:
    if any(isinstance(part, ast.NamedExpr) for part in ast.walk(node)):
        raise Unsupported(":= cannot be compiled in a comprehension.", frame.t.location, "Write a loop.")
    frame.t.settle_held()


def _trips(generators: Sequence[ast.comprehension], frame: Frame, site: Site | None) -> Iterator[None]:
    if not generators:
        yield None
        return
    t, first = frame.t, generators[0]
    iterable = evaluate(first.iter, frame)
    with needing_array(t, site) as may_store:
        items = members_of(t, iterable, SHORT_LIST if may_store else UNROLL_LIMIT)
    for item in items:
        assign_to(first.target, item, frame)
        tests = (truth(t, evaluate(test, frame)) for test in first.ifs)
        with needing_array(t, site):
            passes = all(constant_of(t, test, "A comprehension's condition") for test in tests)
        if passes:
            yield from _trips(generators[1:], frame, site)


def _given(value: Value) -> ast.expr:
    return ast.Constant(value)


def _variable(name: str, context: type[ast.expr_context] = ast.Load) -> ast.Name:
    return ast.Name(name, context())


def _loops(generators: Sequence[ast.comprehension], iterable: Value, body: ast.stmt) -> ast.stmt:
    """The loops and tests of a comprehension around a statement. The first iterable is evaluated already."""
    for generator in reversed(generators):
        for test in reversed(generator.ifs):
            body = ast.If(test, [body], [])
        body = ast.For(generator.target, _given(iterable) if generator is generators[0] else generator.iter, [body], [])
    return body


def _run(node: Comprehension, frame: Frame, *body: ast.stmt) -> Value:
    definition = ast.parse("def comprehension(): pass").body[0]
    assert isinstance(definition, ast.FunctionDef)
    definition.body = list(body)
    ast.fix_missing_locations(ast.copy_location(definition, node))
    return call(frame.t, Closure(definition, frame, {}), [])


def _as_loop(node: Comprehension, frame: Frame, site: Site) -> Value:
    t, (first, *others) = frame.t, node.generators
    stream = stream_of(t, t.settle(evaluate(first.iter, frame)))
    if others or first.ifs or not isinstance(stream, Stream):
        listed, generators = lists.reserved(t, site, ZERO), node.generators
        step = ast.Call(_given(Method(listed, "append")), [node.elt], [])
    else:
        listed, stream = lists.reserved(t, site, t.larger(stream.range.length, 0)), call(t, enumerate, [stream])
        target = ast.Tuple([_variable(_POSITION, ast.Store), first.target], ast.Store())
        generators = [ast.comprehension(target, first.iter, [], 0)]
        step = ast.Call(_given(Method(listed, "fill")), [_variable(_POSITION), node.elt], [])
    _run(node, frame, _loops(generators, stream, ast.Expr(step)))
    return listed


def _totalling(operator: type[ast.operator], neutral: int) -> Callable[..., Value]:
    def fold(node: ast.GeneratorExp, frame: Frame, start: Value = neutral) -> Value:
        _prepare(node, frame)
        step = ast.Assign([_variable(_TOTAL, ast.Store)], ast.BinOp(_variable(_TOTAL), operator(), node.elt))
        loops = _loops(node.generators, evaluate(node.generators[0].iter, frame), step)
        first = ast.Assign([_variable(_TOTAL, ast.Store)], _given(start))
        return _run(node, frame, first, loops, ast.Return(_variable(_TOTAL)))

    return fold


def _searching(found: bool) -> Callable[..., Value]:
    def fold(node: ast.GeneratorExp, frame: Frame) -> Value:
        _prepare(node, frame)
        step = ast.If(node.elt if found else ast.UnaryOp(ast.Not(), node.elt), [ast.Return(_given(found))], [])
        loops = _loops(node.generators, evaluate(node.generators[0].iter, frame), step)
        return _run(node, frame, loops, ast.Return(_given(not found)))

    return fold


def _first(node: ast.GeneratorExp, frame: Frame, *default: Value) -> Value:
    _prepare(node, frame)
    loops = _loops(node.generators, evaluate(node.generators[0].iter, frame), ast.Return(node.elt))
    exhausted = ast.Raise(ast.Call(_given(RuntimeError), [_given("the generator has no next item")], []))
    return _run(node, frame, loops, ast.Return(_given(default[0])) if default else exhausted)


FOLDS[next] = _first
FOLDS.update(
    {sum: _totalling(ast.Add, 0), math.prod: _totalling(ast.Mult, 1), any: _searching(True), all: _searching(False)}
)
