"""Commands that run a graph: run, bench and tune."""

import contextlib
import dataclasses
import math
import timeit
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Option

import sdflow
from sdflow.api.compile import Compiled
from sdflow.api.modules import users_errors
from sdflow.api.tune import tune_variants
from sdflow.api.verify import differences, named_values
from sdflow.cli.exits import Exit
from sdflow.cli.options import Grad, Json, Optimize, Place, Seed, Target, Values
from sdflow.cli.output import answer, remark
from sdflow.cli.ranks import distributed, on_first_rank, saved_in_parts
from sdflow.cli.subjects import Job, check_graph_file, open_subject
from sdflow.cli.values import check_array_file, type_of, write_arrays
from sdflow.errors import ProgramRaised, SdflowError
from sdflow.ir.dtypes import kind_of, widened
from sdflow.runtime.calling.caller import Caller
from sdflow.runtime.mpi.world import ranks_of

_RAISED_BY_DATA = (IndexError, ValueError, ArithmeticError, AssertionError, RuntimeError)


def run(
    place: Place,
    values: Values = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Save the outputs: .npy for one, .npz for any number."),
    ] = None,
    target: Target = None,
    optimize: Optimize = None,
    random: Annotated[bool, Option("--random", help="Make random values for the arguments that have none.")] = False,
    seed: Seed = 0,
    check: Annotated[
        bool, Option("--check", help="Compare with the plain function, or for a graph file with the interpreter.")
    ] = False,
    distribute: Annotated[
        list[str] | None,
        Option(metavar="NAME[:AXIS]", help="Under mpiexec, an argument to cut into blocks. By default, the largest."),
    ] = None,
    as_json: Json = False,
    grad: Grad = None,
) -> Exit:
    """The outputs are the results, and the arguments that were written. Input files are left as they are."""
    if output:
        check_array_file(output)
    ranks = ranks_of()
    is_distributed = ranks.size > 1 or bool(distribute)
    with ranks.preparing():
        subject = open_subject(place, values, unread=is_distributed, grad=grad)
        job = whole = subject.job(random, seed)
        if is_distributed:
            job = distributed(whole, distribute or (), ranks)
        outputs = _outputs(subject.compiled(job, target, optimize), job)
        is_saved = saved_in_parts(outputs, output)
        if check or not is_saved:
            outputs = on_first_rank(outputs)
    if ranks.rank:
        return Exit.OK
    if output and not is_saved:
        write_arrays(outputs, output)
    if check and is_distributed:
        subject = open_subject(place, values, grad=grad)
    difference = _difference(outputs, subject.job(random, seed)) if check else None
    lines = [f"{name}: {type_of(value)}" + ("" if output else f"\n{value!s}") for name, value in outputs.items()]
    data = {"outputs": {name: _described(value, as_json and not output) for name, value in outputs.items()}}
    answer("\n".join(lines) or "There are no outputs.", data | ({"difference": difference} if check else {}), as_json)
    if check:
        reference = "NumPy" if whole.reference else "the interpreter"
        remark(f"This differs from {reference}: {difference}." if difference else f"This agrees with {reference}.")
    return Exit.NO if difference else Exit.OK


def bench(
    place: Place,
    values: Values = None,
    target: Target = None,
    optimize: Optimize = None,
    numpy: Annotated[bool, Option("--numpy", help="Time the plain function too.")] = False,
    seed: Seed = 0,
    as_json: Json = False,
    grad: Grad = None,
) -> None:
    """Arguments that have no value are random. The time is a median, without compiling and copies to the GPU."""
    subject = open_subject(place, values, grad=grad)
    job = subject.job(True, seed)
    if numpy and job.reference is None:
        raise SdflowError(f"--numpy needs a function, but {place} is a graph.")
    compiled = subject.compiled(job, target, optimize)
    with _raised_by_program():
        profile = sdflow.profile(compiled, **_taken(compiled, job))
    plain = _plain_seconds(job) if numpy else None
    lines = [str(profile), *(f"{name}: {type_of(value)}" for name, value in job.inputs.items() if np.ndim(value))]
    if plain:
        lines.append(f"NumPy: {plain * 1e6:,.1f} µs, {plain / profile.seconds:.2f} times as long")
    kernels = [dataclasses.asdict(k) | {"location": k.location and str(k.location)} for k in profile.kernels]
    data = {"target": compiled.target, "seconds": profile.seconds, "bytes": profile.bytes, "kernels": kernels}
    answer("\n".join(lines), data | ({"numpy_seconds": plain} if numpy else {}), as_json)


