"""GPUs that are not there: the real launchers and the emitted code, run on the CPU.

    with emulated("hip64") as device:
        framejit.compile(function, device=device.kind)

"cuda" runs the LLVM IR from which PTX is made, compiled for this CPU, and "hopper" does so
for a chip with `wgmma` and TMA. "hip32", "hip64" and "metal"
run the emitted text itself, through g++. The devices claim to be tiny, so that small arrays take
the paths that large ones take on a real GPU.
"""

import atexit
import contextlib
import ctypes
import dataclasses
import functools
import hashlib
import re
import shutil
import subprocess
import sys
import tempfile
import types
from pathlib import Path
from unittest import mock

import pytest

from framejit.codegen_gpu import devices
from framejit.codegen_gpu.devices import cuda, hip, metal
from framejit.codegen_gpu.emitters import ptx
from framejit.llvm import toolchain
from tests.codegen_gpu.emulator import fake_libraries, fake_metal
from tests.codegen_gpu.emulator.inline_ptx import without_inline_ptx

HERE = Path(__file__).parent
KINDS = ("cuda", "hip32", "hip64", "metal")
RESIDENT = 2048


class Settings(ctypes.Structure):
    _fields_ = [
        ("capacity", ctypes.c_size_t),
        *((name, ctypes.c_int) for name in ("wave", "devices", "threads", "fail_launches")),
        *((name, ctypes.c_int) for name in ("node_updates", "live_graphs")),
        *((name, ctypes.c_void_p) for name in ("last_stream", "last_awaited")),
        *((name, ctypes.c_int) for name in ("stream_waits", "device_waits", "pointer_device")),
    ]


@functools.cache
def _folder():
    path = tempfile.mkdtemp(prefix="framejit-emulator-")
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return Path(path)


def _link(content, suffix, *options):
    if shutil.which("g++") is None:
        pytest.skip("the emulated GPUs need g++")
    source = _folder() / (hashlib.sha256(content).hexdigest()[:20] + suffix)
    library = source.with_suffix(".so")
    if not library.exists():
        source.write_bytes(content)
        command = ["g++", "-std=c++17", "-shared", "-fPIC", "-o", library, source, *options]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[:4000]
    return str(library)


@functools.cache
def driver_path():
    return _link((HERE / "driver.cpp").read_bytes(), ".cpp", "-O1", f"-I{HERE}")


@functools.cache
def driver():
    return ctypes.CDLL(driver_path())


def settings():
    return Settings.in_dll(driver(), "settings")


def compile_text(text, counts):
    """Traps on undefined behaviour, such as a signed overflow or a misaligned vector."""
    text += "".join(f"ENTER({name}, {count})\n" for name, count in counts.items())
    checks = ["-fsanitize=undefined,float-cast-overflow", "-fsanitize-undefined-trap-on-error"]
    options = ["-w", "-ffp-contract=off", "-fno-sanitize=shift-base", f"-I{HERE}", driver_path()]
    return _link(text.encode(), ".cpp", *checks, *options)


def parameter_counts(kernels):
    return {kernel.name: len(kernel.arrays) + len(kernel.scalars) for kernel in kernels}


_INTRINSICS = {
    "read.ptx.sreg.tid.x": "thread",
    "read.ptx.sreg.ctaid.x": "group",
    "read.ptx.sreg.nctaid.x": "group_count",
    "shfl.sync.idx.i32": "shuffle",
    "vote.ballot.sync": "ballot",
    "bar.warp.sync": "wave_barrier",
    "barrier.cta.sync.aligned.all": "barrier",
}
_GRID_BARRIER = f'asm sideeffect "{ptx._GRID_BARRIER}", "l,~{{memory}}"'


class _Cuda(cuda.CudaDevice):
    def image_of(self, source, kernels):
        source = re.sub(r" byval.*? %maps", " %maps", without_inline_ptx(source))
        for intrinsic, name in _INTRINSICS.items():
            source = source.replace(f"llvm.nvvm.{intrinsic}", f"emulated_{name}")
        source = source.replace(_GRID_BARRIER, "@emulated_grid_barrier")
        source += "\ndeclare void @emulated_grid_barrier(ptr)\n"
        source = source.replace("ptx_kernel", "hidden").replace(' syncscope("device")', "")
        source = re.sub(r"addrspacecast \(ptr addrspace\(3\) (\S+) to ptr\)", r"\1", source)
        source = source.replace(" addrspace(3)", "")
        for kernel, (name, count) in zip(kernels, parameter_counts(kernels).items(), strict=True):
            listed = re.search(rf"@{name}\((.*?)\) convergent", source)[1].split(", ")[:count]
            types_ = [re.sub(r" (noalias|readonly|%\w+)", "", each) for each in listed]
            source += f"@enter_{name}_count = constant i32 {count + 8 * len(kernel.maps)}\n"
            source += f"@enter_{name}_cluster = constant i32 {kernel.cluster}\n"
            source += f"define void @enter_{name}(ptr %cells) {{\n"
            for k, type_ in enumerate(types_):
                source += f"%a{k} = getelementptr ptr, ptr %cells, i64 {k}\n"
                source += f"%b{k} = load ptr, ptr %a{k}\n%c{k} = load {type_}, ptr %b{k}, align 1\n"
            passed = ", ".join(f"{type_} %c{k}" for k, type_ in enumerate(types_))
            if kernel.maps:
                source += (
                    f"%a = getelementptr ptr, ptr %cells, i64 {count}\n%maps = load ptr, ptr %a\n"
                )
                passed += ", ptr %maps"
            source += f"call void @{name}({passed})\nret void\n}}\n"
        return (
            _link(
                toolchain.object_code(source, toolchain.host_target()), ".o", driver_path()
            ).encode()
            + b"\0"
        )

    def find_blas(self):
        return False

    def libraries(self, ffi, stem):
        return fake_libraries.releases(ffi, stem)


class _Hip(hip.HipDevice):
    def __init__(self):
        compiler = types.SimpleNamespace(require=lambda architecture: None)
        super().__init__(0, hip.ffi.dlopen(driver_path()), compiler)

    def image_of(self, source, kernels):
        text = f'#include "hip_shim.h"\n{source}'
        return compile_text(text, parameter_counts(kernels)).encode() + b"\0"


@functools.cache
def _device(kind):
    if kind == "cuda":
        return _Cuda(0, driver_path())
    if kind == "hopper":
        device = _Cuda(0, driver_path())
        chip = {"architecture": "sm_90a", "processors": 2, "shared_bytes": 227 << 10}
        device.target = dataclasses.replace(device.target, **chip)
        return device
    if kind != "metal":
        return _Hip()
    with mock.patch.dict(sys.modules, fake_metal.modules(driver(), compile_text)):
        device = metal.MetalDevice(0)
    device.target = dataclasses.replace(device.target, resident=RESIDENT)
    return device


@contextlib.contextmanager
def emulated(kind):
    settings().wave = 64 if kind == "hip64" else 32
    device = _device(kind)
    with (
        mock.patch.dict(devices.opened, {(device.kind, 0): device}),
        mock.patch.object(ptx, "to_ptx", lambda module, target: module),
    ):
        yield device
