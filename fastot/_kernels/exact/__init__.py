"""Exact transport.

`pair` solves two histograms, as the loop over pairs calls it. It cancels shared mass, adds the
reservoirs of a partial problem, and chooses a method. Equal weights go to `assignment`. Other small
problems are steered on their Euler `tour`, and `simplex` certifies those and solves all the rest.
`large` has the steps for problems too large to scan whole, and for networks. On the lines and
circles of `lines`, sorting does the work.
"""
