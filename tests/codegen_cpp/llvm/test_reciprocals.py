"""Division by one number has the divider's bits, whichever way it is done."""

import ctypes
import subprocess

import numpy as np
import pytest

import framejit
from framejit import codegen_cpp
from tests.codegen_cpp.csrc import test_rounding
from tests.support import assert_matches_numpy

RNG = np.random.default_rng(0)
AVX512 = "x86_64-unknown-linux-gnu:x86-64-v4"


def by_each(dividends, divisors):
    return dividends / divisors[:, None]


def test_only_a_loop_that_waits_for_the_divider_uses_reciprocals():
    def uses_reciprocal(function, *args):
        code = codegen_cpp.assembly(framejit.capture(function, *args).lowered(), AVX512)
        return "vfnmadd" in code

    x = np.ones(1000)
    assert uses_reciprocal(lambda x, d: x / d, x, 3.0)
    assert not uses_reciprocal(lambda x: x / 4, x)
    assert not uses_reciprocal(lambda x, d: d / x, x, 3.0)
    assert not uses_reciprocal(lambda x, d: x / d, x[:20], 3.0)


def nearly_halfway(divisor):
    """Dividends whose quotients lie as near to the middle of two doubles as any can."""
    gaps = np.arange(-63, 64, 2).tolist()
    middles = [gap * pow(divisor, -1, 2**bits) % 2**bits for gap in gaps for bits in (53, 54)]
    middles = [middle | 2**53 for middle in middles]
    pairs = zip(middles, [53, 54] * len(gaps), strict=True)
    return [float((middle * divisor + 2 ** (bits - 1)) >> bits) for middle, bits in pairs]


def test_quotients_that_are_hard_to_round():
    divisors = [*(RNG.integers(2**52, 2**53, 2000) | 1).tolist(), *range(2**53 - 99, 2**53, 2)]
    dividends = np.array([nearly_halfway(divisor) for divisor in divisors])
    assert_matches_numpy(by_each, dividends, np.array(divisors, float))


def test_significands_at_the_ends_of_their_range():
    ends = np.concatenate([2 - np.arange(1, 129) * 2.0**-52, 1 + np.arange(128) * 2.0**-52])
    assert_matches_numpy(by_each, np.tile(ends, (len(ends), 1)), -ends)


def test_zeros_infinities_and_every_exponent():
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 5e-324, 1.7e308, 1.0, -3.0]
    divisors = [*special, *np.ldexp(RNG.uniform(-2, 2, 100), RNG.integers(-130, 130, 100))]
    exponents = np.repeat(np.arange(-1080, 1024, 3), 32)
    dividends = np.ldexp(RNG.uniform(-1, 1, len(exponents)), exponents)
    dividends = np.concatenate([np.repeat(special, 64), dividends])
    assert_matches_numpy(by_each, np.tile(dividends, (len(divisors), 1)), np.array(divisors))


@test_rounding.pytestmark
@pytest.mark.parametrize("direction", [0x2000, 0x4000, 0x6000])
def test_other_directions_of_rounding(direction, tmp_path):
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "modes.so"]
    subprocess.run(command, input=test_rounding.MODES, text=True, check=True)
    modes, compiled = ctypes.CDLL(tmp_path / "modes.so"), framejit.compile(by_each, fullgraph=True)
    divisors, usual = np.arange(3.0, 40), modes.get_mode()
    dividends = divisors[:, None] * np.arange(-128, 128)
    compiled(dividends, divisors)
    modes.set_mode(usual | direction)
    try:
        expected, found = by_each(dividends, divisors), compiled(dividends, divisors)
    finally:
        modes.set_mode(usual)
    assert found.tobytes() == expected.tobytes()
