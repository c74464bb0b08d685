"""What the planner needs to know about a kind of GPU."""

from __future__ import annotations

from dataclasses import dataclass

GROUP_THREADS = 256
VECTOR_BYTES = 16
SHARED_BYTES = 28 << 10  # for a kernel's own buffers. Metal has 32 kB, and totals need a little.
# Every kernel parameter has this much room in the launcher's list, which is enough for a complex.
CELL_BYTES = 16
REFRESHED_BYTES = 16384  # of an array that a poll brings up to date: `SMALL_BYTES` in session.c


@dataclass(frozen=True)
class GpuTarget:
    language: str  # "ptx", "hip" or "metal"
    wave: int = 32  # the threads that run in step: a warp, a wavefront or a SIMD-group
    resident: int = 1 << 18  # about how many threads it takes to fill the device
    architecture: str = ""
    has_blas: bool = False
    fastmath: bool = False  # whether floats may be added in the order in which threads arrive
    processors: int = 1
    shared_bytes: int = 48 << 10  # the most that one group may ask for
    runs_loops: bool = False  # whether a kernel's groups may wait for each other

    def __post_init__(self) -> None:
        # Sizes are often powers of two, and one that nearly fills the device should count as full.
        object.__setattr__(self, "resident", 1 << max(self.resident, 1024).bit_length() - 1)

    @property
    def has_float64(self) -> bool:
        return self.language != "metal"

    @property
    def has_mma(self) -> bool:
        """Whether it has the tensor cores of compute capability 8.0, which take bfloat16 too."""
        return self.language == "ptx" and self.architecture not in ("", "sm_60", "sm_70", "sm_75")

    @property
    def has_tf32(self) -> bool:
        """Whether products may round float32 operands for the tensor cores."""
        return self.has_mma and self.fastmath

    @property
    def has_wgmma(self) -> bool:
        """Whether it has Hopper's products of a warpgroup, which later chips lack, and TMA."""
        return self.architecture == "sm_90a"

    @property
    def atomic_bytes(self) -> tuple[int, ...]:
        return (4,) if self.language == "metal" else (4, 8)

    @property
    def adds_floats_atomically(self) -> bool:
        return self.language != "metal"

    @property
    def max_arrays(self) -> int:
        """In one kernel. Metal has 31 buffer slots, and the scalars need two."""
        return 29 if self.language == "metal" else 128


class NeedsHost(Exception):
    """The device cannot do this piece of work, so the CPU does. The message says why."""
