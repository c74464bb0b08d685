"""Speed-up over NumPy of short functions, from ten elements to ten million.

These are the worst cases for a compiler: one or two operations leave nothing to fuse, and at the
small end only the cost of a call is left.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import framejit

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "a * x + y": lambda x, y: 2.5 * x + y,
    "x + y": lambda x, y: x + y,
    "x.copy()": lambda x, y: x.copy(),
    "zeros": lambda x, y: np.zeros(len(x)),
    "sqrt": lambda x, y: np.sqrt(x),
    "exp": lambda x, y: np.exp(x),
    "x > y": lambda x, y: x > y,
    "sum": lambda x, y: x.sum(),
    "max": lambda x, y: x.max(),
    "argmax": lambda x, y: x.argmax(),
    "any": lambda x, y: (x > 0.1).any(),
    "x @ y": lambda x, y: x @ y,
    "cumsum": lambda x, y: np.cumsum(x),
    "x[x > y]": lambda x, y: x[x > y],
    "sort": lambda x, y: np.sort(x),
    "concatenate": lambda x, y: np.concatenate([x, y]),
    "column sums": lambda x, y: x.reshape(-1, 10).sum(axis=0),
    "row sums": lambda x, y: x.reshape(10, -1).sum(axis=1),
    "transpose": lambda x, y: x.reshape(10, -1).T.copy(),
}
SIZES = [10**power for power in range(1, 8)]
ROUNDS = 9


def best_times(functions: list[Callable[..., Any]], args: tuple[Any, ...]) -> list[float]:
    """Rounds alternate between the functions, so that a noisy moment hits all of them."""
    calls = range(max(1, min(2000, 500_000 // args[0].size)))
    best = [float("inf")] * len(functions)
    for _ in range(ROUNDS):
        for position, function in enumerate(functions):
            start = time.perf_counter()
            for _ in calls:
                function(*args)
            best[position] = min(best[position], time.perf_counter() - start)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="SUBSTRING")
    only = parser.parse_args().only
    data = {n: tuple(np.random.default_rng(seed).random(n) for seed in (0, 1)) for n in SIZES}
    print(f"{'':14}" + "".join(f"{n:>10}" for n in SIZES))
    for name, function in FUNCTIONS.items():
        if only in name:
            compiled, cells = framejit.compile(function), []
            for args in data.values():
                np.testing.assert_allclose(compiled(*args), function(*args), rtol=1e-12)
                plain, ours = best_times([function, compiled], args)
                cells.append(f"{plain / ours:9.2f}x")
            print(f"{name:14}" + "".join(cells), flush=True)


if __name__ == "__main__":
    main()
