"""Lower bounds on transport costs, and the best-first search that they steer.

`frontier` is the search. It starts from the bounds of `sketch`, and raises them by the potentials
of earlier pairs in `pool`, and then by a pair's own in `duals`, which reads its costs from `table`.
`ranking` keeps the best of the pairs that were solved.
"""
