"""Draws the JSON files of `benchmarks.gpu` and `benchmarks.cpu` side by side. Needs matplotlib.

python -m benchmarks.plot gpu.json cpu.json -o docs/performance.svg
"""

import argparse
import json
import statistics
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib import ticker

LEFT, RIGHT = 0.2, 64
MARKERS = {
    "NumPy": ("o", "#0072b2"),
    "CuPy": ("o", "#56b4e9"),
    "torch": ("s", "#d55e00"),
    "torch.compile": ("D", "#e69f00"),
    "JAX": ("^", "#009e73"),
}


def draw(axes, results):
    """Each time is a multiple of ours. What lies beyond the axis is drawn hollow, at its edge."""
    rows = results["rows"]
    read = [row["limit"] / row["times"]["sdflow"] for row in rows]
    axes.barh(range(len(rows)), read, height=0.7, color="0.86", label="reading the inputs once from memory")
    axes.axvline(1, color="black", linewidth=1.2, label="sdflow")
    for peer in (peer for peer in MARKERS if peer in rows[0]["times"]):
        marker, color = MARKERS[peer]
        ratios = [row["times"][peer] / row["times"]["sdflow"] for row in rows]
        style = {"marker": marker, "color": color, "linestyle": "", "markersize": 5, "clip_on": False}
        axes.plot([ratio if ratio <= RIGHT else None for ratio in ratios], range(len(rows)), label=peer, **style)
        axes.plot([RIGHT if ratio > RIGHT else None for ratio in ratios], range(len(rows)), fillstyle="none", **style)
    lead = statistics.geometric_mean(row["ratio"] for row in rows)
    axes.set_title(f"{results['device']}\nfastest peer: {lead:.2f} in geometric mean", fontsize="medium")
    axes.set(xscale="log", xlim=(LEFT, RIGHT), ylim=(len(rows) - 0.4, -0.6), xlabel="time as a multiple of sdflow's")
    axes.set_xticks([0.25, 0.5, 1, 2, 4, 8, 16, 32, RIGHT], ["¼", "½", "1", "2", "4", "8", "16", "32", f"{RIGHT}+"])
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    axes.set_yticks(range(len(rows)), [row["workload"] for row in rows])
    axes.tick_params(length=0)
    axes.grid(color="0.92", linewidth=0.6)
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True, help="an .svg or a .png")
    options = parser.parse_args()
    panels = [json.loads(path.read_text()) for path in options.results]
    plt.rcParams.update({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "sdflow"})
    size = 1 + 4 * max(len(panels), 1.6), 1.4 + 0.19 * max(len(panel["rows"]) for panel in panels)
    figure, grid = plt.subplots(1, len(panels), figsize=size, layout="constrained", squeeze=False)
    legend = {}
    for axes, panel in zip(grid[0], panels, strict=True):
        draw(axes, panel)
        legend |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    labels = sorted(legend, key=lambda label: (label != "sdflow", label not in MARKERS))
    handles = [legend[label] for label in labels]
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False, columnspacing=1)
    figure.savefig(options.output, dpi=120, metadata={"Date": None})


if __name__ == "__main__":
    main()
