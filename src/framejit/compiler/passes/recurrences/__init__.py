"""Passes for two nested loops that both have to run in order: sweeps, tables and factorisations.

`row_nests` sees such a nest as rows of cells, and finds in what other orders they may run.

- `interleaving` steps through a few rows together, so that their chains of latency overlap.
  `running_totals` first takes out of the nest what it only sums up, which
  `running_extremes` may find to be a maximum.
- `wavefronts` gives tiles to threads, one anti-diagonal at a time. `tile_products` makes one matrix
  product of most of a tile's dot products.
- `table_windows` keeps only a few rows of a table that nobody else can see.

`copies` and `loop_bounds` are their tools, and `nest_order` decides which of them each nest gets.
"""
