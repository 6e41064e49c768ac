"""Exact transport: a network simplex on a small pool of arcs, certified against all of them.

`tree` keeps the basis and pivots. `pool` prices. `start` builds a first basis from prices that
`rough` estimates or that a `coarse` problem gives. `solve` ties them together, and `pair` puts
it to work on two histograms. Between many points, `refine` starts from a coarser plan and `tour`
pivots.
"""
