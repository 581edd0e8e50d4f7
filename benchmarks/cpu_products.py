"""Programs round matrix products on a CPU in float32, beside PyTorch and its fused attention kernel."""

from functools import partial

import numpy as np
import torch

import sdflow
from benchmarks import models
from benchmarks.cpu import least_seconds
from benchmarks.products import in_torch

CASES = {
    "attention": (models.attention, [(1, 8, 2048, 64)] * 3),
    "attention_128": (models.attention, [(1, 4, 2000, 128)] * 3),
    "attention_short": (models.attention, [(8, 12, 197, 64)] * 3),
    "causal_attention": (models.causal_attention, [(1, 8, 2048, 64)] * 3),
    "narrow_network": (models.narrow_network, [(50000, 64), (64, 128), (128, 128), (128, 16)]),
    "log_partition": (models.log_partition, [(2000, 256), (256, 5000)]),
    "best_match": (models.best_match, [(5000, 128), (128, 3000)]),
}


def main():
    dot = torch.nn.functional.scaled_dot_product_attention
    fused = {models.attention: dot, models.causal_attention: partial(dot, is_causal=True)}
    print("| Workload | sdflow, ms | torch | ratio |\n|---|--:|--:|--:|")
    for name, (function, shapes) in CASES.items():
        arrays = models.random_inputs(np.float32, shapes)
        ours = partial(sdflow.program(function), *arrays)
        theirs = partial(fused.get(function) or in_torch(function), *map(torch.from_numpy, arrays))
        np.testing.assert_allclose(ours(), theirs(), atol=1e-4)
        mine, peer = least_seconds({"sdflow": ours, "torch": theirs}).values()
        print(f"| {name} | {mine * 1e3:.1f} | {peer * 1e3:.1f} | {peer / mine:.2f} |", flush=True)


if __name__ == "__main__":
    main()
