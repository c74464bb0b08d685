"""Writing kernels for the tensor cores in terms of tiles. See `docs/gpu-back-end.md`.

One warpgroup of a `TileKernel` fills `Ring`s of `SharedTile`s from `GlobalTensor`s, and the others
multiply them into `Accumulator`s. Hopper does that with TMA and `wgmma`, and other chips with
`cp.async`, `ldmatrix` and `mma`. The layouts are the same, so a kernel is written once for both.
"""
