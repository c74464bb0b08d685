"""Transfer matrices of a layered film at many energies: batched small complex products."""

import numpy as np

FAMILY = "stepped"


def inputs(rng, scale=1):
    shape = (60, 1500 * scale, 3, 3)
    coupling = 0.1 * (rng.standard_normal(shape) + 1j * rng.standard_normal(shape))
    return np.eye(3) + coupling, rng.uniform(0, 1, shape[:3])


def run(layers, phases):
    total = np.broadcast_to(np.eye(3, dtype=complex), layers.shape[1:]).copy()
    for layer, phase in zip(layers, phases, strict=True):
        total = (layer * np.exp(1j * phase)[:, None, :]) @ total
    return np.abs(np.einsum("eii->e", total)) ** 2
