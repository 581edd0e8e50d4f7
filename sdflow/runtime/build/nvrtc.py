"""Compiles CUDA source with NVRTC, which needs neither a GPU nor a CUDA toolkit."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from sdflow.codegen.abi import HEADERS
from sdflow.codegen.includes import header_text
from sdflow.errors import MissingDependency, SdflowError
from sdflow.runtime.build import cache

_OPTIONS = ("--std=c++17", "--fmad=false", "--generate-line-info", "--ptxas-options=-v", "--disable-warnings")
# NVRTC's own cache starts the driver, which bars a fork, and a hit in it loses the assembler's report.
_FIRST_WITH_CACHE = (12, 9)
_MANY_KERNELS, _FIRST_IN_THREADS = 8, (13, 0)
"""So many kernels are optimised and assembled on all cores."""
_OLDEST, _FIRST_WITH_CLUSTERS, _WITH_WGMMA = 75, 90, 90


@dataclass(frozen=True)
class Usage:
    """What one thread of a kernel needs. `shared_bytes` is the block's static part alone."""

    registers: int
    spill_bytes: int
    stack_bytes: int
    shared_bytes: int


@dataclass(frozen=True)
class Cubin:
    binary: bytes
    ptx: str
    usage: Mapping[str, Usage]


@functools.cache
def _nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError, OSError) as error:
        raise MissingDependency("NVRTC is not installed: pip install '.[nvrtc]' in sdflow's folder.") from error
    return nvrtc


def version() -> str:
    """Of the library in use, which is the one that was loaded first: it may be another package's."""
    major, minor = _checked(_nvrtc().nvrtcVersion())
    return f"{major}.{minor}"


def compile_cuda(source: str, arch: int, name: str = "kernels.cu") -> Cubin:
    """Machine code for the compute capability `arch` (90 is sm_90). Line information refers to the file `name`.

    For a GPU that NVRTC does not know, the binary is PTX, which the driver compiles as it loads it.
    """
    _check_architecture(source, arch)
    nvrtc = _nvrtc()
    known = max(other for other in _checked(nvrtc.nvrtcGetSupportedArchs())[0] if other <= arch)
    headers = sorted(path.relative_to(HEADERS).as_posix() for path in HEADERS.rglob("*.h"))
    texts, names = [header_text(header).encode() for header in headers], [header.encode() for header in headers]
    (program,) = _checked(nvrtc.nvrtcCreateProgram(source.encode(), name.encode(), len(headers), texts, names))
    try:
        suffix = "a" * (known == arch == _WITH_WGMMA and "sd::described" in source)
        no_cache = ["--no-cache"] * (_checked(nvrtc.nvrtcVersion()) >= _FIRST_WITH_CACHE)
        options = [option.encode() for option in (f"--gpu-architecture=sm_{known}{suffix}", *_OPTIONS, *no_cache)]
        if source.count("__global__") >= _MANY_KERNELS and _checked(nvrtc.nvrtcVersion()) >= _FIRST_IN_THREADS:
            options += [b"--split-compile=0", b"--ptxas-options=--split-compile=0"]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = _text(_fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog))
        if status:
            raise _failure(source, log)
        ptx = _fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
        binary = _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN) if known == arch else ptx
        return Cubin(binary, _text(ptx), _usage(log))
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _check_architecture(source: str, arch: int) -> None:
    if arch < _OLDEST:
        raise SdflowError(f"sm_{arch} is too old: sdflow needs sm_{_OLDEST} or later.", remedy='Use target="cpu".')
    if arch < _FIRST_WITH_CLUSTERS and re.search(r'^extern "C".* __cluster_dims__\(', source, re.MULTILINE):
        raise SdflowError(
            f"A map is scheduled as gpu_cluster, but sm_{arch} has no clusters.",
            remedy="Schedule it as gpu_block, or optimise the graph for this device.",
        )


def _checked(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if result[0]:
        raise SdflowError(f"NVRTC failed with {result[0].name}.")
    return result[1:]


def _fetch(program: Any, size_of: Callable[..., Any], read: Callable[..., Any]) -> bytes:
    buffer = bytearray(_checked(size_of(program))[0])
    _checked(read(program, buffer))
    return bytes(buffer)


def _text(data: bytes) -> str:
    return data.rstrip(b"\0").decode(errors="replace")


def _failure(source: str, log: str) -> SdflowError:
    path = cache.text_file(f"{cache.digest(source)}.cu", source)
    first_lines = "\n".join(log.splitlines()[:30])
    return SdflowError(f"NVRTC failed on {path}:\n{first_lines}", remedy="This is a fault in sdflow: please report it.")


def _usage(log: str) -> dict[str, Usage]:
    """Reads the assembler's report, which has one section a kernel."""

    def figure(section: str, words: str) -> int:
        found = re.search(rf"(\d+) {words}", section)
        return int(found[1]) if found else 0

    figures = ("registers", "bytes spill stores", "bytes stack frame", "bytes smem")
    sections = log.split("Compiling entry function '")[1:]
    return {section.partition("'")[0]: Usage(*(figure(section, words) for words in figures)) for section in sections}
