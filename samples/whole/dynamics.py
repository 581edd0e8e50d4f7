"""Molecular dynamics of liquid argon in reduced units: Lennard-Jones forces, velocity Verlet and a thermostat."""

from dataclasses import dataclass, field

import numpy as np

CUTOFF = 2.5
SHIFT = 4 * (CUTOFF**-12 - CUTOFF**-6)

force_evaluations = 0


@dataclass
class Average:
    count: int = 0
    mean: float = 0.0
    squares: float = 0.0

    def add(self, value):
        self.count += 1
        change = value - self.mean
        self.mean += change / self.count
        self.squares += change * (value - self.mean)

    @property
    def deviation(self):
        return np.sqrt(self.squares / self.count)


@dataclass
class Liquid:
    x: np.ndarray
    v: np.ndarray
    box: float
    force: np.ndarray = field(init=False)
    potential: float = 0.0
    virial: float = 0.0

    def __post_init__(self):
        self.update_forces()

    @property
    def temperature(self):
        return np.sum(self.v**2) / (3 * len(self.v) - 3)

    @property
    def pressure(self):
        return (len(self.x) * self.temperature + self.virial / 3) / self.box**3

    def update_forces(self):
        global force_evaluations
        force_evaluations += 1
        apart = self.x[:, None, :] - self.x[None, :, :]
        apart -= self.box * np.rint(apart / self.box)
        squared = np.sum(apart**2, axis=-1)
        np.fill_diagonal(squared, np.inf)
        is_near = squared < CUTOFF**2
        inverse = np.where(is_near, 1 / squared, 0.0)
        sixth = inverse * inverse * inverse
        pair_virial = 24 * sixth * (2 * sixth - 1)
        self.force = np.sum((pair_virial * inverse)[:, :, None] * apart, axis=1)
        self.potential = 0.5 * np.sum(4 * sixth * (sixth - 1) - SHIFT * is_near)
        self.virial = 0.5 * pair_virial.sum()

    def step(self, dt):
        self.v += 0.5 * dt * self.force
        self.x = (self.x + dt * self.v) % self.box
        self.update_forces()
        self.v += 0.5 * dt * self.force

    def thermostat(self, goal, coupling=0.1):
        self.v *= np.sqrt(1 + coupling * (goal / self.temperature - 1))


def cubic_lattice(side, box):
    sites = np.arange(side**3)
    corners = np.stack([sites // side**2, sites // side % side, sites % side], axis=1)
    return (corners + 0.5) * box / side


def thermal_velocities(count, temperature):
    v = np.random.normal(0.0, np.sqrt(temperature), (count, 3))
    return v - v.mean(axis=0)


def main(side=6, steps=200, density=0.8, temperature=1.0, dt=0.004, seed=3):
    global force_evaluations
    force_evaluations = 0
    np.random.seed(seed)
    count = side**3
    box = (count / density) ** (1 / 3)
    liquid = Liquid(cubic_lattice(side, box), thermal_velocities(count, temperature), box)
    averages = {"energy": Average(), "pressure": Average()}

    for step in range(steps):
        liquid.step(dt)
        if step < steps // 2:
            liquid.thermostat(temperature)
        else:
            averages["energy"].add(liquid.potential / count)
            averages["pressure"].add(liquid.pressure)
        if step % 50 == 0:
            print(f"step {step:4d}: T = {liquid.temperature:.3f}")

    for name, average in averages.items():
        print(f"{name:9}{average.mean:7.3f} +- {average.deviation:.3f}")
    print(force_evaluations, "evaluations of the forces")
    return liquid.v


if __name__ == "__main__":
    main()
