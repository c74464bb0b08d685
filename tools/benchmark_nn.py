"""Times `framejit.nn` against PyTorch in one run.

    python tools/benchmark_nn.py [--device cuda] [--only attention]

Both get float32 data that is already on the device, with TF32 off. The two take turns, with a pause
for the other's threads to stop spinning, and each one's best time counts.
"""

import argparse
import time

import numpy as np
import torch
from torch.nn import functional

import framejit
from framejit import nn


def attention(heads, length):
    return (
        lambda q, k, v: nn.attention(q, k, v, causal=True),
        lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=True),
        [(1, heads, length, 64)] * 3,
    )


def convolution(batch, channels, side, groups=1):
    return (
        lambda x, w: nn.conv(x, w, padding=1, groups=groups),
        lambda x, w: functional.conv2d(x, w, padding=1, groups=groups),
        [(batch, channels, side, side), (channels, channels // groups, 3, 3)],
    )


def block(batch, channels, side):
    return (
        lambda x, w, m, g: nn.relu(nn.batch_norm(nn.conv(x, w, padding=1), m, g * g, g, m)),
        lambda x, w, m, g: functional.batch_norm(
            functional.conv2d(x, w, padding=1), m, g * g, g, m
        ).relu_(),
        [*convolution(batch, channels, side)[2], (channels,), (channels,)],
    )


PROGRAMS = {
    "causal attention, 12 heads x 2048 x 64": attention(12, 2048),
    "conv 3x3, 8 x 64 x 56 x 56": convolution(8, 64, 56),
    "conv 3x3, 8 x 256 x 14 x 14": convolution(8, 256, 14),
    "conv 3x3, 1 x 32 x 224 x 224": convolution(1, 32, 224),
    "conv 3x3 depthwise, 8 x 96 x 56 x 56": convolution(8, 96, 56, groups=96),
    "conv + batch norm + ReLU, 8 x 64 x 56 x 56": block(8, 64, 56),
}


def best_time(function, args, synchronise):
    time.sleep(0.15)
    times = []
    for _ in range(4):
        started = time.perf_counter()
        function(*args)
        synchronise()
        times.append(time.perf_counter() - started)
    return min(times)


def compare(ours, theirs, shapes, device, rounds):
    generator = np.random.default_rng(0)
    arrays = [generator.standard_normal(shape, np.float32) for shape in shapes]
    tensors = [torch.tensor(array, device=device) for array in arrays]
    synchronise = torch.cuda.synchronize if device == "cuda" else lambda: None
    if device == "cuda":
        import cupy

        arrays = [cupy.asarray(array) for array in arrays]
    framejit.reset()  # or programs that share their code would be compiled for dynamic sizes
    ours = framejit.compile(ours, fullgraph=True, device=device)
    result, expected = torch.from_dlpack(ours(*arrays)), theirs(*tensors)
    torch.testing.assert_close(result, expected, rtol=1e-3, atol=1e-4 * expected.abs().max().item())
    pairs = [
        (best_time(ours, arrays, synchronise), best_time(theirs, tensors, synchronise))
        for _ in range(rounds)
    ]
    return [min(times) for times in zip(*pairs, strict=True)]


def main():
    parser = argparse.ArgumentParser(description="Time framejit.nn against PyTorch.")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--only", default="", help="a part of a program's name")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    print("| Program | framejit, ms | PyTorch, ms | Speed |\n|---|---:|---:|---:|")
    for name, program in PROGRAMS.items():
        if options.only in name:
            ours, theirs = compare(*program, options.device, options.rounds)
            print(
                f"| {name} | {1e3 * ours:.3g} | {1e3 * theirs:.3g} | {theirs / ours:.2f}× |",
                flush=True,
            )


if __name__ == "__main__":
    main()
