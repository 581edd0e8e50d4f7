"""A place in a kernel's text, and all that the names of the graph mean there."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

from sdflow.analysis.gpu.kernel import KernelAnalysis
from sdflow.analysis.gpu.parts import Part
from sdflow.codegen.cuda.combiners import Branchless
from sdflow.codegen.cuda.function import KernelFunction
from sdflow.codegen.cuda.intervals import ANY, IndexInterval, interval, stays_narrow
from sdflow.codegen.printing import Printer
from sdflow.codegen.spelling import Code, Tightness, call, ctype
from sdflow.ir import WARP_SIZE, Load, Scalar, Storage, Tensor
from sdflow.ir.dtypes import FLOAT32, INT64
from sdflow.lowering.gpu.placement import TensorPlacement
from sdflow.lowering.repeats import Repeat
from sdflow.symbolic import ZERO, Condition, Expr, ExprLike, Func, at_least, at_most, expr, sym
from sdflow.symbolic.expr import Atom


@dataclass(frozen=True)
class Variable:
    """An integer of the kernel. `values` may be narrower than its type, once a guard has passed."""

    meaning: str | Expr
    """Its identifier, or another expression that it stands for."""
    values: IndexInterval


@dataclass(frozen=True)
class TensorVariable:
    """The variable or pointer `name` that holds a tensor's elements. Updates go through the `sd::Run` named `run`."""

    name: str
    placement: TensorPlacement
    run: str = ""

    @property
    def pointer(self) -> str:
        return self.name if self.placement.offset else f"&{self.name}"

    def at(self, position: object) -> str:
        return f"{self.name}[{position}]" if self.placement.offset else self.name


@dataclass(frozen=True)
class Team:
    """The threads that run the code here. `rank` counts within it, and `ordinal` among a block's teams."""

    size: int
    rank: Expr = ZERO
    ordinal: Expr = ZERO
    name: str = "sd::Lanes<1>()"


@dataclass
class Label:
    """The end of a statement, which is written only if something jumps there."""

    hint: str
    name: str | None = None