def tune(
    place: Place,
    values: Values = None,
    target: Target = None,
    budget: Annotated[float, Option(min=0, metavar="SECONDS", help="About how long to search.")] = 30,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Also save the fastest graph, for these sizes.")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """The winner is kept in the cache, where calls from Python and `sdflow run --optimize` find it.

    Arguments that have no value are random. Ctrl-C keeps the best so far.
    """
    check_graph_file(output)
    subject = open_subject(place, values)
    job = subject.job(True, seed)
    variants, binding = subject.variants(job, target), job.binding()
    with _raised_by_program():
        tuning = tune_variants(variants, binding, Caller(), budget)
    if output:
        sdflow.save(variants.select(binding)[0].graph, output)
    data = {
        "seconds_before": tuning.before,
        "seconds_after": tuning.after,
        "tried": tuning.tried,
        "plans": {ordinal: str(plan) for ordinal, plan in tuning.plans.items()},
        "rejected": [{"plan": str(plan), "reason": reason} for plan, reason in tuning.rejected],
    }
    answer(tuning, data, as_json)


@contextlib.contextmanager
def _raised_by_program() -> Iterator[None]:
    try:
        yield
    except SdflowError:
        raise
    except _RAISED_BY_DATA as error:
        raise ProgramRaised(f"{type(error).__name__}: {error}") from error


def _taken(compiled: Compiled, job: Job) -> dict[str, Any]:
    signature = compiled.signature
    return {name: value for name, value in job.inputs.items() if name in signature.tensors or name in signature.symbols}


def _outputs(compiled: Compiled, job: Job) -> dict[str, Any]:
    with _raised_by_program():
        result = compiled(**_taken(compiled, job))
    return _named(result, {name: job.inputs[name] for name in compiled.signature.written if name in job.inputs})


def _named(result: Any, written: Mapping[str, Any]) -> dict[str, Any]:
    """`result`, or `result_0` and so on, and then the written arguments, which keep their names."""
    prefix = "result" + "_" * any(name.startswith("result") for name in written)
    results = {name.replace("[", "_").replace("]", ""): value for name, value in named_values(prefix, result)}
    return {**results, **written}


def _difference(outputs: dict[str, Any], fresh: Job) -> str | None:
    if fresh.reference is None:
        expected = _outputs(sdflow.compile(fresh.graph, "interpreter"), fresh)
    else:
        with users_errors(), np.errstate(all="ignore"):
            expected = _named(fresh.reference(), {name: fresh.inputs[name] for name in outputs if name in fresh.inputs})
    length = max((np.size(value) for value in fresh.inputs.values()), default=1)
    return next(differences(outputs, expected, length), None)


def _plain_seconds(job: Job) -> float:
    assert job.reference is not None
    timer = timeit.Timer(job.reference)
    with users_errors(), np.errstate(all="ignore"):
        count, _ = timer.autorange()
        return sorted(timer.repeat(3, count))[1] / count


def _described(value: Any, with_values: bool) -> dict[str, Any]:
    array = value if hasattr(value, "dtype") else np.asarray(value)
    description = {"dtype": array.dtype.name, "shape": array.shape}
    if not with_values:
        return description
    numbers = array.astype(widened(array.dtype)) if kind_of(array.dtype) == "f" else array
    return description | {"values": _plain(numbers.tolist())}


def _plain(value: Any) -> Any:
    """JSON has no complex numbers, infinities or NaN."""
    if isinstance(value, complex):
        value = [value.real, value.imag]
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
