"""Attention, one tile of the score matrix at a time.

Each block of queries walks over the blocks of keys that it may see, and keeps a running maximum,
total and weighted sum (the online softmax). So the whole matrix never exists.

A GPU's tensor cores do all that in one kernel. So for 16-bit floats the graph also gets attention
as one routine, and which of the two runs is decided once the target is known.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from framejit.nn.arguments import along, float_dtypes, whole_numbers
from framejit.nn.tiling import (
    Array,
    block,
    block_count,
    fixed,
    for_each,
    rolled,
    section,
    traced_as,
    unsaved,
    wants_small_tiles,
)
from framejit.ops.library import attention as whole_attention

_Mod: TypeAlias = Callable[..., Any]
_Reach: TypeAlias = tuple[int | None, int | None]

# Queries by keys. A small tile stays in a core's cache; a large one spans every head.
_SMALL_TILE, _LARGE_TILE = (128, 512), (1024, 1024)


def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    causal: bool = False,
    window: tuple[int | None, int | None] | None = None,
    score_mod: Callable[..., Any] | None = None,
    mask_mod: Callable[..., Any] | None = None,
    scale: float | None = None,
) -> Array:
    """`softmax(q @ k.mT * scale) @ v` of `(..., length, features)` arrays, in linear memory.

    The leading axes broadcast. The last query is aligned with the last key. A query that may see no
    key gives zeros.

    Args:
        causal: A query sees no key after the one that it is aligned with.
        window: It sees only that key, `left` before it and `right` after it. None is no limit.
        score_mod: `score_mod(score, *leading, query, key)` replaces the scaled scores. It gets one
            index per leading axis, such as batch and head, and must work elementwise on arrays.
        mask_mod: `mask_mod(*leading, query, key)` is True where the query may see the key.
        scale: The default is `1 / sqrt(features)`.
    """
    leading = _leading_shape(q, k, v)
    dtype, wide = float_dtypes("attention", np.result_type(q, k, v))
    reach = _reach(window, causal)
    factor = 1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else float(scale)
    shape = (*leading, q.shape[-2], k.shape[-2])
    if _has_kernel(dtype, shape, (q.shape[-1], v.shape[-1])):
        return _in_one_kernel(q, k, v, dtype, shape, reach, factor, score_mod, mask_mod)
    out = _in_tiles(q, k, v, wide, leading, reach, factor, score_mod, mask_mod)
    return out.astype(dtype, copy=False)


@traced_as(whole_attention.offer)
def _has_kernel(dtype: np.dtype[Any], shape: tuple[int, ...], features: tuple[int, int]) -> bool:
    return False


@traced_as(whole_attention.probe)
def _probe(shape: tuple[int, ...]) -> Array:
    raise NotImplementedError("CPython takes no offer")


@traced_as(whole_attention.whole)
def _whole(*operands: object) -> Array:
    raise NotImplementedError("CPython takes no offer")


def _in_one_kernel(
    q: Array,
    k: Array,
    v: Array,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    reach: _Reach,
    factor: float,
    score_mod: _Mod | None,
    mask_mod: _Mod | None,
) -> Array:
    (*leading, queries, keys), (left, right) = shape, reach
    low = -queries if left is None else keys - queries - min(left, keys)
    high = keys if right is None else keys - queries + min(right, queries)
    arrays = [
        np.broadcast_to(x.astype(dtype, copy=False), (*leading, *x.shape[-2:])) for x in (q, k, v)
    ]
    scores = _probe(shape)
    grid = (*_grid(shape[:-2]), along(np.arange(queries), 1), np.arange(keys))
    wanted = None if mask_mod is None else np.asarray(mask_mod(*grid), bool)
    changed = None if score_mod is None else np.asarray(score_mod(scores, *grid), np.float32)
    return _whole(arrays, (low, high), factor, scores, grid, changed, wanted)


def _in_tiles(
    q: Array,
    k: Array,
    v: Array,
    wide: np.dtype[Any],
    leading: tuple[int, ...],
    reach: _Reach,
    factor: float,
    score_mod: _Mod | None,
    mask_mod: _Mod | None,
) -> Array:
    left, right = reach
    q, k, v = [
        np.broadcast_to(x.astype(wide, copy=False), leading + x.shape[-2:]) for x in (q, k, v)
    ]
    query_count, key_count = q.shape[-2], k.shape[-2]
    offset = key_count - query_count
    small = wants_small_tiles()
    height, width = fixed(_SMALL_TILE if small else _LARGE_TILE)
    out = np.empty((*leading, query_count, v.shape[-1]), wide)

    def attend(*index: int) -> None:
        head = index[:-1]
        start, rows = block(index[-1], height, query_count)
        queries = section(q[head], -2, start, rows) * factor
        positions = (*(head if small else _grid(leading)), along(np.arange(rows), 1) + start)
        first = 0 if left is None else max(start + offset - left, 0)
        last = key_count if right is None else min(start + rows + offset + right, key_count)

        # The peak starts finite, so that a row with no visible key never computes inf - inf.
        peak = np.full((*queries.shape[:-1], 1), np.finfo(wide).min, wide)
        total = np.zeros_like(peak)
        mixed = np.zeros((*queries.shape[:-1], v.shape[-1]), wide)
        for step in range(rolled(block_count(last - first, width))):
            skipped, columns = block(step, width, last - first)
            keys = np.arange(columns) + (first + skipped)
            visible = _in_window(positions[-1] + offset, keys, left, right)
            if mask_mod is not None:
                wanted = np.asarray(mask_mod(*positions, keys), bool)
                visible = wanted if visible is None else visible & wanted
                if not visible.any():
                    continue
            scores = unsaved(queries @ section(k[head], -2, first + skipped, columns).mT)
            if score_mod is not None:
                changed = np.asarray(score_mod(scores, *positions, keys), wide)
                scores = np.broadcast_to(changed, scores.shape)
            if visible is not None:
                scores = np.where(visible, scores, -np.inf)
            # Any shift near the maximum will do, and a rounded one has no gradient to compute.
            new_peak = np.maximum(peak, np.ceil(scores.max(axis=-1, keepdims=True)))
            weights = np.exp(scores - new_peak)
            decay = np.exp(peak - new_peak)
            total = total * decay + weights.sum(axis=-1, keepdims=True)
            mixed = mixed * decay + weights @ section(v[head], -2, first + skipped, columns)
            peak = new_peak
        section(out[head], -2, start, rows)[...] = mixed / np.where(total == 0, 1, total)

    for_each((*(leading if small else ()), block_count(query_count, height)), attend)
    return out


def _leading_shape(q: Array, k: Array, v: Array) -> tuple[int, ...]:
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(
            "attention needs q (..., queries, features), k (..., keys, features) and "
            f"v (..., keys, values), not {q.shape}, {k.shape} and {v.shape}."
        )
    return np.broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2])


def _reach(window: Any, causal: bool) -> _Reach:
    """How many keys a query sees on either side of its own."""
    if window is None:
        return None, (0 if causal else None)
    if not isinstance(window, (tuple, list)) or len(window) != 2:
        raise ValueError(f"window must be a pair (left, right), not {window!r}.")
    left, right = [
        None if side is None else whole_numbers("A side of window, unless None,", (side,), 0)[0]
        for side in window
    ]
    return left, (0 if causal else right)


def _grid(leading: tuple[int, ...]) -> list[Array]:
    """The indices along each leading axis, shaped to broadcast against scores."""
    return [along(np.arange(size), len(leading) + 1 - axis) for axis, size in enumerate(leading)]


def _in_window(own: Array, keys: Array, left: int | None, right: int | None) -> Array | None:
    if left is None:
        return None if right is None else keys <= own + right
    return keys >= own - left if right is None else (keys >= own - left) & (keys <= own + right)
