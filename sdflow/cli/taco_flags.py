"""TACO's command line, read into plain data."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from sdflow.cli.output import suggestion
from sdflow.errors import SdflowError
from sdflow.ir.dtypes import NAMES

HELP = """\
Usage: sdflow taco EXPRESSION [FLAGS]...

  Compile an expression in tensor index notation, as TACO's tool does.
  Flags take one dash or two.

  -f=TENSOR:LETTERS[:ORDER]  A format: ds is CSR, ds:1,0 CSC, sss CSF, uq COO. The default is dense.
  -t=TENSOR:TYPE             A type, such as float, int or complex64. The default is double.
  -d=NAME:N[,N]              The size of an index, or the shape of a tensor. The default is 42.
  -s="COMMAND,..."           A schedule. It may be repeated. -help=scheduling lists the commands.
  -i=TENSOR:FILE             Read an operand from a .mtx or .tns file, which may be gzipped.
  -g=TENSOR:FILL             Generate an operand: d (dense), s (sparse) or h (hypersparse). A matrix may also
                             be f (finite-element bands), b (such bands of blocks), l (rows) or v (columns).
  -o=TENSOR:FILE             Write the result, or an operand.
  -O=FOLDER                  Write all the tensors there, as NAME.tns.
  -verify                    Compare the result with a dense evaluation.
  -time[=N]                  Time N runs.
  -write-time=FILE           Write compile,assemble,mean,stdev,median in ms. Assembly is timed with the runs.
  -print-compute             Print the code. This is the default.
  -write-source=FILE         Write the code.
  -prefix=NAME               Put this before the names of the generated functions.
  -cuda                      Use the GPU. A schedule with GPU units implies it.
  -nthreads=N                Use N CPU threads.
  -version                   Print the version.

  TACO does not have these:
  -target=TARGET             cpu, cuda, emulator or interpreter.
  -print-graph               Print the graph, with its schedule.
  -write-graph=FILE          Save it as .sdflow, for the editor and the other commands.

Example:
  sdflow taco "y(i) = A(i,j) * x(j)" -f=A:ds -i=A:matrix.mtx -g=x:d -o=y:y.tns -verify"""

SCHEDULING_HELP = """\
Usage: sdflow taco EXPRESSION -s="COMMAND,..."

  The commands change the loops, in turn. One that is illegal is refused, with the reason.

  fuse(i, j, f)                   Make one loop of i and the j directly inside it.
  pos(i, ipos, T)                 Run over the stored positions of T.
  split(i, outer, inner, N)       Give the inner loop N trips.
  divide(i, outer, inner, N)      Cut the range into N pieces.
  reorder(i, j, ...)              Reorder directly nested loops, from the outermost.
  precompute(EXPRESSION, i, iw)   Fill a workspace in a loop iw, and read it in i.
  bound(i, ib, N, KIND)           State a bound: MaxExact, MinExact, MaxConstraint or MinConstraint.
  unroll(i, N)                    Unroll N times.
  parallelize(i, UNIT, STRATEGY)  UNIT is CPUThread, CPUVector, GPUBlock, GPUWarp, GPUThread or NotParallel.
                                  STRATEGY is NoRaces, IgnoreRaces, Atomics, Temporary or ParallelReduction.

Example:
  sdflow taco "y(i) = A(i,j) * x(j)" -f=A:ds -s="split(i,i0,i1,32),parallelize(i0,CPUThread,NoRaces)"\
