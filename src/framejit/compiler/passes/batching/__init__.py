"""Passes that do in one go through an array what the program does in several.

- `row_products` makes one matrix product of the matrix-vector products of many iterations.
- `nested_dots` prepares two loops around a dot product for that.
- `binned_totals` counts into bins by slabs, and for several histograms at once.
- `adjacent_columns` takes a loop over long columns row by row.
- `shared_matrices` reads a matrix once for two products with vectors.
- `groups` finds each element's group once, if `group_masks` finds that a loop selects one at a
  time. Then a CPU goes by `group_sorting`, and a GPU by `group_totals`.
- `selections` counts the true elements of several masks together, for a GPU.

`group_bounds`, `reindexing` and `strip_mining` are their tools.
"""
