"""Convolutions on the tensor cores against plain `nn`. The numbers are small, so sums are exact."""

import dataclasses
import functools
from unittest import mock

import numpy as np
import pytest

import framejit
from framejit import ir, nn
from framejit.codegen_gpu import gpu_function
from framejit.codegen_gpu.library.convolution import boxes
from framejit.codegen_gpu.library.tensor_products import Tiling
from framejit.compiler import tuning
from framejit.ir.convolution import convolve
from tests.codegen_gpu.emulator import emulated
from tests.codegen_gpu.library.test_tensor_products import BFLOAT16, small
from tests.comparison import assert_same
from tests.support import assert_matches_numpy

ONE_KERNEL = ["packing", "packing", "convolution"]


@pytest.fixture
def kinds(monkeypatch):
    """Of the kernels in the latest graph. Even the least convolution is worth one."""
    found, emit = [], gpu_function.emit

    def noting(kernels, *options):
        found[:] = [kernel.name.rpartition("_")[0] for kernel in kernels]
        return emit(kernels, *options)

    monkeypatch.setattr(gpu_function, "emit", noting)
    monkeypatch.setattr(tuning, "GPU_TENSOR_PRODUCT", 1)
    return found


def check(function, *args, **options):
    return assert_matches_numpy(function, *args, device="cuda", **options)


def layer(**options):
    return lambda x, weight, bias: nn.relu(nn.conv(x, weight, bias, **options))


def operands(shape, filters, dtype=np.float16):
    return small(*shape, dtype=dtype), small(*filters, dtype=dtype), small(filters[0], dtype=dtype)


def block(x, weight, mean, variance, total):
    total += nn.relu(nn.batch_norm(nn.conv(x, weight, padding=1), mean, variance, eps=0))


def int8_block(x, weight, zero):
    y = nn.quantized_conv(x, weight, 0.5, 0.25, zero_point=zero, padding=(1, 2), stride=(2, 1))
    return nn.quantize(nn.relu(y), 16.0)


LAYERS = {
    "plain": (layer(padding=1), operands((2, 72, 6, 8), (80, 72, 3, 3))),
    "ragged": (
        layer(stride=(2, 3), dilation=(1, 2), padding=((2, 0), (1, 3)), groups=2),
        operands((3, 10, 9, 17), (14, 5, 2, 3), BFLOAT16),
    ),
    "line": (layer(padding="same", stride=2), operands((1, 3, 600), (16, 3, 5))),
    "volume": (layer(padding=1), operands((2, 20, 1, 5, 4), (8, 20, 3, 2, 3))),
}


def test_a_layer_is_one_kernel_after_packing(tensor_cores, kinds):
    check(LAYERS["ragged"][0], *LAYERS["ragged"][1])
    assert kinds == ONE_KERNEL


@pytest.mark.parametrize("name", ["line", "plain", "volume"])
def test_one_to_three_axes(name, hopper, kinds):
    check(LAYERS[name][0], *LAYERS[name][1])
    assert kinds == ONE_KERNEL


@pytest.mark.parametrize("groups", [1, 2])
def test_a_pointwise_layer_is_a_product(groups, tensor_cores, kinds):
    check(layer(groups=groups), *operands((2, 80, 10, 12), (24, 80 // groups, 1, 1)))
    assert kinds == ["product", "elements", "elements"]  # which copy only misaligned operands


@pytest.mark.parametrize(
    ("options", "side"), [({"padding": (0, (0, 8))}, 8), ({"stride": 2}, 16), ({}, 9)]
)
def test_other_pointwise_layers_are_packed(options, side, hopper, kinds):
    check(layer(**options), *operands((2, 8, side, side), (8, 8, 1, 1)))
    assert kinds[:3] == ONE_KERNEL


@pytest.mark.parametrize(
    "choice",
    [(Tiling(128, 80), (2, 4, 10)), (Tiling(64, 48, alternates=True), (3, 2, 8))],
    ids=["whole rows", "in turns"],
)
def test_batch_norm_and_an_update_are_fused(choice, hopper, kinds):
    statistics = small(72, dtype=np.float32), 4.0 ** small(72, dtype=np.float32)
    x, weight, _ = operands((3, 16, 6, 10), (72, 16, 3, 3))
    with mock.patch.object(boxes, "choose", lambda *_: boxes.Choice(*choice)):
        check(block, x, weight, *statistics, small(3, 72, 6, 10))
    assert kinds[-3:] == ONE_KERNEL


@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, 0), (np.uint8, 3)])
def test_bytes(dtype, zero, hopper, kinds):
    x, weight = small(2, 24, 7, 6, most=127, dtype=dtype), small(8, 24, 3, 3, dtype=np.int8)
    check(int8_block, x, weight, zero)
    assert "convolution" in kinds and "matmul" not in kinds


def test_float32_only_under_fastmath(hopper, kinds):
    args = operands((2, 12, 5, 8), (8, 12, 3, 3), np.float32)
    check(layer(), *args, fastmath=True)
    assert kinds == ONE_KERNEL
    check(layer(), *args)
    assert "convolution" not in kinds


