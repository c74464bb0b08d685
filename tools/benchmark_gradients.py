"""Time `framejit.value_and_grad` against `jax.jit(jax.value_and_grad(...))` on JAX rewrites.

Both run on the CPU, in turns, and each time is the best of all calls. JAX's inputs are already its
own arrays. Exits with 1 if the answers differ.
"""

import argparse
import itertools
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import framejit

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import fit_diffusion


def mlp_loss(xp):
    def loss(layers, x, labels):
        for weight, bias in layers[:-1]:
            x = xp.tanh(x @ weight + bias)
        logits = x @ layers[-1][0] + layers[-1][1]
        logits = logits - logits.max(axis=1, keepdims=True)
        chosen = logits[xp.arange(len(labels)), labels]
        return xp.mean(xp.log(xp.exp(logits).sum(axis=1)) - chosen)

    return loss


def mlp_inputs(batch, sizes, dtype):
    rng = np.random.default_rng(0)
    layers = [
        ((rng.normal(size=(m, n)) / m**0.5).astype(dtype), np.zeros(n, dtype))
        for m, n in itertools.pairwise(sizes)
    ]
    return layers, rng.normal(size=(batch, sizes[0])).astype(dtype), rng.integers(0, 10, batch)


def jax_misfit(steps):
    def misfit(parameters, start, measured):
        conductivity, growth, loss = parameters

        def step(u, _):
            curvature = u[2:] - 2 * u[1:-1] + u[:-2]
            change = (conductivity + growth * u[1:-1]) * curvature - 1e-3 * loss * u[1:-1]
            return u.at[1:-1].add(change), None

        return jnp.sum((jax.lax.scan(step, start, length=steps)[0] - measured) ** 2)

    return misfit


def cases():
    for batch, sizes, dtype in ((256, (784, 512, 256, 10), "f4"), (64, (32, 64, 64, 10), "f8")):
        inputs = mlp_inputs(batch, sizes, dtype)
        name = f"MLP {'-'.join(map(str, sizes))}, batch {batch}, {np.dtype(dtype)}"
        yield name, mlp_loss(np), inputs, mlp_loss(jnp), inputs
    for points, steps in ((1000, 1000), (50_000, 200)):
        inputs = np.array([0.1, 0.05, 0.1]), *fit_diffusion.experiment(points, steps)[1]
        name = f"fit_diffusion, {points} points, {steps} steps"
        yield name, fit_diffusion.misfit, inputs, jax_misfit(steps), inputs[:-1]


def best_times(calls, seconds):
    best = [float("inf")] * len(calls)
    for _ in range(3):
        for k, call in enumerate(calls):
            time.sleep(0.2)  # for the other's threads to stop spinning
            end = time.perf_counter() + seconds / 3
            while (start := time.perf_counter()) < end:
                call()
                best[k] = min(best[k], time.perf_counter() - start)
    return best


def compare(name, function, inputs, rewrite, rewrite_inputs, seconds):
    ours, theirs = framejit.value_and_grad(function), jax.jit(jax.value_and_grad(rewrite))
    arrays = jax.tree.map(jnp.asarray, rewrite_inputs)
    calls = [lambda: ours(*inputs), lambda: jax.block_until_ready(theirs(*arrays))]
    for got, expected in zip(*(jax.tree.leaves(call()) for call in calls), strict=True):
        tolerance = np.finfo(expected.dtype).eps ** 0.5 * float(abs(expected).max())
        np.testing.assert_allclose(got, expected, 0, tolerance)
    own, rival = best_times(calls, seconds)
    print(f"| {name} | {own * 1e3:.3f} | {rival * 1e3:.3f} | {rival / own:.2f}× |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=1.5, help="for each case and compiler")
    seconds = parser.parse_args().seconds
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    print("| Case | framejit (ms) | JAX (ms) | Speed against JAX |\n|---|---|---|---|")
    for case in cases():
        compare(*case, seconds)


if __name__ == "__main__":
    main()
