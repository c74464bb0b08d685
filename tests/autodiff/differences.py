"""Checks gradients against central differences of the plain function."""

import copy

import numpy as np

import framejit


def numerical_gradient(fn, args, position, step=1e-6):
    """By the real and the imaginary part of each element of one argument."""
    base = np.asarray(args[position])
    gradient = np.zeros(base.shape, base.dtype)

    def shifted(index, shift):
        moved = base.copy("K")
        moved[index] += shift
        arguments = list(copy.deepcopy(args))
        arguments[position] = moved if isinstance(args[position], np.ndarray) else moved.item()
        return fn(*arguments)

    for index in np.ndindex(base.shape):
        for unit in (1, 1j) if base.dtype.kind == "c" else (1,):
            slope = (shifted(index, step * unit) - shifted(index, -step * unit)) / (2 * step)
            gradient[index] += unit * slope
    return gradient


def assert_gradient(fn, *args, backend="native", tolerance=2e-6, **options):
    """Differentiate by every float or array of floats among the arguments."""
    argnums = tuple(k for k, arg in enumerate(args) if np.asarray(arg).dtype.kind in "fc")
    framejit.reset()
    differentiated = framejit.value_and_grad(fn, argnums, backend=backend, **options)
    value, gradients = differentiated(*copy.deepcopy(args))
    stats = framejit.stats()
    assert (stats.graphs, stats.graph_breaks) == (1, 0)
    np.testing.assert_allclose(value, fn(*copy.deepcopy(args)), rtol=1e-10, atol=1e-12)
    for position, gradient in zip(argnums, gradients, strict=True):
        assert type(gradient) is type(args[position])
        expected = numerical_gradient(fn, args, position)
        scale = max(1.0, np.abs(expected).max(initial=0))
        np.testing.assert_allclose(gradient, expected, 0, tolerance * scale, strict=True)
