"""Costs, histograms and solvers' options as the kernels take them.

`ground` defines a pair: two histograms, and a cost that is a matrix or two sets of points. `items`
holds many histograms, `network` a cost on some arcs only, and `solvers` the options and accounts.

Solvers read costs through a `block`, a few rows at a time, and `fill` writes them out as an array.
Between points, both use the distances of `formulas`, or in many dimensions those of `many_axes`.
`own` calls a user's function. `survey` has the passes that check input and compress histograms.
"""
