"""Products on the tensor cores against NumPy. The numbers are small, so every sum is exact."""

import dataclasses
import math
import os
import re
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import framejit
from framejit import ir, logs, nn
from framejit.codegen_gpu.emitters import emit
from framejit.codegen_gpu.hardware import GpuTarget
from framejit.codegen_gpu.host import make_plan, place
from framejit.codegen_gpu.kernels import gpu_ops, tensor_ops
from framejit.codegen_gpu.library.tensor_products import Product, Tiling
from framejit.compiler.pipeline import lower
from tests.codegen_gpu.emitters.test_toolchains import succeeds, tool
from tests.codegen_gpu.emulator import emulated
from tests.support import ANY, assert_matches_numpy

E4M3, E5M2, BFLOAT16 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.bfloat16
H200 = GpuTarget(
    "ptx", architecture="sm_90a", has_blas=True, processors=132, shared_bytes=227 << 10
)


def small(*shape, dtype=np.float16, most=3):
    return np.random.default_rng(math.prod(shape)).integers(-most, most + 1, shape).astype(dtype)


def relu(a, b):
    return np.maximum(a @ b, 0)


def wide(a, b):
    return a.astype(np.float32) @ b.astype(np.float32)


def scaled(a, b, left, right, bias):
    return nn.scaled_mm(a, b.T, left, right, bias, out_dtype=BFLOAT16)


def heads(x, weight, bias):
    return (x @ weight.T).reshape(2, 40, 3, 16) + bias


def residual(x, weight, total):
    product = x @ weight
    total += np.where(product > 2, product, 0)
    return product


def overwritten(a, b):
    product = a @ b
    a[:] = product + 1


def changed_after_widening(a, b):
    wide = a.astype(np.float32)
    a += 1
    return wide @ b.astype(np.float32)


def float8_operands(rows=70, terms=272, columns=40):
    scales = (2.0 ** small(*shape, dtype=np.float32) for shape in ((rows, 1), (1, columns)))
    factors = small(rows, terms, dtype=E4M3), small(columns, terms, dtype=E5M2)
    return *factors, *scales, small(columns, dtype=np.float32)


# Each with the nests that its product takes in, and its arguments.
PROGRAMS = {
    "ragged": (relu, 1, small(70, 200), small(200, 72)),
    "unaligned_lines": (relu, 1, small(65, 51), small(51, 67)),
    "transposed": (lambda a, b: a.T @ b.T, 0, small(80, 72), small(40, 80)),
    "heads": (heads, 1, small(2, 40, 72), small(48, 72), small(3, 16)),
    "batches": (relu, 1, small(2, 1, 40, 64, dtype=BFLOAT16), small(2, 64, 56, dtype=BFLOAT16)),
    "residual": (residual, 1, small(64, 40), small(40, 64), small(64, 64, dtype=np.float32)),
    "float8": (scaled, 1, *float8_operands()),
    "bytes": (
        lambda a, b: a.astype(np.int32) @ b.astype(np.int32) >> 3,
        1,
        small(40, 144, dtype=np.uint8, most=128),
        small(144, 40, dtype=np.int8, most=127),
    ),
    "wrapping_bytes": (np.matmul, 1, *(small(64, 64, dtype=np.int8, most=127),) * 2),
    "overwritten": (overwritten, 0, small(64, 64), small(64, 64, most=2)),
    "changed_after_widening": (changed_after_widening, 0, small(64, 48), small(48, 64)),
    "row_totals": (lambda a, b: (a @ b).max(1), 0, small(64, 48), small(48, 64)),
    "einsum": (lambda a, b: np.einsum("ijk,jkl->il", a, b), 0, small(64, 6, 8), small(6, 8, 64)),
    "strided": (relu, 1, small(128, 100)[::-2, ::2], small(50, 64)),
}


