"""NumPy's generators, for a back end that makes their draws and must leave them as NumPy would.

Only their public state is used. What is assumed of NumPy's algorithms is tried on this NumPy first.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

# A position is a kind and seven words. For PCG64: the halves of the state and of the increment, the
# high one first. For Philox: the next word's counter, the key, and the word's place in its block.
UNKNOWN, PCG64, PHILOX = range(3)
POSITION_WORDS = 7
Position = tuple[int | np.uint64, ...]
NEARLY_EQUAL = 1e-13  # as a ratio: far more than the error of a table or a math function

_NOWHERE: Position = (UNKNOWN, *[np.uint64(0)] * POSITION_WORDS)
_BLOCK = 4  # Philox's words for one counter
_MOST_BLOCKS = 2**48  # of one draw, which must not carry into the counter's next word
_FRACTIONS = 2**52
_LAYERS = 256


@functools.cache
def fuses_scaling() -> bool:
    """Whether NumPy's compiler contracted `start + scale * draw`, as it may on Arm."""
    scaled, plain = np.random.default_rng(1), np.random.default_rng(1)
    return not (
        np.array_equal(scaled.uniform(0.25, 7.5, 64), 0.25 + 7.25 * plain.random(64))
        and np.array_equal(scaled.normal(1.7, 0.3, 64), 1.7 + 0.3 * plain.standard_normal(64))
    )


def position_of(generator: np.random.Generator) -> Position:
    """Its kind is `UNKNOWN` unless the generator can jump ahead."""
    bits = generator.bit_generator
    return _position(bits.state) if type(bits) in (np.random.PCG64, np.random.Philox) else _NOWHERE


def _position(state: Mapping[str, Any]) -> Position:
    own = state["state"]
    if state["bit_generator"] == "PCG64":
        halves = [*divmod(own["state"], 2**64), *divmod(own["inc"], 2**64), 0, 0, 0]
        return PCG64, *map(np.uint64, halves)
    (lowest, *others), used = own["counter"], state["buffer_pos"]
    if int(lowest) > 2**64 - _MOST_BLOCKS or not 0 < used <= _BLOCK:
        return _NOWHERE
    if used < _BLOCK:  # A program may have set the buffer to what the counter does not give.
        twin = np.random.Philox(counter=own["counter"], key=own["key"]).advance(2**256 - 1)
        if not np.array_equal(twin.random_raw(_BLOCK), state["buffer"]):
            return _NOWHERE
    first = np.uint64(int(lowest) + used // _BLOCK)
    return PHILOX, first, *others, *own["key"], np.uint64(used % _BLOCK)


def _advance(generator: np.random.Generator, start: Position, words: int, halves: int = 0) -> bool:
    """Take so many words, and then so many draws of 32 bits, unless another thread was first."""
    bits: Any = generator.bit_generator
    twin = type(bits)(0)
    with bits.lock:
        twin.state = state = bits.state
        if _position(state) != start or (halves and state["has_uint32"]):
            return False
        if start[0] == PCG64:
            twin.advance(words)
        elif words > (buffered := _BLOCK - state["buffer_pos"]):
            blocks, last = divmod(words - buffered - 1, _BLOCK)
            twin.advance(blocks).random_raw(last + 1)
        else:
            twin.random_raw(words)
        twin.state = twin.state | {key: state[key] for key in ("has_uint32", "uinteger")}
        np.random.Generator(twin).random(halves, np.float32)
        bits.state = twin.state
    return True


def take_uniforms(generator: np.random.Generator, count: int, itemsize: int) -> Position:
    """Pass over so many floats, and say where they begin. If that is `UNKNOWN`, none were taken."""
    start, count = position_of(generator), int(count)
    if start[0] == UNKNOWN or count < 1:
        return _NOWHERE
    words = count if itemsize == 8 else (count - 1) // 2
    halves = 0 if itemsize == 8 else count - 2 * words
    return start if _advance(generator, start, words, halves) else _NOWHERE


class Ziggurat(NamedTuple):
    """A word's low byte chooses a layer, and its high bits give a fraction and a sign."""

    widths: list[float]  # of a unit of the fraction
    limits: list[float]  # of the fractions that are accepted at once
    heights: list[float]  # of the curve at each layer's end
    edge: float  # where the tail begins
    inverse_edge: float

    def tail(self, first: int, accepted: int) -> float:
        """The draw from an attempt's first word, and the first of the pair that ended it."""
        size = self.edge - self.inverse_edge * math.log1p(-(accepted >> 11) * 2.0**-53)
        return -size if first >> 17 & 1 else size


def take_normals(
    layers: Ziggurat,
    generator: np.random.Generator,
    words: int,
    firsts: NDArray[np.uint64],
    accepted: NDArray[np.uint64],
    *start: int | np.uint64,
) -> tuple[bool, NDArray[np.float64]]:
    """Pass over the words of a draw, and give the C library's bits for its values in the tails."""
    tails = np.array(list(map(layers.tail, firsts.tolist(), accepted.tolist())), np.float64)
    return _advance(generator, start, int(words)), tails


@functools.cache
def ziggurat() -> Ziggurat | None:
    """NumPy's, learnt by putting chosen words in a Philox's buffer. None if it draws otherwise."""
    bits = np.random.Philox(0)
    generator, state = np.random.Generator(bits), dict(bits.state, buffer_pos=0)

    def drawn(layer: int, fraction: float, *units: float) -> tuple[float, int]:
        """The value, and how many words it took."""
        words = [int(fraction) << 9 | layer, *(int(unit * 2**53) << 11 for unit in units), 2, 2, 2]
        bits.state = state | {"buffer": np.array(words[:_BLOCK], np.uint64)}  # type: ignore[assignment]
        return generator.standard_normal(), bits.state["buffer_pos"]

    widths = [drawn(layer, 1)[0] for layer in range(_LAYERS)]
    ends = [0.0, *(width * _FRACTIONS for width in widths[1:])]
    edge = drawn(0, _FRACTIONS - 2**9, 0.0, 0.5)[0]
    if min(widths) <= 0 or edge <= 0:
        return None
    limits = [end / width for end, width in zip([edge, *ends], widths, strict=False)]
    layers = Ziggurat(widths, limits, [math.exp(-0.5 * end * end) for end in ends], edge, 1 / edge)

    def agrees(layer: int, side: int) -> bool:
        """Just to one side of each of the layer's tests."""
        nudge = 1 + side * NEARLY_EQUAL / 2
        if limits[layer] and (drawn(layer, limits[layer] * nudge, 0.0, 0.5)[1] > 1) != (side > 0):
            return False
        if not layer:
            return True
        fraction = int((limits[layer] + _FRACTIONS) / 2)
        curve, bottom = math.exp(-0.5 * (fraction * widths[layer]) ** 2), layers.heights[layer]
        unit = (curve * nudge - bottom) / (layers.heights[layer - 1] - bottom)
        return (drawn(layer, fraction, unit)[1] > 2) == (side > 0)

    tails = [(_FRACTIONS - k, k / 401) for k in range(1, 400, 3)]
    is_right = all(agrees(layer, side) for layer in range(_LAYERS) for side in (-1, 1)) and all(
        drawn(0, fraction, unit, 0.999)[0] == layers.tail(fraction << 9, int(unit * 2**53) << 11)
        for fraction, unit in tails
    )
    return layers if is_right else None
