"""Small neural networks, in single precision."""

import numpy as np

import sdflow
from samples.programs.sample import Loops, Vectorised


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978846 * (x + 0.044715 * x * x * x)))


def layer_norm(x):
    return (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5)


@sdflow.program
def train_classifier(x, labels, w1, b1, w2, b2, rate, epochs):
    """Gradient descent on a network with one hidden layer. Returns the loss of each epoch."""
    n = len(x)
    losses = np.empty(epochs, x.dtype)
    for epoch in range(epochs):
        hidden = np.tanh(x @ w1 + b1)
        error = softmax(hidden @ w2 + b2)
        losses[epoch] = -np.log(error[np.arange(n), labels]).mean()
        error[np.arange(n), labels] -= 1
        hidden_error = error @ w2.T * (1 - hidden**2)
        w2 -= rate / n * (hidden.T @ error)
        b2 -= rate * error.mean(axis=0)
        w1 -= rate / n * (x.T @ hidden_error)
        b1 -= rate * hidden_error.mean(axis=0)
    return losses


@sdflow.program
def transformer_block(x, w_in, w_out, w_up, w_down, heads=4):
    """Causal self-attention, and then a feed-forward layer."""
    tokens, width = x.shape
    q, k, v = (layer_norm(x) @ w_in).reshape(tokens, 3, heads, width // heads).transpose(1, 2, 0, 3)
    scores = q @ k.transpose(0, 2, 1) / (width // heads) ** 0.5
    is_earlier = np.arange(tokens)[:, None] >= np.arange(tokens)
    attended = softmax(np.where(is_earlier, scores, -np.inf)) @ v
    x = x + attended.transpose(1, 0, 2).reshape(tokens, width) @ w_out
    return x + gelu(layer_norm(x) @ w_up) @ w_down


@sdflow.program
def lstm(sequence, w_input, w_hidden, bias):
    """The last hidden state for a batch of sequences."""
    h = np.zeros((sequence.shape[1], len(w_hidden)), sequence.dtype)
    cell = np.zeros_like(h)
    for x in sequence:
        enter, forget, leave, candidate = np.split(x @ w_input + h @ w_hidden + bias, 4, axis=1)
        cell = sigmoid(forget) * cell + sigmoid(enter) * np.tanh(candidate)
        h = sigmoid(leave) * np.tanh(cell)
    return h


@sdflow.program
def separable_convolution(images, depthwise, pointwise):
    """A 3 x 3 filter for each channel, a mix of the channels, and 2 x 2 pooling. Channels come last."""
    batch, height, width, _ = images.shape
    padded = np.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)))
    filtered = np.zeros_like(images)
    for i in range(3):
        for j in range(3):
            filtered += padded[:, i : i + height, j : j + width] * depthwise[i, j]
    mixed = np.maximum(np.clip(filtered, 0, 6) @ pointwise, 0)
    return mixed.reshape(batch, height // 2, 2, width // 2, 2, -1).max(axis=(2, 4))


@sdflow.program
def convolution_layer(image, filters, bias):
    """A convolution and a rectifier, in six loops. Channels come first."""
    outputs, inputs, size, _ = filters.shape
    height, width = image.shape[1] - size + 1, image.shape[2] - size + 1
    result = np.empty((outputs, height, width), image.dtype)
    for f in range(outputs):
        for y in range(height):
            for x in range(width):
                total = bias[f]
                for c in range(inputs):
                    for i in range(size):
                        for j in range(size):
                            total += image[c, y + i, x + j] * filters[f, c, i, j]
                result[f, y, x] = max(total, np.float32(0))
    return result


def data(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def weights(rng, *shapes):
    return [data(rng, *shape) / shape[0] ** 0.5 for shape in shapes]


SAMPLES = [
    Vectorised(
        train_classifier,
        lambda rng, n: (
            data(rng, n, 20),
            rng.integers(10, size=n),
            *weights(rng, (20, 32), (32,), (32, 10), (10,)),
            0.1,
            5,
        ),
        50,
        10_000,
    ),
    Vectorised(
        transformer_block,
        lambda rng, n: (data(rng, n, 64), *weights(rng, (64, 192), (64, 64), (64, 256), (256, 64))),
        9,
        768,
    ),
    Vectorised(lstm, lambda rng, n: (data(rng, 30, n, 16), *weights(rng, (16, 128), (32, 128), (128,))), 5, 512),
    Vectorised(
        separable_convolution, lambda rng, n: (data(rng, 4, n, n, 16), *weights(rng, (3, 3, 16), (16, 32))), 6, 112
    ),
    Loops(convolution_layer, lambda rng, n: (data(rng, 8, n, n), *weights(rng, (16, 8, 3, 3), (16,))), 9, 128),
]
