"""Gradients through views, writes, branches and loops, on the native back end."""

import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import framejit
from tests.autodiff.differences import assert_gradient

PROGRAMS = []
ROWS, COLUMNS = 7, 9


def program(fn):
    PROGRAMS.append(fn)
    return fn


def weighted(x):
    """A sum that tells every element apart."""
    return (x * np.cos(np.arange(x.size)).reshape(x.shape)).sum()


def arguments(rows=ROWS, columns=COLUMNS):
    rng = np.random.default_rng(1)
    return rng.uniform(-1, 1, (rows, columns)), rng.uniform(-1, 1, columns), 0.7, 11


@program
def broadcasting(m, v, s, n):
    return weighted(m * v + s * m[:, :1] / (2 + v[None, :] * m.mean(axis=1, keepdims=True)))


@program
def slices_and_transposes(m, v, s, n):
    return weighted(m[::2, ::-1].T * v[:, None]) + weighted(m[1:, 2:] * m[:-1, :-2]) + m[2, 3] * s


@program
def diagonals_and_reshapes(m, v, s, n):
    flat = (m * s).reshape(-1)
    return weighted(np.diagonal(m) ** 2) + weighted(flat[3:] * flat[:-3]) + weighted(m.T.ravel())


@program
def overlapping_windows(m, v, s, n):
    windows = sliding_window_view(m, (2, 3))
    return weighted(np.sin(windows * v[:3]))


@program
def joins_rolls_and_pads(m, v, s, n):
    joined = np.concatenate([m, v[None] * s, np.roll(m, 2, axis=1)])
    return weighted(np.pad(joined, 1) ** 2) + weighted(np.stack([v, v * v], axis=1))


@program
def fancy_indices_and_masks(m, v, s, n):
    picks = np.arange(n) * 2 % 5
    return weighted(m[picks, picks[::-1]] ** 2) + weighted(m[m > 0] ** 3) + weighted(v[picks] * s)


@program
def scatters(m, v, s, n):
    picks = np.arange(len(v)) * 2 % 4
    out = m[0] * 2
    out[picks] = v * v
    np.add.at(out, picks + 1, m[1] * out)
    out[out < 0] *= s
    m[m > 0.5] = s
    return weighted(out**2) + weighted(m * m)


@program
def updates_in_place(m, v, s, n):
    m[1:] += m[:-1] * s
    m *= v
    m[:, 0] = np.exp(m[:, 1])
    m[2] -= m[3] * m[2]
    np.tanh(m, out=m)
    m.reshape(-1)[5:20] /= 2 + v[0]
    return weighted(m * m)


@program
def result_is_overwritten(m, v, s, n):
    e = np.exp(m)
    total = weighted(e * v)
    e[...] = s
    return total * weighted(e)


@program
def products(m, v, s, n):
    batch = np.stack([m, m * m])
    return (
        weighted(batch @ m.T) + weighted(m @ v) + v @ v * s + weighted(np.einsum("ij,j->ji", m, v))
    )


@program
def solves(m, v, s, n):
    a = m.T @ m + np.eye(len(v)) * s
    return weighted(np.linalg.solve(a, v)) + weighted(np.linalg.solve(a[:3, :3], m[:3, :2]))


@program
def python_floats(m, v, s, n):
    return math.sin(s) * s**2 / (1 + abs(s)) + float(v[0]) * max(s, 0.1) + weighted(abs(m) ** s)


@program
def branches(m, v, s, n):
    if v[0] > 0:
        y = np.sin(m) * s
    elif s > 0.5:
        y = m * v
        y[0] *= y[1]
    else:
        y = -m
    if y.sum() > 100:
        y[1] = 0
    return weighted(y * y)


@program
def early_returns(m, v, s, n):
    if s < 0:
        raise ValueError("negative")
    if v[0] > 0:
        return weighted(m) * s
    if v[1] < -5:
        return 0.0
    return weighted(m * v) ** 2


@program
def carried_arrays(m, v, s, n):
    total = 0.0
    for k in range(n):
        v = np.tanh(v * s + m[k % len(m)])
        total += v.sum() * k
    return total + weighted(v)


@program
def no_iterations(m, v, s, n):
    for _ in range(n - 20):
        v = v * s
    return weighted(v * v)


@program
def time_steps_in_place(m, v, s, n):
    for _ in range(n):
        inner = m[1:-1, 1:-1]
        inner += 0.1 * s * (m[2:, 1:-1] + m[:-2, 1:-1] + m[1:-1, 2:] + m[1:-1, :-2] - 4 * inner**3)
        m[0] = v * m[1]
    return weighted(m)


@program
def swapped_buffers(m, v, s, n):
    old, new = v.copy(), np.zeros_like(v)
    for _ in range(n):
        new[1:-1] = old[1:-1] + s * np.sin(old[2:] - old[:-2]) * m[0, 1:-1]
        old, new = new, old
    return weighted(old * new)


