"""Decides how stages are cut, and where their tensors live. It writes no instruction.

In the order of their use:

- `padding` gives each image the strides that its sweep reads fastest, by its `forms`.
- `fusion` chooses the groups of stages. `barriers` says which could be, and `footprints` and
  `group_prices` what they would cost.
- `groups` cuts each group into `bands` or `strips`, and `residency` keeps what it can on the chip.
- `tiling` chooses among a stage's `tiles`, by their `tile_prices`, as its jobs are written.

`uses` and `target` describe the program and the core to all of them.
"""
