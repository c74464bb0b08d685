"""Stencils, boundary columns, edge rows and norms that share one loop over a grid's rows."""

import random

import numpy as np
import pytest

import framejit
from tests.compiler.schedule.plans import Plan
from tests.support import assert_matches_numpy


def grids(count, *shape):
    return [np.random.default_rng(k).random(shape) for k in range(count)]


def smoothed(a):
    return (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2]) / 4


def relax(p, steps):
    change = 0.0
    for _ in range(steps):
        old = p.copy()
        p[1:-1, 1:-1] = smoothed(old)
        p[:, -1] = p[:, -2]
        p[0] = p[1]
        p[:, 0] = p[:, 1]
        p[-1] = 0
        change += np.abs(p - old).max()
    return change


def staggered(e, h, g, drive):
    for amplitude in drive:
        h[0] = amplitude
        h[1:] -= 0.5 * (e[1:] - e[:-1])
        g[:, 1:] -= 0.5 * (e[:, 1:] - e[:, :-1])
        e[:-1, :-1] -= 0.5 * (g[:-1, 1:] - g[:-1, :-1] + h[1:, :-1] - h[:-1, :-1])


def wrapped(a, b, steps):
    for _ in range(steps):
        b[1:-1, 1:-1] = smoothed(a)
        b[0], b[-1] = b[-2], b[1]
        b[:, 0], b[:, -1] = b[:, -2], b[:, 1]
        a, b = b, a


@pytest.mark.parametrize("steps", [4, 5])
def test_a_stencil_its_walls_and_its_norm_are_one_kernel(steps):
    plan = Plan(relax, *grids(1, 90, 100), steps)
    (kernel,) = [node for node in plan.time_loop.nodes if node.op == "forall"]
    assert kernel.parallel


def test_fields_of_different_lengths_share_a_kernel_until_one_needs_neighbours():
    plan = Plan(staggered, *grids(3, 70, 80), np.arange(50.0))
    assert len(plan.kernels(plan.time_loop)) == 2


def whole_wall(p, steps):
    for _ in range(steps):
        p[1:-1, 1:-1] = smoothed(p)
        p[1:-1, 0] = p[1:-1, 1]


def wall_with_a_gap(p, steps):
    for _ in range(steps):
        p[1:-1, 1:-1] = smoothed(p)
        p[5:-1, 0] = p[5:-1, 1]


@pytest.mark.parametrize(("step", "stores"), [(whole_wall, 2), (wall_with_a_gap, 3)])
def test_a_wall_that_each_step_renews_goes_to_one_buffer(step, stores):
    """Unless copying it back would touch elements that the program does not write."""
    plan = Plan(step, *grids(1, 90, 100), 5)
    assert sum(n.op == "store_at" for k in plan.kernels(plan.time_loop) for n in k.walk()) == stores


def test_element_loops_join_too():
    def by_elements(a, b, steps):
        n, m = a.shape
        for _ in range(steps):
            for i in range(1, n - 1):
                for j in range(1, m - 1):
                    b[i, j] = 0.25 * (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1])
            for i in range(n):
                b[i, 0] = b[i, 1]
            for j in range(m):
                b[0, j], b[n - 1, j] = b[1, j], 0
            a, b = b, a

    assert len(Plan(by_elements, *grids(2, 150, 150), 3).kernels()) == 1


def test_a_column_that_cannot_join_follows_the_rows_to_their_threads():
    plan = Plan(wrapped, *grids(2, 150, 100), 5)
    stencil, far_rows, columns = plan.kernels(plan.time_loop)
    assert stencil.parallel and columns.parallel and not far_rows.parallel


def test_sums_have_the_same_bits_on_any_number_of_threads():
    def energy(a, b, steps):
        total = 0.0
        for _ in range(steps):
            b[1:-1, 1:-1] = smoothed(a)
            b[:, 0] = 1
            total += (b * b).sum()
            a, b = b, a
        return total

    compiled, found = framejit.compile(energy, fullgraph=True), set()
    for count in 1, 2, 3, 7, 16:
        with framejit.config.patch(num_threads=count):
            found.add(compiled(*grids(2, 130, 90), 300))
    assert len(found) == 1


def test_a_kernel_for_any_size_takes_grids_that_have_no_interior():
    def step(a, b):
        b[1:-1, 1:-1] = smoothed(a)
        b[:, 0] = b[:, 1]
        b[0] = b[1]
        return (a - b).max()

    assert len(Plan(step, *grids(2, 70, 80), dynamic=True).kernels()) == 1
    compiled = framejit.compile(step, dynamic=True, fullgraph=True)
    for shape in (70, 80), (2, 40), (3, 40), (4, 40), (5, 33):
        ours, theirs = grids(2, *shape), grids(2, *shape)
        assert compiled(*ours) == step(*theirs) and np.array_equal(ours, theirs)


def random_step(rng):
    def span(length_lost, start=None):
        start = rng.randint(0, length_lost) if start is None else start
        return f"{start}:{start - length_lost or ''}"

    def statement():
        target, a, b = (rng.choice("uuvw") for _ in range(3))
        edge, other = (rng.choice([0, 0, 1, -1, -1, -2]) for _ in range(2))
        down, across = rng.randint(0, 2), rng.choice([0, 2])
        own = span(down)
        near = [own if rng.random() < 0.6 else span(down) for _ in range(2)]
        return rng.choice(
            [
                f"{target}[{own}, {span(across)}] = "
                f"{a}[{near[0]}, {span(across)}] - 0.5 * {b}[{near[1]}, {span(across)}]",
                f"{target}[{own}, {edge}] = {a}[{near[0]}, {other}] + 1",
                f"{target}[{edge}] = {a}[{other}] * 0.5",
                f"{target}[0] = {a}[1] + 1; {target}[-1] = {b}[{other}] + 2",
                f"total = 0.5 * total + ({a} - {b}).max()",
                f"{target}[{own}] += 0.25 * total",
            ]
        )

    body = [statement() for _ in range(rng.randint(3, 6))]
    if rng.random() < 0.6:
        walls = ["u[:, 0] = u[:, 1]", "u[1:-1, -1] = v[1:-1, 0]", "u[0] = u[1]", "u[-1] = 0"]
        first = ["u[1:-1, 1:-1] = smoothed(u)", *rng.sample(walls, rng.randint(1, 4))]
        body = first + body[:2]
    lines = ["total = 0.0", "for _ in range(steps):", *(f"    {x}" for x in body), "return total"]
    return "def run(u, v, w, steps):\n" + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize("seed", range(16))
def test_random_steps(seed):
    scope = {"smoothed": smoothed}
    exec(random_step(random.Random(seed)), scope)
    assert_matches_numpy(scope["run"], *grids(3, 66, 64), 2 + seed % 2, dynamic=seed % 4 == 3)
