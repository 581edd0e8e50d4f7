"""Programs that are long, wide or deep, for the benchmark of compile time.

FIRST_RESULTS maps a name to (function, make(rng)). FAMILIES maps a name to (make(folder, size), sizes); such a `make`
returns a function and its arguments.
"""

import importlib.util
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.hard_programs import edit_distance_lists, many_heads, many_layers


def layer_norm(x, gain, bias):
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5) * gain + bias


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))


def attention(x, layer, heads):
    queries, keys, values = (np.split(part, heads, axis=1) for part in np.split(x @ layer["qkv"], 3, axis=1))
    mask = (1 - np.tri(len(x), dtype=x.dtype)) * -1e10
    mixed = [softmax(q @ k.T / q.shape[1] ** 0.5 + mask) @ v for q, k, v in zip(queries, keys, values, strict=True)]
    return np.hstack(mixed) @ layer["out"]


def transformer(tokens, embedding, places, layers):
    x = embedding[tokens] + places[: len(tokens)]
    for layer in layers:
        x = x + attention(layer_norm(x, *layer["first_norm"]), layer, 12)
        x = x + gelu(layer_norm(x, *layer["second_norm"]) @ layer["up"]) @ layer["down"]
    return x @ embedding.T


def transformer_inputs(rng, layers=12, width=192):
    def weights(*shape):
        return (rng.standard_normal(shape) / np.sqrt(shape[0])).astype(np.float32)

    def layer():
        shapes = {
            "qkv": (width, 3 * width),
            "out": (width, width),
            "up": (width, 4 * width),
            "down": (4 * width, width),
        }
        norms = {name: (1 + weights(width), weights(width)) for name in ("first_norm", "second_norm")}
        return {name: weights(*shape) for name, shape in shapes.items()} | norms

    return rng.integers(0, 500, 64), weights(500, width), weights(128, width), [layer() for _ in range(layers)]


def limited_slope(f, axis):
    ahead, behind = np.roll(f, -1, axis) - f, f - np.roll(f, 1, axis)
    return np.where(ahead * behind > 0, np.sign(ahead) * np.minimum(np.abs(ahead), np.abs(behind)), 0)


def conserved_and_flux(density, along, across, pressure):
    energy = pressure / 0.4 + density * (along**2 + across**2) / 2
    conserved = density, density * along, density * across, energy
    flux = density * along, density * along**2 + pressure, density * along * across, (energy + pressure) * along
    return conserved, flux, np.sqrt(1.4 * pressure / density) + np.abs(along)


def outflow(fields, axis):
    slopes = [limited_slope(f, axis) for f in fields]
    left = conserved_and_flux(*[f + s / 2 for f, s in zip(fields, slopes, strict=True)])
    right = conserved_and_flux(*[np.roll(f - s / 2, -1, axis) for f, s in zip(fields, slopes, strict=True)])
    speed = np.maximum(left[2], right[2])
    fluxes = [(left[1][k] + right[1][k] - speed * (right[0][k] - left[0][k])) / 2 for k in range(4)]
    return [flux - np.roll(flux, 1, axis) for flux in fluxes]


def finite_volumes(mass, px, py, energy, steps):
    """Euler's equations on a periodic grid."""
    for _ in range(steps):
        u, v = px / mass, py / mass
        pressure = 0.4 * (energy - mass * (u * u + v * v) / 2)
        dt = 0.3 / (np.sqrt(1.4 * pressure / mass) + np.hypot(u, v)).max()
        down, across = outflow((mass, u, v, pressure), 0), outflow((mass, v, u, pressure), 1)
        mass -= dt * (down[0] + across[0])
        px -= dt * (down[1] + across[2])
        py -= dt * (down[2] + across[1])
        energy -= dt * (down[3] + across[3])
    return mass


