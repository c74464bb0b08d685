"""The stages of a stencil are computed again, kept in rings of rows, or stored."""

import random

import numpy as np
import pytest

from framejit.compiler import tuning
from tests.compiler.schedule.plans import Plan
from tests.support import assert_matches_numpy


def grid(*shape):
    return np.random.default_rng(0).random(shape)


def limited(a):
    curve = a[2:] + a[:-2] - 2 * a[1:-1]
    flux = curve[1:] - curve[:-1]
    flux = np.where(flux * (a[2:-1] - a[1:-2]) > 0, 0.0, flux)
    return a[2:-2] - 0.1 * (flux[1:] - flux[:-1])


def costly(a):
    light = np.log1p(np.exp(a))
    slope = np.sin(light[2:] - light[:-2])
    return slope[1:, 1:] * slope[:-1, :-1] + light[1:-2, 1:]


def test_cheap_stages_are_computed_again_for_each_neighbour():
    plan = Plan(limited, grid(40, 12, 50))
    assert len(plan.kernels()) == 1 and plan.buffer_sizes == [36 * 12 * 50]


def test_costly_stages_hand_each_other_a_few_rows():
    plan = Plan(costly, grid(403, 400), rtol=1e-13, atol=1e-14)
    assert len(plan.kernels()) == 1 and plan.buffer_sizes == [2 * 400, 3 * 400, 400 * 399]


def test_costly_stages_that_fit_in_the_cache_are_stored():
    assert len(Plan(costly, grid(60, 100), rtol=1e-13, atol=1e-14).kernels()) == 3


def test_a_stage_is_stored_if_its_source_is_written_by_its_reader():
    def in_place(a):
        light = np.log1p(np.exp(a))
        a[1:-1] = light[2:] - light[:-2]

    assert 400 * 400 in Plan(in_place, grid(400, 400), rtol=1e-13, atol=1e-14).buffer_sizes


def random_stages(rng):
    lines, lost = [], {"a": 0, "b": 0}

    def shifted(name, rows):
        start = rng.randint(0, rows - lost[name])
        return f"{name}[{start}:{start - rows + lost[name] or ''}]"

    for number in range(rng.randint(2, 5)):
        sources = [list(lost)[-1]] * 2 + [rng.choice(list(lost))]
        rows = max(map(lost.get, sources)) + rng.randint(0, 2)
        x, y, z = (shifted(name, rows) for name in sources)
        form = rng.choice(["{} - {} * {}", "np.where({} > 0.3, {}, -{})", "{} / (2 + {}**2) + {}"])
        lines.append(f"s{number} = " + form.format(x, y, z))
        lost[f"s{number}"] = rows
    ending = rng.choice([f"return s{number}"] * 2 + [f"return s{number}, s0", "{}[:] = s{}"])
    lines.append(ending.format(shifted(rng.choice("ab"), rows), number))
    return "def run(a, b):\n" + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize("seed", range(16))
def test_random_stages(seed, monkeypatch):
    if seed % 2:
        for name, value in ("ROLLED_FROM", 0), ("MIN_ROLLED_BLOCKS", 1), ("RECOMPUTED_FROM", 10**9):
            monkeypatch.setattr(tuning, name, value)
    scope = {"np": np}
    exec(random_stages(random.Random(seed)), scope)
    assert_matches_numpy(scope["run"], grid(101, 64), grid(101, 64) - 0.5, dynamic=seed % 8 > 5)