"""

_C_TYPES = {
    "double": "float64",
    "float": "float32",
    "complexfloat": "complex64",
    "complexdouble": "complex128",
    "half": "float16",
    "char": "int8",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "longlong": "int64",
    "uchar": "uint8",
    "ushort": "uint16",
    "uint": "uint32",
    "ulong": "uint64",
    "ulonglong": "uint64",
}
_FORMS = {
    "f": "TENSOR:LETTERS",
    "t": "TENSOR:TYPE",
    "d": "NAME:N",
    "i": "TENSOR:FILE",
    "o": "TENSOR:FILE",
    "g": "TENSOR:d",
    "s": "COMMANDS",
    "O": "FOLDER",
    "nthreads": "N",
    "target": "TARGET",
    "write-source": "FILE",
    "write-graph": "FILE",
    "write-time": "FILE",
    "prefix": "NAME",
}
_SWITCHES = ("verify", "time", "cuda", "print-compute", "print-graph", "print-nocolor", "help", "version")
# Here one function both assembles and computes.
_SAME_AS = {
    **dict.fromkeys(("print-assembly", "print-evaluate", "print-kernels"), "print-compute"),
    **dict.fromkeys(("write-compute", "write-assembly"), "write-source"),
    **dict.fromkeys(("print-concrete", "print-iteration-graph"), "print-graph"),
    **dict.fromkeys(("c", "nocolor"), "print-nocolor"),
    "h": "help",
}
_FILLS = dict(zip("drushfblv", "dddshfblv", strict=True))  # all dense data here is random and uniform
_MOST_THREADS, _MOST_RUNS = 4096, 10**6


@dataclass
class Flags:
    expression: str = ""
    formats: dict[str, str] = field(default_factory=dict)
    dtypes: dict[str, str] = field(default_factory=dict)
    sizes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    schedule: list[str] = field(default_factory=list)
    inputs: dict[str, str] = field(default_factory=dict)
    fills: dict[str, str] = field(default_factory=dict)
    outputs: list[tuple[str, str]] = field(default_factory=list)
    folder: str | None = None
    sources: list[str] = field(default_factory=list)
    graphs: list[str] = field(default_factory=list)
    timings: list[str] = field(default_factory=list)
    prefix: str = ""
    switches: set[str] = field(default_factory=set)
    runs: int = 0
    threads: int | None = None
    target: str | None = None


def read_flags(words: Sequence[str]) -> Flags:
    flags = Flags()
    for word in words:
        if word.startswith("-"):
            _read_flag(flags, word)
        elif flags.expression:
            raise SdflowError(
                f"{word[:60]!r} is neither the expression nor a flag.",
                remedy="Put the expression in quotes, and join each flag to its value with =.",
            )
        else:
            flags.expression = word
    if "cuda" in flags.switches and flags.target == "cpu":
        raise SdflowError("-cuda and -target=cpu disagree.")
    flags.runs = flags.runs or int(bool(flags.timings))
    flags.target = flags.target or ("cuda" if "cuda" in flags.switches else None)
    return flags


def _read_flag(flags: Flags, word: str) -> None:
    spelled, _, value = re.sub("^--?", "", word).partition("=")
    name = _SAME_AS.get(spelled, spelled)
    if name not in _FORMS and name not in _SWITCHES:
        remedy = suggestion(f"-{name}", (f"-{known}" for known in (*_FORMS, *_SWITCHES)))
        raise SdflowError(f"There is no flag -{name[:40]}.", remedy=remedy or "sdflow taco -help lists them.")
    tensor, _, detail = value.partition(":")
    if name in _FORMS and not (tensor and detail if ":" in _FORMS[name] else value):
        raise SdflowError(f"{word[:60]} is not complete.", remedy=f"Write -{spelled}={_FORMS[name]}.")
    match name:
        case "f":
            flags.formats[tensor] = detail
        case "t":
            flags.dtypes[tensor] = _dtype(detail)
        case "d":
            flags.sizes[tensor] = tuple(_number(word, part, 0, 2**63 - 1) for part in detail.split(","))
        case "s":
            flags.schedule.append(value)
        case "i":
            flags.inputs[tensor] = detail
        case "g" if detail in _FILLS:
            flags.fills[tensor] = _FILLS[detail]
        case "g":
            raise SdflowError(f"{word[:60]} names no fill.", remedy=f"Use one of {', '.join(_FILLS)}. See -help.")
        case "o":
            flags.outputs.append((tensor, detail))
        case "O":
            flags.folder = value
        case "write-source" | "write-graph":
            (flags.sources if name == "write-source" else flags.graphs).append(value)
        case "write-time":
            flags.timings.append(value)
        case "prefix" if re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", value):
            flags.prefix = value
        case "prefix":
            raise SdflowError(f"{value[:40]!r} cannot begin a name in C.", remedy="Use letters, digits and _.")
        case "help" if value == "scheduling":
            flags.switches.add("help=scheduling")
        case "help" if value:
            raise SdflowError(f"There is no help on {value[:40]!r}.", remedy="Write -help or -help=scheduling.")
        case "time":
            flags.runs = _number(word, value or "1", 1, _MOST_RUNS)
        case "nthreads":
            flags.threads = _number(word, value, 1, _MOST_THREADS)
        case "target":
            flags.target = value
        case _ if value:
            raise SdflowError(f"-{spelled} takes no value.")
        case _:
            flags.switches.add(name)


def _dtype(name: str) -> str:
    if _C_TYPES.get(name, name) not in NAMES:
        raise SdflowError(f"There is no type {name[:40]!r}.", remedy=f"Use one of {', '.join((*_C_TYPES, *NAMES))}.")
    return _C_TYPES.get(name, name)


def _number(word: str, text: str, least: int, most: int) -> int:
    if not re.fullmatch(r" *[0-9]{1,19} *", text) or not least <= int(text) <= most:
        raise SdflowError(f"{word[:60]} needs a whole number from {least} to {most}, not {text[:40]!r}.")
    return int(text)
