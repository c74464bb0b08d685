"""A stencil that reads whole cache lines gives the same, wherever its arrays start and end."""

import numpy as np
import pytest

import framejit
from framejit import codegen_cpp
from tests.codegen_cpp.nests import fenced_pages


def wide(out, a):
    out[:-20] = a[:-20] + a[1:-19] - a[7:-13] * a[8:-12] + a[15:-5] - a[20:]


def in_place(out, a):
    out[1:] -= a[1:] - a[:-1]


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "u8"])
@pytest.mark.parametrize("function", [wide, in_place])
def test_every_start_and_length_up_to_unreadable_pages(function, dtype):
    rng, compiled = np.random.default_rng(0), framejit.compile(function, dynamic=True)
    source = fenced_pages(3).view(dtype)
    source[:] = rng.integers(0, 100, len(source))
    memory = np.zeros(1100, dtype)
    for length in [1000, *range(23, 90, 3)]:
        for start in range(17):
            for a in (source[:length], source[-length:], source[3 * start :][:length]):
                expected, part = memory.copy(), slice(start, start + length)
                function(expected[part], a)
                compiled(memory[part], a)
                assert np.array_equal(memory, expected), (start, length)
    assert framejit.stats().graphs


@pytest.mark.parametrize("gap", range(1, 8))
def test_elements_that_lie_across_lines(gap):
    a = fenced_pages(1)[gap : gap - 8].view("f8")
    a[:] = np.arange(len(a)) ** 2
    compiled = framejit.compile(in_place)
    for start in range(8):
        out = np.zeros(len(a) + 8)[start:][: len(a)]
        compiled(out, a)
        assert np.array_equal(out[1:], -np.diff(a))
    assert framejit.stats().graphs


def with_its_border(a):
    new = a.copy()
    new[1:-1, 1:-1] = a[2:, 1:-1] + a[:-2, 1:-1] - a[1:-1, 2:] * a[1:-1, :-2]
    return new


def test_rows_beyond_the_border_are_not_read():
    a = fenced_pages(4).view("f8").reshape(-1, 128)
    a[:] = np.random.default_rng(0).random(a.shape)
    assert np.array_equal(framejit.compile(with_its_border)(a), with_its_border(a))
    assert is_realigned(with_its_border, a)


def is_realigned(function, *args):
    lowered = framejit.capture(function, *args).lowered()
    text = codegen_cpp.assembly(lowered, "x86_64-unknown-linux-gnu:x86-64-v4")
    return "vpermt2" in text or "vpermi2" in text


def test_only_long_rows_of_light_stencils_without_sums_are_realigned():
    assert is_realigned(in_place, *np.ones((2, 500)))
    assert not is_realigned(with_its_border, np.ones((50, 40)))
    assert not is_realigned(lambda a: np.exp(a[1:] - a[:-1]), np.ones(500))
    assert not is_realigned(lambda a: (a[1:] - a[:-1]).sum(), np.ones(500))
