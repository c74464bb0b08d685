"""Writes `framejit/mathlib/coefficients.py`: python tools/generate_coefficients.py

Each polynomial is the shortest weighted minimax fit that meets its error budget, found by Remez's
exchange on a dense grid. The leading coefficients are rounded to the format one at a time, and the
rest are fitted again to make up for it.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import mpmath as mp

mp.mp.prec = 220
OUTPUT = Path(__file__).parent.parent / "src/framejit/mathlib/coefficients.py"
PRECISION = {32: 24, 64: 53}
GRID_POINTS = 400
REFITTED = 3

Function = Callable[[mp.mpf], mp.mpf]


def rounded(value: mp.mpf, width: int, direction: str = "n") -> mp.mpf:
    return mp.fadd(value, 0, prec=PRECISION[width], rounding=direction)


def split(value: mp.mpf, width: int, count: int = 2, direction: str = "n") -> list[mp.mpf]:
    """Numbers of the format whose sum is the value."""
    parts: list[mp.mpf] = []
    for _ in range(count):
        parts.append(rounded(value - mp.fsum(parts), width, direction))
    return parts


def remez(
    grid: Sequence[mp.mpf], values: Sequence[mp.mpf], weights: Sequence[mp.mpf], count: int
) -> tuple[list[mp.mpf], mp.mpf]:
    """The `count` coefficients that minimise the largest weighted error, and that error."""
    reference = [round(i * (len(grid) - 1) / count) for i in range(count + 1)]
    best: tuple[list[mp.mpf], mp.mpf] = [], mp.inf
    for _ in range(25):
        rows = [
            [grid[i] ** k for k in range(count)] + [(-1) ** row / weights[i]]
            for row, i in enumerate(reference)
        ]
        *coefficients, level = mp.lu_solve(rows, [values[i] for i in reference])
        errors = [
            (mp.polyval(coefficients[::-1], x) - value) * weight
            for x, value, weight in zip(grid, values, weights, strict=True)
        ]
        worst = max(map(abs, errors))
        best = min(best, (coefficients, worst), key=lambda fit: fit[1])
        runs = itertools.groupby(range(len(grid)), key=lambda i: errors[i] > 0)
        reference = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
        if worst < 1.02 * abs(level) or len(reference) <= count:
            break
        while len(reference) > count + 1:
            reference.pop(0 if abs(errors[reference[0]]) < abs(errors[reference[-1]]) else -1)
    return best


@dataclass
class Fit:
    """A polynomial for `target`. `weight` turns its error into the result's relative error."""

    name: str
    meaning: str
    target: Function
    weight: Function
    low: float
    high: float
    budget: float  # in halves of an ulp of 1
    widths: tuple[int, ...] = (32, 64)

    def solve(self, width: int) -> tuple[list[mp.mpf], float]:
        middle, radius = mp.mpf(self.high + self.low) / 2, mp.mpf(self.high - self.low) / 2
        angles = ((i + mp.mpf(0.5)) / GRID_POINTS for i in range(GRID_POINTS))
        grid = [middle - radius * mp.cospi(angle) for angle in angles]
        values = [self.target(x) for x in grid]
        weights = [abs(self.weight(x)) * 2 ** PRECISION[width] for x in grid]
        count = 2
        while (fit := remez(grid, values, weights, count))[1] > self.budget:
            count += max(1, int(mp.log(fit[1] / self.budget, 10**4)))
        fixed: list[mp.mpf] = []
        rest, remaining, scaled = fit[0], values, weights
        while len(fixed) < min(REFITTED, count - 1):
            fixed.append(rounded(rest[0], width))
            remaining = [(value - fixed[-1]) / x for x, value in zip(grid, remaining, strict=True)]
            scaled = [weight * abs(x) for x, weight in zip(grid, scaled, strict=True)]
            rest = remez(grid, remaining, scaled, count - len(fixed))[0]

        def error(coefficients: list[mp.mpf]) -> float:
            points = zip(grid, values, weights, strict=True)
            return float(max(abs(mp.polyval(coefficients[::-1], x) - v) * w for x, v, w in points))

        candidates = ([rounded(c, width) for c in option] for option in (fit[0], fixed + rest))
        chosen = min(candidates, key=error)
        return chosen, error(chosen)


