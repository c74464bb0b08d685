"""Speed-up over NumPy of one-line functions, from ten elements to ten million.

These are the worst cases for a compiler: one or two operations leave nothing to fuse, and at the
small end only the cost of a call is left. Each function is compiled once for the first size and
once for all the others, as it is for a user whose sizes change.
"""

import argparse
import math
import re
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import framejit

# x, y: floats. f: float32. i: indices. z: complex. b: bools. s: sorted. m: ten rows. q: square.
EXPRESSIONS = """
    2.5 * x + y; x + y; -x; x / y; x > y; x ** 2; x ** 3; x ** y; x % y; x // y; f * f; i + 1
    i // 7; i % 7; i & 3; b & b; ~b; z * z; z + z; z / z; abs(z); z.conj(); np.exp(z); np.angle(z)
    np.sqrt(x); np.exp(x); np.log(x); np.sin(x); np.tan(x); np.tanh(x); np.arctan2(x, y)
    np.exp(f); np.log(f); np.sin(f); np.tanh(f); np.hypot(x, y); np.floor(x); np.round(x, 2)
    np.maximum(x, y); np.clip(x, 0.2, 0.8); np.where(b, x, y); np.isnan(x); np.sign(x)
    x.astype(np.float32); x.astype(np.int64); i.astype(float); x.astype(np.float16)
    x.copy(); m.T.copy(); q.T.copy(); x[::2].copy(); x[::-1].copy(); np.zeros(len(x))
    np.ones(len(x)); np.zeros_like(x); np.arange(len(x)); np.linspace(0, 1, len(x))
    np.eye(len(q)); x[1:]; m.T; m.ravel(); x.reshape(2, -1); x[3]; len(x)
    np.concatenate([x, y]); np.stack([x, y], axis=1); np.roll(x, 3); np.pad(x, 2); np.tile(x, 2)
    np.repeat(x, 2); np.diff(x); np.gradient(x); np.triu(q); np.outer(q[0], q[1])
    x.sum(); x.mean(); x.std(); x.max(); x.argmax(); f.argmin(); i.argmax(); b.argmax(); b.sum()
    b.any(); b.all(); (x > 0.1).any(); np.count_nonzero(b); m.sum(axis=0); m.sum(axis=1)
    m.T.max(axis=0); m.argmax(axis=0); m.argmax(axis=1); np.cumsum(x); np.cumsum(m, axis=0)
    np.linalg.norm(x); np.allclose(x, y); np.array_equal(x, y); np.nansum(x); np.trace(q)
    x @ y; q @ q[0]; q @ q; m @ m.T; np.vdot(z, z); np.einsum("ij,ij->i", m, m)
    x[i]; np.take(x, i); x[b]; x[x > y]; np.nonzero(b); np.bincount(i); np.histogram(x, 20)
    np.histogram(x, s[:: len(s) // 5]); np.searchsorted(s, x); np.digitize(x, s[:8])
    np.interp(x, s, y); np.interp(s, s, y); np.interp(x, s[:8], y[:8]); np.convolve(x, y[:5])
    np.polyval(y[:4], x); np.isin(i, i[:5]); np.sort(x); np.argsort(x); np.unique(i); np.median(x)
    np.partition(x, 3); np.percentile(x, 30); np.fft.fft(z); np.fft.rfft(x); np.cov(m)
"""
SIZES = [10**power for power in range(1, 8)]
ROUNDS = 7
# After a call, BLAS's threads spin for up to this long, and would take a core from ours.
BLAS_SECONDS = 0.12
SLOWEST_SECONDS = 0.1  # a function that takes NumPy longer is not tried at larger sizes


def arguments(count: int) -> dict[str, Any]:
    rng, side = np.random.default_rng(0), math.isqrt(count)
    x, y = rng.random(count), rng.random(count)
    arrays = {"x": x, "y": y, "f": x.astype(np.float32), "i": rng.integers(0, count, count)}
    arrays |= {"z": x + 1j * y, "b": x > y, "s": np.sort(y)}
    return arrays | {"m": x.reshape(10, -1).copy(), "q": rng.random((side, side))}


def best_times(functions: list[Callable[..., Any]], args: list[Any], pause: float) -> list[float]:
    """Rounds alternate between the functions, so that a noisy moment hits all of them."""
    start = time.perf_counter()
    functions[0](*args)
    calls = range(max(2, min(1000, int(2e-3 / (time.perf_counter() - start)))))
    best = [math.inf] * len(functions)
    for _ in range(ROUNDS):
        for position, function in enumerate(functions):
            time.sleep(pause)
            start = time.perf_counter()
            if len(args) == 1:  # with a star, CPython would not take its quickest way
                (only,) = args
                for _ in calls:
                    function(only)
            else:
                for _ in calls:
                    function(*args)
            best[position] = min(best[position], (time.perf_counter() - start) / len(calls))
    return best


def speedups(expression: str, data: list[dict[str, Any]]) -> list[float]:
    names = sorted(set(re.findall(r"(?<![\w.\">,])[xyfizbsmq]\b", expression)))
    function = eval(f"lambda {', '.join(names)}: {expression}")
    compiled, ratios = framejit.compile(function), []
    for arrays in data:
        args = [arrays[name] for name in names]
        got, wanted = compiled(*args), function(*args)
        for pair in zip(*((r if type(r) is tuple else (r,)) for r in (got, wanted)), strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-5, atol=1e-8)
        uses_blas = re.search("@|dot|norm|cov", expression) and args[0].size >= 10_000
        plain, ours = best_times([function, compiled], args, BLAS_SECONDS if uses_blas else 0)
        ratios.append(plain / ours)
        if plain > SLOWEST_SECONDS:
            break
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX")
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES, metavar="N")
    options = parser.parse_args()
    data = list(map(arguments, options.sizes))
    print(f"{'':36}" + "".join(f"{n:>10}" for n in options.sizes))
    cells = []
    for expression in map(str.strip, re.split(r"[;\n]", EXPRESSIONS.strip())):
        if re.search(options.only, expression):
            ratios = speedups(expression, data)
            marked = (f"{ratio:9.2f}{'!' if ratio < 0.95 else ' '}" for ratio in ratios)
            print(f"{expression:36}" + "".join(marked), flush=True)
            cells += ratios
    losses = sum(ratio < 0.95 for ratio in cells)
    print(f"{losses} of {len(cells)} are over 5% slower (!). The median is {np.median(cells):.2f}.")


if __name__ == "__main__":
    main()
