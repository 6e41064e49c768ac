"""The steps of large exact problems. The drivers in `fastot._exact` run them from Python.

`refine` makes kernels of the simplex's own steps. Between points, `boxes` finds the cheapest
targets by the lower `bounds` of groups of them, and in many dimensions `shortlist` lists each row's
likely columns. Where only some arcs exist, `network` prices them and builds a first tree, and
`sparse_assignment` matches equal weights. `graphs` coarsens a graph, and `paths` searches it.
"""
