"""Turns a plan into instructions, in their final order and with their addresses.

In the order of their use:

- `emitter` walks the plan, `writer` makes `jobs` of each tile, and `chip` knows what is loaded.
  `transfers`, `weights`, `sweeps` and `vectors` each write one kind of instruction, from `loops`.
- `schedule` orders the jobs as `tasks`. `agenda` says which may go next, `occupancy` whether they
  have room, and `drains` where the gaps in a product are.
- `allocation` and `memory` give addresses, and `lines` puts them into the instructions.
"""
