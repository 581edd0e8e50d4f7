"""`sdflow taco`: TACO's command-line tool."""

from __future__ import annotations

import contextlib
import os
import statistics
import time
import warnings
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from sdflow.cli.exits import Exit
from sdflow.cli.output import counted, print_version, remark
from sdflow.cli.taco_flags import HELP, SCHEDULING_HELP, Flags, read_flags
from sdflow.errors import SdflowError

if TYPE_CHECKING:
    from sdflow.api.index_program import IndexProgram


def taco(words: list[str]) -> int | None:
    flags = read_flags(words)
    if "help" in flags.switches or not words:
        print(HELP)
        return None
    if "help=scheduling" in flags.switches:
        print(SCHEDULING_HELP)
        return None
    if "version" in flags.switches:
        print_version()
        return None
    if not flags.expression:
        raise SdflowError(
            "The expression is missing.", remedy='For example: sdflow taco "y(i) = A(i,j) * x(j)" -f=A:ds'
        )
    with _threads(flags.threads), warnings.catch_warnings(action="ignore"):  # its notes are printed plainly
        return _carry_out(flags)


def _carry_out(flags: Flags) -> int | None:
    from sdflow import save, write_tensor
    from sdflow.api.index_program import IndexProgram
    from sdflow.cli.taco_data import Data
    from sdflow.files import write_text
    from sdflow.frontend.index import parse

    assignment = parse(flags.expression)
    result = assignment.result.tensor
    if flags.folder:
        tensors = dict.fromkeys((result, *assignment.operands))
        flags.outputs += [(name, os.path.join(flags.folder, f"{name}.tns")) for name in tensors]
    _check_names(flags, list(assignment.operands), result)
    data = Data(assignment, flags)
    formats = {name: "d" * order for name, order in assignment.operands.items()} | flags.formats
    is_complex = any(dtype.startswith("complex") for dtype in flags.dtypes.values())
    dtypes = dict.fromkeys((*assignment.operands, result), "float64") | flags.dtypes
    if is_complex and result not in (*flags.dtypes, *assignment.operands):
        dtypes[result] = "complex128"
    program = IndexProgram(flags.expression, formats, flags.schedule, flags.target, dtypes, data.sizes, flags.prefix)
    for note in program.notes:
        remark(f"Note: {note}")
    runs = bool(flags.outputs or flags.runs or "verify" in flags.switches)
    operands = data.operands() if runs else {}
    outcome = _run(program, operands, flags, data.sizes) if runs else None
    for name, path in flags.outputs:
        write_tensor(outcome if name == result else operands[name], path)
    for path in flags.sources:
        write_text(_source(program, flags.prefix), path)
    for path in flags.graphs:
        save(program.to_graph(), path)
    if "print-graph" in flags.switches:
        print(program.to_graph())
    if "print-compute" in flags.switches or not (
        runs or flags.sources or flags.graphs or "print-graph" in flags.switches
    ):
        print(_source(program, flags.prefix))
    return _verify(program, operands, outcome) if "verify" in flags.switches else None


def _source(program: IndexProgram, prefix: str) -> str:
    """Kernels are named after the graph, but the code that we load always has the same entry point."""
    from sdflow.codegen.abi import ENTRY

    return program.source.replace(f" {ENTRY}(", f" {prefix}{ENTRY}(")


def _check_names(flags: Flags, operands: list[str], result: str) -> None:
    from sdflow.files.tensors import suffix_of

    tensors = list(dict.fromkeys((result, *operands)))
    named = {"f": flags.formats, "t": flags.dtypes, "o": dict(flags.outputs), "i": flags.inputs, "g": flags.fills}
    for flag, names in named.items():
        known, role = (operands, "operand") if flag in "ig" else (tensors, "tensor")
        if unknown := [name for name in names if name not in known]:
            raise SdflowError(
                f"-{flag} names {unknown[0]}, which is no {role} here.", remedy=f"Those are: {', '.join(known)}."
            )
    if both := sorted(flags.inputs.keys() & flags.fills):
        raise SdflowError(f"{both[0]} has both -i and -g.", remedy="Keep one.")
    for _, path in flags.outputs:
        suffix_of(path)
    missing = [name for name in operands if name not in flags.inputs and name not in flags.fills]
    if missing and flags.outputs:
        raise SdflowError(f"{missing[0]} has no data.", remedy=f"Give -i={missing[0]}:FILE or -g={missing[0]}:d.")
    if missing and (flags.runs or "verify" in flags.switches):
        remark(f"Note: generating data for {', '.join(missing)}.")