@dataclass(frozen=True)
class KernelCursor(Branchless):
    """held      the elements that are already in variables
    diverted  the assignments whose values go to a slot of an array for now
    carries   the `sd::Carried` of each long sum
    labels    where each region ends
    escape    where a failure jumps: past no barrier at which a thread that did not fail may wait
    """

    function: KernelFunction
    variables: Mapping[str, Variable]
    places: Mapping[str, TensorVariable]
    held: Mapping[Load, Code]
    diverted: Mapping[Part, tuple[str, Expr]]
    carries: Mapping[str, str]
    labels: Mapping[object, Label]
    escape: Label
    team: Team = Team(1)
    thread: Expr = ZERO
    block: Expr = ZERO
    block_in_launch: Expr = ZERO
    cluster: str = ""
    in_first_block: bool = False
    divisions: Mapping[Scalar, bool] = field(default_factory=dict)

    @classmethod
    def at_start(cls, function: KernelFunction) -> KernelCursor:
        host, teams = function.host, function.analysis.teams
        out, fresh = host.context.device, host.context.names.fresh
        here = cls(host.context, out, host.scope, host.facts, function, {}, {}, {}, {}, {}, {}, Label("end"))
        here = here.placing(dict(_arguments(function)))
        here, rank = here.builtin("thread", "threadIdx.x", teams.threads - 1)
        here, block = here.builtin(
            "block", "blockIdx.x", min(here.interval(function.grid.blocks_a_launch).high, 2**31) - 1
        )
        here = replace(here, thread=rank, block=block, block_in_launch=block)
        if function.first_block:
            values = IndexInterval(0, here.interval(teams.blocks).high)
            name = here.context.names[function.first_block]
            function.parameter(name, values.ctype, f"{values.ctype}({name})")
            here = here.knowing(function.first_block, Variable(name, values))
            here, number = here.let("block", block + sym(function.first_block), values)
            here = replace(here, block=number)
        here = here.assuming(at_most(here.block, teams.blocks - 1))
        if teams.cluster > 1:
            here = replace(here, cluster=fresh("cluster"))
            out.line(f"sd::Cluster<{teams.cluster}> {here.cluster};")
        return here.in_team("all", teams.threads, rank, ZERO, lambda: f"sd::Block<{teams.threads}>{{}}")

    @property
    def analysis(self) -> KernelAnalysis:
        return self.function.analysis

    def fresh(self, hint: str) -> str:
        return self.context.names.fresh(hint)

    def placing(self, places: Mapping[str, TensorVariable]) -> Self:
        return replace(self, places={**self.places, **places})

    def in_team(self, hint: str, size: int, rank: Expr, ordinal: Expr, of_warps: Callable[[], str]) -> Self:
        name = self.fresh(hint)
        self.out.define(
            name, lambda: f"const auto {name} = {of_warps() if size > WARP_SIZE else f'sd::Lanes<{size}>{{}}'};"
        )
        return replace(self, team=Team(size, rank, ordinal, name))

    @property
    def team_name(self) -> str:
        return self.out.use(self.team.name)

    # ---- Integers, in 32 bits wherever that is enough ----

    def values_of(self, name: str) -> IndexInterval:
        variable = self.variables.get(name)
        return variable.values if variable else IndexInterval.of(*self.function.host.facts.bounds(sym(name)))

    def interval(self, value: Expr) -> IndexInterval:
        return interval(value, self.values_of)

    def symbol(self, name: str) -> str:
        if not name.isidentifier():
            return name  # a conversion that `polynomial` wrote
        if name in self.variables:
            meaning = self.variables[name].meaning
            return self.out.use(meaning) if isinstance(meaning, str) else self.index(meaning).binding(Tightness.ATOM)
        text, kind = self.context.names[name], self.values_of(name).ctype
        return self.function.parameter(text, kind, lambda host, _: f"{kind}({host.index(sym(name))})")

    def polynomial(self, value: Expr) -> Code:
        fixed = {name: values.low for name in value.symbols if (values := self.values_of(name)).low == values.high}
        value = value.substitute(fixed)
        if not stays_narrow(value, self.values_of):
            value = Expr({tuple(map(self._widened, atoms)): factor for atoms, factor in value.terms})
        return super().polynomial(value)

    def _widened(self, atom: Atom) -> Atom:
        if isinstance(atom, str) and not self.values_of(atom).is_narrow:
            return atom
        return f"int64_t({super().polynomial(Expr({(atom,): 1}))})"

    def _division(self, func: Func, dividend: Code, divisor: Code) -> Code:
        by, host = func.args[1], self.function.host
        if by.is_constant or by.symbols & self.variables.keys() or not host.facts.proves(at_least(by, 0)):
            return super()._division(func, dividend, divisor)
        signed = self.interval(func.args[0]).low < 0
        return call(f"{self.function.divisor(by)}.{func.kind}<{str(signed).lower()}>", INT64, dividend)

    def knowing(self, name: str, variable: Variable) -> Self:
        here = replace(self, variables={**self.variables, name: variable})
        low, high = variable.values
        bounds = [at_least(sym(name), low)] * (low > -(2**62)) + [at_most(sym(name), high)] * (high < 2**62)
        return here.assuming(*bounds)

    def define(self, name: str, value: Expr, values: IndexInterval | None = None) -> Self:
        """Declares a symbol of the graph. `values` is what else is known of it."""
        known = self.interval(value).meet(values or ANY)
        self.define_index(name, lambda: self.index(value), known.ctype)
        return self.knowing(name, Variable(self.context.names[name], known))

    def let(self, hint: str, value: Expr, values: IndexInterval | None = None) -> tuple[Self, Expr]:
        """A value under a new name, unless it is as short as one."""
        if value.is_constant or value.name:
            return self, value
        name = self.function.namer.fresh(hint)
        return self.define(name, value, values), sym(name)

    def builtin(self, hint: str, text: str, highest: int) -> tuple[Self, Expr]:
        if highest <= 0:
            return self, ZERO
        name = self.function.namer.fresh(hint)
        self.define_index(name, lambda: f"sd::at_most({text}, {highest})", "int")
        return self.knowing(name, Variable(self.context.names[name], IndexInterval(0, highest))), sym(name)

    # ---- Control ----

    def holds(self, condition: Condition) -> bool:
        low, high = self.interval(condition.value)
        if low == high or (condition.relation == ">=" and (low >= 0 or high < 0)):
            return Condition(expr(low), condition.relation).holds({})
        return self.facts.proves(condition)

    def test(self, conditions: Sequence[Condition]) -> str:
        """The conditions that are not known to hold, as one test; empty if there are none."""
        open_ = [condition for condition in dict.fromkeys(conditions) if not self.holds(condition)]
        return " && ".join(str(self.condition(condition)) for condition in open_)

    @contextmanager
    def when(self, *conditions: Condition) -> Iterator[Self]:
        if test := self.test(conditions):
            with self.out.block(f"if ({test})"):
                yield self.assuming(*conditions)
        else:
            yield self

    @contextmanager
    def counting(
        self, name: str, start: ExprLike, stop: ExprLike, step: ExprLike = 1, pragma: str = ""
    ) -> Iterator[Self]:
        """A loop over a symbol. It descends if the step is a negative constant."""
        start, stop, step = expr(start), expr(stop), expr(step)
        descends = step.is_constant and step.offset < 0
        first, end = self.interval(start), self.interval(stop)
        values = (
            IndexInterval(min(end.low + 1, first.high), first.high)
            if descends
            else IndexInterval(first.low, end.high - 1)
        )
        values = IndexInterval(values.low, max(values))
        reach = first.hull(end).hull(self.interval(stop + step))
        text, limit = self.context.names[name], self.index(stop).binding(Tightness.SUM)
        advance = f"{text}++" if step == 1 else f"{text} += {self.index(step)}"
        head = f"for ({reach.ctype} {text} = {self.index(start)}; {text} {'>' if descends else '<'} {limit}; {advance})"
        if pragma:
            self.out.line(f"#pragma {pragma}")
        with self.out.block(head):
            bounds = (at_most(sym(name), start), at_least(sym(name), stop + 1))
            if not descends:
                bounds = (at_least(sym(name), start), at_most(sym(name), stop - 1))
            yield self.knowing(name, Variable(text, values)).assuming(*bounds)

    @contextmanager
    def over(
        self, hint: str, start: ExprLike, stop: int, step: int = 1, pragma: str = ""
    ) -> Iterator[tuple[Self, Expr]]:
        """A loop over a new symbol, or just its one trip."""
        if expr(start) == 0 and stop == 1:
            yield self, ZERO
            return
        name = self.function.namer.fresh(hint)
        with self.counting(name, start, stop, step, pragma) as inside:
            yield inside, sym(name)

    @contextmanager
    def ending_at(self, label: Label) -> Iterator[None]:
        """Code that a jump to the label leaves. Only then does it need braces."""
        before = self.out.reserve()
        yield
        if label.name:
            before.line("{")
            self.out.line(f"}} {label.name}:;")

    def jump(self, label: Label) -> str:
        label.name = label.name or self.fresh(label.hint)
        return f"goto {label.name};"

    def fail(self, number: int, *values: object) -> None:
        self.out.line(f"sd::fail({', '.join(map(str, (self.function.fault(), number, *values)))});")
        self.out.line(self.jump(self.escape))

    # ---- Values ----

    def node(self, node: Scalar, operands: Sequence[Code]) -> Code:
        if node in self.divisions:
            return call("sd::divide_for_float16" if self.divisions[node] else "sd::divide_sharing", FLOAT32, *operands)
        return super().node(node, operands)

    def element(self, element: Load) -> Code:
        return self.held.get(element) or self.stored(element)

    def stored(self, element: Load) -> Code:
        variable = self.places[element.tensor]
        return Code(variable.at(self.offset(element)), variable.placement.dtype)

    def offset(self, element: Load) -> Code:
        offset = self.places[element.tensor].placement.offset
        return self.index(offset(element.indices) if offset else ZERO)


def _arguments(function: KernelFunction) -> Iterator[tuple[str, TensorVariable]]:
    host, grid = function.host, function.grid
    for tensor, placement in grid.arguments.items():
        name, kind = host.context.names[tensor], ctype(placement.dtype)
        if placement.offset is None:
            kind = f"const {kind}"
        else:
            kind = f"{'const ' * (tensor not in grid.analysis.kernel.uses.changes)}{kind}*"
            kind += " __restrict__" * (tensor in grid.restricted)
        function.parameter(name, kind, partial(_argument, host.scope.tensor(tensor)))
        yield tensor, TensorVariable(name, placement)


def _argument(tensor: Tensor, host: Printer, repeat: Repeat | None) -> str:
    """A number of the host's is passed by value, even where the host has a pointer to it."""
    is_pointed_to = tensor.storage != Storage.GPU_GLOBAL and not host.context.is_variable(tensor)
    return host.argument(tensor.name, repeat) + "[0]" * is_pointed_to
