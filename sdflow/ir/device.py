"""What plans and legality checks need to know about a machine."""

from __future__ import annotations

from dataclasses import dataclass

WARP_SIZE = 32


@dataclass(frozen=True)
class Device:
    """The defaults describe an H100 in a host with two AVX2 cores.

    The floats are the speeds that `analysis.cost` works from: times in seconds, and bandwidths and operations for each
    second. docs/optimizer.md says what each one is, and how it is measured.
    """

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
    shared_bandwidth: float = 24e12
    bus_bandwidth: float = 10e9
    fetch_seconds: float = 10e-6
    barrier_seconds: float = 450e-9
    gpu_load_seconds: float = 150e-9
    gpu_operations: float = 4e12
    gpu_tile_operations: float = 19e12
    block_operations: float = 45e9

    cpu_threads: int = 2
    vector_bytes: int = 32
    cpu_l1_bytes: int = 32 << 10
    cpu_l2_bytes: int = 512 << 10
    cpu_bandwidth: float = 32e9
    cpu_l2_bandwidth: float = 160e9
    cpu_l1_bandwidth: float = 400e9
    cpu_instructions: float = 10e9
    cpu_vector_operations: float = 320e9
    cpu_latency_seconds: float = 0.9e-9
    team_seconds: float = 1e-6

    @property
    def blocks_per_cluster(self) -> int:
        """The largest portable cluster; 1 where there are no clusters."""
        return 8 if self.compute_capability >= (9, 0) else 1
