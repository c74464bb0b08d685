"""Runs of sweeps that take a block of lanes at a time give NumPy's bits, and write what it does."""

import random

import numpy as np
import pytest

import framejit
from framejit.compiler import tuning
from framejit.compiler.pipeline import lower
from framejit.ir.views import view_source
from tests.compiler.schedule.plans import Plan
from tests.support import ANY, assert_matches_numpy

RNG = np.random.default_rng(0)


def tridiagonal(below, diagonal, upper, right):
    """Along the last axis."""
    slopes, offsets, x = np.empty_like(right), np.empty_like(right), np.empty_like(right)
    slopes[..., 0] = upper[..., 0] / diagonal[..., 0]
    offsets[..., 0] = right[..., 0] / diagonal[..., 0]
    for k in range(1, right.shape[-1]):
        pivot = diagonal[..., k] - below[..., k] * slopes[..., k - 1]
        slopes[..., k] = upper[..., k] / pivot
        offsets[..., k] = (right[..., k] - below[..., k] * offsets[..., k - 1]) / pivot
    x[..., -1] = offsets[..., -1]
    for k in range(right.shape[-1] - 2, -1, -1):
        x[..., k] = offsets[..., k] - slopes[..., k] * x[..., k + 1]
    return x


def smooth_both_ways(image):
    ahead, back = np.empty_like(image), np.empty_like(image)
    ahead[:, 0], back[:, -1] = image[:, 0], 0
    for j in range(1, image.shape[1]):
        ahead[:, j] = 0.5 * image[:, j] + 0.5 * ahead[:, j - 1]
    for j in range(image.shape[1] - 2, -1, -1):
        back[:, j] = 0.25 * image[:, j + 1] + 0.5 * back[:, j + 1]
    result = ahead + back
    ahead[0], back[-1] = result[0], 0
    for i in range(1, len(image)):
        ahead[i] = 0.5 * result[i] + 0.5 * ahead[i - 1]
    for i in range(len(image) - 2, -1, -1):
        back[i] = 0.25 * result[i + 1] + 0.5 * back[i + 1]
    result[:] = ahead + back
    return result


def whole_arrays(plan, like):
    return plan.buffer_sizes.count(like.size)


@pytest.mark.parametrize("order", "CF")
def test_a_solver_is_one_kernel_and_stores_only_its_result(order):
    below, diagonal, upper, right = (np.array(x, order=order) for x in RNG.random((4, 70, 70, 33)))
    plan = Plan(tridiagonal, below, diagonal + 4, upper, right)
    assert len(plan.kernels()) == 1 and whole_arrays(plan, right) == 1


def test_arrays_that_the_next_run_overwrites_are_never_stored():
    image = RNG.random((700, 650), dtype=np.float32)
    plan = Plan(smooth_both_ways, image)
    assert len(plan.kernels()) == 2 and whole_arrays(plan, image) == 1


def test_coefficients_that_all_lanes_share_are_found_in_each_block(monkeypatch):
    monkeypatch.setattr(tuning, "LONE_SWEEP_FROM", 0)

    def implicit_step(u, r):
        slopes = np.zeros(u.shape[1])
        for k in range(1, u.shape[1]):
            pivot = 1 + 2 * r + r * slopes[k - 1]
            slopes[k] = -r / pivot
            u[:, k] = (u[:, k] + r * u[:, k - 1]) / pivot
        return slopes

    plan = Plan(implicit_step, RNG.random((403, 400)), 0.3)
    assert {"for", "empty"} <= {node.op for node in plan.kernels()[-1].walk()}


def test_only_the_elements_that_the_program_writes_are_copied_back(monkeypatch):
    monkeypatch.setattr(tuning, "LONE_SWEEP_FROM", 0)

    def inner_part(a):
        for k in range(3, a.shape[1] - 5):
            a[2:-2, k] += 0.5 * a[2:-2, k - 1]

    a = RNG.random((404, 408))
    assert_matches_numpy(inner_part, a)
    written = []

    def note_writes(step, graph):
        if step == "loops":
            arrays = (array for node in graph.walk() for array in node.writes)
            written.extend(array for array in arrays if array.root in graph.inputs)

    lower(framejit.capture(inner_part, a).graph, observe=note_writes)
    assert [(view_source(x)[1].starts[1], x.shape[1]) for x in written] == [(3, 400)]


def test_small_arrays_keep_their_layout():
    arrays = RNG.random((4, 40, 50)) + np.array([0, 4, 0, 0])[:, None, None]
    assert len(Plan(tridiagonal, *arrays).kernels()) > 1


