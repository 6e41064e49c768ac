"""Exact transport in Python: the drivers of large problems, and the solutions of all.

`basis` runs the simplex a step at a time. `multiscale` uses it between many points, which `boxes`
searches, and `hierarchy` on a graph. `bipartite` poses two histograms as a network. `lines` solves
many lines or circles by sorting, and `level_sets` a part of the mass on one line.

`solution` derives plans and potentials from a tree, with `c_transform` for the bins that the solver
did not see. `staircase` is the solution on a line, and `flows` is that on a graph's edges.
"""