def of_square(function: Function) -> Function:
    return lambda z: function(mp.sqrt(z))


def odd_fit(name: str, meaning: str, function: Function, high: float, budget: float) -> Fit:
    """For function(x) = x + x³ P(x²)."""
    target = of_square(lambda x: (function(x) - x) / x**3)
    return Fit(name, meaning, target, of_square(lambda x: x**3 / function(x)), 0, high**2, budget)


def stirling_remainder(x: mp.mpf) -> mp.mpf:
    return mp.loggamma(x) - ((x - 0.5) * mp.log(x) - x + mp.log(2 * mp.pi) / 2)


def scaled_erfc(t: mp.mpf) -> mp.mpf:
    x = 4 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


HALF_LN2 = 0.3467
# Rounding the quotient by π/2 lets a float32 remainder pass π/4 a little.
QUARTER_TURN = {32: 0.83, 64: 0.786}
LOG_LOW, LOG_HIGH = 0.5**0.5 - 1, 2**0.5 - 1
ATANH_HIGH = 0.1716
ERF_SATURATES = {32: 4.0, 64: 6.0}


def fits(width: int) -> list[Fit]:
    turn = QUARTER_TURN[width]
    return [
        Fit(
            "EXP",
            "exp(r) = 1 + r + r² P(r), for |r| ≤ ln(2) / 2",
            lambda r: (mp.expm1(r) - r) / r**2,
            lambda r: r**2 / mp.expm1(r),
            *(-HALF_LN2, HALF_LN2, 0.3),
        ),
        Fit(
            "EXP2",
            "2^r = 1 + r P(r), for |r| ≤ 1/2",
            lambda r: (2**r - 1) / r,
            lambda r: r / 2**r,
            *(-0.5, 0.5, 0.3),
        ),
        Fit(
            "LOG",
            "log(1 + f) = f + f² P(f), for √½ ≤ 1 + f ≤ √2",
            lambda f: (mp.log1p(f) - f) / f**2,
            lambda f: f**2 / mp.log1p(f),
            *(LOG_LOW, LOG_HIGH, 0.6, (32,)),
        ),
        Fit(
            "LOG_RATIO",
            "log((1 + s) / (1 - s)) = 2s + s³ P(s²), for the same range",
            of_square(lambda s: 2 * (mp.atanh(s) - s) / s**3),
            lambda z: z / 2,
            *(0, ATANH_HIGH**2, 0.3, (64,)),
        ),
        Fit(
            "LOG_RATIO_PRECISE",
            "log((1 + s) / (1 - s)) = 2s + 2s³/3 + s⁵ P(s²), with bits to spare for `power`",
            of_square(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5),
            lambda z: z**2 / 2,
            *(0, ATANH_HIGH**2, {32: 2e-3, 64: 3e-4}[width]),
        ),
        Fit(
            "CBRT",
            "cbrt(1 + f) = P(f) to a third of the digits, for the same range",
            lambda f: mp.cbrt(1 + f),
            lambda f: 1 / mp.cbrt(1 + f),
            *(LOG_LOW, LOG_HIGH, 0.25 * 2 ** (PRECISION[width] * 2 / 3)),
        ),
        odd_fit("SIN", "sin(r) = r + r³ P(r²), for |r| ≤ π/4", mp.sin, turn, 0.3),
        Fit(
            "COS",
            "cos(r) = 1 + r² P(r²), for |r| ≤ π/4",
            of_square(lambda r: (mp.cos(r) - 1) / r**2),
            of_square(lambda r: r**2 / mp.cos(r)),
            *(0, turn**2, 0.3),
        ),
        odd_fit("TAN", "tan(r) = r + r³ P(r²), for |r| ≤ π/4", mp.tan, turn, 0.45),
        odd_fit("ARCSIN", "arcsin(s) = s + s³ P(s²), for |s| ≤ 1/2", mp.asin, 0.5, 0.3),
        odd_fit("ARCTAN", "arctan(t) = t + t³ P(t²), for |t| ≤ 1", mp.atan, 1, 0.4),
        Fit(
            "ERF",
            "erf(x) = x + x P(x²), for |x| ≤ 1",
            of_square(lambda x: mp.erf(x) / x - 1),
            of_square(lambda x: x / mp.erf(x)),
            *(0, 1, 0.7),
        ),
        Fit(
            "ERF_TAIL",
            "erf(1 + t) = 1 - 2^P(t), for t ≥ 0 until erf rounds to 1",
            lambda t: mp.log(mp.erfc(1 + t), 2),
            lambda t: mp.erfc(1 + t) / mp.erf(1 + t) * mp.ln2,
            *(0, ERF_SATURATES[width] - 1, 0.4),
        ),
        Fit(
            "ERFC",
            "(1 + 2x) exp(x²) erfc(x) = 1 + P((x - 4) / (x + 4)), for x ≥ 0 until erfc underflows",
            lambda t: scaled_erfc(t) - 1,
            lambda t: 1 / scaled_erfc(t),
            *(-1, {32: 0.45, 64: 0.75}[width], 0.3),
        ),
        Fit(
            "LOG_GAMMA",
            "log Γ(2 + t) = t P(t), for |t| ≤ 1/2",
            lambda t: mp.loggamma(2 + t) / t,
            lambda t: t / mp.loggamma(2 + t),
            *(-0.5, 0.5, 0.15),
        ),
        Fit(
            "STIRLING",
            "log Γ(x) = (x - 1/2) log(x) - x + log(2π) / 2 + P(1/x²) / x, for x ≥ 8",
            of_square(lambda u: stirling_remainder(1 / u) / u),
            mp.sqrt,
            *(0, 1 / 64, 0.2),
        ),
    ]


