"""Fluid solvers."""

import numpy as np

import sdflow
from samples.programs.sample import Loops, Vectorised

GRAVITY = 9.81

# The nine velocities of a lattice cell, and their shares of a fluid at rest.
CX = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
CY = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
WEIGHTS = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)


def lax_friedrichs(q, flux_x, flux_y, ratio):
    mean = 0.25 * (q[2:, 1:-1] + q[:-2, 1:-1] + q[1:-1, 2:] + q[1:-1, :-2])
    return mean - 0.5 * ratio * (flux_x[2:, 1:-1] - flux_x[:-2, 1:-1] + flux_y[1:-1, 2:] - flux_y[1:-1, :-2])


@sdflow.program
def shallow_water(h, hu, hv, steps):
    """Waves in a basin, with a time step that follows the fastest of them."""
    elapsed = 0.0
    for _ in range(steps):
        u, v, pressure = hu / h, hv / h, 0.5 * GRAVITY * h**2
        dt = 0.4 / (np.maximum(np.abs(u), np.abs(v)) + np.sqrt(GRAVITY * h)).max()
        h[1:-1, 1:-1], hu[1:-1, 1:-1], hv[1:-1, 1:-1] = (
            lax_friedrichs(h, hu, hv, dt),
            lax_friedrichs(hu, hu * u + pressure, hu * v, dt),
            lax_friedrichs(hv, hv * u, hv * v + pressure, dt),
        )
        h[0], h[-1], hu[0], hu[-1] = h[1], h[-2], -hu[1], -hu[-2]
        h[:, 0], h[:, -1], hv[:, 0], hv[:, -1] = h[:, 1], h[:, -2], -hv[:, 1], -hv[:, -2]
        elapsed += dt
    return elapsed


@sdflow.program
def lattice_boltzmann(f, omega, steps):
    """Collision and streaming of nine populations on a torus. Returns the density."""
    cx, cy, weights = CX[:, None, None], CY[:, None, None], WEIGHTS[:, None, None]
    for _ in range(steps):
        density = f.sum(axis=0)
        ux, uy = (f * cx).sum(axis=0) / density, (f * cy).sum(axis=0) / density
        along = 3 * (cx * ux + cy * uy)
        equilibrium = weights * density * (1 + along + 0.5 * along**2 - 1.5 * (ux**2 + uy**2))
        f += omega * (equilibrium - f)
        for k in range(9):
            f[k] = np.roll(f[k], (CX[k], CY[k]), axis=(0, 1))
    return f.sum(axis=0)


@sdflow.program
def project_velocity(u, v, tolerance, most_sweeps):
    """Removes the divergence of a flow, solving for the pressure until it settles. Returns the number of sweeps."""
    divergence = 0.5 * (u[2:, 1:-1] - u[:-2, 1:-1] + v[1:-1, 2:] - v[1:-1, :-2])
    p = np.zeros_like(u)
    change, sweeps = np.inf, 0
    while change > tolerance and sweeps < most_sweeps:
        new = 0.25 * (p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - divergence)
        change = np.abs(new - p[1:-1, 1:-1]).max()
        p[1:-1, 1:-1] = new
        sweeps += 1
    u[1:-1, 1:-1] -= 0.5 * (p[2:, 1:-1] - p[:-2, 1:-1])
    v[1:-1, 1:-1] -= 0.5 * (p[1:-1, 2:] - p[1:-1, :-2])
    return sweeps


def minmod(a, b):
    return np.where(a * b > 0, np.where(np.abs(a) < np.abs(b), a, b), 0)


@sdflow.program
def burgers(u, ratio, steps):
    """Shocks in one dimension, by Godunov's fluxes between limited slopes."""
    for _ in range(steps):
        jumps = np.diff(u)
        slope = minmod(jumps[:-1], jumps[1:])
        left, right = (u[1:-1] + 0.5 * slope)[:-1], (u[1:-1] - 0.5 * slope)[1:]
        flow = 0.5 * np.maximum(np.maximum(left, 0) ** 2, np.minimum(right, 0) ** 2)
        u[2:-2] -= ratio * np.diff(flow)


@sdflow.program
def advect_smoke(smoke, u, v, dt):
    """Semi-Lagrangian transport: each cell looks upstream, and interpolates there."""
    rows, columns = smoke.shape
    moved = np.empty_like(smoke)
    for i in range(rows):
        for j in range(columns):
            x = min(max(i - dt * u[i, j], 0.0), rows - 1.001)
            y = min(max(j - dt * v[i, j], 0.0), columns - 1.001)
            a, b = int(x), int(y)
            s, t = x - a, y - b
            upper = (1 - t) * smoke[a, b] + t * smoke[a, b + 1]
            lower = (1 - t) * smoke[a + 1, b] + t * smoke[a + 1, b + 1]
            moved[i, j] = (1 - s) * upper + s * lower
    return moved


def flow(rng, n):
    return rng.uniform(-0.5, 0.5, (n, n)), rng.uniform(-0.5, 0.5, (n, n))


SAMPLES = [
    Vectorised(shallow_water, lambda rng, n: (1 + rng.random((n, n)), *flow(rng, n), 10), 13, 400),
    Vectorised(
        lattice_boltzmann,
        lambda rng, n: (WEIGHTS[:, None, None] * rng.uniform(0.9, 1.1, (9, n, n)), 1.2, 8),
        13,
        256,
    ),
    Vectorised(project_velocity, lambda rng, n: (*flow(rng, n), 5e-3, 60), 13, 400),
    Vectorised(burgers, lambda rng, n: (rng.uniform(-1, 1, n), 0.4, 30), 53, 100_000),
    Loops(advect_smoke, lambda rng, n: (rng.random((n, n)), *flow(rng, n), 5.0), 13, 1000),
]
