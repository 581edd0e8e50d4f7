"""`grad`, `value_and_grad`, `vjp` and `jvp`."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from sdflow.api.gradients.linear_maps import Pullback, Tangent, Unchanging, trace_jvp
from sdflow.api.gradients.tracing import TracedCall, require_floats
from sdflow.api.gradients.trees import Tree
from sdflow.api.program import Program, program_for
from sdflow.errors import SdflowError
from sdflow.frontend.arrays.values import Array, Value, kind_name
from sdflow.frontend.python.calls import Keywords, plain_function
from sdflow.frontend.python.tracer import Tracer
from sdflow.frontend.python.wrappers import Wrapper
from sdflow.ir import const
from sdflow.ir.dtypes import kind_of

F = TypeVar("F", bound=Callable[..., Any])
Function = Callable[..., Any]


def traced_as(trace: Callable[..., Value]) -> Callable[[F], F]:
    """Say what a call of a function means inside a program. `trace` takes the tracer and then the arguments."""

    def mark(function: F) -> F:
        function.__sdflow_trace__ = lambda t, arguments, keywords: trace(t, *arguments, **keywords)  # type: ignore[attr-defined]
        return function

    return mark


@dataclass(frozen=True)
class Gradient(Wrapper):
    argnums: int | tuple[int, ...]
    has_aux: bool
    memory: int | None
    with_value: bool

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """There is no plain function, so the reference is the interpreter."""
        return program_for(self, "interpreter")(*args, **kwargs)

    def __sdflow_trace__(self, t: Tracer, arguments: Sequence[Value], keywords: Keywords) -> Value:
        numbers = (self.argnums,) if isinstance(self.argnums, int) else self.argnums
        if not all(-len(arguments) <= number < len(arguments) for number in numbers):
            cause = f"argnums is {self.argnums}, but the function is given {len(arguments)} arguments by position."
            raise SdflowError(cause, t.location)
        positions = list(dict.fromkeys(number % len(arguments) for number in numbers))
        traced = TracedCall(t, self.function, arguments, keywords, positions)
        for position, tree in zip(positions, traced.inputs, strict=True):
            require_floats(t, tree, f"Argument {position}, by which the gradient is taken,")
        loss = self._loss(t, traced.result)
        found = dict(zip(positions, traced.pull_back([loss], [const(1, loss.dtype)], self.memory, False), strict=True))
        gradients = tuple(found[number % len(arguments)] for number in numbers)
        gradient, value = gradients[0] if isinstance(self.argnums, int) else gradients, traced.result.value
        if self.with_value:
            return value, gradient
        return (gradient, value[1]) if self.has_aux else gradient

    def _loss(self, t: Tracer, result: Tree) -> Value:
        if self.has_aux and not (isinstance(result.value, tuple | list) and len(result.value) == 2):
            raise SdflowError(
                f"With has_aux, the function must return a pair, not {kind_name(result.value)}.", t.location
            )
        loss = result.parts[0] if self.has_aux else result
        if loss.data is None or loss.data.shape or kind_of(loss.data.dtype) != "f":
            kind = kind_name(loss.value) + (f" of {loss.data.dtype}" if loss.data is not None else "")
            remedy = "Reduce the result, as with .sum(), or use sdflow.vjp."
            raise SdflowError(f"A gradient needs a function that returns one float, not {kind}.", t.location, remedy)
        return loss.data


def _gradient(
    with_value: bool, function: Value, argnums: Any = 0, *, has_aux: bool = False, memory: Any = None
) -> Gradient:
    numbers = tuple(argnums) if isinstance(argnums, Sequence) else (argnums,)
    if not numbers or not all(type(number) is int for number in numbers):
        raise SdflowError(f"argnums must be an int or some ints, not {argnums!r}.")
    if memory is not None and not (isinstance(memory, int | float) and memory > 0):
        raise SdflowError(f"memory must be a positive number of bytes, not {memory!r}.")
    numbers = numbers if isinstance(argnums, Sequence) else argnums
    return Gradient(plain_function(function), numbers, has_aux, None if memory is None else int(memory), with_value)


@traced_as(lambda t, *arguments, **keywords: _gradient(False, *arguments, **keywords))
def grad(
    function: Function, argnums: int | Sequence[int] = 0, *, has_aux: bool = False, memory: int | None = None
) -> Program:
    """The program that gives the gradient of a function that returns one float, by some of its arguments.

    With `has_aux`, the function returns a pair, whose second member is passed on. `memory` bounds the bytes that are
    kept for the trips of loops.
    """
    return program_for(_gradient(False, function, argnums, has_aux=has_aux, memory=memory), _target(function))


@traced_as(lambda t, *arguments, **keywords: _gradient(True, *arguments, **keywords))
def value_and_grad(
    function: Function, argnums: int | Sequence[int] = 0, *, has_aux: bool = False, memory: int | None = None
) -> Program:
    """As `grad`, but the program returns the function's result and then the gradient."""
    return program_for(_gradient(True, function, argnums, has_aux=has_aux, memory=memory), _target(function))


@traced_as(trace_jvp)
def jvp(function: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """The function's result, and its derivative along the tangents. A tangent of None holds an argument constant."""
    result: tuple[Any, Any] = program_for(Tangent(plain_function(function)), _target(function))(primals, tangents)
    return result


def _trace_vjp(t: Tracer, function: Value, *arguments: Value) -> Value:
    kept = Tree.of(t, t.settle(arguments)).with_leaves(lambda x: t.computed(x, "kept") if isinstance(x, Array) else x)

    @traced_as(lambda t, cotangent: Pullback(function).__sdflow_trace__(t, (kept, cotangent), {}))
    def pullback(cotangent: Any) -> Any:
        raise NotImplementedError

    return Unchanging(function).__sdflow_trace__(t, arguments, {}), pullback


@traced_as(_trace_vjp)
def vjp(function: Function, *args: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """The function's result, and a function from a cotangent of that to a tuple with one for each argument."""
    plain, target = plain_function(function), _target(function)
    pullback = functools.partial(program_for(Pullback(plain), target), _copied(args))
    return program_for(Unchanging(plain), target)(*args), pullback


def _copied(value: Any) -> Any:
    """The caller may change the arguments before the pullback is called."""
    if isinstance(value, dict):
        return {key: _copied(member) for key, member in value.items()}
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(map(_copied, value))
    if hasattr(value, "dtype") and not isinstance(value, type):
        return value.clone() if hasattr(value, "clone") else copy.deepcopy(value)
    holds_arrays = any(hasattr(member, "dtype") for member in getattr(value, "__dict__", {}).values())
    return copy.deepcopy(value) if holds_arrays else value


def _target(function: Function) -> str | None:
    if not callable(function):
        raise SdflowError(f"Only a function has a derivative, not {type(function).__name__}.")
    return function.target if isinstance(function, Program) else None
