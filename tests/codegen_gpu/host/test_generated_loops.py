"""Generated loops over integers, as one kernel: a missing barrier or a reused buffer shows."""

import random

import numpy as np
import pytest

from tests.codegen_gpu.host.test_device_loops import assert_is_one_kernel, whatever_the_work  # noqa: F401
from tests.codegen_gpu.programs import whole
from tests.support import ANY

STATEMENTS = """
{x}[1:-1] = ({x}[2:] + {x}[:-2]) % 97
{x} = ({y}[::-1] + {z} + step) % 89
{x} += {y}[::-1] & 3
{x}, {y} = {y}, {x}
{x} = {y}
total = (total + {x}.sum()) % 101
total = int({x}.max()) + step
{x}[total % 50] = {y}[-1 - step]
{x}[:3] = {y}[-3:] + total
{x} = {y}[({z} * 7 + total) % len({y})]
{x} = {y}.cumsum() % 83
{x}[({y} * 11) % len({x})] = {z} + 1
kept = kept[(kept + total) % 23 != 0]
total += len({x}[{y} % 2 == 0] * 2) + ({x}[{y} % 3 == 0][::2] % 5).sum()
log[step] = total
""".strip().splitlines()
HEADS = "if total % 3:", "if step % 2:", "for _ in range(sweeps):", "if ({x} > 40).sum() % 2:"


def source_of(seed):
    rng = random.Random(seed)

    def line(choices, depth):
        names = dict(zip("xyz", rng.sample("abc", 3), strict=True))
        return "    " * depth + rng.choice(choices).format(**names)

    lines = [line(STATEMENTS[:3], 2)]
    for _ in range(3):
        nested = rng.random() < 0.4
        lines += [line(HEADS, 2)] * nested
        lines += [line(STATEMENTS, 2 + nested) for _ in range(1 + nested)]
    body = "\n".join(lines)
    return f"""
def run(a, b, steps, sweeps):
    c, kept, log, total = a + b, a * 3, np.zeros(steps, np.int64), 0
    for step in range(steps):
{body}
        if (a[:9].sum() + total) % 37 == 0:
            break
    return a, b, c, kept, log, total, step
"""


def check(seed, size):
    names = {"np": np}
    exec(source_of(seed), names)
    a, b = abs(whole(2, size, dtype=np.int64, high=90))
    assert_is_one_kernel(names["run"], a.copy(), b.copy(), 20, 2, graphs=ANY, breaks=ANY)


@pytest.mark.parametrize("seed", range(2))
def test_a_generated_loop(cuda, seed):
    check(seed, 1100)


@pytest.mark.parametrize("seed", range(2, 22))
def test_a_generated_loop_on_many_groups(real, seed):
    check(seed, 100_003)