def _run(program: IndexProgram, operands: Mapping[str, Any], flags: Flags, sizes: Mapping[str, int]) -> Any:
    import numpy as np

    from sdflow import profile
    from sdflow.files import write_text
    from sdflow.runtime.sparse.levels import refuse_if_huge

    target = program.assignment.result
    if (format_ := program.formats.get(target.tensor)) is None or format_.is_dense:
        refuse_if_huge([sizes[index] for index in target.indices], np.dtype(float))
    start = time.perf_counter()
    program.prepare((), dict(operands))
    compiling, outcome = time.perf_counter() - start, program(**operands)
    if flags.runs:
        print(f"Compile: {compiling * 1e3:.1f} ms")
        if program.target == "cuda":  # calls would be timed with their copies
            times = [profile(program, **operands).seconds for _ in range(flags.runs)]
        else:
            times = [_seconds(program, operands) for _ in range(2 + flags.runs)][2:]
        figures = {"mean": statistics.fmean(times), "median": statistics.median(times), "least": min(times)}
        shown = ", ".join(f"{name} {seconds * 1e3:.4f} ms" for name, seconds in figures.items())
        print(f"Compute: {shown}, over {counted(flags.runs, 'run')}")
        row = compiling, 0, figures["mean"], statistics.pstdev(times), figures["median"]
        for path in flags.timings:
            write_text(",".join(f"{seconds * 1e3:g}" for seconds in row) + "\n", path)
    return outcome


def _seconds(program: IndexProgram, operands: Mapping[str, Any]) -> float:
    start = time.perf_counter()
    program(**operands)
    return time.perf_counter() - start


def _verify(program: IndexProgram, operands: Mapping[str, Any], outcome: Any) -> int:
    """Where a dense evaluation is out of reach, the result is compared with the CPU's, without the schedule."""
    import numpy as np

    from sdflow import SparseTensor, index_program
    from sdflow.cli.taco_data import dense_result
    from sdflow.runtime.tolerance import mismatch

    reference, length = "a dense evaluation", max(program.sizes.values(), default=1)
    if (expected := dense_result(program.assignment, operands, program.sizes)) is not None:
        actual = outcome.toarray() if isinstance(outcome, SparseTensor) else np.asarray(outcome)
        pairs = [(actual, expected.astype(actual.dtype) if actual.dtype.kind in "biu" else expected)]
    elif program.schedule or program.target not in (None, "cpu"):
        reference = "the CPU's default schedule, since a dense evaluation is too large"
        formats = {name: str(format_) for name, format_ in program.formats.items()}
        plain = index_program(str(program.assignment), formats, dtypes=program.dtypes, sizes=program.sizes)(**operands)
        parts = [[*x.entries()[0], x.values] if isinstance(x, SparseTensor) else [x] for x in (outcome, plain)]
        pairs = list(zip(*parts, strict=True))
    else:
        raise SdflowError("The tensors are too large to verify by a dense evaluation.", remedy="Try smaller ones.")
    difference = next(filter(None, (mismatch(*pair, length) for pair in pairs)), None)
    name = program.assignment.result.tensor
    print(f"{name} differs from {reference}: {difference}." if difference else f"{name} agrees with {reference}.")
    return Exit.NO if difference else Exit.OK


@contextlib.contextmanager
def _threads(count: int | None) -> Iterator[None]:
    before = os.environ.get("OMP_NUM_THREADS")
    if count:
        os.environ["OMP_NUM_THREADS"] = str(count)
    try:
        yield
    finally:
        os.environ.pop("OMP_NUM_THREADS", None)
        os.environ.update({} if before is None else {"OMP_NUM_THREADS": before})