@program
def element_loops(m, v, s, n):
    for i in range(1, m.shape[0] + n - 11):
        for j in range(i + 1):
            if m[i, j] > 0:
                m[i, j] = m[i - 1, j] * m[i, j] + s
            else:
                v[j] *= m[i, j]
    return weighted(m) + weighted(v)


def relax(grid, rate, sweeps):
    while sweeps > 0:
        sweeps -= 1 + (grid[0, 0] > 5)
        for _ in range(sweeps):
            grid *= np.cos(grid[::-1] * rate)


@program
def a_callee_updates_in_place(m, v, s, n):
    relax(m, s * v * 0.3, n)
    return weighted(m)


@program
def collected_in_lists(m, v, s, n):
    states, losses = [v * s], []
    for k in range(n):
        v = np.sin(v * s) + m[0]
        v[0] = 0
        states.append(v.copy())
        if k % 3:
            losses.append(v @ v)
    while len(m) * s < 9:
        s = s * 1.3
        losses.append(s * v[1])
    return weighted(np.stack(states)) + weighted(np.array(losses))


@program
def history(m, v, s, n):
    states = np.empty((n + 1, len(v)))
    states[0] = v
    for k in range(n):
        states[k + 1] = states[k] - 0.1 * s * states[k] ** 2 + m[0]
    return weighted(states)


@program
def until_converged(m, v, s, n):
    x = np.ones_like(v)
    while abs(x * x - 2 - v * s).max() > 1e-12:
        x -= 0.5 * (x * x - 2 - v * s) / x
    return weighted(x)


@program
def break_and_continue(m, v, s, n):
    total = s
    for k in range(n * 10**8):
        if k % 3 == 1:
            continue
        v = v * np.cos(total)
        if k > n:
            break
        total = total * 0.5 + v[k % len(v)]
    return total * weighted(v)


@program
def return_from_nested_loops(m, v, s, n):
    total = s
    for i in range(n):
        for j in range(n):
            total = np.sin(total) + m[i % len(m), j % len(v)]
            if i * j == 12:
                return total * v[1]
    return total


@program
def ragged_loops(m, v, s, n):
    total = 0.0
    for i in range(n):
        x = abs(v[i % len(v)]) * 40 + 2
        while x > 1:
            x = x * s
        total += x * x
    return total


@program
def sizes_that_depend_on_the_iteration(m, v, s, n):
    total = 0.0
    for k in range(n):
        row = m[k % len(m)]
        total += np.cumsum(row[row > -0.2] * s).sum() ** 2 + (v[: k % len(v)] @ row[: k % len(v)])
        v[k % len(v) :] *= np.cos(total)
    return total


@program
def tiles(m, v, s, n):
    flat, total = m.ravel(), s
    for i in range(n - 5):
        for j in range((i * 7) // 8 + 1):
            tile = flat[8 * j : 8 * j + min(8, 7 * i + 1 - 8 * j)]
            tile *= np.cos(total)
            total = total + np.cumsum(tile).sum() * 0.1
    return total + weighted(v.reshape(3, -1) ** 2)


@program
def random_draws(m, v, s, n):
    rng = np.random.default_rng(3)
    for _ in range(n):
        v = v * (1 + 0.1 * s * rng.standard_normal(len(v)))
    return weighted(v)


@program
def complex_numbers(m, v, s, n):
    z = m * np.exp(1j * v * s)
    z = np.fft.ifft(np.fft.fft(z) * z)
    z.imag *= v
    return weighted(abs(z)) + weighted(z.real * z.imag)


@pytest.mark.parametrize("fn", PROGRAMS, ids=lambda fn: fn.__name__)
def test_program(fn):
    assert_gradient(fn, *arguments())


@pytest.mark.parametrize("fn", PROGRAMS, ids=lambda fn: fn.__name__)
def test_program_with_dynamic_sizes(fn):
    m, *rest = arguments()
    assert_gradient(fn, m, -rest[0], *rest[1:], backend="eager", dynamic=True)


def test_loops_stay_rolled():
    def size(steps):
        captured = framejit.capture(framejit.grad(time_steps_in_place), *arguments()[:3], steps)
        return sum(1 for _ in captured.graph.walk())

    assert size(100) == size(10_000) < 300


def test_a_linear_loop_needs_no_tape():
    def diffuse(u, steps):
        for _ in range(steps):
            u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])
        return u @ u

    graph = framejit.capture(framejit.grad(diffuse), np.ones(50), 1000).graph
    assert all(
        value.array.ndim <= 2 and "steps" not in str(value.shape)
        for node in graph.walk()
        for value in node.results
        if value.is_array
    )