FIRST_RESULTS = {
    "many_layers": (
        many_layers,
        lambda rng: (rng.random((4, 6)), tuple((rng.normal(size=(6, 6)) / 3, rng.random(6)) for _ in range(40))),
    ),
    "many_heads": (many_heads, lambda rng: (rng.random((16, 96)), [rng.random((96, 96)) / 96 for _ in range(6)])),
    "edit_distance_lists": (edit_distance_lists, lambda rng: (rng.integers(0, 4, 30), rng.integers(0, 4, 30))),
    "transformer": (transformer, transformer_inputs),
    "finite_volumes": (finite_volumes, lambda rng: (*(level + rng.random((64, 64)) / 9 for level in (1, 0, 0, 2)), 3)),
}


def written(folder, parameters, lines):
    """A function in a file of its own, since tracing reads the source."""
    path = Path(tempfile.mkdtemp(dir=folder)) / "generated.py"
    path.write_text(
        f"import math\nimport numpy as np\n\ndef generated({parameters}):\n" + "".join(f"    {x}\n" for x in lines)
    )
    spec = importlib.util.spec_from_file_location("generated", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.generated


def unequal_layers(folder, count):
    widths = range(32, 33 + count)
    return many_layers, (np.ones((64, 32)), tuple((np.ones((n - 1, n)) / n, np.ones(n)) for n in widths[1:]))


def straight_lines(*pattern, in_loop=False):
    def make(folder, count):
        lines = [pattern[at % len(pattern)] for at in range(count)]
        if in_loop:
            lines = ["for _ in range(steps):", *(f"    {line}" for line in lines)]
        return written(folder, "x, y, steps", [*lines, "return x"]), (
            *np.random.default_rng(0).random((2, 200, 200)),
            2,
        )

    return make


def separate_loops(folder, count):
    lines = [line for _ in range(count) for line in ("for i in range(1, len(x)):", "    y[i] = x[i - 1] / 2", "x += y")]
    return written(folder, "x, y", lines), tuple(np.ones((2, 1000)))


def scalar_lines(folder, count):
    lines = [
        line for _ in range(count) for line in ("s = math.sqrt(s * s + x[1]) / x[2]", "if s > 3:", "    x[0] += s")
    ]
    return written(folder, "x, s", [*lines, "return s"]), (np.ones(3), 1.0)


def helper_calls(folder, count):
    helper = ["def scaled(v, by):", "    if v.sum() > 3:", "        return v / by", "    return v * by"]
    return written(folder, "x", [*helper, *(f"x = scaled(x, {at + 2})" for at in range(count)), "return x"]), (
        np.ones(99),
    )


def masked_lines(folder, count):
    lines = [f"x[x > {at}] -= x[x < {at + 1}].sum() / 1e9" for at in range(count)]
    return written(folder, "x", lines), (np.arange(1000.0),)


def separate_arrays(folder, count):
    names = [f"a{at}" for at in range(count)]
    lines = [f"{name} *= {name}.sum()" for name in names]
    return written(folder, ", ".join(names), lines), tuple(np.ones(100 + at) for at in range(count))


def nested_loops(folder, depth):
    loops = [f"{'    ' * level}for i{level} in range(n):" for level in range(depth)]
    subscript = " + ".join(f"i{level}" for level in range(depth))
    return written(folder, "x, n", [*loops, f"{'    ' * depth}x[{subscript}] += x[0]"]), (np.ones(64), 1)


MIXED = "z = x - x.mean(axis=0)", "x[1:] = z[:-1] * y[1:]", "x = np.sin(x) / np.abs(z).max()"
FAMILIES = {
    "unequal layers": (unequal_layers, (20, 200)),
    "elementwise lines": (straight_lines("z = np.sin(x)", "x = x * z", "x = x + y"), (150, 1500)),
    "lines in place": (straight_lines("x *= 0.5", "x -= 2.0", "x += y"), (150, 1500)),
    "mixed lines": (straight_lines(*MIXED), (30, 300)),
    "lines in a loop": (straight_lines(*MIXED, in_loop=True), (30, 300)),
    "loops": (separate_loops, (15, 150)),
    "scalar lines": (scalar_lines, (20, 200)),
    "calls": (helper_calls, (15, 150)),
    "masks": (masked_lines, (10, 100)),
    "arrays": (separate_arrays, (20, 200)),
    "nested loops": (nested_loops, (9, 18)),
}
