"""Exact transport: a network simplex on a small pool of arcs, certified against all of them.

`tree` keeps the basis and pivots. `pool` prices. `start` builds a first basis from prices that
`rough` estimates or that a `coarse` problem gives, and `resume` from an earlier solution. `simplex`
ties them together, and `pair` puts it to work on two histograms. `stars` pivots from few bins to
many, and `assignment` matches equal weights without the simplex.

Between many points, `multiscale` drives the kernels of `refine`, `tour` and `boxes` from coarse to
fine. On a `line`, sorting does all the work.
"""
