"""Convolutions on the tensor cores, against cuDNN with the channels first, and last."""

import functools

import numpy as np

from framejit import nn
from tools.gpu_benchmark.program import Program, Rival


def _in_float64(xp, x, weight, stride):
    size, x = weight.shape[-1], x.astype(float)
    padded = xp.pad(x, ((0, 0), (0, 0), *[(size // 2, size // 2)] * 2))
    height, width = x.shape[2:]
    return sum(
        xp.tensordot(
            padded[:, :, i : i + height : stride, j : j + width : stride],
            weight[:, :, i, j].astype(float),
            (1, 1),
        )
        for i, j in np.ndindex(size, size)
    ).transpose(0, 3, 1, 2)


def _by_cudnn(stride, is_block, is_last):
    """With the channels last, the arrays are turned once, outside the timed calls."""

    def build(torch):
        torch.backends.cudnn.benchmark, functional = True, torch.nn.functional

        @functools.lru_cache(2)
        def laid_out(x):
            return x.contiguous(memory_format=torch.channels_last) if is_last else x

        def call(x, weight, mean, variance):
            zeros = weight.shape[-1] // 2
            y = functional.conv2d(laid_out(x), laid_out(weight), stride=stride, padding=zeros)
            return functional.batch_norm(y, mean, variance).relu_() if is_block else y

        return call

    return Rival("torch", build)


def _layer(batch, channels, side, filters, size=3, stride=1, is_block=False):
    def conv(x, weight, mean, variance):
        return nn.conv(x, weight, stride=stride, padding=size // 2)

    def block(x, weight, mean, variance):
        return nn.relu(nn.batch_norm(conv(x, weight, mean, variance), mean, variance))

    def inputs(xp, rng):
        shapes = (batch, channels, side, side), (filters, channels, size, size), filters
        x, weight, mean = (rng.standard_normal(shape, dtype=np.float32) for shape in shapes)
        weight /= size * channels**0.5
        return x.astype(np.float16), weight.astype(np.float16), mean / 4, 1 + abs(mean)

    def reference(xp, x, weight, mean, variance):
        y = _in_float64(xp, x, weight, stride)
        mean, variance = (each.astype(float)[:, None, None] for each in (mean, variance))
        return xp.maximum((y - mean) / xp.sqrt(variance + 1e-5), 0) if is_block else y

    source, positions = block if is_block else conv, batch * (-(-side // stride)) ** 2
    return Program(
        source,
        inputs,
        {name: _by_cudnn(stride, is_block, name == "last") for name in ("cudnn", "last")},
        f"{source.__name__} {size}/{stride} {batch}x{channels}x{side}x{side} {filters}",
        runs_on_cupy=False,
        reference=reference,
        tolerance=1e-3,
        operations=2 * positions * filters * channels * size**2,
    )


PROGRAMS = [
    _layer(32, 128, 56, 128),
    _layer(32, 128, 56, 128, is_block=True),
    _layer(128, 64, 56, 64),
    _layer(128, 128, 28, 128),
    _layer(128, 256, 14, 256),
    _layer(128, 512, 7, 512),
    _layer(128, 128, 56, 128, stride=2),
    _layer(128, 256, 56, 64, size=1),
    _layer(32, 3, 224, 64, size=7, stride=2),
]