CUTS = ["{L}"] * 40 + ["{M}"]
TERMS = [
    *["{f}[{cut}, k]", "{f}[{cut}, k - 1]", "{f}[{cut}, k + 1]", "t"] * 4,
    "c[{M}, k]",
    "c[{L}, k - 1]",
    "c[{L}, 3]",
    "c[{L}, k // 2]",
    "k",
    "w[k]",
    "w[k - 1]",
    "last",
    "{f}[{L}, 0]",
]
IN_LOOPS = [
    *["{f}[{cut}, k] = {e}", "{f}[{cut}, k] += {e}", "t = last * 0 + {e}"] * 4,
    "t += {e}",
    "last[...] = {e}",
    "w[k] = w[k - 1] + k",
    "{f}[{L}, k + 1] = {e}",
    "{f}[{L}, k][t > 0] = 1",
    "{f}[{L}, 0] = {e}",
]
BETWEEN_LOOPS = [
    "{f}[{cut}, 0] = c[{L}, 1]",
    "{f}[{cut}, -1] = 2",
    "{f}[{L}, :2] = c[{L}, 2:4]",
    "{f}[{L}, :] = c[{L}, :] + {f}[{L}, ::-1]",
    "{f}[{L}, ::2] += 1",
    "p = np.zeros_like(a)",
    "q = p + a",
    "q = np.empty_like(a); q[...] = 1",
    "last = a[{L}, 1] * 2",
    "last[...] = p[{L}, -2]",
]
RANGES = [*["1, n - 1", "n - 2, 0, -1", "2, n - 3"] * 5, "1, n - 1, 2", "1, m"]


def program(rng, lanes):
    def filled(template):
        terms = " - ".join(rng.choices(TERMS, k=rng.randint(1, 3)))
        text = template.replace("{e}", terms)
        while "{f}" in text or "{cut}" in text:
            text = text.replace("{f}", rng.choice("abpq"), 1).replace("{cut}", rng.choice(CUTS), 1)
        return text.format(L=f"..., {lanes[0]}", M=f"..., {lanes[1]}")

    lines = ["n, w = a.shape[-1], np.zeros(a.shape[-1], a.dtype)", filled("last = c[{L}, 0] + 1")]
    lines += ["p, q = np.zeros_like(a), np.ones_like(a)"]
    for _ in range(rng.randint(2, 3)):
        lines += map(filled, rng.choices(BETWEEN_LOOPS, k=rng.randint(0, 2)))
        body = [
            "t = c[{L}, k] + 1",
            "{f}[{L}, k] = {e}",
            *rng.choices(IN_LOOPS, k=rng.randint(0, 3)),
        ]
        lines += [f"for k in range({rng.choice(RANGES)}):", *(f"    {filled(x)}" for x in body)]
    lines += map(filled, rng.choices(BETWEEN_LOOPS, k=rng.randint(0, 2)))
    if rng.random() < 0.3:
        lines[3:] = ["for _ in range(steps):", *(f"    {line}" for line in lines[3:])]
    lines.append("return " + ", ".join(rng.sample(["p", "q", "last", "w", "n"], 2)))
    return "def run(a, b, c, m, steps):\n" + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize("seed", range(6))
def test_generated_runs_agree_with_numpy(seed, monkeypatch):
    rng, namespace = random.Random(seed), {"np": np}
    for name in ("TURNED_RUN_FROM", "STRAIGHT_RUN_FROM", "LONE_SWEEP_FROM", "SQUARES_FROM"):
        monkeypatch.setattr(tuning, name, 0)
    monkeypatch.setattr(tuning, "MIN_BLOCKS", 1)
    monkeypatch.setattr(tuning, "MEMORY_ALLOWANCE", 1 << 30)
    monkeypatch.setattr(tuning, "STRAIGHT_BLOCK_BYTES", (128, 64))
    source = program(rng, rng.choice([(":", ":"), (":", "::-1"), ("1:-1", "2:"), (":-1", "1:")]))
    print(source)
    exec(source, namespace)
    shape, data = rng.choice([(37, 37), (64, 23), (14, 35, 41)]), np.random.default_rng(seed)
    dtype, layouts = rng.choice([np.int64, np.int32]), [np.copy] * 8 + [np.asfortranarray]
    arrays = [rng.choice(layouts)(data.integers(-99, 99, shape, dtype)) for _ in range(3)]
    with framejit.config.patch(cache=False):
        assert_matches_numpy(namespace["run"], *arrays, shape[-1] - 2, 2, graphs=ANY)
