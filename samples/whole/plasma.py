"""The two-stream instability, by an electrostatic particle-in-cell method on a periodic line.

Times are in inverse plasma frequencies. The ions are a uniform background.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import spsolve


@dataclass(frozen=True)
class Grid:
    length: float
    cells: int

    @property
    def dx(self):
        return self.length / self.cells

    def weights(self, x):
        """The node to each side of a particle, and the right one's share."""
        place = x / self.dx
        left = np.floor(place).astype(int)
        return left % self.cells, (left + 1) % self.cells, place - left


@dataclass
class Electrons:
    x: np.ndarray
    v: np.ndarray

    def kick(self, field, dt):
        self.v -= field * dt

    def drift(self, grid, dt):
        self.x = np.mod(self.x + self.v * dt, grid.length)

    def kinetic_energy(self):
        return 0.5 * np.mean(self.v**2)


def two_beams(count, grid, rng, speed=3.0, spread=1.0, ripple=0.1):
    x = rng.random(count) * grid.length
    v = spread * rng.standard_normal(count) + speed
    v[count // 2 :] *= -1
    v *= 1 + ripple * np.sin(2 * np.pi * x / grid.length)
    return Electrons(x, v)


def laplacian(grid):
    """For all nodes but the first, whose potential is 0."""
    n = grid.cells - 1
    ones = np.ones(n)
    bands = [ones[1:], -2 * ones, ones[1:]]
    return scipy.sparse.diags(bands, [-1, 0, 1], format="csc") / grid.dx**2


def density(electrons, grid):
    left, right, share = grid.weights(electrons.x)
    counts = np.bincount(left, weights=1 - share, minlength=grid.cells)
    counts += np.bincount(right, weights=share, minlength=grid.cells)
    return counts * grid.cells / len(electrons.x)


def electric_field(electrons, grid, matrix):
    potential = np.zeros(grid.cells)
    potential[1:] = spsolve(matrix, density(electrons, grid)[1:] - 1)
    return (np.roll(potential, 1) - np.roll(potential, -1)) / (2 * grid.dx)


def at_particles(field, electrons, grid):
    left, right, share = grid.weights(electrons.x)
    return (1 - share) * field[left] + share * field[right]


def growth_rate(energy, dt):
    """Of the field's amplitude, from the start to its peak."""
    peak = max(int(energy.argmax()), 1)
    return 0.5 * np.log(energy[peak] / energy[0]) / (peak * dt)


def main(particles=100_000, steps=200, cells=256, dt=0.1, seed=42):
    grid = Grid(50.0, cells)
    electrons = two_beams(particles, grid, np.random.default_rng(seed))
    matrix = laplacian(grid)
    electric, kinetic = np.zeros(steps), np.zeros(steps)

    for step in range(steps):
        field = electric_field(electrons, grid, matrix)
        # The velocities run half a step ahead of the positions.
        electrons.kick(at_particles(field, electrons, grid), dt if step else dt / 2)
        electrons.drift(grid, dt)
        electric[step] = 0.5 * np.mean(field**2)
        kinetic[step] = electrons.kinetic_energy()
        if step % 25 == 0:
            print(f"{100 * step // steps:3d}%  field energy {electric[step]:.3e}  kinetic {kinetic[step]:.4f}")

    total = electric + kinetic
    print(f"growth rate {growth_rate(electric, dt):.3f}")
    print(f"the energy changed by {abs(total[-1] / total[0] - 1):.2%}")
    return electric


if __name__ == "__main__":
    main()
