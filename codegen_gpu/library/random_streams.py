"""The words that NumPy's PCG64 and Philox will give next, each thread jumping to its own.

`framejit.interop.numpy_generators` says what a generator's position holds.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from framejit.codegen_gpu.hardware import GROUP_THREADS
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.codegen_gpu.kernels.notation import Items, expr, holds, index_of
from framejit.compiler import tuning
from framejit.interop import numpy_generators
from framejit.ir import Value
from framejit.mathlib.expression import Expr, call, repeat, where
from framejit.shapes import Size

_Wide = Sequence[Expr]  # the high and the low half of 128 bits
_WORD = np.dtype(np.uint64)
_PCG_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
_PHILOX_MULTIPLIERS = 0xD2E7470EE14C6C93, 0xCA5A826395121157
_PHILOX_KEY_STEPS = 0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B
_PHILOX_ROUNDS = 10


def plan_words(b: KernelBuilder, arrays: Sequence[Value], kind: Value, *position: Value) -> None:
    (array,) = arrays
    given = Items.of(b, array), array.array.size, [Expr(b, word) for word in position]
    for number, plan in ((numpy_generators.PCG64, _pcg), (numpy_generators.PHILOX, _philox)):
        with b.when(b.compare("equal", b.size(kind), number)):
            plan(b, *given)


def _times(x: _Wide, y: _Wide) -> _Wide:
    return call("multiply_high", x[1], y[1]) + x[0] * y[1] + x[1] * y[0], x[1] * y[1]


def _plus(x: _Wide, y: _Wide) -> _Wide:
    low = x[1] + y[1]
    return x[0] + y[0] + (low < x[1]).to(_WORD), low


def _pcg(b: KernelBuilder, words: Items, count: Size, position: Sequence[Expr]) -> None:
    def wide(number: int) -> _Wide:
        return position[0].like(number >> 64), position[0].like(number)

    def jump(steps: Expr, *parts: Expr) -> list[Expr]:
        """One bit of the distance. The map `x * factor + addend` is then applied to itself."""
        state, factor, addend = parts[:2], parts[2:4], parts[4:]
        moved = zip(_plus(_times(state, factor), addend), state, strict=True)
        state = tuple(where(steps & 1 != 0, new, old) for new, old in moved)
        return [steps >> 1, *state, *_times(factor, factor), *_plus(_times(addend, factor), addend)]

    tile, increment = GROUP_THREADS * tuning.GPU_DRAWS_PER_THREAD, position[2:4]
    powers = [pow(_PCG_MULTIPLIER, k, 2**128) for k in range(GROUP_THREADS + 1)]
    with b.launch("pcg", b.divide_up(count, tile)) as group:
        first = group * tile + b.thread
        start = expr(b, first + 1, _WORD), *position[:2], *wide(_PCG_MULTIPLIER), *increment
        state = repeat(lambda steps, *_: steps != 0, jump, *start)[1:3]
        factor, addend = wide(powers[-1]), _times(wide(sum(powers[:-1])), increment)

        def draw(k: Size, carried: Sequence[Value]) -> list[Value]:
            high, low = (Expr(b, half) for half in carried)
            folded, turn = high ^ low, high >> 58
            with b.when(b.compare("less", place := first + k * GROUP_THREADS, count)):
                words[place] = folded >> turn | folded << (-turn & 63)
            return [half.value for half in _plus(_times((high, low), factor), addend)]

        b.rolled(tuning.GPU_DRAWS_PER_THREAD, [half.value for half in state], draw)


def _philox(b: KernelBuilder, words: Items, count: Size, position: Sequence[Expr]) -> None:
    def mix(_: Size, carried: Sequence[Value]) -> list[Value]:
        block, key = ([Expr(b, x) for x in part] for part in (carried[:4], carried[4:]))
        (high, low), (other_high, other_low) = (
            (call("multiply_high", word, multiplier), word * multiplier)
            for word, multiplier in zip(block[::2], _PHILOX_MULTIPLIERS, strict=True)
        )
        block = [other_high ^ block[1] ^ key[0], other_low, high ^ block[3] ^ key[1], low]
        key = [word + step for word, step in zip(key, _PHILOX_KEY_STEPS, strict=True)]
        return [word.value for word in block + key]

    lowest, *others, used = position
    with b.teams("philox", b.divide_up(count + 3, 4)) as (number, _):
        start = [word.value for word in (lowest + expr(b, number, _WORD), *others)]
        for k, word in enumerate(b.rolled(_PHILOX_ROUNDS, start, mix)[:4]):
            place = 4 * number + k - index_of(used & 3)
            is_wanted = holds(b, "greater_equal", place, 0) & holds(b, "less", place, count)
            with b.when(is_wanted.value):
                words[place] = Expr(b, word)
