"""Attention on the tensor cores, forward and backward. See `docs/tensor-cores.md`.

Each work item keeps a block of rows, and `sweeps` across the blocks of columns that those may see.
Rows are queries and columns are keys, except for the adjoints of the keys and values. `scores`
applies the user's `mods` to a block, and `tilings` chooses the blocks' sizes.
"""
