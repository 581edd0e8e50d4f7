"""Stencils on regular grids."""

import numpy as np

import sdflow
from samples.programs.sample import Loops, Vectorised


@sdflow.program
def heated_plate(temperature, source, rate, steps):
    """Explicit diffusion, with the edges held at their first temperature."""
    t = temperature.copy()
    for _ in range(steps):
        curvature = t[2:, 1:-1] + t[:-2, 1:-1] + t[1:-1, 2:] + t[1:-1, :-2] - 4 * t[1:-1, 1:-1]
        t[1:-1, 1:-1] += rate * curvature + source[1:-1, 1:-1]
    return t


@sdflow.program
def acoustic_wave(pressure, courant, steps):
    """Leapfrog in three dimensions, through a medium whose speed varies."""
    now, before = pressure.copy(), pressure.copy()
    for _ in range(steps):
        centre = now[1:-1, 1:-1, 1:-1]
        around = now[2:, 1:-1, 1:-1] + now[:-2, 1:-1, 1:-1] + now[1:-1, 2:, 1:-1] + now[1:-1, :-2, 1:-1]
        around += now[1:-1, 1:-1, 2:] + now[1:-1, 1:-1, :-2]
        before[1:-1, 1:-1, 1:-1] = 2 * centre - before[1:-1, 1:-1, 1:-1] + courant**2 * (around - 6 * centre)
        now, before = before, now
    return now


def periodic_laplacian(field):
    return np.roll(field, 1, 0) + np.roll(field, -1, 0) + np.roll(field, 1, 1) + np.roll(field, -1, 1) - 4 * field


@sdflow.program
def gray_scott(u, v, steps, feed=0.035, kill=0.065):
    """Two chemicals that react and diffuse on a torus."""
    for _ in range(steps):
        reaction = u * v * v
        u += 0.16 * periodic_laplacian(u) - reaction + feed * (1 - u)
        v += 0.08 * periodic_laplacian(v) + reaction - (feed + kill) * v


@sdflow.program
def game_of_life(alive, generations):
    """Conway's rules, with dead cells beyond the edges."""
    for _ in range(generations):
        cells = np.pad(alive.astype(np.uint8), 1)
        columns = cells[:-2] + cells[1:-1] + cells[2:]
        block = columns[:, :-2] + columns[:, 1:-1] + columns[:, 2:]
        alive = (block == 3) | (alive & (block == 4))
    return alive


@sdflow.program
def gauss_seidel(potential, charge, sweeps):
    """Relaxation in place: each point sees the new values above it and to its left."""
    rows, columns = potential.shape
    for _ in range(sweeps):
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                around = potential[i - 1, j] + potential[i + 1, j] + potential[i, j + 1] + potential[i, j - 1]
                potential[i, j] = 0.25 * (around + charge[i, j])


@sdflow.program
def edge_preserving_diffusion(image, contrast, steps):
    """Perona and Malik's smoothing, in which little flows across a steep difference."""
    rows, columns = image.shape
    old, new = image.copy(), image.copy()
    for _ in range(steps):
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                centre = old[i, j]
                vertical = flux(old[i - 1, j] - centre, contrast) + flux(old[i + 1, j] - centre, contrast)
                horizontal = flux(old[i, j - 1] - centre, contrast) + flux(old[i, j + 1] - centre, contrast)
                new[i, j] = centre + 0.2 * (vertical + horizontal)
        old, new = new, old
    return old


def flux(difference, contrast):
    if abs(difference) > contrast:
        return 0.0
    return difference * (1 - (difference / contrast) ** 2) ** 2


SAMPLES = [
    Vectorised(heated_plate, lambda rng, n: (rng.random((n, n)), rng.random((n, n)) / 100, 0.2, 20), 19, 800),
    Vectorised(
        acoustic_wave,
        lambda rng, n: (rng.random((n, n, n), np.float32), rng.random((n - 2,) * 3, np.float32) / 2, 9),
        11,
        120,
    ),
    Vectorised(gray_scott, lambda rng, n: (rng.random((n, n)), rng.random((n, n)) / 4, 20), 19, 400),
    Vectorised(game_of_life, lambda rng, n: (rng.random((n, n)) < 0.3, 20), 37, 1500),
    Loops(gauss_seidel, lambda rng, n: (rng.random((n, n)), rng.random((n, n)), 10), 19, 500),
    Loops(edge_preserving_diffusion, lambda rng, n: (rng.random((n, n)), 0.5, 10), 19, 600),
]
