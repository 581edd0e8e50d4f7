"""Save and load a graph of 10,000 nodes, beside the `json` module on the same text."""

import json
import tempfile
import time
from pathlib import Path

from benchmarks.large_graph import large_graph
from sdflow import ir
from sdflow.api.files import load, save


def cpu_seconds(action) -> float:
    def once() -> float:
        start = time.process_time()
        action()
        return time.process_time() - start

    return min(once() for _ in range(3))


def main() -> None:
    graph = large_graph(10_000)
    print(f"{len(graph.all(ir.Node)):,} nodes, {len(graph.all(ir.Element)):,} elements; CPU seconds, best of 3")
    with tempfile.TemporaryDirectory() as folder:
        for path in (Path(folder, "large.sdflow"), Path(folder, "large.sdflow.gz")):
            saving, loading = cpu_seconds(lambda p=path: save(graph, p)), cpu_seconds(lambda p=path: load(p))
            print(f"{path.name:16} save {saving:.2f}  load {loading:.2f}  {path.stat().st_size / 1e6:.2f} MB")
        text = Path(folder, "large.sdflow").read_text()
    data = json.loads(text)
    dumping, parsing = cpu_seconds(lambda: json.dumps(data)), cpu_seconds(lambda: json.loads(text))
    print(f"{'json alone':16} save {dumping:.2f}  load {parsing:.2f}")


if __name__ == "__main__":
    main()
