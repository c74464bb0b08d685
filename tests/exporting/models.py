"""Functions that several of the tests export."""

import dataclasses

import numpy as np

TABLE = np.linspace(0.5, 1.5, 3)


@dataclasses.dataclass
class Layer:
    weight: np.ndarray
    bias: np.ndarray


@dataclasses.dataclass
class Model:
    layers: list
    scale: float = 2.0


def activation(x):
    return np.tanh(x)


def dense(x, layer):
    return activation(x @ layer.weight + layer.bias)


def network(model, params, x):
    for layer in model.layers:
        x = dense(x, layer)
    y = x * params["w"] * model.scale * TABLE
    return {"y": y, "total": (y.sum(), len(x))}


def network_arguments(rows=5, seed=0):
    rng = np.random.default_rng(seed)
    sizes = [(4, 8), (8, 8), (8, 3)]
    model = Model([Layer(rng.normal(size=size), rng.normal(size=size[1])) for size in sizes])
    return model, {"w": rng.normal(size=3)}, rng.normal(size=(rows, 4))


def assorted(u, picks, rate, steps):
    """Uses most kinds of node. The kept file of format 1 was made from this."""
    history = []
    old, new = u.copy(), np.zeros_like(u)
    for step in range(steps):
        new[1:-1] = old[1:-1] + rate * (old[2:] - 2 * old[1:-1] + old[:-2])
        old, new = new, old
        if old.max() > 1e6:
            break
        history.append(old[picks[step % len(picks)]])
    count = 0
    while old.sum() > 0.01 and count < 20:
        old = old * 0.5
        count += 1
    np.add.at(u, picks, TABLE[count % 3])
    square = np.outer(u[:8], old[:8]) + np.eye(8) * 9
    mixed = np.concatenate([np.cumsum(u[u > 0]), (square @ square).reshape(-1)[::7]])
    return mixed, np.linalg.solve(square, u[picks][:1] * np.ones(8)), history, {"count": count}


def assorted_arguments(length=12):
    return np.cos(np.arange(length)), np.array([1, 3, 3, 7]), 0.25, 6
