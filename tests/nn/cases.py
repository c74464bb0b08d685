"""Calls of each operation beside PyTorch's, on shapes that differ in every dimension."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from framejit import nn

torch.set_num_threads(1)  # its threads spin, which starves the tests that run beside these


@dataclass
class Case:
    ours: Callable
    theirs: Callable
    shapes: tuple

    def inputs(self, dtype=np.float32):
        generator = np.random.default_rng(len(self.shapes))
        return [generator.standard_normal(shape).astype(dtype) for shape in self.shapes]

    def expected(self, inputs):
        """PyTorch's result, the weights of a loss on it, and that loss's gradients, in float64."""
        tensors = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in inputs]
        out = self.theirs(*tensors)
        weights = np.random.default_rng(7).standard_normal(out.shape).astype(inputs[0].dtype)
        (out * torch.tensor(weights)).sum().backward()
        return out.detach().numpy(), weights, [tensor.grad.numpy() for tensor in tensors]


def assert_close(actual, expected, tolerance=2e-5):
    assert actual.shape == expected.shape
    scale = np.abs(expected).max(initial=1.0)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * scale)


def attention(*shapes, allowed=None, bias=None, **options):
    """`allowed(query, key)` and `bias(head, query, key)` say the same as the options, densely."""

    def theirs(q, k, v):
        query, key = torch.arange(q.shape[-2])[:, None], torch.arange(k.shape[-2])
        mask = torch.zeros(len(query), len(key), dtype=q.dtype)
        if bias:
            mask = mask + bias(torch.arange(q.shape[-3])[:, None, None], query, key)
        if allowed:
            mask = mask.masked_fill(~allowed(query, key), -torch.inf)
        scale = options.get("scale")
        return functional.scaled_dot_product_attention(q, k, v, attn_mask=mask, scale=scale)

    return Case(lambda q, k, v: nn.attention(q, k, v, **options), theirs, shapes)


def penalised(score, batch, head, query, key):
    return score - 0.01 * ((head + 1) * abs(query - key)).astype(score.dtype)


def soft_capped(q, k, v, table):
    scores = 3 * torch.tanh(q @ k.mT / 2 / 3) + table[:, None, :]
    return torch.softmax(scores, -1) @ v


def convolution(*shapes, transposed=False, **options):
    ours = nn.conv_transpose if transposed else nn.conv
    theirs = getattr(functional, f"{ours.__name__}{len(shapes[0]) - 2}d")
    return Case(
        lambda *args: ours(*args, **options), lambda *args: theirs(*args, **options), shapes
    )


def upsampling(shape, **options):
    return Case(
        lambda x: nn.upsample(x, **options),
        lambda x: functional.interpolate(x, **options),
        (shape,),
    )


CASES = {
    "attention": attention((2, 3, 7, 5), (2, 3, 9, 5), (2, 3, 9, 4)),
    "attention, causal over several tiles": attention(
        (2, 150, 8), (2, 1100, 8), (2, 1100, 7), causal=True, allowed=lambda i, j: j <= i + 950
    ),
    "attention, queries that see nothing": attention(
        (11, 5), (7, 5), (7, 3), causal=True, scale=0.3, allowed=lambda i, j: j <= i - 4
    ),
    "attention, window and shared keys": attention(
        (2, 3, 140, 7),
        (2, 1, 170, 7),
        (2, 1, 170, 9),
        window=(20, 3),
        allowed=lambda i, j: (j >= i + 10) & (j <= i + 33),
    ),
    "attention, score_mod and mask_mod": attention(
        (2, 3, 130, 7),
        (2, 3, 530, 7),
        (2, 3, 530, 9),
        score_mod=penalised,
        mask_mod=lambda batch, head, i, j: (i < 128) == (j < 500),
        bias=lambda head, i, j: -0.01 * ((head + 1) * abs(i - j)).double(),
        allowed=lambda i, j: (i < 128) == (j < 500),
    ),
    "attention, learned score_mod": Case(
        lambda q, k, v, table: nn.attention(
            q, k, v, score_mod=lambda s, head, i, j: 3 * np.tanh(s / 3) + table[head, j]
        ),
        soft_capped,
        ((3, 7, 4), (3, 9, 4), (3, 9, 5), (3, 9)),
    ),
    "conv1d": convolution((2, 6, 23), (8, 3, 5), (8,), stride=2, padding=3, dilation=2, groups=2),
    "conv2d": convolution((2, 5, 11, 13), (7, 5, 3, 4), (7,), stride=(2, 1), padding=(1, 2)),
    "conv2d, several tiles": convolution((2, 40, 31, 23), (5, 40, 3, 4), padding=1),
    "conv2d, depthwise": convolution((2, 6, 9, 11), (6, 1, 3, 5), padding="same", groups=6),
    "conv3d": convolution(
        (2, 6, 7, 9, 11),
        (10, 3, 2, 3, 4),
        stride=(1, 2, 3),
        dilation=(3, 2, 1),
        padding=1,
        groups=2,
    ),
    "conv_transpose1d": convolution(
        (2, 6, 9), (6, 4, 5), (8,), transposed=True, stride=3, padding=2, dilation=2, groups=2
    ),
    "conv_transpose2d": convolution(
        (2, 6, 7, 9),
        (6, 5, 3, 4),
        (5,),
        transposed=True,
        stride=(2, 1),
        padding=(1, 2),
        output_padding=(1, 2),
        dilation=(1, 3),
    ),
    "conv_transpose3d": convolution(
        (2, 7, 5, 6, 8),
        (7, 9, 1, 3, 4),
        transposed=True,
        stride=(3, 2, 2),
        output_padding=(2, 0, 1),
    ),
    "nearest": upsampling((2, 3, 5, 7), size=(11, 18)),
    "nearest, by a factor": upsampling((2, 3, 5, 7, 4), scale_factor=(2, 1.5, 3)),
    "linear": upsampling((2, 3, 7), scale_factor=2.5, mode="linear"),
    "bilinear": upsampling((2, 3, 5, 7), size=(12, 9), mode="bilinear", align_corners=True),
    "trilinear": upsampling((2, 3, 4, 5, 7), size=(9, 8, 11), mode="trilinear"),
    "hardshrink": Case(
        lambda x: nn.hardshrink(x, 0.7), lambda x: functional.hardshrink(x, 0.7), ((5, 37),)
    ),
    "pad, conv, batch_norm and relu": Case(
        lambda x, w, gain, shift: nn.relu(
            nn.batch_norm(
                nn.conv(np.pad(x, ((0, 0), (0, 0), (1, 2), (3, 0))), w),
                np.arange(5, dtype=x.dtype),
                np.arange(1, 6, dtype=x.dtype),
                gain,
                shift,
            )
        ),
        lambda x, w, gain, shift: functional.relu(
            functional.batch_norm(
                functional.conv2d(functional.pad(x, (3, 0, 1, 2)), w),
                torch.arange(5).double(),
                torch.arange(1, 6).double(),
                gain,
                shift,
            )
        ),
        ((2, 40, 31, 23), (5, 40, 3, 4), (5,), (5,)),
    ),
}
