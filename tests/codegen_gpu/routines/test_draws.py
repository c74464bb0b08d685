"""Draws on the device are NumPy's, bit for bit, and leave the generator as NumPy's do."""

import numpy as np
import pytest

import framejit
from framejit.codegen_gpu.library import ziggurat
from framejit.compiler import tuning
from tests.codegen_gpu.emulator import emulated, settings
from tests.codegen_gpu.routines.checks import copies_made

JUMPING = np.random.PCG64, np.random.Philox


@pytest.fixture(autouse=True)
def _at_any_size(monkeypatch):
    monkeypatch.setattr(tuning, "GPU_FEWEST_DRAWS", 100)


def uploads_of(device, compiled, bits, *args, before=0):
    """Of one call, after `before` draws of half a word."""
    ours, numpys = (np.random.Generator(bits(before)) for _ in range(2))
    for generator in (ours, numpys):
        generator.random(before, np.float32)
    got, uploads, _ = copies_made(device, compiled, ours, *args)
    np.testing.assert_equal(got, compiled.__wrapped__(numpys, *args))
    np.testing.assert_equal(ours.bit_generator.state, numpys.bit_generator.state)
    assert framejit.stats().graphs and not framejit.stats().graph_breaks
    return uploads


def test_uniforms(cuda):
    @framejit.compile(device="cuda")
    def draws(rng, low):
        return rng.random((3, 3001)) * 2, rng.uniform(low, 5, 500) * 2, rng.random(301, "f4") * 2

    for bits in JUMPING:
        assert not any(uploads_of(cuda, draws, bits, 1.5, before=k) for k in (0, 2, 4, 6))
        assert uploads_of(cuda, draws, bits, 1.5, before=1) == 1
    assert uploads_of(cuda, draws, np.random.MT19937, 1.5) == 3
    with pytest.raises(ValueError, match="high - low < 0"):
        draws(np.random.default_rng(0), 6.0)


def test_single_precision_in_every_language(every_language):
    draws = framejit.compile(
        lambda rng: rng.random(700, np.float32) + 1, device=every_language.kind
    )
    assert not any(uploads_of(every_language, draws, bits) for bits in JUMPING)


def test_normals(cuda):
    count = 10 * cuda.target.resident
    draws = framejit.compile(lambda rng: rng.normal(1, 2, (2, count // 2)) * 2, device="cuda")
    for bits in JUMPING:
        assert uploads_of(cuda, draws, bits, before=3) == 1  # the few values in the tails
    assert abs(np.random.default_rng(3).standard_normal(count)).max() > 3.66


def test_a_near_tie_is_left_to_numpy(cuda, monkeypatch):
    monkeypatch.setattr(ziggurat, "NEARLY_EQUAL", 0.01)
    draws = framejit.compile(lambda rng: rng.standard_normal(300) * 2, device="cuda")
    assert uploads_of(cuda, draws, np.random.PCG64) == 1


def test_other_draws_are_made_while_kernels_run():
    @framejit.compile(device="cuda")
    def walk(rng):
        x = np.zeros(20_000)
        for _ in range(5):
            x = 0.5 * x + rng.gamma(2.0, size=20_000)
        return x

    with emulated("cuda") as device:
        assert uploads_of(device, walk, np.random.PCG64) == 5
        waits = settings().stream_waits, settings().device_waits
        assert copies_made(device, walk, np.random.default_rng(0))[2] == 1
        assert (settings().stream_waits, settings().device_waits) == waits
