"""Generated time loops over fields, with the copies, swaps and borders that solvers have."""

import random

import numpy as np
import pytest

from framejit.codegen_cpp.llvm.exits import Polls
from framejit.compiler import tuning
from tests.support import ANY, assert_matches_numpy

FIELDS = "uvw"
SHIFTS = ["1:-1, 1:-1", "2:, 1:-1", ":-2, 1:-1", "1:-1, 2:", "1:-1, :-2", "2:, :-2"]
STATEMENTS = [
    "{a}[1:-1, 1:-1] = {stencil}",
    "{a}[1:-1, 1:-1] = {stencil}",
    "{a}[1:-1, 1:-1] += {stencil}",
    "old = {a}.copy(); {a}[1:-1, 1:-1] = old[{shift}] - {b}[{shift}]",
    "{a} = {whole}",
    "{a} = {whole}",
    "{a} ^= {whole}",
    "{a}[:] = {whole}",
    "{a} = {b}.copy()",
    "{a} = {b}",
    "{a}, {b} = {b}, {a}",
    "{a}[0] = {b}[1]",
    "{a}[:, -1] = {a}[:, -2]",
    "{a}[:, 0] = t",
    "{a}[1, 2] += {b}[2, 1]",
    "{a}[{b} % 3 == 0] = 1",
    "{a}[fixed] = ({whole})[fixed]",
    "{a}[1:-1, 1:-1] = {stencil}; {a} ^= 5",
    "old = {a}.copy(); {a}[1:-1, 1:-1] = {stencil}; total += int(({a} ^ old).max() % 3)",
    "{a}[np.arange(3), 0] += t",
    "{a} += np.cumsum(fixed, axis={axis})",
    "total += int(np.cumsum(fixed)[fixed.ravel()].sum() % 3)",
    "for _ in range(total % 3): {a} ^= np.cumsum(fixed * 3, axis={axis})",
    "{a} -= {b}.max(axis={axis}, keepdims=True)",
    "total += int({a}.sum() % 7)",
    "total += int({a}[1, probe[t]] % 5)",
    "log.append({a}[1].copy())",
    "log.append({a})",
    "if total % 3 == 1: {a} = {whole}",
    "if total % 5 == 1: {a}[1:] -= {a}[:-1]",
    "if total % 7 == 3: continue",
    "if total > 150: break",
]


def program(rng):
    def field():
        return rng.choice(FIELDS)

    def term():
        rolled = f"np.roll({field()}, {rng.choice([1, -1, 2])}, {rng.randrange(2)})"
        padded = f"np.pad({field()}, 1, {rng.choice(['constant', 'edge'])!r})[{rng.choice(SHIFTS)}]"
        return rng.choice([field(), field(), rolled, padded, f"{field()}[::-1]"])

    def statement():
        a, b = rng.sample(FIELDS, 2)
        stencil = " - ".join(f"{x}[{rng.choice(SHIFTS)}]" for x in (a, rng.choice([a, b]), field()))
        whole = f"{rng.choice([a, term()])} * 3 + {term()}"
        parts = {"stencil": stencil, "whole": whole, "shift": rng.choice(SHIFTS)}
        return rng.choice(STATEMENTS).format(a=a, b=b, axis=rng.randrange(2), **parts)

    start = rng.choice(["pass", "u = u.copy()", "u, v, w = u + 1, v + 1, np.zeros_like(w)"])
    body = "\n".join(f"        {statement()}" for _ in range(rng.randint(1, 5)))
    return (
        f"def run(u, v, w, probe, steps):\n    total, log, fixed = 0, [], v % 3 > 0\n    {start}\n"
        f"    for t in range(steps):\n{body}\n    return {rng.choice(['u', 'u, v, w'])}, total, log"
    )


@pytest.mark.parametrize("seed", range(40))
def test_time_loops_agree_with_numpy(seed, monkeypatch):
    if seed % 2:  # as if the fields were large
        monkeypatch.setattr(tuning, "SWAP_COPIED_WHOLE", 0)
        monkeypatch.setattr(tuning, "MAX_SPECULATED", 0)
    if seed % 3 == 0:  # as if a poll were due at every step
        monkeypatch.setattr(Polls, "is_due", lambda self: "true")
    if seed % 4 == 1:
        monkeypatch.setattr(tuning, "MEMORY_ALLOWANCE", 0)
    rng, namespace = random.Random(seed), {"np": np}
    source = program(rng)
    print(source)
    exec(source, namespace)
    shape = rng.choice([(50, 60), (50, 60), (3, 4), (70, 41)])
    numbers = np.random.default_rng(seed).integers(-99, 99, (3, *shape))
    fields = [x.copy("F" if (seed >> k) % 5 == 4 else "C") for k, x in enumerate(numbers)]
    probe = np.ones(70, int)
    probe[rng.randrange(70)] = rng.choice([-1, 99])
    steps, dynamic = rng.choice([1, 2, 5, 70]), rng.choice([None, None, True])
    assert_matches_numpy(namespace["run"], *fields, probe, steps, graphs=ANY, dynamic=dynamic)
