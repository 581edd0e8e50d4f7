"""The system's C++ compiler: finding it, and turning source text into a cached shared library."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import os
import platform
import re
import shlex
import shutil
import signal
import sys
from collections.abc import Sequence
from concurrent.futures import wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sdflow.codegen.abi import HEADERS
from sdflow.errors import MissingDependency, SdflowError
from sdflow.runtime.build import cache, processes
from sdflow.runtime.cpu import openmp

_MACOS = sys.platform == "darwin"

# Integers wrap, views may pun types, each operation rounds, and nothing reads errno or the floating-point flags.
_SEMANTICS = (
    "-std=c++17",
    "-fwrapv",
    "-fno-strict-aliasing",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-ffp-contract=off",
)
_LIBRARY = ("-shared", "-fPIC", "-fvisibility=hidden", "-fno-exceptions", "-fno-rtti", "-pipe", "-w")
_FOR_THIS_PROCESSOR = ("-march=native", "-mcpu=native")
_OPENMP = ("-fopenmp",)
_APPLE_OPENMP = ("-Xpreprocessor", "-fopenmp", "-undefined", "dynamic_lookup")
_NO_ROOM = re.compile("No space left|quota exceeded|File size limit|File too large")
_STOPPED = re.compile("Killed|Terminated|out of memory|memory exhausted")
_PROBE = """
extern "C" int omp_get_max_threads();
int threads() {
#ifdef _OPENMP
    return omp_get_max_threads();
#endif
    return 1;
}
"""


class CompileError(SdflowError):
    """The C++ compiler failed."""


@dataclass(frozen=True)
class Compiler:
    """A compiler's command line, with the user's flags. `stamp` changes when the compiler is replaced."""

    command: tuple[str, ...]
    user_flags: tuple[str, ...]
    stamp: tuple[object, ...]

    def version(self) -> str:
        return _run([*self.command, "--version"]).partition("\n")[0]

    def machine_flags(self, afresh: bool = False) -> tuple[str, ...]:
        """The flags that this compiler has for this processor and for OpenMP, found by trying them."""
        name = f"{cache.digest(self, processor(), openmp.for_apple_clang())}.flags"
        known = None if afresh else cache.read(name)
        if known is None:
            native = self._first_accepted([(flag,) for flag in _FOR_THIS_PROCESSOR])
            threads = self._first_accepted([_OPENMP, _APPLE_OPENMP] if openmp.for_apple_clang() else [_OPENMP])
            known = " ".join(native + threads).encode()
            cache.write(name, known)
        return tuple(known.decode().split())

    def has_openmp(self) -> bool:
        return "-fopenmp" in self.machine_flags(afresh=True) and "-fno-openmp" not in self.user_flags

    def compile(self, source: str, flags: Sequence[str] = (), pieces: int = 1) -> bytes:
        """The shared library of `source`. Only when the usual machine flags fail does it ask which ones exist.

        With several `pieces`, so many compilers run side by side. Each gets the whole source, and the macros
        SDFLOW_PIECES and SDFLOW_PIECE, by which the source gives it a share.
        """
        usual = (_FOR_THIS_PROCESSOR[platform.machine() != "x86_64"], *_OPENMP)
        try:
            return self._compile(source, usual, flags, pieces)
        except CompileError:
            if self.machine_flags() == usual:
                raise
        return self._compile(source, self.machine_flags(), flags, pieces)

    def _first_accepted(self, choices: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
        for flags in choices:
            with contextlib.suppress(CompileError):
                self._compile(_PROBE, flags, ())
                return flags
        self._compile(_PROBE, (), ())  # so that a full disk is not remembered as a missing feature
        return ()

    def _compile(self, source: str, machine_flags: Sequence[str], flags: Sequence[str], pieces: int = 1) -> bytes:
        with cache.workspace() as place:
            options = [*_SEMANTICS, *_LIBRARY, "-O2", f"-I{HEADERS}", *machine_flags, *flags, *self.user_flags]

            def run(*arguments: object) -> None:
                _run([*self.command, *map(str, arguments), *options], source, place)

            inputs = ["-x", "c++", "-", "-x", "none"]
            if pieces > 1:
                objects = [str(place / f"{piece}.o") for piece in range(pieces)]
                shares = ((f"-DSDFLOW_PIECE={piece}", "-o", path) for piece, path in enumerate(objects))
                compiling = partial(run, *inputs, "-c", f"-DSDFLOW_PIECES={pieces}")
                runs = [processes.in_background(partial(compiling, *share)) for share in shares]
                for done in wait(runs).done:
                    done.result()
                inputs = objects
            run(*inputs, "-o", place / "library")
            return (place / "library").read_bytes()


def compiler() -> Compiler:
    """The compiler that $CXX names, or else the first on the path, with the flags of $SDFLOW_CXXFLAGS."""
    return _compiler(os.environ.get("CXX", ""), os.environ.get("SDFLOW_CXXFLAGS", ""), os.environ.get("PATH"))


@functools.cache
def _compiler(named: str, user_flags: str, search_path: str | None) -> Compiler:
    try:
        words, flags = shlex.split(named), shlex.split(user_flags)
    except ValueError as error:
        raise SdflowError(f"CXX or SDFLOW_CXXFLAGS cannot be read: {error}.", remedy="Mend its quotes.") from None
    for name in words[:1] or ("g++", "clang++", "c++"):
        if found := shutil.which(name, path=search_path):
            programs = [found, *filter(None, (shutil.which(word, path=search_path) for word in words[1:]))]
            return Compiler((found, *words[1:]), tuple(flags), tuple(map(file_stamp, programs)))
    if words:
        raise MissingDependency(f"CXX names {words[0]!r}, which is not installed: install it, or unset CXX.")
    how = "xcode-select --install" if _MACOS else "apt install g++"
    raise MissingDependency(f"No C++ compiler was found: install g++ or clang++ (`{how}`), or set CXX.")


def file_stamp(path: str | Path) -> tuple[str, int, int]:
    """What changes when a file is replaced."""
    status = os.stat(path)
    return os.path.realpath(path), status.st_size, status.st_mtime_ns


@functools.cache
def processor() -> str:
    """What `-march=native` depends on. Machines that share a home folder must not share code."""
    if _MACOS:
        return platform.machine() + _run(["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"])
    wanted = ("model name", "flags", "Features", "CPU implementer", "CPU part", "cpu\t", "isa")
    lines = [platform.machine(), *platform.libc_ver()]
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as stream:
        lines += [line for line in itertools.takewhile(str.strip, stream) if line.startswith(wanted)]
    return " ".join(lines)


@functools.cache
def headers_digest() -> str:
    """It changes with any header that generated code may include."""
    return cache.digest([path.read_bytes() for path in sorted(HEADERS.rglob("*.h"))])


def library_name(source: str, flags: Sequence[str] = ()) -> str:
    """The name of the cache entry for a source."""
    tools = compiler(), processor(), openmp.for_apple_clang()
    return cache.digest(source, tuple(flags), _SEMANTICS, tools, headers_digest()) + ".so"


def build(source: str, flags: Sequence[str] = (), pieces: int = 1) -> Path:
    """The shared library of a C++ source, from the cache if it is there. `flags` override the usual ones."""
    return cache.file(library_name(source, flags), lambda: compiler().compile(source, flags, pieces))


def load(source: str, flags: Sequence[str] = (), pieces: int = 1) -> ctypes.CDLL:
    """Builds a source and loads it."""
    try:
        with contextlib.suppress(OSError):  # the cache may have been trimmed since, or its disk may allow no programs
            return openmp.load(build(source, flags, pieces))
        return openmp.load(cache.spare_copy(build(source, flags, pieces)))
    except OSError as error:
        raise SdflowError(
            f"Compiled code cannot be loaded: {error}",
            remedy="If its file system does not allow programs, set SDFLOW_CACHE to a folder on one that does.",
        ) from error


def _run(command: Sequence[str], text: str = "", place: Path | None = None) -> str:
    environment = {**os.environ, "LC_ALL": "C", **({"TMPDIR": str(place)} if place else {})}
    environment.pop("LD_PRELOAD", None)
    try:
        status, output = processes.run(command, text, environment)
    except OSError as error:
        raise MissingDependency(
            f"{command[0]} cannot be run: {error.strerror}. Install it again, or set CXX."
        ) from None
    if status:
        raise _failure(command[0], status, output, text)
    return output


def _failure(program: str, status: int, output: str, source: str) -> SdflowError:
    """Only a CompileError says anything about the flags, and may be remembered."""
    last_words = output.strip().rpartition("\n")[2]
    if _NO_ROOM.search(output) or status == -signal.SIGXFSZ:
        return SdflowError("The compiler ran out of disk space.", remedy="Free some space, or set TMPDIR.")
    if status in (-signal.SIGKILL, -signal.SIGTERM) or ("<stdin>:" not in output and _STOPPED.search(output)):
        return SdflowError(f"The compiler was stopped. {last_words}".strip(), remedy="If memory ran out, free some.")
    path = cache.text_file(f"{cache.digest(source)}.cpp", source)
    first_lines = "\n".join(output.replace("<stdin>", path.name).splitlines()[:30])
    return CompileError(
        f"{Path(program).name} failed on {path}:\n{first_lines}",
        remedy="Check CXX and SDFLOW_CXXFLAGS. If they are right, this is a fault in sdflow: please report it.",
    )
