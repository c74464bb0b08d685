import contextlib
import dataclasses
import functools
import sys
from unittest import mock

import pytest

import framejit
from framejit import codegen_gpu
from framejit.errors import DeviceError
from tests.codegen_gpu import nvcc
from tests.codegen_gpu.emulator import KINDS, emulated
from tests.codegen_gpu.emulator import fake_cupy as mock_of_cupy

REAL = [pytest.param(name, marks=pytest.mark.gpu) for name in ("real", "real-hip-by-nvcc")]


@functools.cache
def _why_no_gpu():
    try:
        codegen_gpu.open_device("cuda")
    except DeviceError as error:
        return str(error)
    return None


@contextlib.contextmanager
def _without_wgmma(device):
    older = dataclasses.replace(
        device.target, architecture=min(device.target.architecture, "sm_80")
    )
    with mock.patch.object(device, "target", older):
        yield device


def _opened(kind):
    if kind in (*KINDS, "hopper"):
        return emulated(kind)
    if _why_no_gpu():
        pytest.skip(f"needs an NVIDIA GPU. {_why_no_gpu()}")
    if kind == "real-by-mma":
        return _without_wgmma(codegen_gpu.open_device("cuda"))
    return (
        contextlib.nullcontext(codegen_gpu.open_device("cuda")) if kind == "real" else nvcc.device()
    )


def _fixture(name, *kinds):
    @pytest.fixture(name=name, params=kinds)
    def fixture(request):
        framejit.reset()  # or the graphs that another device has compiled would be used
        with _opened(request.param) as device:
            yield device
            if request.param.startswith("real"):
                # A faulty kernel fails all later calls in its process, so blame its own test.
                with device.current():
                    device.check(device.wait(), "finishing a test's kernels")

    return fixture


every_device = _fixture("every_device", *KINDS, *REAL)
every_launcher = _fixture("every_launcher", "cuda", "hip64", "metal", REAL[0])
every_language = _fixture("every_language", "cuda", "hip64", "metal", *REAL)
cuda = _fixture("cuda", "cuda", REAL[0])
BY_MMA = pytest.param("real-by-mma", marks=pytest.mark.gpu)
tensor_cores = _fixture("tensor_cores", "cuda", "hopper", REAL[0], BY_MMA)
real_tensor_cores = _fixture("real_tensor_cores", REAL[0], BY_MMA)
hopper = _fixture("hopper", "hopper", REAL[0])
real = _fixture("real", REAL[0])


@pytest.fixture
def fake_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", mock_of_cupy)
    mock_of_cupy.calls.clear()
    with emulated("cuda"):
        yield mock_of_cupy