def test_any_sizes_layout_and_padding(hopper, kinds):
    def padded(x, weight, zeros):
        return nn.conv(x, weight, padding=zeros)

    compiled, weight = framejit.compile(padded, device="cuda", dynamic=True), small(8, 6, 3, 2)
    for shape, zeros in ((3, 9, 11), 2), ((2, 17, 5), 4):
        x = small(*shape, 6).transpose(0, 3, 1, 2)[:, :, ::-1]
        assert_same(padded(x, weight, zeros), compiled(x, weight, zeros))
    assert kinds == ONE_KERNEL and framejit.stats().graphs == 1


def test_a_nan_stays_in_its_own_windows_and_group(hopper, kinds):
    x, weight, bias = operands((2, 10, 6, 6), (8, 5, 3, 3))
    x[0, 5, 2, 5] = np.nan
    assert np.isnan(check(layer(padding=1, groups=2), x, weight, bias)).sum() == 4 * 3 * 2
    assert kinds == ONE_KERNEL


def test_a_gradient_uses_the_tiled_code(hopper, kinds):
    def loss(x, weight):
        return nn.conv(x, weight, stride=2).astype(np.float32).sum()

    x, weight, _ = operands((2, 4, 7, 7), (8, 4, 3, 3))
    found = framejit.value_and_grad(loss, (0, 1), device="cuda")(x, weight)
    assert_same(framejit.value_and_grad(loss, (0, 1), backend="eager")(x, weight), found)
    assert kinds and "convolution" not in kinds


@pytest.mark.parametrize(("architecture", "stride"), [("sm_75", 1), ("sm_80", 9)])
def test_the_rest_copies_its_windows(architecture, stride, kinds):
    with emulated("cuda") as device:
        target = dataclasses.replace(device.target, architecture=architecture)
        with mock.patch.object(device, "target", target):
            check(layer(stride=stride), *operands((2, 4, 20), (8, 4, 3)))
    assert kinds and "convolution" not in kinds


def test_a_capture_for_the_cpu_or_a_file_has_no_offer(tmp_path):
    function, args = LAYERS["ragged"][0], operands((2, 4, 9, 9), (8, 2, 2, 3))
    assert not any(isinstance(x, ir.Offer) for x in framejit.capture(function, *args).graph.walk())
    framejit.export(framejit.compile(function, device="cuda"), args).save(tmp_path / "layer.fj")
    assert_same(function(*args), framejit.load(tmp_path / "layer.fj")(*args))


def generated(seed, largest):
    rng = np.random.default_rng(seed)
    dims, groups = int(rng.integers(1, 4)), int(rng.choice([1, 1, 3]))

    def each(low, high):
        return rng.integers(low, high + 1, dims).tolist()

    channels, filters, kernel = int(rng.integers(1, 140)), int(rng.integers(4, 150)), each(1, 3)
    geometry = {"stride": each(1, 3), "dilation": each(1, 2), "groups": groups}
    sizes = [size + 4 for size in each(1, round(largest ** (1 / dims)))]
    x = small(int(rng.integers(1, 6)), groups * channels, *sizes)
    pads = list(zip(each(0, 3), each(0, 3), strict=True))
    return x, small(groups * filters, channels, *kernel, most=1), pads, geometry


@pytest.mark.parametrize("seed", range(10))
def test_the_routine_means_what_the_tiled_code_does(seed):
    x, weight, pads, geometry = generated(seed, 8)
    sums = convolve(x, weight, pads, **geometry, offer=0)
    assert_same(nn.conv(x, weight, padding=pads, **geometry), sums.astype(np.float16))


@pytest.mark.parametrize("seed", range(12))
def test_generated_layers_on_a_gpu(seed, real_tensor_cores, kinds):
    x, weight, pads, geometry = generated(seed, 1500)
    check(layer(padding=pads, **geometry), x, weight, small(len(weight)))
    assert kinds[:3] == ONE_KERNEL


def test_a_transposed_convolution_and_a_chain_on_a_gpu(real_tensor_cores, kinds):
    def network(x, down, up):
        return nn.conv_transpose(np.sign(nn.conv(x, down, stride=2, padding=1)), up, stride=2)

    check(network, small(8, 64, 56, 56), small(128, 64, 3, 3), small(128, 32, 2, 2))
    assert kinds.count("convolution") == kinds.count("product") == 1


def test_unaligned_device_arrays_on_a_gpu(real, kinds):
    cupy, (x, weight, bias) = pytest.importorskip("cupy"), LAYERS["plain"][1]
    moved = functools.partial(np.pad, pad_width=(1, 0))
    given = [cupy.asarray(moved(y.ravel()))[1:].reshape(y.shape) for y in (x, weight, bias)]
    function = LAYERS["plain"][0]
    assert_same(function(x, weight, bias), framejit.compile(function)(*given).get())
    assert kinds == ONE_KERNEL


def test_two_branches_in_a_loop_on_a_gpu(real, kinds):
    def tower(x, wide, narrow):
        for k in range(len(wide)):
            x = np.sign(nn.conv(x, wide[k], padding=1) + nn.conv(x, narrow[k]))
        return x

    check(tower, small(2, 32, 12, 12), small(40, 32, 32, 3, 3), small(40, 32, 32, 1, 1))
    assert kinds.count("convolution") == kinds.count("product") == 1