def fused_nests(device, function, *args, **options):
    """For each product that has our own kernel, how many nests it took in."""
    with (
        logs.recording("fusion") as messages,
        mock.patch.object(device, "find_blas", lambda: False),
    ):
        assert_matches_numpy(function, *args, device="cuda", **options)
    return [int(n) for _, text in messages for n in re.findall(r"cores, with (\d) nest", text)]


@pytest.mark.parametrize(
    ("name", "chip"),
    [
        *((name, "hopper" if number % 2 else "cuda") for number, name in enumerate(PROGRAMS)),
        *(("ragged", "hopper"), ("float8", "hopper"), ("bytes", "cuda")),
    ],
)
def test_product_matches_numpy(name, chip):
    function, nests, *args = PROGRAMS[name]
    with emulated(chip) as device:
        assert fused_nests(device, function, *args) == [nests]


@pytest.mark.parametrize("name", PROGRAMS)
def test_product_matches_numpy_on_a_gpu(name, real_tensor_cores):
    function, nests, *args = PROGRAMS[name]
    assert fused_nests(real_tensor_cores, function, *args) == [nests]
    framejit.reset()
    assert_matches_numpy(function, *args, device="cuda", dynamic=True, graphs=ANY)


def in_a_loop(a, b):
    square = b @ b.mT
    for _ in range(a.shape[-1] // 16):
        a = np.sign(a @ square)
    return a


def gated(a, b):
    return np.sign(a @ b) * (a @ b[..., ::-1])


ENDINGS = [
    np.matmul,
    in_a_loop,
    gated,
    lambda a, b: (a @ b).mT + 1,
    lambda a, b: (a @ b)[..., 1:] * 2,
    lambda a, b: (a @ b) * np.arange(a.shape[-2])[:, None],
    lambda a, b: (a @ b > 0, (a @ b).reshape(-1)[::-1] - 1),
    lambda a, b: np.sign(a.mT @ a) + np.maximum(a @ b, 0).max(),
]


def generated(seed):
    rng = np.random.default_rng(seed)
    dtype = (np.float16, np.float16, BFLOAT16, np.int8)[rng.integers(4)]
    rows, terms, columns = rng.choice([56, 64, 67, 72, 128, 130], 3)

    def operand(*shape):
        batch, start = [(), (), (2,), (2, 1)][rng.integers(4)], rng.choice([0, 0, 1, 16])
        first, second = shape[:: (order := rng.choice([1, -1]))]
        x = small(*batch, first, second + start, dtype=dtype, most=1)[..., start:]
        return x if order == 1 else x.mT

    return ENDINGS[seed % len(ENDINGS)], operand(rows, terms), operand(terms, columns)


@pytest.mark.parametrize("seed", [2, 3])
def test_generated_products(seed):
    with emulated("hopper") as device:
        assert fused_nests(device, *generated(seed), dynamic=seed % 3 == 0)


@pytest.mark.parametrize("seed", range(16))
def test_generated_products_on_a_gpu(seed, real):
    assert fused_nests(real, *generated(seed), dynamic=seed % 3 == 0)


def test_a_replayed_graph_is_given_new_tensor_maps(hopper):
    def layers(x, weight):
        return relu(np.sign(x @ weight), weight)

    compiled = framejit.compile(layers, device="cuda", mode="reduce-overhead", dynamic=True)
    before = hopper.launcher.counters()["replays"]
    with mock.patch.object(hopper, "find_blas", lambda: False):
        for rows in (64, 100):
            args = small(rows, 64), small(64, 64, most=2)
            np.testing.assert_array_equal(compiled(*args), layers(*args), strict=True)
    assert hopper.launcher.counters()["replays"] == before + 2


def test_one_kernel_takes_any_sizes_and_addresses(tensor_cores):
    def function(a, b, bias):
        return np.maximum(a @ b + bias, 0)

    compiled = framejit.compile(function, device="cuda", dynamic=True)
    with mock.patch.object(tensor_cores, "find_blas", lambda: False):
        for rows, terms, columns, start in [(64, 64, 64, 0), (70, 136, 80, 3), (130, 35, 41, 0)]:
            # Arguments that overlap go to the device as one span, and so keep their distance.
            memory = small(start + terms * max(rows, columns))
            a = memory[start : start + rows * terms].reshape(rows, terms)
            args = a, memory[: terms * columns].reshape(terms, columns), small(columns)
            np.testing.assert_array_equal(compiled(*args), function(*args), strict=True)
    assert framejit.stats().graphs == 1


@pytest.mark.parametrize(
    ("tiling", "function", "args"),
    [
        (Tiling(128, 256, 2), relu, (small(300, 392), small(392, 72))),
        (Tiling(64, 64, alternates=True), relu, (small(200, 200), small(200, 136))),
        pytest.param(
            Tiling(256, 128, 2), scaled, float8_operands(264, 144, 136), marks=pytest.mark.gpu
        ),
    ],
)
def test_clusters_and_alternating_consumers(tiling, function, args, hopper, monkeypatch):
    if not hopper.target.has_wgmma:
        pytest.skip("needs a Hopper GPU")
    monkeypatch.setattr(Product, "tiling", lambda *_: tiling)
    assert fused_nests(hopper, function, *args) == [1]


@pytest.mark.parametrize(
    "tiling",
    [Tiling(128, 256), Tiling(128, 256, 2), Tiling(128, 128, alternates=True), Tiling(64, 128)],
)
def test_groups_take_many_tiles_each(tiling, real, monkeypatch):
    if real.target.has_wgmma:
        monkeypatch.setattr(Product, "tiling", lambda *_: tiling)
    monkeypatch.setattr(real, "find_blas", lambda: False)
    a, b = small(4500, 392), small(392, 3256)
    want = relu(a.astype(np.float32), b.astype(np.float32)).astype(np.float16)
    np.testing.assert_array_equal(framejit.compile(relu, device="cuda")(a, b), want, strict=True)
    assert framejit.stats().kernels


def test_operands_that_one_tile_reads_are_computed_in_the_kernel(tensor_cores):
    def function(x, levels, scale):
        return (x * 2) @ (levels.astype(np.float16) * scale) + 1

    args = small(60, 72), small(72, 56, dtype=np.int8), small(56)
    with mock.patch.object(
        tensor_cores, "target", dataclasses.replace(tensor_cores.target, processors=1)
    ):
        assert fused_nests(tensor_cores, function, *args) == [3]


def test_float32_is_rounded_to_tf32_only_under_fastmath(tensor_cores, must_compile):
    a, b = (np.random.default_rng(n).random((64, 72), np.float32) for n in range(2))
    want = np.maximum(a.astype(float) @ b.T.astype(float), 0)
    with mock.patch.object(tensor_cores, "find_blas", lambda: False):
        errors = [
            framejit.compile(relu, device="cuda", fastmath=fast)(a, b.T) / want - 1
            for fast in (False, True)
        ]
    assert abs(errors[0]).max() < 1e-6 < abs(errors[1]).max() < 3e-4
    assert abs(errors[1].mean()) < 3e-5  # as it would not be, if they were truncated


def test_a_long_float32_result_is_summed_in_steps(hopper):
    side = 64 if hopper.target.processors < 8 else 4096
    a, b = (np.random.default_rng(n).random((side, 2048), "f").astype("e") for n in range(2))
    with mock.patch.object(hopper, "find_blas", lambda: False):
        got = framejit.compile(wide, device="cuda")(a, b.T)
    np.testing.assert_allclose(got[::17], a[::17].astype(float) @ b.T.astype(float), rtol=2e-6)
    assert framejit.stats().kernels


def test_other_languages_multiply_narrow_operands_by_tiles():
    with emulated("hip64"):
        for name in ("float8", "bytes"):
            function, _, *args = PROGRAMS[name]
            assert_matches_numpy(function, *args, device="hip")


def planned(function, *args, target=H200):
    graph = framejit.capture(function, *args).graph
    return place(lower(graph, "gpu", fastmath=target.fastmath), target).graph


def steps(graph):
    launches = (node for node in graph.body.nodes if isinstance(node, gpu_ops.Launch))
    products = [f"{n.dtype}>{n.result_dtype}" for n in graph.walk() if isinstance(n, gpu_ops.Gemm)]
    return products + [launch.kind for launch in launches]


def halves(rows, terms, columns):
    return np.empty((rows, terms), np.float16), np.empty((terms, columns), np.float16)


def test_the_choice_between_the_vendors_product_and_ours():
    large = halves(8192, 4096, 8192)
    assert steps(planned(relu, *large)) == ["product"]
    assert steps(planned(np.matmul, *large)) == ["float16>float16"]
    assert steps(planned(relu, *halves(8, 8192, 4096))) == ["float16>float16", "elements"]
    older = dataclasses.replace(H200, architecture="sm_80")
    assert steps(planned(relu, *large, target=older)) == ["float16>float16", "elements"]


@pytest.mark.parametrize(("name", "architecture"), [("batches", "sm_80"), ("bytes", "sm_75")])
def test_narrow_products_mean_the_same_to_the_interpreter(name, architecture):
    function, _, a, b = PROGRAMS[name]
    function = function if name == "batches" else lambda a, b: a.astype("f") @ b.astype("f")
    captured = framejit.capture(function, a, b)
    assert any(
        isinstance(node, ir.Matmul) and node.is_narrow for node in captured.lowered("gpu").walk()
    )
    np.testing.assert_array_equal(captured.lowered("gpu")(a, b)[1], function(a, b), strict=True)
    graph = planned(function, a, b, target=dataclasses.replace(H200, architecture=architecture))
    assert any(">" in step for step in steps(graph))


def test_the_longest_sums_are_not_truncated_unless_they_are_rounded():
    assert steps(planned(wide, *halves(8192, 4096, 8192))) == ["product"]
    assert steps(planned(wide, *halves(64, 1 << 14, 64))) == ["float16>float32"]
    assert steps(planned(wide, *halves(64, 1 << 15, 64)))[0] == "float32>float32"
    assert steps(planned(np.matmul, *halves(64, 1 << 15, 64))) == ["float16>float16"]


def test_a_product_that_is_also_wanted_whole_is_not_rounded():
    def both(a, b):
        product = a.astype(np.float32) @ b.astype(np.float32)
        return product.astype(np.float16), product

    args = small(64, 64, most=60), small(64, 64, most=9)
    lowered = framejit.capture(both, *args).lowered("gpu")
    for got, want in zip(lowered(*args)[1:], both(*args), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_only_scaled_mm_gives_up_precision_for_float8_instructions():
    def widened(a, b):
        return a.astype(np.float32) @ b.T.astype(np.float32)

    def operand_types(function, *args):
        nodes = planned(function, *args, target=dataclasses.replace(H200, has_blas=False)).walk()
        return {node.left.name for node in nodes if isinstance(node, tensor_ops.WarpgroupMma)}

    assert operand_types(scaled, *float8_operands()) == {"float8_e4m3fn"}
    assert operand_types(widened, *float8_operands()[:2]) == {"float16"}


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
def test_ptxas_neither_spills_nor_serialises(architecture, tmp_path):
    target = dataclasses.replace(H200, architecture=architecture, has_blas=False)
    lowered = framejit.capture(relu, *halves(8192, 4096, 8192)).lowered("gpu")
    (path := tmp_path / "kernels.ptx").write_text(emit(make_plan(lowered, target).kernels, target))
    report = succeeds(tool("ptxas"), "-v", f"-arch={architecture}", path, "-o", os.devnull)
    assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"} and "(C75" not in report
