"""Random numbers. They come from the user's own generators, so the stream and the final state are NumPy's."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.conversion import converted, data_of
from sdflow.frontend.arrays.integers import index_of, shape_of
from sdflow.frontend.arrays.values import Array, Value, as_array, as_number, integer, is_number
from sdflow.frontend.arrays.views import broadcast_shapes
from sdflow.frontend.numpy.table import on_host
from sdflow.frontend.python.cases import by_cases, mixed_in
from sdflow.frontend.python.effects.emitting import Keywords, Shaped, at_the_start, call_python
from sdflow.frontend.python.held import UNKNOWN, Known, known_of
from sdflow.frontend.python.special_methods import traced_call
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir.dtypes import FLOAT64, INT64
from sdflow.ir.library import Draw
from sdflow.ir.library.draw import DISTRIBUTIONS, place_of
from sdflow.symbolic import Expr, at_least, product

_NEW, _OLD = np.random.Generator, np.random.RandomState
_BITS = (np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox, np.random.SFC64)
_MAKERS: dict[Any, type] = {np.random.default_rng: _NEW, _NEW: _NEW, _OLD: _OLD}
_FEWEST_IN_PARALLEL = 1 << 15
_PLACE = Shaped(INT64, (3,))

FORMULAS: dict[str, Callable[..., Any]] = {}
"""`Generator.random` as plain NumPy code, for a kind of bit generator. The function table fills this."""

# For each method: its parameters before `size`, with their defaults.
_PARAMETERS: dict[str, dict[str, Any]] = {
    **{name: {} for name in ("random", "random_sample", "standard_normal", "standard_exponential", "standard_cauchy")},
    **{name: {"loc": 0.0, "scale": 1.0} for name in ("normal", "laplace", "logistic", "gumbel")},
    **{name: {"scale": 1.0} for name in ("exponential", "rayleigh")},
    **{name: {"df": ...} for name in ("chisquare", "standard_t")},
    **{name: {"a": ...} for name in ("pareto", "weibull", "power", "zipf")},
    **{name: {"p": ...} for name in ("geometric", "logseries")},
    **{name: {"n": ..., "p": ...} for name in ("binomial", "negative_binomial")},
    **{name: {"low": ..., "high": None} for name in ("integers", "randint")},
    "uniform": {"low": 0.0, "high": 1.0},
    "lognormal": {"mean": 0.0, "sigma": 1.0},
    "standard_gamma": {"shape": ...},
    "gamma": {"shape": ..., "scale": 1.0},
    "beta": {"a": ..., "b": ...},
    "f": {"dfnum": ..., "dfden": ...},
    "vonmises": {"mu": ..., "kappa": ...},
    "wald": {"mean": ..., "scale": ...},
    "triangular": {"left": ..., "mode": ..., "right": ...},
    "hypergeometric": {"ngood": ..., "nbad": ..., "nsample": ...},
    "poisson": {"lam": 1.0},
    "choice": {"a": ...},
    "permutation": {"x": ...},
    "dirichlet": {"alpha": ...},
    "multinomial": {"n": ..., "pvals": ...},
    "multivariate_normal": {"mean": ..., "cov": ...},
}
_COUNTS = (
    "zipf",
    "geometric",
    "logseries",
    "binomial",
    "negative_binomial",
    "hypergeometric",
    "poisson",
    "multinomial",
)
_VECTORS = {"dirichlet": 0, "multinomial": 1, "multivariate_normal": 0}
"""The parameter that is as long as one draw."""
_IN_C = {
    **dict.fromkeys(("random", "random_sample"), ("unit", "unit")),
    "uniform": ("uniform", "uniform"),
    "normal": ("normal", "polar_normal"),
    "standard_normal": ("normal", "polar_normal"),
    "exponential": ("exponential", "inverse_exponential"),
    "integers": ("integer", ""),
    "randint": ("", "masked_integer"),
}
"""For a Generator, and for a RandomState."""


@dataclass(frozen=True, eq=False)
class _Method:
    owner: Value
    kind: type
    name: str

    def __call__(self) -> None:
        """It is only traced."""

    def __sdflow_trace__(self, t: Tracer, arguments: Sequence[Value], keywords: Keywords) -> Value:
        if any(mixed_in((arguments, dict(keywords)))):
            return by_cases(t, partial(self.__sdflow_trace__, t), arguments, keywords)
        name = self.name
        if name in ("rand", "randn"):
            whole = _Method(self.owner, self.kind, "random_sample" if name == "rand" else "standard_normal")
            return whole.__sdflow_trace__(t, [tuple(arguments) or None], keywords)
        if name == "seed":
            return self._in_python(t, arguments, keywords)
        if name == "shuffle" and arguments and isinstance(arguments[0], Array):
            return self._in_python(t, arguments, keywords, written=[t.settle(arguments[0])])
        if name not in _PARAMETERS:
            remedy = "Call it through sdflow.callback(function, *args, like=...)."
            raise Unsupported(f"{self.kind.__name__}.{name} cannot be compiled as called here.", t.location, remedy)
        given = on_host(_signature(name).bind, *arguments, **keywords)
        given.apply_defaults()
        *parameters, size, more, named = given.arguments.values()
        if size is None and not more and not named and (drawn := self._in_c(t, parameters)):
            return drawn
        if name == "random" and size is not None and not more and not named and self._can_jump():
            shape = shape_of(t, size)
            if t.holds(at_least(product(shape), _FEWEST_IN_PARALLEL)):
                return traced_call(FORMULAS["PCG64"], t, self.owner, tuple(map(integer, shape)))
        if "out" in named:
            self._in_python(t, arguments, keywords, written=[t.settle(named["out"])])
            return named["out"]
        return self._in_python(t, arguments, keywords, like=self._model(t, parameters, size, more, named))

    def _can_jump(self) -> bool:
        if known_of(self.owner):
            return bool(self.owner.attributes["is_pcg"])
        return self.kind is _NEW and type(self.owner.bit_generator) is np.random.PCG64

    def _in_python(self, t: Tracer, arguments: Sequence[Value], keywords: Keywords, **options: Any) -> Value:
        function = getattr(self.kind, self.name)
        return call_python(t, f"random.{self.name}", function, [self.owner, *arguments], keywords, **options)

    def _in_c(self, t: Tracer, parameters: Sequence[Value]) -> Value:
        distribution, name = _IN_C.get(self.name, ("", ""))[self.kind is _OLD], self.name
        if name == "standard_normal":
            name, parameters = "normal", [-0.0, 1.0]
        elif name in ("integers", "randint") and parameters[1] is None:
            parameters = [0, parameters[0]]
        dtype = DISTRIBUTIONS[distribution][2] if distribution else None
        if dtype is None or not all(is_number(x) and np.can_cast(as_number(x).dtype, dtype) for x in parameters):
            return None
        numbers = [t.freeze(t.computed(Array(converted(t, as_number(x), dtype), ()))) for x in parameters]
        like = 0.0 if dtype == FLOAT64 else 0 if self.kind is _OLD else np.int64(0)
        function, node = partial(_draw, getattr(self.kind, name)), Draw(distribution=distribution)
        return call_python(t, f"random.{name}", function, [self._place(t), *numbers, self.owner], like=like, node=node)

    def _place(self, t: Tracer) -> Value:
        if known_of(self.owner):
            return self.owner.attributes["place"]
        if id(self.owner) not in t.effects.generators:
            with at_the_start(t):
                t.effects.generators[id(self.owner)] = call_python(
                    t, "random.state", place_of, [self.owner], like=_PLACE
                )
        return t.effects.generators[id(self.owner)]

    def _model(
        self, t: Tracer, parameters: Sequence[Value], size: Value, more: Sequence[Value], named: Keywords
    ) -> Value:
        name, data = self.name, [as_array(data_of(t, x)) for x in parameters if x is not None]
        sizes = None if size is None else shape_of(t, size)
        if name in ("choice", "permutation"):
            return self._model_of_picks(t, parameters[0], data[0], sizes if name == "choice" else None, named)
        is_integer = name in ("integers", "randint")
        spelling = named.get("dtype", more[0] if more and name not in _VECTORS else None)
        dtype = on_host(np.dtype, spelling or (INT64 if is_integer or name in _COUNTS else FLOAT64))
        if name in _VECTORS:
            return Shaped(dtype, (*(sizes or ()), data[_VECTORS[name]].shape[-1]))
        shape = broadcast_shapes(t, [x.shape for x in data]) if sizes is None else sizes
        is_numpys = is_integer and spelling not in (int, bool) and (self.kind is _NEW or spelling is not None)
        if sizes is None and not shape:
            return dtype.type(0) if is_numpys else dtype.type(0).item()
        return Shaped(dtype, shape)

    def _model_of_picks(
        self, t: Tracer, source: Value, data: Array, sizes: Sequence[Expr] | None, named: Keywords
    ) -> Value:
        if self.name == "permutation":
            return Shaped(data.dtype, data.shape) if data.ndim else Shaped(INT64, (t.larger(index_of(t, source), 0),))
        if not data.ndim:
            return 0 if sizes is None else Shaped(INT64, sizes)
        axis = on_host(operator.index, named.get("axis", 0)) % data.ndim
        shape = (*data.shape[:axis], *(sizes or ()), *data.shape[axis + 1 :])
        return Shaped(data.dtype, shape) if shape or sizes is not None else data.dtype.type(0)


def _signature(name: str) -> inspect.Signature:
    kind = inspect.Parameter
    defaults = {**_PARAMETERS[name], "size": None}
    own = [kind(p, kind.POSITIONAL_OR_KEYWORD, default=kind.empty if x is ... else x) for p, x in defaults.items()]
    return inspect.Signature([*own, kind("more", kind.VAR_POSITIONAL), kind("named", kind.VAR_KEYWORD)])


def _draw(function: Any, place: Any, *others: Any) -> Any:
    return function(others[-1], *others[:-1])


def method(held: Value, name: str) -> _Method | None:
    """That of a generator which the program has made."""
    kind = held.attributes.get("kind")
    return _Method(held, kind, name) if kind and callable(getattr(kind, name, None)) else None


def call(t: Tracer, function: Value, arguments: Sequence[Value], keywords: Keywords) -> Value:
    """A call that makes a generator or draws from one. For any other, NotImplemented."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, _NEW | _OLD):
        kind = _NEW if isinstance(owner, _NEW) else _OLD
        return _Method(owner, kind, function.__name__).__sdflow_trace__(t, arguments, keywords)
    if function is np.random.seed:
        return call_python(t, "random.seed", function, arguments, keywords)
    if any(function is bits for bits in _BITS):
        return call_python(t, function.__name__, function, arguments, keywords, like=Known(None, "bits", t.location))
    if not any(function is maker for maker in _MAKERS):
        return NotImplemented
    made = call_python(t, "random.generator", function, arguments, keywords, like=Known(UNKNOWN, "random", t.location))
    has_a_seed = all(seed is None or is_number(seed) for seed in (*arguments, *keywords.values()))
    made.attributes["is_pcg"] = function is np.random.default_rng and has_a_seed
    made.attributes.update(kind=_MAKERS[function], place=call_python(t, "random.state", place_of, [made], like=_PLACE))
    return made
