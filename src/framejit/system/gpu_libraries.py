"""What the GPU vendors' libraries are called on each system, and where they lie. Best first."""

from __future__ import annotations

import glob
import os
import sys
from collections.abc import Iterator

CUDA_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
# The libraries' own numbers in CUDA 13 and 12.
_RELEASES = {"cublas": (13, 12), "cufft": (12, 11), "cusolver": (12, 11)}
_ROCM_VERSIONS = "", ".7", ".6", ".5", ".3", ".2"


def nvidia(stem: str) -> Iterator[str]:
    """On the system's path, then in NVIDIA's wheels, and then in a toolkit."""
    if sys.platform == "win32":
        names = [f"{stem}64_{release}.dll" for release in _RELEASES[stem]]
        in_wheel = in_toolkit = ["bin", os.path.join("bin", "x*64")]
        toolkit = os.environ.get("CUDA_PATH")
    else:
        names = [f"lib{stem}.so.{release}" for release in _RELEASES[stem]]
        in_wheel, in_toolkit = ["lib"], ["lib64"]
        toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    yield from names
    folders: list[tuple[str, ...]]
    folders = [(path, "nvidia", "*", each) for path in sys.path for each in in_wheel]
    folders += [(toolkit, each) for each in in_toolkit if toolkit]
    for root, *below in folders:
        for name in names:
            yield from glob.glob(os.path.join(glob.escape(root), *below, name))


def rocm(*stems: str) -> Iterator[str]:
    """In the ROCm that ROCM_PATH names, else on the system's path or in ROCm's usual place.

    Only Linux's are known.
    """
    root = os.environ.get("ROCM_PATH")
    for folder in [os.path.join(root, "lib")] if root else ["", "/opt/rocm/lib"]:
        for stem in stems:
            yield from (os.path.join(folder, f"{stem}.so{version}") for version in _ROCM_VERSIONS)
