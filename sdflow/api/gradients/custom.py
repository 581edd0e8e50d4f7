"""`stop_gradient` and `custom_jvp`: a user's own word on a derivative."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from sdflow.api.gradients.functions import Function, traced_as
from sdflow.api.gradients.trees import Tree, is_float, like
from sdflow.errors import SdflowError
from sdflow.frontend.arrays.values import Data, Value, as_array
from sdflow.frontend.python.calls import Keywords, call, plain_function
from sdflow.frontend.python.tracer import Tracer
from sdflow.frontend.python.wrappers import Wrapper
from sdflow.ir import LibraryNode
from sdflow.ir.library import StopGradient, WithDerivative

T = TypeVar("T")


def _marked(t: Tracer, node: LibraryNode, x: Data, **more: Data) -> Data:
    if not is_float(x):
        return x
    out = t.allocate("marked", x.dtype, x.shape)
    t.call(node, out, x=as_array(x), **{port: as_array(data) for port, data in more.items()})
    return like(x, t, out)


def _stopped(t: Tracer, value: Value, once: bool = False) -> Value:
    return Tree.of(t, value).with_leaves(lambda data: _marked(t, StopGradient(once), data))


@traced_as(_stopped)
def stop_gradient(value: T) -> T:
    """The value, which derivatives take for a constant."""
    return value


@dataclass(frozen=True)
class Custom(Wrapper):
    rule: Function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __sdflow_trace__(self, t: Tracer, arguments: Sequence[Value], keywords: Keywords) -> Value:
        """The rule is linear in the tangents, so given the arguments in their place, it has the wanted derivative."""
        bound = self.__signature__.bind(*t.settle(arguments), **t.settle(keywords))
        bound.apply_defaults()
        if bound.kwargs:
            raise SdflowError("A function with a custom derivative takes its arguments by position.", t.location)
        primals = _stopped(t, bound.args, once=True)
        result = Tree.of(t, call(t, self.function, primals))
        tangents = tuple(tree.derivative(iter(tree.floats)) for tree in (Tree.of(t, x) for x in bound.args))
        rule = call(t, self.rule, [primals, tangents, result.value])
        models = iter(result.matched(rule, "tangent that the rule returns"))
        return result.with_leaves(lambda x: _marked(t, WithDerivative(), x, like=next(models)) if is_float(x) else x)


def custom_jvp(rule: Function) -> Callable[[Function], Function]:
    """A decorator that gives a function its derivative, for forward and reverse mode.

    `rule(primals, tangents, result)` returns the tangent of the result, and is linear in the tangents.
    """
    return lambda function: Custom(plain_function(function), rule)
