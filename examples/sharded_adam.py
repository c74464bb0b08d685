"""Data-parallel training in which each MPI rank keeps only its share of Adam's state.

    FRAMEJIT_LOGS=collectives mpiexec -n 3 python examples/sharded_adam.py

Every rank has all the weights and some of the samples. A reduce-scatter hands each the summed
gradient of its rows of a layer; it updates those, and an all-gather shares them again. framejit
computes the first layer's gradient while the second's is being summed.
"""

import argparse

import numpy as np
from mpi4py import MPI

import framejit
from framejit.distributed import shard


class ShardedAdam:
    """One rank's part of the optimiser for one matrix."""

    def __init__(self, weight, comm):
        self.comm, self.rows = comm, shard(len(weight), comm)
        self.counts = comm.allgather(weight[self.rows].size)
        self.mean, self.square = np.zeros_like(weight[self.rows]), np.zeros_like(weight[self.rows])

    def summed(self, gradient):
        mine = np.empty_like(self.mean)
        self.comm.Reduce_scatter(gradient, mine, self.counts, op=MPI.SUM)
        return mine

    def update(self, weight, gradient, step, rate=0.01, keep_mean=0.9, keep_square=0.999):
        self.mean += (1 - keep_mean) * (gradient - self.mean)
        self.square += (1 - keep_square) * (gradient * gradient - self.square)
        spread = np.sqrt(self.square / (1 - keep_square**step)) + 1e-4
        updated = weight[self.rows] - rate * self.mean / (1 - keep_mean**step) / spread
        self.comm.Allgatherv(updated, [weight, self.counts])


def train_step(weights, optimisers, x, y, samples, step):
    """One step of a two-layer network on this rank's samples. Returns the loss over all of them."""
    first, second = weights
    hidden = np.tanh(x @ first)
    error = (hidden @ second - y) / samples
    second_gradient = optimisers[1].summed(hidden.T @ error)
    first_gradient = optimisers[0].summed(x.T @ (error @ second.T * (1 - hidden * hidden)))
    optimisers[0].update(first, first_gradient, step)
    optimisers[1].update(second, second_gradient, step)
    loss = np.full(1, (error * error).sum() * samples / 2, np.float32)
    optimisers[0].comm.Allreduce(MPI.IN_PLACE, loss)
    return loss[0]


def train(step_function, steps, comm):
    generator = np.random.default_rng(0)
    x = generator.standard_normal((601, 50), np.float32)
    y = np.sin(x[:, :10])
    weights = [generator.standard_normal(shape, np.float32) / 8 for shape in ((50, 65), (65, 10))]
    optimisers = [ShardedAdam(weight, comm) for weight in weights]
    mine = shard(len(x), comm)
    losses = [
        step_function(weights, optimisers, x[mine], y[mine], len(x), step)
        for step in range(1, steps + 1)
    ]
    return weights, losses


def main():
    parser = argparse.ArgumentParser(description="Train a small network over MPI ranks.")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--steps", type=int, default=30)
    options, comm = parser.parse_args(), MPI.COMM_WORLD
    compiled = framejit.compile(train_step, fullgraph=True, device=options.device)
    weights, losses = train(compiled, options.steps, comm)
    if comm.rank == 0:
        alone, _ = train(train_step, options.steps, MPI.COMM_SELF)
        error = max(np.abs(a - b).max() for a, b in zip(weights, alone, strict=True))
        print(f"The loss fell from {losses[0]:.3f} to {losses[-1]:.3f} on {comm.size} ranks.")
        print(f"Largest difference from one process: {error}")


if __name__ == "__main__":
    main()
