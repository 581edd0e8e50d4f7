"""Monte Carlo transport of neutrons through a shield of several layers, one history at a time."""

import math
from dataclasses import dataclass

import numpy as np

SOURCE_ENERGY = 2.0e6  # eV
THERMAL_ENERGY = 0.025  # eV
LOWEST_WEIGHT = 0.05

# Water, iron, polyethylene and concrete.
THICKNESS = np.array([3.0, 2.0, 4.0, 3.0])  # cm
SCATTERING = np.array([0.45, 0.35, 0.55, 0.30])  # 1/cm
CAPTURE = np.array([0.022, 0.21, 0.027, 0.009])  # 1/cm, at thermal energy
MASS_NUMBER = np.array([1.5, 56.0, 1.4, 20.0])


@dataclass
class Neutron:
    x: float = 0.0
    mu: float = 1.0
    energy: float = SOURCE_ENERGY
    weight: float = 1.0
    layer: int = 0


class Tally:
    def __init__(self, bins):
        self.reflected = 0.0
        self.transmitted = 0.0
        self.absorbed = np.zeros(len(THICKNESS))
        self.spectrum = np.zeros(bins)
        self.collisions = 0

    def escape(self, neutron):
        if neutron.layer < 0:
            self.reflected += neutron.weight
            return
        self.transmitted += neutron.weight
        lethargy = math.log(SOURCE_ENERGY / neutron.energy)
        self.spectrum[min(int(lethargy), len(self.spectrum) - 1)] += neutron.weight


def capture_section(neutron):
    """Capture goes as one over the speed."""
    return CAPTURE[neutron.layer] * math.sqrt(THERMAL_ENERGY / neutron.energy)


def scatter(neutron, rng):
    """Elastic, and isotropic about the centre of mass."""
    a = MASS_NUMBER[neutron.layer]
    centre = rng.uniform(-1.0, 1.0)
    spread = a * a + 2 * a * centre + 1
    neutron.energy = max(neutron.energy * spread / (a + 1) ** 2, THERMAL_ENERGY)
    turn = (1 + a * centre) / math.sqrt(spread)
    sideways = math.sqrt(max(0.0, (1 - turn * turn) * (1 - neutron.mu * neutron.mu)))
    neutron.mu = neutron.mu * turn + sideways * math.cos(2 * math.pi * rng.random())


def survives_roulette(neutron, rng):
    if neutron.weight >= LOWEST_WEIGHT:
        return True
    neutron.weight *= 2
    return rng.random() < 0.5


def follow(neutron, edges, tally, rng):
    while 0 <= neutron.layer < len(THICKNESS):
        capture = capture_section(neutron)
        total = SCATTERING[neutron.layer] + capture
        neutron.x += neutron.mu * rng.exponential() / total
        if neutron.x > edges[neutron.layer + 1]:
            neutron.layer += 1
            neutron.x = edges[neutron.layer]
        elif neutron.x < edges[neutron.layer]:
            neutron.x = edges[neutron.layer]
            neutron.layer -= 1
        else:
            tally.collisions += 1
            tally.absorbed[neutron.layer] += neutron.weight * capture / total
            neutron.weight *= 1 - capture / total
            if not survives_roulette(neutron, rng):
                return
            scatter(neutron, rng)
    tally.escape(neutron)


def main(histories=2000, batches=5, seed=1):
    rng = np.random.default_rng(seed)
    edges = np.concatenate([np.zeros(1), np.cumsum(THICKNESS)])
    tally = Tally(bins=19)
    shares = np.zeros(batches)
    for batch in range(batches):
        before = tally.transmitted
        for _ in range(histories):
            follow(Neutron(), edges, tally, rng)
        shares[batch] = (tally.transmitted - before) / histories
        print(f"batch {batch + 1}: {shares[batch]:.4f} transmitted")

    count = histories * batches
    print(f"transmitted {shares.mean():.4f} +- {shares.std() / math.sqrt(batches):.4f}")
    print(f"reflected   {tally.reflected / count:.4f}")
    print(f"absorbed    {tally.absorbed.sum() / count:.4f}, most in layer {tally.absorbed.argmax()}")
    print(f"{tally.collisions / count:.1f} collisions a history")
    return tally.spectrum / count


if __name__ == "__main__":
    main()
