"""Attention and its gradient, each as one routine, for a target that has a kernel for them.

The functions here only define the meaning, on the whole matrix of scores. A graph calls them under
an `offer`, whose other side is the tiled code of `nn.attention`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from framejit.ir.formulas import Encoded, Formula
from framejit.ir.routines import Offered

Array = np.ndarray[Any, Any]
# A formula's parameters. The indices of the leading axes, the query and the key follow.
SCORE, ADJOINT, FIRST_INDEX = 0, 1, 2
LOWEST_PEAK = np.finfo(np.float32).min


class Mods(NamedTuple):
    """Which terms of a formula are the user's functions, if there are any."""

    formula: Formula
    score: int | None = None
    mask: int | None = None
    pulled_back: int | None = None  # the adjoint of `SCORE`, if `ADJOINT` is that of `score`

    @staticmethod
    def decoded(encoded: Sequence[Any]) -> Mods:
        return Mods(Formula.decoded(encoded[0]), *encoded[1:])

    def encoded(self) -> tuple[Encoded, int | None, int | None, int | None]:
        return self.formula.encoded(), self.score, self.mask, self.pulled_back


class Attention(Offered):
    """`(q, k, v, band, scale, captured, *more, mods=, offer=)`: see `attend`."""

    @property
    def mods(self) -> Mods:
        return Mods.decoded(self.kwargs["mods"])

    @property
    def is_gradient(self) -> bool:
        return self.function is attend_backward


def _scores(
    q: Array, k: Array, band: tuple[int, int], scale: float, captured: Sequence[Any], mods: Mods
) -> tuple[Array, float, list[Any]]:
    """Minus infinity where hidden. Also the factor that they still lack, and the parameters."""
    scores = q.astype(np.float32) @ k.astype(np.float32).mT
    indices: Sequence[Array] = np.indices(scores.shape, sparse=True)
    query, key = indices[-2:]
    parameters = [scores * np.float32(scale), None, *indices]
    visible = (band[0] <= key - query) & (key - query <= band[1])
    if mods.mask is not None:
        visible = visible & mods.formula.on_arrays(mods.mask, parameters, captured)
    if mods.score is not None:
        changed = mods.formula.on_arrays(mods.score, parameters, captured)
        scores, scale = np.broadcast_to(changed, scores.shape), 1
    return np.where(visible, scores, -np.inf), float(scale), parameters


@np.errstate(all="ignore")
def attend(
    q: Array,
    k: Array,
    v: Array,
    band: tuple[int, int],
    scale: float,
    captured: Sequence[Any],
    *,
    mods: Sequence[Any],
    offer: int,
) -> tuple[Array, Array, Array]:
    """The result, and for each query a peak near its highest score and the total of its weights.

    The arrays have one 16-bit dtype, the same leading axes, and no empty axis. A query sees a key
    only if `key - query` is within the band, ends included. The scale is positive unless there is
    a formula for the score. `captured` holds the formula's operands.
    """
    scores, factor, _ = _scores(q, k, band, scale, captured, Mods.decoded(mods))
    peaks = scores.max(-1, keepdims=True, initial=LOWEST_PEAK)
    weights = np.exp((scores - peaks) * factor)
    totals = weights.sum(-1, keepdims=True)
    out = weights @ v.astype(np.float32) / np.where(totals == 0, 1, totals)
    return out.astype(q.dtype), peaks[..., 0], totals[..., 0]


@np.errstate(all="ignore")
def attend_backward(
    q: Array,
    k: Array,
    v: Array,
    band: tuple[int, int],
    scale: float,
    captured: Sequence[Any],
    adjoint: Array,
    statistics: tuple[Array, Array, Array],
    *,
    mods: Sequence[Any],
    offer: int,
) -> tuple[Array, ...]:
    """The adjoints of q, k and v.

    The statistics are the peaks, the totals, and each result's dot product with its adjoint.
    """
    decoded, (peaks, totals, dots) = Mods.decoded(mods), (x[..., None] for x in statistics)
    scores, factor, parameters = _scores(q, k, band, scale, captured, decoded)
    queries, keys, values, adjoint = (x.astype(np.float32) for x in (q, k, v, adjoint))
    weights = np.exp((scores - peaks) * factor) / np.where(totals == 0, 1, totals)
    parameters[ADJOINT] = by_score = weights * (adjoint @ values.mT - dots)
    if decoded.pulled_back is not None:
        pulled = decoded.formula.on_arrays(decoded.pulled_back, parameters, captured)
        by_score = np.broadcast_to(pulled, scores.shape)
    found = by_score @ keys * scale, by_score.mT @ queries * scale, weights.mT @ adjoint
    return tuple(x.astype(q.dtype) for x in found)


FUNCTIONS = {"framejit.nn.attention": attend, "framejit.nn.attention.backward": attend_backward}
