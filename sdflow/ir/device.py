"""What plans and legality checks need to know about a machine."""

from __future__ import annotations

from dataclasses import dataclass

WARP_SIZE = 32


@dataclass(frozen=True)
class Device:
    """The defaults describe an H100 in a host with two AVX2 cores."""

    name: str = "NVIDIA H100"
    compute_capability: tuple[int, int] = (9, 0)
    multiprocessors: int = 132
    threads_per_block: int = 1024
    threads_per_multiprocessor: int = 2048
    registers_per_multiprocessor: int = 65536
    shared_bytes_per_block: int = 227 * 1024
    shared_bytes_per_multiprocessor: int = 228 * 1024
    gpu_cache_bytes: int = 50 << 20
    gpu_bandwidth: float = 2.9e12
    gpu_cache_bandwidth: float = 8e12
    half_product_flops: float = 760e12
    float32_flops: float = 50e12
    launch_seconds: float = 2e-6

    cpu_threads: int = 2
    vector_bytes: int = 32
    cpu_l1_bytes: int = 32 << 10
    cpu_l2_bytes: int = 512 << 10

    @property
    def blocks_per_cluster(self) -> int:
        """The largest portable cluster; 1 where there are no clusters."""
        return 8 if self.compute_capability >= (9, 0) else 1
