"""`sdflow.tune`: a search over the planner's candidates, by timing them."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import pickle
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sdflow.api.dispatch import Dispatcher
from sdflow.api.variants import Variants
from sdflow.errors import SdflowError
from sdflow.ir import Device, Graph
from sdflow.runtime.bench import Bench
from sdflow.runtime.calling.arrays import HostArray
from sdflow.runtime.calling.call import Call
from sdflow.runtime.calling.caller import Caller
from sdflow.runtime.calling.signature import Binding
from sdflow.runtime.tolerance import mismatch

_WORTHWHILE = 0.98  # of the best time so far; smaller gains are noise


@dataclass(frozen=True, repr=False)
class Tuning:
    """The times of a run, the plans that replace the planner's by map, and the candidates that failed, with why."""

    before: float
    after: float
    plans: Mapping[int, Any]
    tried: int
    rejected: tuple[tuple[Any, str], ...]

    def __repr__(self) -> str:
        times = f"{self.before * 1e6:,.1f} µs -> {self.after * 1e6:,.1f} µs"
        lines = [f"{times}, after {self.tried} candidates, of which {len(self.rejected)} were rejected"]
        return "\n".join(lines + [f"map {ordinal}: {plan}" for ordinal, plan in sorted(self.plans.items())])


def tune(program: Dispatcher, /, *args: Any, budget: float = 30.0, **kwargs: Any) -> Tuning:
    """Tries other plans for about `budget` seconds, and keeps the fastest for this device and class of sizes.

    Each candidate's results are checked against those of the planner's own choice. The arguments are left as they are.
    Ctrl-C keeps the best so far.
    """
    if not isinstance(program, Dispatcher):
        raise SdflowError(f"tune takes a program, not {type(program).__name__}.", remedy="Use sdflow.program.")
    resolved = program.resolve_call(args, kwargs)
    try:
        return tune_variants(program.variants_for(resolved), resolved.binding, resolved.caller, budget)
    finally:
        program.forget_calls()


def tune_variants(variants: Variants, binding: Binding, caller: Caller, budget: float) -> Tuning:
    if variants.target == "interpreter":
        raise SdflowError("The interpreter has no plans to tune.", remedy="Choose a compiled target.")
    if variants.is_scheduled:
        raise SdflowError("A program with a schedule has no plans to tune.", remedy="Leave the schedule out.")
    if not isinstance(budget, int | float) or not budget >= 0:
        raise SdflowError(f"The budget is {budget!r}.", remedy="Give a number of seconds.")

    def prepare(plans: Mapping[int, Any]) -> Call:
        compiled = variants.compile(recipe.with_plans(plans))
        return Call(compiled.executable(caller), caller, compiled.signature.bind({**binding.arrays, **binding.symbols}))

    recipe, earlier = variants.recipe(binding), variants.kept_plans(binding)
    search = Search(prepare, budget)
    last_winners = pickle.loads(earlier).items() if earlier else ()
    planned = candidates(recipe.specialized(variants.graph), recipe.target, recipe.device)
    try:
        with _progress(budget) as show:
            for seconds in search.run(itertools.chain(last_winners, planned)):
                show(seconds, search.state)
    finally:
        if search.state.tried:  # or else the last winners stay
            variants.keep_plans(binding, search.state.plans)
    return search.state


def candidates(graph: Graph, target: str, device: Device) -> Iterator[tuple[int, Any]]:
    """Plans with the ordinals of their maps. The maps take turns, so a short budget reaches the likeliest of each."""
    from sdflow.transformations.auto.pipeline import plan_space

    space = plan_space(graph, target, device)
    rounds = itertools.zip_longest(*(zip(itertools.repeat(ordinal), plans) for ordinal, plans in space.items()))
    yield from filter(None, itertools.chain.from_iterable(rounds))


class Search:
    """One map's plan is changed at a time, with the best so far for the others. `prepare` compiles a set of plans."""

    def __init__(self, prepare: Callable[[Mapping[int, Any]], Call], budget: float) -> None:
        self._prepare, self._budget, self._start = prepare, budget, time.monotonic()
        call = prepare({})
        self._length = max((array.size for array in call.binding.arrays.values()), default=1)
        with contextlib.ExitStack() as stack:
            bench = Bench(call, stack)
            self._expected, seconds = bench.outputs(), bench.measure().seconds
        self.state = Tuning(seconds, seconds, {}, 0, ())

    def run(self, candidates: Iterable[tuple[int, Any]]) -> Iterator[float]:
        """Yields the seconds that are spent, before each candidate."""
        for ordinal, plan in candidates:
            if (spent := time.monotonic() - self._start) >= self._budget:
                return
            yield spent
            self._attempt(ordinal, plan)

    def _attempt(self, ordinal: int, plan: Any) -> None:
        plans = {**self.state.plans, ordinal: plan}
        state = dataclasses.replace(self.state, tried=self.state.tried + 1)
        try:
            with contextlib.ExitStack() as stack:
                bench = Bench(self._prepare(plans), stack)
                self._check(bench.outputs())
                seconds = bench.measure().seconds
                if seconds < state.after * _WORTHWHILE:  # a lucky reading must not win
                    seconds = max(seconds, bench.measure().seconds)
        except (SdflowError, MemoryError) as error:
            state = dataclasses.replace(state, rejected=(*state.rejected, (plan, str(error))))
        else:
            if seconds < state.after * _WORTHWHILE:
                state = dataclasses.replace(state, after=seconds, plans=plans)
        self.state = state

    def _check(self, outputs: Mapping[str, HostArray]) -> None:
        for name, expected in self._expected.items():
            if difference := mismatch(outputs[name], expected, self._length):
                raise SdflowError(f"{name} is wrong: {difference}.")


@contextlib.contextmanager
def _progress(budget: float) -> Iterator[Callable[[float, Tuning], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    console = Console(stderr=True)
    is_live = console.is_terminal or console.is_jupyter
    columns = BarColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, transient=True, disable=not is_live) as bar:
        task = bar.add_task("", total=budget)

        def show(seconds: float, state: Tuning) -> None:
            summary = str(state).partition("\n")[0]
            bar.update(task, completed=seconds, description=summary)
            if not is_live:
                console.print(f"[{seconds:.0f} s of {budget:.0f}] {summary}", markup=False)

        yield show
