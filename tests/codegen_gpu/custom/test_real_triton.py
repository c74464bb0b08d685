"""Triton's own compiler, on a GPU."""

import importlib
import subprocess
import sys

import numpy as np
import pytest

import framejit
from tests.codegen_gpu.programs import normal
from tests.comparison import assert_same
from tests.support import assert_matches_numpy


@pytest.fixture
def kernels(real):
    pytest.importorskip("triton")
    return importlib.import_module("tests.codegen_gpu.custom.real_kernels")


def softmax(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def small_integers(*shape):
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(np.float16)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_result_and_its_derivative(kernels, device):
    x, weights = normal(70, 300).astype(np.float32), normal(300).astype(np.float32)
    found = assert_matches_numpy(lambda x: kernels.softmax(2 * x), x, device=device)
    np.testing.assert_allclose(found, softmax(2 * x), rtol=1e-5)
    ours = framejit.grad(lambda x: (kernels.softmax(x) * weights).sum(), device=device)(x)
    plain = framejit.grad(lambda x: (softmax(x) * weights).sum())(x)
    np.testing.assert_allclose(ours, plain, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("library", ["cupy", "torch"])
@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
def test_writes_in_a_loop_on_the_current_stream(kernels, library, mode):
    xp = pytest.importorskip(library)

    def steps(y, x, count):
        for _ in range(count):
            kernels.axpy(y[1:], 0.5, np.negative(x[:-1]))
        return np.negative(y)

    def moved(x):
        return xp.asarray(x) if library == "cupy" else xp.from_numpy(x).cuda()

    values, before = np.arange(100_001, dtype=np.float32), framejit.cuda.counters("cuda")
    with xp.cuda.Stream(non_blocking=True) if library == "cupy" else xp.cuda.Stream():
        x, y = moved(values), moved(0 * values)
        result = framejit.compile(steps, fullgraph=True, mode=mode)(y, x, 40)
        assert type(result) is type(x) and result[1:].tolist() == (20 * values[:-1]).tolist()
        kernels.axpy(y[1::2], 20, x[:-1:2])
        assert not y[1::2].any() and y[2::2].all()
        assert type(kernels.softmax(x[:512].reshape(2, 256))) is type(x)
    after = framejit.cuda.counters("cuda")
    assert all(after[kind] == before[kind] for kind in ("uploads", "downloads"))


@pytest.mark.parametrize("options", [{"num_warps": 8, "num_stages": 4}, {"num_ctas": 2}], ids=str)
def test_descriptors_that_the_kernel_makes(kernels, real, options):
    if real.capability < 90:
        pytest.skip("needs TMA")
    product, a, b = kernels.product(**options), small_integers(520, 200), small_integers(200, 264)
    exact = (a.astype(np.float32) @ b.astype(np.float32)).astype(np.float16)
    found = assert_matches_numpy(lambda a, b: product(a, b) + product(-a, -b), a, b, device="cuda")
    np.testing.assert_array_equal(found, 2 * exact)
    loss = framejit.grad(lambda a: product(a, b).astype(np.float32).sum(), device="cuda")
    np.testing.assert_array_equal(loss(a), np.broadcast_to(b.sum(axis=1), a.shape))


def test_every_kind_of_number(kernels):
    numbers = True, 1, -(2**40), 2**31, 0.25, 0.1, -1.5, np.int8(-7)
    assert_same(np.array(numbers, np.float64), kernels.echo(*numbers))


def test_neither_pytorch_nor_cupy_is_imported(kernels):
    script = f"""
import sys, numpy as np, {kernels.__name__} as kernels
y = np.zeros(512, np.float32)
kernels.axpy(y, 2.0, y + 1)
assert (y == 2).all() and not {{"torch", "cupy"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
