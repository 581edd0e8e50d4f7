"""Bodies that act on one another."""

import math

import numpy as np

import sdflow
from samples.programs.sample import Loops, Vectorised


def accelerations(position, mass, softening):
    apart = position[None, :, :] - position[:, None, :]
    squared = (apart**2).sum(axis=2) + softening**2
    return (apart * (mass / (squared * np.sqrt(squared)))[:, :, None]).sum(axis=1)


@sdflow.program
def star_cluster(position, velocity, mass, dt, steps):
    """Leapfrog under softened gravity. Returns the kinetic energy."""
    for _ in range(steps):
        position += 0.5 * dt * velocity
        velocity += dt * accelerations(position, mass, 0.05)
        position += 0.5 * dt * velocity
    return 0.5 * (mass * (velocity**2).sum(axis=1)).sum()


@sdflow.program
def lennard_jones(position, box, cutoff):
    """The forces on atoms in a periodic box, and their potential energy."""
    apart = position[:, None] - position
    apart -= box * np.rint(apart / box)
    squared = np.einsum("ijk,ijk->ij", apart, apart)
    inverse = np.where((squared > 0) & (squared < cutoff**2), 1 / np.maximum(squared, 1e-12), 0)
    sixth = inverse**3
    forces = np.einsum("ij,ijk->ik", 24 * inverse * sixth * (2 * sixth - 1), apart)
    return forces, 2 * (sixth * (sixth - 1)).sum()


@sdflow.program
def coulomb_field(position, charge):
    """The field at each charge from all the others."""
    n = len(charge)
    field = np.zeros((n, 3))
    for i in range(n):
        for j in range(n):
            if i == j:
                continue
            dx = position[i, 0] - position[j, 0]
            dy = position[i, 1] - position[j, 1]
            dz = position[i, 2] - position[j, 2]
            squared = dx * dx + dy * dy + dz * dz
            strength = charge[j] / (squared * math.sqrt(squared))
            field[i, 0] += strength * dx
            field[i, 1] += strength * dy
            field[i, 2] += strength * dz
    return field


@sdflow.program
def pair_distances(position, reach, bins):
    """A histogram of the distances between all pairs, from which the radial distribution follows."""
    counts = np.zeros(bins, np.int64)
    for i in range(len(position)):
        for j in range(i):
            squared = 0.0
            for axis in range(3):
                squared += (position[i, axis] - position[j, axis]) ** 2
            shell = int(math.sqrt(squared) / reach * bins)
            if shell < bins:
                counts[shell] += 1
    return counts


def crystal(rng, n):
    """Atoms near the points of a cubic lattice with `n` on a side."""
    return 1.2 * np.indices((n, n, n)).reshape(3, -1).T.copy() + rng.random((n**3, 3)) / 10, 1.2 * n, 2.5


SAMPLES = [
    Vectorised(
        star_cluster,
        lambda rng, n: (rng.normal(size=(n, 3)), rng.normal(size=(n, 3)), rng.random(n) / n, 0.01, 4),
        21,
        600,
    ),
    Vectorised(lennard_jones, crystal, 3, 10),
    Loops(coulomb_field, lambda rng, n: (rng.random((n, 3)), rng.normal(size=n)), 70, 2000),
    Loops(pair_distances, lambda rng, n: (rng.random((n, 3)), 1.0, 50), 70, 2500),
]
