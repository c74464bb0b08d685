"""The speed of large matrix products beside NumPy's own call, in 10^9 operations a second."""

import argparse
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import threadpoolctl

import framejit

SHAPES = (1000, 1200, 1100), (2048, 2048, 2048), (128, 768, 3072)
FORMS: dict[str, Callable[[Any, Any], Any]] = {
    "a @ b": lambda a, b: a @ b,
    "a @ b.T": lambda a, b: a @ b.T,
    "a.T @ b": lambda a, b: a.T @ b,
    "int32 sums": lambda a, b: a.astype(np.int32) @ b.astype(np.int32),
}
CASES = [
    *(("a @ b", shape, dtype) for shape in SHAPES for dtype in ("float32", "float64")),
    *(
        (form, (1000,) * 3, dtype)
        for form in ("a @ b.T", "a.T @ b")
        for dtype in ("float32", "float64")
    ),
    ("int32 sums", (1024,) * 3, "int8"),
]
SECONDS = 0.05


def speed(function: Callable[..., Any], shape: tuple[int, ...], dtype: str) -> str:
    m, k, n = shape
    a, b, times = np.ones((m, k), dtype), np.ones((k, n), dtype), []
    while len(times) < 3 or sum(times[1:]) < SECONDS:
        start = time.perf_counter()
        function(a, b)
        times.append(time.perf_counter() - start)
    return f"{2e-9 * m * k * n / min(times):,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", default=str(os.cpu_count()), metavar="M,N")
    counts = [int(count) for count in parser.parse_args().threads.split(",")]
    ours, numpys = {}, {}
    # All of ours come first, since BLAS's threads spin long after a call.
    for case in CASES:
        framejit.reset()
        compiled = framejit.compile(FORMS[case[0]], fullgraph=True)
        for count in counts:
            with framejit.config.patch(num_threads=count):
                ours[case, count] = speed(compiled, *case[1:])
    for count in counts:
        with threadpoolctl.threadpool_limits(count):
            for case in CASES[:-1]:  # NumPy takes seconds over integers
                numpys[case, count] = speed(FORMS[case[0]], *case[1:])
    print("| Product | m × k × n | dtype |", *(f"{count} threads | NumPy |" for count in counts))
    print("|---|---|---|" + "--:|--:|" * len(counts))
    for case in CASES:
        form, shape, dtype = case
        cells = [f"{ours[case, count]} | {numpys.get((case, count), '')} |" for count in counts]
        print(f"| `{form}` | {' × '.join(map(str, shape))} | {dtype} |", *cells)


if __name__ == "__main__":
    main()
