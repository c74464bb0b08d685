"""The scheduler: turns each region's array operations into fused loop nests.

1. `decomposition` rewrites products and joins that are better done as loops or stores.
2. `private_stores` turns writes into not-yet-computed arrays into expressions.
3. `inlining` chooses the arrays that are recomputed where they are used.
   `recomputation` does so for the stages of a stencil, which it weighs together.
4. `stages` makes every other array, store and reduction a stage with its own loops.
5. `fusion` groups stages into shared loops, level by level.
   `memory_pressure` holds it back where it would need more memory than NumPy.
6. `nest_writer` writes the loops, keeping in registers or in one row what need not be stored whole.
   `special_nests` and `nonzero` write those that are no plain map or reduction.
7. `buffer_reuse` lets a new array take the buffer of one that its nest reads for the last time.
"""
