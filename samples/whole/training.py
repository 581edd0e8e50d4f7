"""A small network learns to tell the arms of a spiral apart, with hand-written gradients and Adam."""

import numpy as np


class Dense:
    def __init__(self, inputs, outputs, rng):
        self.w = rng.standard_normal((inputs, outputs)) * np.sqrt(2 / inputs)
        self.b = np.zeros(outputs)
        self.dw, self.db = np.zeros_like(self.w), np.zeros_like(self.b)

    def forward(self, x):
        self.x = x
        return x @ self.w + self.b

    def backward(self, gradient):
        self.dw[:] = self.x.T @ gradient
        self.db[:] = gradient.sum(axis=0)
        return gradient @ self.w.T

    def parameters(self):
        return [(self.w, self.dw), (self.b, self.db)]


class Relu:
    def forward(self, x):
        self.is_active = x > 0
        return x * self.is_active

    def backward(self, gradient):
        return gradient * self.is_active

    def parameters(self):
        return []


class Adam:
    def __init__(self, parameters, rate=0.01):
        self.parameters, self.rate, self.steps = parameters, rate, 0
        self.means = [np.zeros_like(value) for value, _ in parameters]
        self.squares = [np.zeros_like(value) for value, _ in parameters]

    def step(self):
        self.steps += 1
        rate = self.rate * np.sqrt(1 - 0.999**self.steps) / (1 - 0.9**self.steps)
        for (value, gradient), mean, square in zip(self.parameters, self.means, self.squares, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient**2 - square)
            value -= rate * mean / (np.sqrt(square) + 1e-8)


def cross_entropy(scores, labels):
    """The mean loss, and its gradient."""
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    chances = odds / odds.sum(axis=1, keepdims=True)
    rows = np.arange(len(labels))
    loss = -np.log(chances[rows, labels]).mean()
    chances[rows, labels] -= 1
    return loss, chances / len(labels)


class Classifier:
    def __init__(self, features, hidden, classes, rng):
        self.layers = [Dense(features, hidden, rng), Relu(), Dense(hidden, classes, rng)]
        self.optimiser = Adam([pair for layer in self.layers for pair in layer.parameters()])

    def scores(self, x):
        for layer in self.layers:
            x = layer.forward(x)
        return x

    def learn(self, x, labels):
        loss, gradient = cross_entropy(self.scores(x), labels)
        for layer in reversed(self.layers):
            gradient = layer.backward(gradient)
        self.optimiser.step()
        return loss

    def fit(self, x, labels, epochs, rng, batch=32):
        losses, batches = np.zeros(epochs), len(x) // batch
        for epoch in range(epochs):
            order = rng.permutation(len(x))
            for start in range(0, batches * batch, batch):
                chosen = order[start : start + batch]
                losses[epoch] += self.learn(x[chosen], labels[chosen]) / batches
            if not np.isfinite(losses[epoch]):
                raise RuntimeError("The training diverged.")
            if epoch % 20 == 0:
                print(f"epoch {epoch:3d}: loss {losses[epoch]:.3f}")
        return losses

    def accuracy(self, x, labels):
        return np.mean(self.scores(x).argmax(axis=1) == labels)


def spiral(points, arms, rng):
    labels = np.arange(points) % arms
    radius = rng.random(points)
    angle = 2 * np.pi * labels / arms + 4 * radius + 0.2 * rng.standard_normal(points)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1), labels


def main(points=1024, epochs=100, seed=0):
    rng = np.random.default_rng(seed)
    x, labels = spiral(points, 3, rng)
    model = Classifier(2, 32, 3, rng)
    losses = model.fit(x, labels, epochs, rng)
    print(f"accuracy on new points: {model.accuracy(*spiral(points, 3, rng)):.1%}")
    return losses


if __name__ == "__main__":
    main()
