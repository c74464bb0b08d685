"""The sizes of attention's blocks: the fastest for which there are registers and shared memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from framejit.codegen_gpu.hardware import GpuTarget
from framejit.codegen_gpu.tiles.accumulators import BAND
from framejit.codegen_gpu.tiles.tile_kernel import MBARRIER_ROOM
from framejit.codegen_gpu.tiles.work_queue import QUEUE_BYTES
from framejit.compiler import tuning

WIDEST_HEAD = 256
STATISTICS_BYTES = 16  # for each query, in the backward pass
_HEAD_UNIT = 32


class Tiling(NamedTuple):
    consumers: int
    columns: int
    stages: int  # of the ring of blocks of columns
    own_stages: int  # of the ring of blocks of rows

    @property
    def rows(self) -> int:
        return self.consumers * BAND

    @property
    def producer_registers(self) -> int:
        return 32 if self.consumers == 3 else 40


def padded(head: int) -> int:
    return -(-head // _HEAD_UNIT) * _HEAD_UNIT


def _registers(consumers: int, target: GpuTarget) -> int:
    """Of a consumer's thread. On Hopper it gets some of the producer's."""
    return {1: 255, 2: 232, 3: 160}[consumers] if target.has_wgmma else 504 // (consumers + 1)


def _is_filled(consumers: int, rows: int) -> bool:
    if consumers < 3:
        return (consumers - 1) * BAND < rows
    return -rows % (consumers * BAND) <= tuning.GPU_ATTENTION_IDLE_ROWS * rows


def _first_fit(
    choices: Sequence[tuple[int, int]],
    target: GpuTarget,
    rows: int,
    line_bytes: tuple[int, int],
    summed: int,
    per_column: float,
) -> Tiling | None:
    """A row and a column take those bytes. A thread has registers for sums and for each column."""
    for least_stages in (2, 1):
        for consumers, columns in choices if target.has_wgmma else tuning.GPU_MMA_ATTENTION_TILES:
            own, stage = consumers * BAND * line_bytes[0], columns * line_bytes[1]
            stage += -stage % MBARRIER_ROOM
            room = target.shared_bytes - MBARRIER_ROOM - QUEUE_BYTES - own
            registers = summed // 2 + per_column * columns + tuning.GPU_ATTENTION_SPARE_REGISTERS
            fits = room >= least_stages * stage and registers <= _registers(consumers, target)
            if fits and _is_filled(consumers, rows):
                own_stages = 1 + (room - own >= 2 * stage)
                stages = (room - (own_stages - 1) * own) // stage
                stages = min(1 << stages.bit_length() - 1, tuning.GPU_ATTENTION_STAGES)
                return Tiling(consumers, columns, stages, own_stages)
    return None


def forward_tiling(
    target: GpuTarget, queries: int, features: int, values: int, has_score_mod: bool
) -> Tiling | None:
    features, values = padded(features), padded(values)
    choices = tuning.GPU_MODIFIED_ATTENTION_TILES if has_score_mod else tuning.GPU_ATTENTION_TILES
    line_bytes = 2 * features, 2 * (features + values)
    return _first_fit(choices, target, queries, line_bytes, values, 0.75 + 0.25 * has_score_mod)


def backward_tiling(
    target: GpuTarget,
    rows: int,
    features: int,
    values: int,
    summed: Sequence[int],
    has_score_mod: bool,
) -> Tiling | None:
    """For a kernel that sums adjoints of these widths."""
    both = 2 * (padded(features) + padded(values))
    choices = tuning.GPU_ATTENTION_BACKWARD_TILES
    line_bytes, total = (both, both + STATISTICS_BYTES), sum(map(padded, summed))
    return _first_fit(choices, target, rows, line_bytes, total, 1 + 0.5 * has_score_mod)
