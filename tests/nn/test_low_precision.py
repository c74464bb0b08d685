import numpy as np
import pytest

import framejit
from framejit import nn

torch = pytest.importorskip("torch", reason="PyTorch is the reference")
ml_dtypes = pytest.importorskip("ml_dtypes", reason="it defines float8")

from tests.nn.cases import assert_close  # noqa: E402


def matrices(rows, columns, dtype=ml_dtypes.float8_e4m3fn):
    generator = np.random.default_rng(0)
    return [generator.standard_normal(shape).astype(dtype) for shape in ((rows, 48), (48, columns))]


def scales(*shapes):
    return [np.random.default_rng(1).uniform(0.5, 2, shape).astype(np.float32) for shape in shapes]


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_tensor_wise_scales_match_pytorch(name, device):
    a, b = matrices(16, 32, getattr(ml_dtypes, name))
    ours = framejit.compile(nn.scaled_mm, fullgraph=True, device=device)(a, b, 0.5, 3.0)
    a, b = (torch.tensor(x.view(np.uint8)).view(getattr(torch, name)) for x in (a, b))
    b, factors = b.T.contiguous().T, torch.tensor([0.5, 3.0])
    assert_close(ours, torch._scaled_mm(a, b, *factors, out_dtype=torch.float32).numpy())


@pytest.mark.parametrize(
    ("rows", "left", "right"),
    [(7, (7, 1), (1, 9)), (7, (1, 1), (1, 1)), (7, (), (1, 9)), (1, (1, 1), (1, 9))],
)
def test_each_scale_is_told_by_its_own_shape(rows, left, right, device):
    (a, b), (*factors, bias) = matrices(rows, 9), scales(left, right, (9,))
    out = framejit.compile(nn.scaled_mm, fullgraph=True, device=device)(a, b, *factors, bias)
    assert out.dtype == np.float32
    assert_close(out, (a.astype(float) * factors[0]) @ (b.astype(float) * factors[1]) + bias)


def test_gradients_of_the_scales_and_the_bias(device):
    def loss(parameters, a, b):
        return (nn.scaled_mm(a, b, *parameters) ** 2).sum()

    (a, b), parameters = matrices(7, 9), scales((7, 1), (1, 1), (9,))
    left, right, bias = tensors = [torch.tensor(x, requires_grad=True) for x in parameters]
    product = torch.tensor(a.astype(np.float32)) @ torch.tensor(b.astype(np.float32))
    ((product * left * right + bias) ** 2).sum().backward()
    for ours, theirs in zip(
        framejit.grad(loss, device=device)(parameters, a, b), tensors, strict=True
    ):
        assert_close(ours, theirs.grad.numpy())


def test_bad_arguments_of_scaled_mm():
    a, b = matrices(7, 9)
    multiply = framejit.compile(nn.scaled_mm)
    with pytest.raises(ValueError, match=r"scale_a has the shape \(7,\).* or \(7, 1\)"):
        multiply(a, b, np.ones(7), 1.0)
    with pytest.raises(ValueError, match=r"scale_b has the shape \(9, 1\).* or \(1, 9\)"):
        multiply(a, b, 1.0, np.ones((9, 1)))
    with pytest.raises(ValueError, match=r"not \(7, 48\) and \(7, 48\)"):
        multiply(a, a, 1.0, 1.0)
    with pytest.raises(TypeError, match="needs float8 arrays"):
        multiply(a.astype(np.float32), b, 1.0, 1.0)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_quantize_rounds_to_even_and_saturates(dtype, device):
    x = np.array([-900, -1.25, -0.75, 0, 0.25, 0.75, 1.3, 900], np.float32)
    quantize = framejit.compile(nn.quantize, fullgraph=True, device=device)
    limits = np.iinfo(dtype)
    expected = np.array([limits.min, 3, 3, 5, 5, 7, 8, limits.max], dtype)
    np.testing.assert_array_equal(quantize(x, 0.5, 5, dtype), expected, strict=True)


def test_quantized_sums_are_exact_beyond_float32(device):
    # Partial sums pass 2**24, and the second half of the channels takes most of that back.
    generator = np.random.default_rng(0)
    x = generator.integers(250, 256, (2, 300, 7, 9)).astype(np.uint8)
    weight = generator.integers(120, 128, (5, 300, 3, 4)).astype(np.int8)
    weight[:, 150:] *= -1
    factors = np.array([1, 2, 4, 8, 16], np.float32)

    def convolve(x, weight, factors):
        return nn.quantized_conv(x, weight, 0.5, factors, zero_point=3, padding=1, stride=(1, 2))

    centred, filters = torch.tensor(x).double() - 3, torch.tensor(weight).double()
    sums = torch.nn.functional.conv2d(centred, filters, padding=1, stride=(1, 2)).numpy()
    for run in convolve, framejit.compile(convolve, fullgraph=True, device=device):
        np.testing.assert_array_equal(run(x, weight, factors), sums * factors[:, None, None] / 2)


@pytest.mark.parametrize(("dtype", "groups"), [(np.int8, 1), (np.uint8, 2), (np.int8, 12)])
def test_quantized_conv_multiplies_bytes_for_any_zero_point(dtype, groups):
    generator = np.random.default_rng(0)
    x = generator.integers(0, 256, (2, 12, 20, 21), np.uint8).view(dtype)
    weight = generator.integers(-128, 128, (12, 12 // groups, 3, 3), np.int8)

    def convolve(x, weight, zero_point):
        return nn.quantized_conv(x, weight, 1, 1, zero_point=zero_point, padding=2, groups=groups)

    compiled = framejit.compile(convolve, fullgraph=True)
    for zero_point in np.iinfo(dtype).min, 5, np.iinfo(dtype).max:
        expected = convolve(x, weight, zero_point)
        np.testing.assert_array_equal(compiled(x, weight, zero_point), expected, strict=True)
    source = framejit.capture(convolve, x, weight, 5).source("llvm")
    assert ("@fj_matmul_bytes" in source) == (groups < 12)
