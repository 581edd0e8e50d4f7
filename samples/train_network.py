"""Train a small network to tell three spirals apart, all in one program: python samples/train_network.py [PLOT.png]"""

import sys

import numpy as np

import sdflow


def scores(layers, x):
    for weights, bias in layers[:-1]:
        x = np.tanh(x @ weights + bias)
    weights, bias = layers[-1]
    return x @ weights + bias


def loss(layers, x, labels):
    logits = scores(layers, x)
    shifted = logits - logits.max(axis=1, keepdims=True)
    return (np.log(np.exp(shifted).sum(axis=1)) - shifted[np.arange(len(labels)), labels]).mean()


@sdflow.program
def train(layers, x, labels, steps, rate=0.5):
    """Gradient descent, which changes the layers in place and returns the loss of each step."""
    losses = np.empty(steps, np.float32)
    for step in range(steps):
        losses[step], gradients = sdflow.value_and_grad(loss)(layers, x, labels)
        for (weights, bias), (by_weights, by_bias) in zip(layers, gradients, strict=True):
            weights -= rate * by_weights
            bias -= rate * by_bias
    return losses


def fit(steps=3000):
    rng = np.random.default_rng(0)
    labels, radius = np.arange(600) % 3, rng.uniform(0.1, 1, 600)
    angle = 5 * radius + 2 * np.pi / 3 * labels + rng.normal(0, 0.2, 600)
    x = (radius * [np.cos(angle), np.sin(angle)]).T.astype(np.float32, order="C")
    shapes = (2, 32), (32, 32), (32, 3)
    layers = [
        (rng.standard_normal(shape, np.float32) / shape[0] ** 0.5, np.zeros(shape[1], np.float32)) for shape in shapes
    ]
    return layers, x, labels, train(layers, x, labels, steps)


def plot(layers, x, labels, losses, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.5), layout="constrained")
    curve, plane = figure.subplots(1, 2)
    curve.semilogy(losses)
    curve.set(xlabel="step", ylabel="cross entropy")
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 200)] * 2), axis=-1)
    plane.imshow(scores(layers, grid).argmax(axis=-1), extent=(-1, 1, -1, 1), origin="lower", alpha=0.3)
    plane.scatter(*x.T, c=labels, s=6)
    figure.savefig(path)


if __name__ == "__main__":
    layers, x, labels, losses = fit()
    right = (scores(layers, x).argmax(axis=1) == labels).mean()
    print(f"The loss fell from {losses[0]:.3f} to {losses[-1]:.3f}, and {right:.0%} of the points are told right.")
    plot(layers, x, labels, losses, sys.argv[1] if sys.argv[1:] else "train_network.png")
