"""A radar follows an aircraft with an extended Kalman filter, which drops echoes that are too far off.

The state is the position and velocity in a plane. An echo is a range and a bearing.
"""

import math
from typing import NamedTuple

import numpy as np

GATE = 13.8  # 99.9% of a chi-square with two degrees of freedom


class Radar(NamedTuple):
    range_noise: float = 25.0  # m
    bearing_noise: float = 0.004  # rad
    clutter: float = 0.03  # share of false echoes
    interval: float = 1.0  # s

    def echo(self, state, rng):
        distance, bearing = polar(state)
        if rng.random() < self.clutter:
            distance += rng.uniform(-2000.0, 2000.0)
        return np.array([rng.normal(distance, self.range_noise), rng.normal(bearing, self.bearing_noise)])


def polar(state):
    return math.hypot(state[0], state[1]), math.atan2(state[1], state[0])


def wrapped(angle):
    return (angle + math.pi) % (2 * math.pi) - math.pi


def fly(state, dt, rng, turn_rate=0.01):
    """A wide circle, with gusts."""
    angle = (turn_rate + 0.002 * rng.standard_normal()) * dt
    cos, sin = math.cos(angle), math.sin(angle)
    vx, vy = cos * state[2] - sin * state[3], sin * state[2] + cos * state[3]
    return np.array([state[0] + vx * dt, state[1] + vy * dt, vx, vy])


class KalmanFilter:
    def __init__(self, guess, radar, acceleration=4.0):
        dt = radar.interval
        self.state = guess
        self.covariance = np.diag(np.array([100.0, 100.0, 20.0, 20.0]) ** 2)
        self.motion = np.eye(4) + dt * np.eye(4, k=2)
        push = np.array([[dt**2 / 2, 0.0], [0.0, dt**2 / 2], [dt, 0.0], [0.0, dt]])
        self.process_noise = acceleration**2 * push @ push.T
        self.echo_noise = np.diag(np.array([radar.range_noise, radar.bearing_noise]) ** 2)
        self.log_likelihood = 0.0
        self.dropped = 0

    def predict(self):
        self.state = self.motion @ self.state
        self.covariance = self.motion @ self.covariance @ self.motion.T + self.process_noise

    def update(self, echo):
        distance, bearing = polar(self.state)
        x, y = self.state[:2] / distance
        jacobian = np.array([[x, y, 0.0, 0.0], [-y / distance, x / distance, 0.0, 0.0]])
        surprise = np.array([echo[0] - distance, wrapped(echo[1] - bearing)])
        spread = jacobian @ self.covariance @ jacobian.T + self.echo_noise
        precision = np.linalg.inv(spread)
        misfit = surprise @ precision @ surprise
        if misfit > GATE:
            self.dropped += 1
            return
        gain = self.covariance @ jacobian.T @ precision
        rest = np.eye(4) - gain @ jacobian
        self.state = self.state + gain @ surprise
        self.covariance = rest @ self.covariance @ rest.T + gain @ self.echo_noise @ gain.T
        self.log_likelihood -= 0.5 * (misfit + math.log(np.linalg.det(2 * math.pi * spread)))


def main(scans=10_000, seed=7):
    rng = np.random.default_rng(seed)
    radar = Radar()
    aircraft = np.array([40_000.0, 0.0, 0.0, 150.0])
    tracker = KalmanFilter(aircraft + np.array([50.0, -50.0, 5.0, 5.0]), radar)
    errors = np.zeros(scans)

    for scan in range(scans):
        aircraft = fly(aircraft, radar.interval, rng)
        tracker.predict()
        tracker.update(radar.echo(aircraft, rng))
        errors[scan] = np.linalg.norm(tracker.state[:2] - aircraft[:2])
        if errors[scan] > 5000:
            print(f"lost the aircraft at scan {scan}")
            break
        if scan % 2000 == 0:
            print(f"scan {scan:5d}: off by {errors[scan]:.1f} m")
    else:
        print(f"root mean square error {np.sqrt(np.mean(errors**2)):.1f} m")

    print(f"dropped {tracker.dropped} echoes, log likelihood {tracker.log_likelihood:.1f}")
    return errors


if __name__ == "__main__":
    main()
