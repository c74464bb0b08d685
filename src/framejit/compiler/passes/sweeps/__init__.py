"""Taking one block of lanes through all the sweeps of a solver, in a layout of the block's own.

A tridiagonal solve or a recursive filter is a few loops like `p[:, k] = f(p[:, k - 1], u[:, k])`,
with boundary rows between them. A *lane* is one row here, and its *line* is all that row's `k`s.
The lanes never mix, so a block of them can go through the whole *run* of statements in cache.

    runs    which statements go together, and where each array has its lanes
    lines   what a run reads and writes of each line, and so what has to be copied
    blocks  the loop over the blocks, whose buffers have the lanes side by side

`loops/cache_blocking.py` takes the single loops that are left, and those that carry variables.
"""
