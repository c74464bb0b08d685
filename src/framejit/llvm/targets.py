"""What the emitters need to know about a machine."""

from __future__ import annotations

import functools

from framejit.structs import Struct

# Since the microcode against Gather Data Sampling (2023), a load for each lane is faster on these.
_SLOW_GATHERERS = (
    *("skylake", "skylake-avx512", "cascadelake", "cooperlake"),
    *("icelake-client", "icelake-server", "tigerlake", "rocketlake"),
)


class Target(Struct, eq=True):
    triple: str
    cpu: str = ""
    features: str = ""  # as LLVM lists them: "+avx2,-avx512f"

    @functools.cached_property
    def _enabled(self) -> frozenset[str]:
        return frozenset(name[1:] for name in self.features.split(",") if name.startswith("+"))

    def has(self, feature: str) -> bool:
        return feature in self._enabled

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def is_windows(self) -> bool:
        return "-windows" in self.triple

    @property
    def is_apple(self) -> bool:
        return "-apple-" in self.triple

    def tuned(self) -> Target:
        """With what LLVM does not know of this CPU."""
        hints = ",+prefer-no-gather" * (self.cpu in _SLOW_GATHERERS)
        return Target(self.triple, self.cpu, self.features + hints)

    def for_loading(self) -> Target:
        """For code that this process loads. On Windows that is ELF, with Windows' own calling
        convention and stack probes, since llvmlite has no sound linker for COFF."""
        triple = "x86_64-pc-windows-msvc-elf" if self.is_windows else self.triple
        return Target(triple, self.cpu, self.features)

    def for_linking(self) -> Target:
        """For code that goes to the C compiler's linker, which on Windows is MinGW's."""
        triple = "x86_64-pc-windows-gnu" if self.is_windows else self.triple
        return Target(triple, self.cpu, self.features)

    @property
    def vector_convention(self) -> str:
        """For calls between our own functions. That of Windows passes vectors through memory."""
        return "x86_64_sysvcc" if self.is_windows else "fastcc"

    @functools.cached_property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16

    @property
    def has_mask_registers(self) -> bool:
        return self.vector_bytes == 64

    @property
    def masks_gathers(self) -> bool:
        return self.has_mask_registers and not self.has("prefer-no-gather")

    @property
    def converts_int64(self) -> bool:
        """Whether vectors of int64 convert to and from floats in one instruction."""
        return not self.is_x86 or self.has("avx512dq")

    @property
    def converts_float16(self) -> bool:
        return self.is_arm or self.has("f16c")

    @property
    def attributes(self) -> str:
        """Of every function. Without a width, LLVM splits 512-bit vectors in two on most CPUs."""
        listed = ["nounwind", f'"prefer-vector-width"="{8 * self.vector_bytes}"']
        listed += ["noredzone"] * self.is_windows  # whatever the calling convention says
        listed += ['"frame-pointer"="non-leaf"'] * self.is_apple  # as its ABI demands
        return " ".join(listed)

    def masks_memory(self, item_bytes: int) -> bool:
        """Whether one instruction loads or stores some lanes of such items."""
        return self.has_mask_registers or (self.vector_bytes == 32 and item_bytes >= 4)


_AVX2 = "+avx,+avx2,+fma,+f16c"
_LEVELS = {
    "x86-64-v3": _AVX2,
    "x86-64-v4": _AVX2 + ",+avx512f,+avx512bw,+avx512dq,+avx512vl",
}


def named_target(triple: str) -> Target:
    """A triple, optionally with a CPU after a colon: "x86_64-unknown-linux-gnu:x86-64-v4"."""
    triple, _, cpu = triple.partition(":")
    return Target(triple, cpu, _LEVELS.get(cpu, ""))
