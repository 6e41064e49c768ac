"""A network simplex that pivots on a small pool of arcs, and is certified against all of them.

Start at `simplex`, which has the main loop, and `optimum`, which has the test of optimality. `tree`
keeps the basis and pivots, and `pool` finds the arcs to pivot on. `stars` has the pivots from few
bins to many, and `runs` those for very large trees. `workspace` lays out the memory.

`start` builds a first basis, whose prices may come from a `coarse` problem. `resume` builds one
from an earlier tree. `plan` reads the arcs of finished trees, and `completion` prices idle bins.
"""
