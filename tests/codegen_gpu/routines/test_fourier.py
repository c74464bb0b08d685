"""Transforms by cuFFT, and by our own kernels where there is none."""

import numpy as np
import pytest
import scipy.fft

import framejit
from framejit.codegen_gpu.devices import cufft
from tests.codegen_gpu.emulator import emulated, fake_libraries
from tests.codegen_gpu.programs import normal
from tests.codegen_gpu.routines.checks import assert_on_device, copies_made, only_with_a_gpu

CLOSE = {"rtol": 1e-11, "atol": 1e-11}


def spectrum(*shape, dtype=np.complex128):
    """Not that of a real signal."""
    return (normal(*shape) + 1j * normal(*shape, 2)[..., 0]).astype(dtype)


def every_form(x, z):
    fft = np.fft
    single = (
        fft.fft(z, axis=0),
        fft.ifft(x, 9, 1, "ortho"),
        fft.rfft(x[0, 0, 1:]),
        fft.irfft(z, 7, 0),
    )
    several = (
        fft.fft2(z.T),
        fft.rfftn(x, (3, 12), (2, 0), "forward"),
        fft.irfftn(z),
        fft.irfft2(z, (4, 9)),
    )
    return single, several


@pytest.mark.parametrize("dynamic", [only_with_a_gpu(False), True])
def test_lengths_axes_and_norms(dynamic, cuda):
    args = normal(4, 6, 10, dtype=float), spectrum(5, 4, 6)
    assert_on_device(cuda, every_form, *args, dynamic=dynamic, **CLOSE)


def test_single_precision_more_axes_and_scipy(cuda):
    def function(x, z):
        return np.fft.irfftn(z), np.fft.rfft(x), scipy.fft.fft(x), np.fft.fft(x > 0)

    args = normal(4099), spectrum(3, 1, 4, 5, dtype=np.complex64)
    assert_on_device(cuda, function, *args, rtol=1e-4, atol=1e-3)


def test_float16_is_scaled_as_coarsely_as_by_numpy(cuda):
    def function(x):
        return np.fft.rfft(x, norm="ortho"), np.fft.ifft2(x)

    assert_on_device(cuda, function, normal(3, 5).astype(np.float16), rtol=1e-5, atol=1e-6)


def test_our_own_kernels(every_language, monkeypatch):
    def function(x):
        return np.fft.irfft(np.fft.rfft(x, axis=0) * (1 + 1j), 6, 0)

    monkeypatch.setattr(cufft, "find", lambda device: None)
    if every_language.kind == "hip":
        function = np.fft.fft2
    assert_on_device(every_language, lambda x: function(x), normal(16, 4), rtol=1e-4, atol=1e-5)


@pytest.mark.usefixtures("must_compile")
def test_a_time_loop_has_one_plan_each_way_and_no_copies():
    def steps(u):
        for _ in range(5):
            u = np.fft.irfft2(np.fft.rfft2(u) * 0.9, u.shape)
        return u

    with emulated("cuda") as device:
        framejit.cuda.release_memory()
        fake_libraries.calls.clear()
        got, *copies = copies_made(
            device, framejit.compile(steps, device="cuda"), u := normal(8, 6, dtype=float)
        )
    np.testing.assert_allclose(got, steps(u))
    assert copies == [1, 1] and fake_libraries.calls == [("fft2", 0)] * 10
    assert len(fake_libraries.live) == 2


def test_plans_are_bounded_and_follow_the_stream(fake_cupy):
    compiled = framejit.compile(lambda x: np.fft.fft(x), dynamic=True)
    framejit.cuda.release_memory()
    for length in range(20, 60):
        z = spectrum(length)
        np.testing.assert_allclose(compiled(fake_cupy.asarray(z)).get(), np.fft.fft(z))
    assert fake_libraries.calls[-1] == ("fft1", fake_cupy.STREAM) and not fake_cupy.calls
    assert len(fake_libraries.live) == 32
    framejit.cuda.release_memory()
    assert not fake_libraries.live


def test_awkward_sizes(real):
    compiled = framejit.compile(
        lambda z, n: (np.fft.irfft2(z, (len(z), n)), np.fft.rfft2(z.real), np.fft.fft(z, axis=0)),
        device="cuda",
    )
    for rows, columns, points in [
        (1, 1, 1),
        (5, 1, 1),
        (1, 5, 8),
        (6, 2, 2),
        (256, 513, 1024),
        (131, 1009, 4096),
        (3, 9000, 16384),
    ]:
        z = spectrum(rows, columns)
        for got, want in zip(compiled(z, points), compiled.__wrapped__(z, points), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-9)
    assert framejit.stats().graphs
