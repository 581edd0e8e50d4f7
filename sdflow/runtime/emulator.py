"""Runs CUDA source on the CPU, through `codegen/headers/emulator.h`."""

from __future__ import annotations

import ctypes
import functools
import itertools
import mmap
import os
import sys
import threading
from collections.abc import Sequence

from sdflow.errors import SdflowError
from sdflow.runtime.build import toolchain

# Fibers switch stacks, which would confuse the address sanitizer.
_FLAGS = ("-O1", "-fno-stack-protector", "-fno-sanitize=address")
_MAX_THREADS, _MAX_CLUSTER, _MAX_BLOCKS, _MAX_SHARED_BYTES = 1024, 16, 2**31 - 1, 227 << 10
# The odd kilobytes spread the tops of the stacks over the cache.
_STACK_BYTES = (256 << 10) + (1 << 10) + 64
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0

_FAULTS = (
    "",
    "waits at a barrier that other threads never reach",
    "waits at another barrier than the rest of its team",
    "makes a wide access at a misaligned address",
    "is in a block that writes outside its shared memory",
    "touches the shared memory of a block that may not be running",
    "names the wrong lanes in a shuffle or a barrier",
)

# The emulator's state is static, and all modules share the stacks.
_one_at_a_time = threading.Lock()
os.register_at_fork(
    before=_one_at_a_time.acquire, after_in_parent=_one_at_a_time.release, after_in_child=_one_at_a_time.release
)


class _Launch(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("blocks", "threads", "cluster", "shared_bytes", "stack_bytes", "seed")),
        ("arguments", ctypes.c_char_p),
        ("stacks", ctypes.c_void_p),
        *((name, ctypes.c_int64) for name in ("fault", "block", "thread", "clusters_started", "is_done")),
    )


@functools.lru_cache(maxsize=4)
def _stacks(warps: int) -> mmap.mmap:
    return mmap.mmap(-1, warps * 32 * _STACK_BYTES, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)


class EmulatedModule:
    """The kernels of one CUDA source. Each launch runs its threads in another order, the same in every process."""

    def __init__(self, source: str, kernels: Sequence[str]) -> None:
        entries = "".join(f"SD_EMULATE({kernel})\n" for kernel in dict.fromkeys(kernels))
        self._library = toolchain.load(f"{source}\n{entries}", _FLAGS)
        self._seeds = itertools.count(1)

    def launch(self, name: str, blocks: int, threads: int, cluster: int, shared_bytes: int, parameters: bytes) -> None:
        """Runs a kernel to its end. `parameters` are laid out as a C struct, and pointers are the host's."""
        _check_launch(name, blocks, threads, cluster, shared_bytes)
        with _one_at_a_time:
            stacks = _stacks(max(threads * cluster, _MAX_THREADS) // 32 + 1)
            address = ctypes.addressof(ctypes.c_char.from_buffer(stacks))
            seed = next(self._seeds)
            request = _Launch(blocks, threads, cluster, shared_bytes, _STACK_BYTES, seed, parameters, address)
            run, reference = self._library[f"sdflow_emulate_{name}"], ctypes.byref(request)
            while not request.is_done:
                run(reference)
        if request.fault:
            raise SdflowError(
                f"In the kernel {name}, thread {request.thread} of block {request.block} {_FAULTS[request.fault]}."
            )


def _check_launch(name: str, blocks: int, threads: int, cluster: int, shared_bytes: int) -> None:
    """Refuses what a GPU would."""
    limits = {
        "blocks": (blocks, 1, _MAX_BLOCKS),
        "threads a block": (threads, 1, _MAX_THREADS),
        "blocks a cluster": (cluster, 1, _MAX_CLUSTER),
        "bytes of shared memory": (shared_bytes, 0, _MAX_SHARED_BYTES),
    }
    for what, (value, least, most) in limits.items():
        if not least <= value <= most:
            raise SdflowError(f"The kernel {name} cannot have {value} {what}: a GPU takes {least} to {most}.")
    if blocks % cluster:
        raise SdflowError(f"The {blocks} blocks of the kernel {name} are no whole number of clusters of {cluster}.")
