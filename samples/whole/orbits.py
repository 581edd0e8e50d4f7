"""Which orbits near Arenstorf's survive? A craft between Earth and Moon, by Runge-Kutta steps of adaptive size.

The frame turns with the two bodies, which are a distance of 1 apart.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

MOON = 0.012277471  # share of the mass
EARTH = 1 - MOON
EARTH_RADIUS, MOON_RADIUS = 0.0166, 0.0045
PERIOD = 17.0652165601579625


class Crash(Exception):
    pass


@dataclass(frozen=True)
class State:
    x: float
    y: float
    vx: float
    vy: float

    def __add__(self, other):
        return State(self.x + other.x, self.y + other.y, self.vx + other.vx, self.vy + other.vy)

    def __rmul__(self, factor):
        return State(factor * self.x, factor * self.y, factor * self.vx, factor * self.vy)

    def __abs__(self):
        return math.sqrt(self.x**2 + self.y**2 + self.vx**2 + self.vy**2)


def distances(state):
    return math.hypot(state.x + MOON, state.y), math.hypot(state.x - EARTH, state.y)


def slope(state):
    to_earth, to_moon = distances(state)
    earth, moon = EARTH / to_earth**3, MOON / to_moon**3
    ax = state.x + 2 * state.vy - earth * (state.x + MOON) - moon * (state.x - EARTH)
    ay = state.y - 2 * state.vx - (earth + moon) * state.y
    return State(state.vx, state.vy, ax, ay)


def jacobi_constant(state):
    to_earth, to_moon = distances(state)
    return state.x**2 + state.y**2 + 2 * (EARTH / to_earth + MOON / to_moon) - state.vx**2 - state.vy**2


def bogacki_shampine(state, h):
    """A step of third order, and an estimate of its error."""
    k1 = slope(state)
    k2 = slope(state + h / 2 * k1)
    k3 = slope(state + 3 * h / 4 * k2)
    new = state + h / 9 * (2 * k1 + 3 * k2 + 4 * k3)
    return new, abs(h / 72 * (-5 * k1 + 6 * k2 + 8 * k3 + -9 * slope(new)))


class Integrator:
    def __init__(self, tolerance):
        self.tolerance = tolerance
        self.accepted = self.rejected = 0

    def run(self, state, duration):
        time, h = 0.0, 1e-4
        while time < duration:
            h = min(h, duration - time)
            new, error = bogacki_shampine(state, h)
            if error <= self.tolerance:
                state, time = new, time + h
                self.accepted += 1
            else:
                self.rejected += 1
            h *= min(4.0, max(0.2, 0.9 * (self.tolerance / (error + 1e-300)) ** (1 / 3)))
            to_earth, to_moon = distances(state)
            if to_earth < EARTH_RADIUS or to_moon < MOON_RADIUS:
                raise Crash
        return state


def main(launches=8, tolerance=1e-7):
    start = State(0.994, 0.0, 0.0, -2.00158510637908252)
    integrator = Integrator(tolerance)
    ranges = np.full(launches, np.nan)
    crashes, worst_drift = 0, 0.0

    for launch, boost in enumerate(np.linspace(0.0, 0.2, launches)):
        state = replace(start, vy=start.vy + boost)
        try:
            end = integrator.run(state, PERIOD / 2)
        except Crash:
            crashes += 1
            print(f"a boost of {boost:.3f} ends in a crash")
            continue
        ranges[launch] = distances(end)[0]
        worst_drift = max(worst_drift, abs(jacobi_constant(end) - jacobi_constant(state)))

    print(f"{crashes} of {launches} crashed, and the farthest ends {np.nanmax(ranges):.3f} from Earth")
    print(f"{integrator.accepted} steps, and {integrator.rejected} rejected")
    print(f"Jacobi's constant drifts by {worst_drift:.1e} at most")
    return ranges


if __name__ == "__main__":
    main()
