"""PTX and SASS to read: each line with the number of the line of CUDA that it comes from, or 0."""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from sdflow.errors import MissingDependency, SdflowError
from sdflow.runtime.build.nvrtc import Cubin

_PTX_PLACE = re.compile(r"\s*\.loc\s+(\d+) (\d+) \d+(?:, function_name .*, inlined_at (\d+) (\d+) \d+)?")
_SASS_PLACE = re.compile(r'"[^"]*\.cu", line (\d+)')


def ptx_lines(cubin: Cubin) -> list[tuple[str, int]]:
    """A header's function counts for the line that called it."""
    own = re.search(r'\.file\s+(\d+) "[^"]*\.cu"', cubin.ptx)
    lines, number = [], 0
    for line in re.split(r"\n\s*\.(?:file|section)\s", cubin.ptx)[0].splitlines():
        if place := _PTX_PLACE.match(line):
            ours = [int(at) for file, at in (place.group(1, 2), place.group(3, 4)) if own and file == own[1]]
            number = ours[-1] if ours else number
        elif line.strip() and not line.startswith("//"):
            number = 0 if line.startswith((".", "}")) else number
            lines.append((line.expandtabs(4), number))
    return lines


def sass_lines(cubin: Cubin) -> list[tuple[str, int]]:
    lines, number = [], 0
    for line in _disassembled(cubin.binary).splitlines():
        if "//## File" in line:
            number = int((_SASS_PLACE.findall(line) or [number])[-1])
        elif re.match(r"\s+/\*[0-9a-f]+\*/", line):
            lines.append(("    " + " ".join(line.partition("*/")[2].split()).replace(" ;", ";"), number))
        elif line.endswith(":") and not line.startswith(".text."):
            lines.append((line, 0))
    return lines


def _disassembled(binary: bytes) -> str:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary)
        file.flush()
        command = [_nvdisasm(), "--print-code", "--print-line-info-inline", file.name]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise SdflowError(f"nvdisasm failed: {result.stderr.strip()}")
    return result.stdout


def _nvdisasm() -> str:
    """From NVIDIA's wheel, or else from a toolkit."""
    package = importlib.util.find_spec("nvidia")
    roots = package.submodule_search_locations or () if package else ()
    folders = [str(folder) for root in roots for folder in Path(root).glob("*/bin")]
    if found := shutil.which("nvdisasm", path=os.pathsep.join([*folders, *os.get_exec_path()])):
        return found
    raise MissingDependency("SASS needs nvdisasm.", remedy="pip install nvidia-cuda-nvdisasm")
