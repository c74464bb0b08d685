"""Heat flowing through a plate whose rows are split over MPI ranks.

    FRAMEJIT_LOGS=collectives mpiexec -n 3 python examples/halo_exchange.py

Each step trades edge rows with the neighbours by mpi4py's ordinary, blocking `Sendrecv`. framejit
sees that the inner rows need nothing from it, and computes them while the edges travel.
"""

import argparse

import numpy as np
from mpi4py import MPI

import framejit
from framejit.distributed import global_shape, shard


def relaxed(above, rows, below):
    """One explicit step for the inner columns of some rows."""
    return 0.2 * (
        rows[..., 1:-1] + rows[..., :-2] + rows[..., 2:] + above[..., 1:-1] + below[..., 1:-1]
    )


def diffuse(plate, steps, comm):
    """Advance this rank's rows, of which there are at least two. The surroundings are at zero."""
    up = comm.rank - 1 if comm.rank > 0 else MPI.PROC_NULL
    down = comm.rank + 1 if comm.rank + 1 < comm.size else MPI.PROC_NULL
    above, below = np.zeros_like(plate[0]), np.zeros_like(plate[0])
    for _ in range(steps):
        comm.Sendrecv(plate[0], dest=up, recvbuf=below, source=down)
        comm.Sendrecv(plate[-1], dest=down, recvbuf=above, source=up)
        new = np.empty_like(plate)
        new[:, 0] = new[:, -1] = 0
        new[1:-1, 1:-1] = relaxed(plate[:-2], plate[1:-1], plate[2:])
        new[0, 1:-1] = relaxed(above, plate[0], plate[1])
        new[-1, 1:-1] = relaxed(plate[-2], plate[-1], below)
        plate = new
    return plate


def main():
    parser = argparse.ArgumentParser(description="Diffuse heat over MPI ranks.")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--steps", type=int, default=30)
    options, comm = parser.parse_args(), MPI.COMM_WORLD
    whole = np.random.default_rng(0).random((1001, 700), np.float32)
    compiled = framejit.compile(diffuse, fullgraph=True, device=options.device)
    mine = compiled(whole[shard(len(whole))], options.steps, comm)
    shape, parts = global_shape(mine), comm.gather(mine)
    if comm.rank == 0:
        error = np.abs(np.concatenate(parts) - diffuse(whole, options.steps, MPI.COMM_SELF)).max()
        print(f"{shape} on {comm.size} ranks. Largest difference from one process: {error}")


if __name__ == "__main__":
    main()
