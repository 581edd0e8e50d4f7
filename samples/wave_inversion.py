"""Recover a wave's speed from recordings, by a simulation's gradient: python samples/wave_inversion.py [PLOT.png]"""

import sys

import numpy as np
import scipy.optimize

import sdflow

SIZE, STEPS = 48, 160


def recordings(speed, sources):
    """What microphones along two edges hear of a pulse from each source."""
    u, before = np.zeros_like(sources), np.zeros_like(sources)
    heard = np.empty((STEPS, 2, len(sources), SIZE))
    for step in range(STEPS):
        bend = np.roll(u, 1, 1) + np.roll(u, -1, 1) + np.roll(u, 1, 2) + np.roll(u, -1, 2) - 4 * u
        time = (step - 20) / 6
        before, u = u, 2 * u - before + 0.2 * speed**2 * bend + sources * time * np.exp(-time * time)
        heard[step, 0], heard[step, 1] = u[:, 2], u[:, :, 2]
    return heard


def misfit(speed, sources, observed):
    return ((recordings(speed.reshape(SIZE, SIZE), sources) - observed) ** 2).sum()


def invert(iterations=40):
    y, x = np.mgrid[:SIZE, :SIZE] / SIZE
    truth = (
        1
        + 0.15 * np.exp(-60 * ((x - 0.4) ** 2 + (y - 0.6) ** 2))
        - 0.1 * np.exp(-90 * ((x - 0.7) ** 2 + (y - 0.3) ** 2))
    )
    sources = np.zeros((4, SIZE, SIZE))
    sources[range(4), [12, 12, 36, 36], [12, 36, 12, 36]] = 1
    found = scipy.optimize.minimize(
        sdflow.value_and_grad(misfit),
        np.ones(SIZE * SIZE),
        (sources, recordings(truth, sources)),
        "L-BFGS-B",
        jac=True,
        bounds=scipy.optimize.Bounds(0.7, 1.3),
        options={"maxiter": iterations},
    )
    return truth, found.x.reshape(SIZE, SIZE)


def plot(truth, recovered, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.5), layout="constrained")
    for axes, name, speed in zip(figure.subplots(1, 2), ("True speed", "Recovered"), (truth, recovered), strict=True):
        image = axes.imshow(speed, "RdBu_r", vmin=0.85, vmax=1.15)
        axes.set_title(name)
    figure.colorbar(image, ax=figure.axes)
    figure.savefig(path)


if __name__ == "__main__":
    truth, recovered = invert()
    print(f"The error fell from {np.linalg.norm(truth - 1):.3f} to {np.linalg.norm(truth - recovered):.3f}.")
    plot(truth, recovered, sys.argv[1] if sys.argv[1:] else "wave_inversion.png")
