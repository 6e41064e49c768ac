"""Exact transport.

`pair` solves two histograms, as the loop over pairs calls it. It cancels shared mass, adds the
reservoirs of a partial problem, and chooses among the methods of `simplex`, which holds the network
simplex and the assignment solver. `large` has the steps for problems too large to scan whole, and
for networks. On the lines and circles of `lines`, sorting does the work.
"""