def constants(width: int) -> list[tuple[str, str, Sequence[mp.mpf | int]]]:
    # Enough for the largest exponent. Two words of zeros stand for the bits above the point.
    words = {32: 7, 64: 19}[width]
    with mp.workprec(width * (words + 1)):
        digits = int(2 / mp.pi * 2 ** (width * words))
    two_over_pi = [digits >> width * i & 2**width - 1 for i in reversed(range(words + 2))]
    terms = range(1, {32: 5, 64: 11}[width])
    bernoulli = [rounded(mp.bernoulli(2 * k) / mp.factorial(2 * k), width) for k in terms]
    in_two_parts = {
        "LN2": mp.log(2),
        "LOG2_E": 1 / mp.log(2),
        "LOG10_E": 1 / mp.log(10),
        "LOG10_2": mp.log10(2),
        "LOG_TWO_PI": mp.log(2 * mp.pi),
        "TWO_THIRDS": mp.mpf(2) / 3,
    }
    return [
        *(
            (name, "A value and its rounding error", split(v, width))
            for name, v in in_two_parts.items()
        ),
        ("HALF_PI", "Three positive parts, so -0 reduces to -0", split(mp.pi / 2, width, 3, "d")),
        ("TWO_OVER_PI_WORDS", "The bits of 2/π, after two words of zeros", two_over_pi),
        ("EULER_MACLAURIN", "B(2k) / (2k)!, from k = 1", bernoulli),
    ]


def main() -> None:
    sections: dict[tuple[str, str], list[str]] = {}
    for width in PRECISION:
        for name, meaning, values in constants(width):
            sections.setdefault((name, meaning), []).append(row(width, values))
        for fit in fits(width):
            if width in fit.widths:
                coefficients, error = fit.solve(width)
                print(f"{fit.name} float{width}: {len(coefficients)} terms, error {error:.3g}")
                sections.setdefault((fit.name, fit.meaning), []).append(row(width, coefficients))
    text = '"""Written by tools/generate_coefficients.py. Do not edit.\n\n'
    text += (
        "Each table is keyed by the width of the float. Polynomials start at the constant term.\n"
    )
    text += '"""\n\n# fmt: off\n'
    for (name, meaning), rows in sections.items():
        text += f"\n# {meaning}\n{name} = {{\n{''.join(rows)}}}\n"
    OUTPUT.write_text(text, encoding="utf-8")


def row(width: int, values: Sequence[mp.mpf | int]) -> str:
    items = [hex(value) if isinstance(value, int) else repr(float(value)) for value in values]
    if len(items) <= 3:
        return f"    {width}: ({', '.join(items)}),\n"
    lines = (", ".join(items[start : start + 3]) for start in range(0, len(items), 3))
    return f"    {width}: (\n" + "".join(f"        {line},\n" for line in lines) + "    ),\n"


if __name__ == "__main__":
    main()
