"""Tables that are filled from their own earlier entries."""

import numpy as np

import sdflow
from samples.programs.sample import Loops, Vectorised


@sdflow.program
def viterbi(transition, emission, observed):
    """The likeliest path through a hidden Markov model, from logarithms of its probabilities."""
    score = emission[:, observed[0]]
    came_from = np.zeros((len(observed), len(transition)), np.int64)
    for t in range(1, len(observed)):
        candidates = score[:, None] + transition
        came_from[t] = candidates.argmax(axis=0)
        score = candidates.max(axis=0) + emission[:, observed[t]]
    path = np.empty(len(observed), np.int64)
    path[-1] = score.argmax()
    for t in range(len(observed) - 1, 0, -1):
        path[t - 1] = came_from[t, path[t]]
    return path


@sdflow.program
def knapsack(weights, values, capacity):
    """The greatest value that fits."""
    best = np.zeros(capacity + 1, values.dtype)
    for weight, value in zip(weights, values):  # noqa: B905
        best[weight:] = np.maximum(best[weight:], best[:-weight] + value)
    return best[capacity]


@sdflow.program
def american_put(spot, strike, rate, volatility, steps):
    """The price of an option that runs for a year, on a binomial tree."""
    up, growth = np.exp(volatility / np.sqrt(steps)), np.exp(rate / steps)
    chance = (growth - 1 / up) / (up - 1 / up)
    prices = spot * up ** np.arange(-steps, steps + 1, 2)
    value = np.maximum(strike - prices, 0)
    for _ in range(steps):
        prices = prices[:-1] * up
        value = np.maximum((chance * value[1:] + (1 - chance) * value[:-1]) / growth, strike - prices)
    return value[0]


@sdflow.program
def edit_distance(a, b):
    """The fewest insertions, deletions and substitutions that turn one sequence into another."""
    previous, current = np.arange(len(b) + 1), np.empty(len(b) + 1, np.int64)
    for i in range(len(a)):
        current[0] = i + 1
        for j in range(len(b)):
            substitution = previous[j] + (0 if a[i] == b[j] else 1)
            current[j + 1] = min(substitution, previous[j + 1] + 1, current[j] + 1)
        previous, current = current, previous
    return previous[len(b)]


@sdflow.program
def shortest_paths(distance):
    """Floyd and Warshall's algorithm, in place."""
    n = len(distance)
    for k in range(n):
        for i in range(n):
            to_k = distance[i, k]
            for j in range(n):
                distance[i, j] = min(distance[i, j], to_k + distance[k, j])


@sdflow.program
def matrix_chain(sizes):
    """The fewest multiplications for a product of matrices, of which the i-th is sizes[i] by sizes[i + 1]."""
    n = len(sizes) - 1
    cost = np.zeros((n, n), np.int64)
    for span in range(1, n):
        for i in range(n - span):
            j = i + span
            cost[i, j] = 1 << 62
            for k in range(i, j):
                cost[i, j] = min(cost[i, j], cost[i, k] + cost[k + 1, j] + sizes[i] * sizes[k + 1] * sizes[j + 1])
    return cost[0, n - 1]


def markov_model(rng, n):
    return np.log(rng.dirichlet(np.ones(n), n)), np.log(rng.dirichlet(np.ones(8), n)), rng.integers(8, size=3 * n)


SAMPLES = [
    Vectorised(viterbi, markov_model, 11, 200),
    Vectorised(knapsack, lambda rng, n: (rng.integers(1, n, n), rng.integers(1, 100, n), n * n // 8), 19, 600),
    Vectorised(american_put, lambda rng, n: (100.0, 105.0, 0.03, 0.25, n), 19, 4000),
    Loops(edit_distance, lambda rng, n: (rng.integers(4, size=n), rng.integers(4, size=n + 3)), 19, 2500),
    Loops(shortest_paths, lambda rng, n: (rng.integers(1, 1000, (n, n), np.int32),), 19, 400),
    Loops(matrix_chain, lambda rng, n: (rng.integers(2, 100, n),), 19, 400),
]
