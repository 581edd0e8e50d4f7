"""How long it takes to get from source to fused maps, in seconds of CPU time."""

import gc
import importlib.util
import tempfile
import time
from pathlib import Path

import numpy as np

import sdflow
from benchmarks import workloads
from sdflow.ir import maps_below
from sdflow.transformations.auto.pipeline import prepare

CHAINS = {
    "new arrays": ("x = x * 1.5", "x = np.sin(x)", "x = x + y"),
    "shared values": ("z = np.sin(x)", "x = x * z", "x = x + z"),
    "in place": ("x *= 1.5", "x -= 2.0", "x += y"),
}


def chain(folder, lines, length):
    """A function of `length` elementwise operations, in a file of its own."""
    body = "".join(f"    {lines[at % len(lines)]}\n" for at in range(length))
    path = Path(tempfile.mkdtemp(dir=folder)) / "chain.py"
    path.write_text(f"import numpy as np\n\ndef chain(x, y):\n{body}    return x\n")
    spec = importlib.util.spec_from_file_location("chain", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.chain


def report(name, function, *arguments):
    gc.collect()  # The last graph is not this one's to clear away.
    start = time.process_time()
    graph = sdflow.program(function).to_graph(*arguments)
    traced = time.process_time()
    prepare(graph)
    end = time.process_time()
    print(f"{name:24}{traced - start:8.3f}{end - traced:8.3f}{end - start:8.3f}{len(maps_below(graph)):6}", flush=True)


def main():
    x, y = np.ones((2, 1000, 1000), np.float32)
    prepare(sdflow.program(workloads.distance).to_graph(x, y))  # so that imports are not timed
    print(f"{'':24}{'trace':>8}{'fuse':>8}{'both':>8}{'maps':>6}")
    report("softmax", workloads.softmax, x)
    with tempfile.TemporaryDirectory() as folder:
        for name, lines in CHAINS.items():
            for length in (300, 3000):
                report(f"{name}, {length}", chain(folder, lines, length), x, y)


if __name__ == "__main__":
    main()
