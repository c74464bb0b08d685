"""Passes that take a part of some arrays through several steps of a loop, while it is in cache.

They work on the nests that the scheduler has written, so slices and element loops look alike. Each
element goes through the same operations in the same order, and so keeps its bits.

- `rounds` finds what each step of a loop repeats, and makes the loop run several at a time.
- `stages` cuts a step into parts that each have a position on a grid.
- `time_tiles` is for stencils, whose rows need their neighbours.
- `pivot_blocks` is for eliminations, whose rows all need one row, as `pivot_steps` finds.
- `choice` tries the one that may suit a loop.
"""
