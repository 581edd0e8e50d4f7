"""Signals and images."""

import numpy as np

import sdflow
from samples.programs.sample import Loops, Vectorised


@sdflow.program
def demodulate(samples, carrier, taps):
    """An FM receiver: shift to baseband, filter, keep every fourth sample, and take the steps of the phase."""
    baseband = samples * np.exp(-2j * np.pi * carrier * np.arange(len(samples)))
    n = len(samples) - len(taps) + 1
    filtered = np.zeros(n, baseband.dtype)
    for k, tap in enumerate(taps):
        filtered += tap * baseband[k : k + n]
    kept = filtered[::4]
    return np.angle(kept[1:] * kept[:-1].conj())


@sdflow.program
def periodogram(times, values, frequencies):
    """Lomb and Scargle's spectrum of unevenly spaced measurements."""
    values = values - values.mean()
    phase = frequencies[:, None] * times
    offset = 0.5 * np.arctan2(np.sin(2 * phase).sum(axis=1), np.cos(2 * phase).sum(axis=1))
    cosine, sine = np.cos(phase - offset[:, None]), np.sin(phase - offset[:, None])
    return 0.5 * ((cosine @ values) ** 2 / (cosine**2).sum(axis=1) + (sine @ values) ** 2 / (sine**2).sum(axis=1))


def smooth(image):
    rows = image[:-2] + 2 * image[1:-1] + image[2:]
    return (rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:]) / 16


@sdflow.program
def corner_response(rgb):
    """Harris's measure, which is large where an image changes in two directions."""
    grey = 0.299 * rgb[..., 0] + 0.587 * rgb[..., 1] + 0.114 * rgb[..., 2]
    dx, dy = grey[1:-1, 2:] - grey[1:-1, :-2], grey[2:, 1:-1] - grey[:-2, 1:-1]
    xx, yy, xy = smooth(dx * dx), smooth(dy * dy), smooth(dx * dy)
    return xx * yy - xy**2 - 0.04 * (xx + yy) ** 2


@sdflow.program
def band_levels(frequencies, power, edges):
    """The mean power between each pair of edges, in decibels."""
    levels = np.empty(len(edges) - 1)
    for band in range(len(levels)):
        inside = power[(frequencies >= edges[band]) & (frequencies < edges[band + 1])]
        levels[band] = 10 * np.log10(inside.mean())
    return levels


@sdflow.program
def biquad_filter(channels, b, a):
    """A recursive filter of the second order, along each row."""
    filtered = np.empty_like(channels)
    for c in range(channels.shape[0]):
        z1 = z2 = 0.0
        for t in range(channels.shape[1]):
            x = channels[c, t]
            y = b[0] * x + z1
            z1 = b[1] * x - a[1] * y + z2
            z2 = b[2] * x - a[2] * y
            filtered[c, t] = y
    return filtered


@sdflow.program
def fourier_transform(x):
    """The radix-2 transform, in place. The length is a power of two."""
    n = len(x)
    j = 0
    for i in range(1, n):
        bit = n >> 1
        while j & bit:
            j ^= bit
            bit >>= 1
        j ^= bit
        if i < j:
            x[i], x[j] = x[j], x[i]
    twiddles = np.exp(-2j * np.pi * np.arange(n // 2) / n)
    half = 1
    while half < n:
        stride = n // (2 * half)
        for start in range(0, n, 2 * half):
            for k in range(half):
                even, odd = x[start + k], twiddles[k * stride] * x[start + k + half]
                x[start + k], x[start + k + half] = even + odd, even - odd
        half *= 2


def radio(rng, n):
    phase = 2 * np.pi * 0.2 * np.arange(n) + np.cumsum(rng.normal(size=n)) / 20
    return np.cos(phase), 0.2, np.hanning(18)[1:-1]


SAMPLES = [
    Vectorised(demodulate, radio, 90, 400_000),
    Vectorised(periodogram, lambda rng, n: (rng.random(n), rng.random(n), np.linspace(1, 9, n // 2)), 38, 1500),
    Vectorised(corner_response, lambda rng, n: (rng.random((n, n, 3), np.float32),), 21, 1500),
    Vectorised(band_levels, lambda rng, n: (rng.random(n), rng.random(n), np.linspace(0, 1, 25)), 500, 500_000),
    Loops(
        biquad_filter,
        lambda rng, n: (rng.random((16, n)), np.array([0.2, 0.4, 0.2]), np.array([1, -0.4, 0.2])),
        70,
        200_000,
    ),
    Loops(fourier_transform, lambda rng, n: (rng.random(n) + 1j * rng.random(n),), 64, 1 << 18),
]
