"""The reverse pass on a GPU, and on the emulator that stands for one."""

import pytest

from tests.autodiff import test_programs as programs
from tests.autodiff.differences import assert_gradient
from tests.codegen_gpu.emulator import emulated


@pytest.mark.parametrize("name", ["broadcasting", "time_steps_in_place", "until_converged"])
def test_on_the_emulator(name):
    with emulated("cuda") as device:
        assert_gradient(getattr(programs, name), *programs.arguments(), device=device.kind)


@pytest.mark.gpu
@pytest.mark.parametrize("fn", programs.PROGRAMS, ids=lambda fn: fn.__name__)
def test_on_a_gpu(fn):
    pytest.importorskip("cupy", reason="needs an NVIDIA GPU")
    assert_gradient(fn, *programs.arguments(), device="cuda")
