"""A network simplex that pivots on a small pool of arcs, and is certified against all of them.

Start at `simplex`, which has the main loop and the test of optimality. `tree` keeps the basis and
pivots, and `pool` finds the arcs to pivot on. `stars` has the pivots from few bins to many, and
`tour` those for very large trees. `workspace` lays out the memory.

`start` builds a first basis. Its prices are estimated by `rough` or come from a `coarse` problem,
and `resume` takes its flows from an earlier solution. `assignment` matches equal weights without
the simplex. `plan` reads the arcs of finished trees, and `completion` prices their idle bins.
"""
