"""Arithmetic on bools, which NumPy defines as logic."""

from __future__ import annotations

from framejit.mathlib.generic import logical_and, logical_or

add = maximum = fmax = logical_or
multiply = minimum = fmin = logical_and
