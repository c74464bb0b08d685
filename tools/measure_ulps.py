"""Prints the tables of docs/numerics.md: python -m tools.measure_ulps

Each function is compiled for this CPU and run on the tests' mix of arguments, only more of them.
The truth is NumPy's long double, and mpmath for the special functions.
"""

from __future__ import annotations

import sys

import numpy as np

from tests.mathlib import native, samples, test_complex, test_real_functions, test_special

REAL_POINTS = 2**20
COMPLEX_POINTS = 2**17
SPECIAL_POINTS = 6000


def real_error(fn: str, dtype: np.dtype) -> float:
    operands = test_real_functions.arguments(fn, dtype, REAL_POINTS)
    truth = getattr(np, fn)(*(operand.astype(np.longdouble) for operand in operands))
    return samples.ulp_errors(native.compiled(fn, operands, dtype)(*operands), truth).max()


def complex_error(fn: str, dtype: np.dtype) -> float:
    z, truth = test_complex.arguments_and_truth(fn, dtype, COMPLEX_POINTS)
    actual = native.compiled(fn, [z], getattr(np, fn)(z[:1]).dtype)(z)
    return test_complex.normwise_errors(actual, truth).max()


def special_error(name: str, dtype: np.dtype) -> float:
    operands = test_special.arguments(name, dtype, SPECIAL_POINTS)
    actual = native.compiled("scipy.special." + name, operands, dtype)(*operands)
    return samples.mpmath_errors(actual, test_special.ACCURACY[name][0], operands).max()


def main() -> None:
    if np.finfo(np.longdouble).nmant < 63:
        sys.exit("long double is no wider than double here: run this on x86-64 or AArch64 Linux")
    tables = (
        (real_error, test_real_functions.ULP_BOUNDS, "fd"),
        (complex_error, test_complex.ACCURATE, "FD"),
        (special_error, test_special.ACCURACY, "fd"),
    )
    for measure, names, codes in tables:
        single, double = map(np.dtype, codes)
        print(f"\n| Function | {single} | {double} |\n|---|---|---|")
        for name in sorted(names):
            with np.errstate(all="ignore"):
                print(f"| `{name}` | {measure(name, single):.1f} | {measure(name, double):.1f} |")


if __name__ == "__main__":
    main()
