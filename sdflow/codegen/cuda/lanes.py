"""The indices of the first lane of a chunk, from which those of the others follow by additions."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property

from sdflow.analysis.gpu.parts import Part
from sdflow.codegen.cuda import scopes
from sdflow.codegen.cuda.cursor import KernelCursor, Variable
from sdflow.ir import Search
from sdflow.lowering.gpu.lanes import ThreadLanes
from sdflow.symbolic import ZERO, Expr


class FirstLane:
    """Declares the first lane's indices under other names. At `cursor` the map's own names stand for them."""

    def __init__(self, here: KernelCursor, part: Part, lanes: ThreadLanes) -> None:
        self.lanes, self._part = lanes, part
        self._aliases = {lanes.axis.name: lanes.axis.range.start}
        for derivation in part.map.derived:
            values = () if isinstance(derivation, Search) else derivation.values
            for axis, value in zip(derivation.axes, values, strict=False):
                if value.symbols & part.names <= self._aliases.keys():
                    here, self._aliases[axis.name] = here.let(f"first_{axis.name}", value.substitute(self._aliases))
        self.outside = here
        self.cursor = self._renamed(here)

    def _renamed(self, here: KernelCursor) -> KernelCursor:
        for name, alias in self._aliases.items():
            here = here.knowing(name, Variable(alias, here.interval(alias)))
        return scopes.in_scope(here, self._part)

    @cached_property
    def _passed(self) -> KernelCursor:
        here, part = self.outside, self._part
        for axis in part.map.axes:
            alias = self._aliases.get(axis.name, ZERO).name or ""
            if alias in here.variables and not axis.range.symbols & part.names:
                variable = here.variables[alias]
                here = here.knowing(
                    alias, Variable(variable.meaning, variable.values.meet(scopes.values_in(here, axis)))
                )
        return here

    @cached_property
    def in_range(self) -> KernelCursor:
        """`cursor`, once the guards have passed."""
        return self._renamed(self._passed)

    @contextmanager
    def each_lane(self, *, searching: bool) -> Iterator[tuple[KernelCursor, Expr]]:
        """The lanes of a chunk that is all in range. Stepping from the first lane's indices saves their divisions."""
        lanes, part = self.lanes, self._part
        with scopes.in_order(self._passed, part, "unroll") as here, ExitStack() as found:
            for derivation in part.map.derived:
                steps = [lanes.step(axis.index) for axis in derivation.axes]
                if isinstance(derivation, Search):
                    here = found.enter_context(scopes.search(here, part, derivation)) if searching else here
                elif None in steps or any(axis.name not in self._aliases for axis in derivation.axes):
                    here = scopes.derive(here, derivation)
                else:
                    for axis, step in zip(derivation.axes, steps, strict=True):
                        here = scopes.define_axis(here, axis, self._aliases[axis.name] + lanes.position * (step or 0))
            yield scopes.in_scope(here, part), lanes.position
