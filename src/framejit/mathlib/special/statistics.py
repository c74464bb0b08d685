"""Error functions, and the functions of probabilities and entropies."""

from __future__ import annotations

import math

from framejit.mathlib.coefficients import ERF, ERF_TAIL, ERFC
from framejit.mathlib.exponentials import exp, exp2_reduced, exp_of_sum
from framejit.mathlib.expression import NAN, Expr, at_most, call, copysign, fma, where
from framejit.mathlib.logarithms import log1p_doubled
from framejit.mathlib.polynomials import polynomial

_ERF_SATURATES = {32: 4.0, 64: 6.0}


def erf(x: Expr) -> Expr:
    magnitude = abs(x)
    central = fma(magnitude, polynomial(x * x, ERF[x.width]), magnitude)
    exponent = polynomial(at_most(magnitude, _ERF_SATURATES[x.width]) - 1, ERF_TAIL[x.width])
    rounder = x.format.rounder + 2 * x.format.bias
    packed = exponent + rounder
    tail = exp2_reduced(packed, exponent - (packed - rounder))
    return copysign(where(magnitude < 1, central, 1 - tail), x)


def _upper_tail(x: Expr, square_scale: float, result_scale: float) -> Expr:
    """result_scale erfc(|x| √square_scale). Both scales are powers of two, so x² stays exact."""
    scale = math.sqrt(square_scale)
    magnitude = at_most(abs(x), 64)  # far into underflow
    factor = magnitude * -square_scale
    exponent = factor * magnitude
    gaussian = exp_of_sum(exponent, fma(factor, magnitude, -exponent))
    excess = polynomial(fma(magnitude / (magnitude + 4 / scale), 2, -1), ERFC[x.width])
    divisor = fma(magnitude, 2 * scale / result_scale, 1 / result_scale)
    return where(x == 0, result_scale, fma(gaussian, excess, gaussian) / divisor)


def erfc(x: Expr) -> Expr:
    tail = _upper_tail(x, 1, 1)
    return where(x < 0, 2 - tail, tail)


def ndtr(x: Expr) -> Expr:
    tail = _upper_tail(x, 0.5, 0.5)
    return where(x > 0, 1 - tail, tail)


def expit(x: Expr) -> Expr:
    decay = exp(-abs(x))
    return where(x < 0, decay, 1) / (1 + decay)


def logit(p: Expr) -> Expr:
    """log1p of the odds less 1, taken on the side of 1/2 where they are at least 1."""
    lesser = where(p > 0.5, 1 - p, p + 0.0)
    subnormal = lesser < p.format.smallest_normal  # the odds would overflow
    excess = where(subnormal, 2.0**-p.width, fma(lesser, -2, 1)) / lesser
    magnitude = log1p_doubled(excess, where(subnormal, p.like(p.width), 0))
    return where(lesser < 0, NAN, copysign(magnitude, p - 0.5))


def xlogy(x: Expr, y: Expr) -> Expr:
    return where((x == 0) & (y == y), 0, x * call("log", y))


def xlog1py(x: Expr, y: Expr) -> Expr:
    return where((x == 0) & (y == y), 0, x * call("log1p", y))
