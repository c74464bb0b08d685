"""Eliminations that take several pivots at a time give the same bits."""

import numpy as np
import pytest

from tests.compiler.passes.batching.lowering import defined
from tests.compiler.passes.steps.generated_steps import elimination, lower_thresholds
from tests.compiler.passes.steps.test_time_tiles import TILED, verdicts


def check_seed(seed, monkeypatch):
    lower_thresholds(monkeypatch, seed)
    source, args = elimination(seed)
    print(source)
    return verdicts(defined(source), *args, dynamic=seed % 5 == 4)


@pytest.mark.parametrize("seeds", [range(10), range(10, 20), range(20, 30)])
def test_generated_eliminations(seeds, monkeypatch):
    assert sum(TILED in check_seed(seed, monkeypatch) for seed in seeds) >= 3


def relax(d):
    for k in range(len(d)):
        d[:] = np.minimum(d, d[:, k, None] + d[k])


def test_only_large_matrices_are_blocked():
    d = np.random.default_rng(0).integers(-1, 1000, (200, 200))
    assert "in registers" in verdicts(relax, d)
    assert TILED not in verdicts(relax, d[:60, :60].copy())
