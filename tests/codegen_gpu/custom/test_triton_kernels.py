"""Triton kernels as custom ops, with a mock of Triton on the fake driver."""

import sys
from unittest import mock

import numpy as np
import pytest

import framejit
from framejit.codegen_gpu import devices
from framejit.errors import DeviceError
from tests.codegen_gpu.emulator import fake_triton, settings
from tests.codegen_gpu.emulator.fake_triton import Autotuner, Config, Heuristics, JITFunction
from tests.comparison import assert_same
from tests.support import assert_matches_numpy

EACH = (
    "for (int i = blockIdx.x * BLOCK + threadIdx.x; i < n && i < (blockIdx.x + 1) * BLOCK; i += 32)"
)
X = np.arange(300, dtype=np.float32).reshape(15, 20)


@JITFunction
def scale(x, a, y, n, BLOCK):
    return f"{EACH} y[i] = a * x[i];"


@JITFunction
def add_to(total, x, n, BLOCK):
    """By way of its program's scratch memory, which has to be aligned."""
    return f"""long *own = scratch + 16 * blockIdx.x; own[15] = long(scratch) % 1024;
        {EACH} total[i] += x[i] + own[15];"""


@pytest.fixture(autouse=True)
def triton(monkeypatch, fake_cupy):
    for name, module in fake_triton.MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    fake_triton.compiled.clear()
    framejit.reset()


def scaling(kernel=scale, launch=lambda x, a, y: (-(-x.size // 64), {"BLOCK": 64})):
    def derivative(g, y, x, a):
        return op(g, a), (g * x).sum()

    op = framejit.custom_op(
        kernel,
        shape=lambda x, a: x,
        arguments=lambda x, a, y: (x, a, y, x.size),
        launch=launch,
        derivative=derivative,
    )
    return op


def adding():
    return framejit.custom_op(
        add_to,
        mutates="total",
        arguments=lambda total, x: (total, x, x.size),
        launch=lambda total, x: (lambda meta: (-(-meta["n"] // meta["BLOCK"]),), {"BLOCK": 64}),
        derivative=lambda g, y, total, x: (g, g),
    )


def test_as_a_function(fake_cupy):
    op = scaling()
    assert_same(np.ascontiguousarray(2.5 * X.T), op(X.T, 2.5))
    assert_same(3 * X, op(fake_cupy.asarray(X), np.float32(3)).get())
    assert settings().last_stream == fake_cupy.STREAM
    assert op(X[:0], 2.0).shape == (0, 20)
    assert len(fake_triton.compiled) == 1 and fake_triton.drivers._active is None
    total = X.copy()
    assert adding()(total[:, ::2], X[:, :10]) is None
    assert_same(X[:, ::2] + X[:, :10], total[:, ::2].copy())
    assert_same(X[:, 1::2].copy(), total[:, 1::2].copy())


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_in_a_compiled_loop(device):
    op, add = scaling(), adding()

    def steps(total, x, count):
        for _ in range(count):
            add(total[:, 1:], op(x[:, :-1] + 1, 2.0))
            x = x + total[::-1] % 3
        return op(x.T, 0.5)

    assert_matches_numpy(steps, np.zeros_like(X), X, 20, device=device)


@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
def test_device_arrays_are_not_copied(mode, fake_cupy):
    op, add = scaling(), adding()

    @framejit.compile(fullgraph=True, mode=mode)
    def steps(total, x):
        for k in range(50):
            add(total, op(x + np.float32(k), 2.0))
        return op(total, 0.5)

    before, total = framejit.cuda.counters("cuda"), fake_cupy.asarray(X)
    result = steps(total, fake_cupy.asarray(X))
    assert_same(101 * X + 2450, total.get())
    assert_same(total.get() / 2, result.get())
    after = framejit.cuda.counters("cuda")
    assert all(after[kind] == before[kind] for kind in ("uploads", "downloads"))
    assert settings().last_stream == fake_cupy.STREAM


def test_derivatives_of_a_result_and_of_a_write():
    op, add = scaling(), adding()

    def loss(x, a):
        total = x * x
        add(total, op(x, a))
        return total.sum()

    by_x, by_a = framejit.grad(loss, (0, 1), device="cuda")(X, 3.0)
    assert_same(2 * X + 3, by_x)
    assert by_a == X.sum()


def test_heuristics_and_one_configuration():
    def pruned(configs, named, **keywords):
        return [config for config in configs if named["n"] <= config.BLOCK][:1]

    configs = [Config(BLOCK=64), Config(BLOCK=512)]
    by_size = Heuristics(scale, {"BLOCK": lambda named: 2 ** named["x"].size.bit_length()})
    for kernel in (by_size, Autotuner(scale, configs[1:]), Autotuner(scale, configs, pruned)):
        assert_same(2 * X, scaling(kernel, lambda x, a, y: (1,))(X, 2.0))
        assert fake_triton.compiled[-1][0] == {"BLOCK": 512}
    with pytest.raises(ValueError, match="among 2 configurations of `scale` by timing"):
        scaling(Autotuner(scale, configs))
    with pytest.raises(ValueError, match="by timing"):
        scaling(Autotuner(scale, configs, lambda configs, named: configs), lambda *_: 1)(X, 2.0)


@pytest.mark.parametrize("device", [None, "cuda"])
@pytest.mark.parametrize(
    ("launch", "error", "message"),
    [
        (((1, 1, 1, 1), {"BLOCK": 64}), ValueError, "A grid has 1 to 3 counts"),
        ((-1, {"BLOCK": 64}), ValueError, "A grid has 1 to 3 counts"),
        ((1, {}), TypeError, "BLOCK"),
        ((1, {"BLOCK": 64, "warps": 2}), TypeError, "no parameter or option 'warps'"),
        ((1, {"BLOCK": 64, "num_stages": 9}), DeviceError, "262,144 bytes of shared memory"),
    ],
)
def test_a_wrong_launch_raises(launch, error, message, device):
    op = scaling(launch=lambda *_: launch)
    function = framejit.compile(lambda x, a: op(x, a), device=device) if device else op
    with pytest.raises(error, match=message):
        function(X, 2.0)


def test_other_errors():
    with pytest.raises(ValueError, match="needs `launch`"):
        scaling(launch=None)
    with pytest.raises(ValueError, match="read-only"):
        adding()(np.broadcast_to(X, X.shape), X)
    stray = framejit.custom_op(
        add_to, mutates=0, arguments=lambda total: (total, X, 5), launch=lambda _: 1
    )
    with pytest.raises(TypeError, match="only its op's own arrays"):
        stray(X.copy())
    absent = mock.patch.object(devices, "_open", side_effect=DeviceError("there is no driver"))
    with absent, pytest.raises(DeviceError, match="Cannot use device 'cuda': there is no driver"):
        scaling()(X, 2.0)
