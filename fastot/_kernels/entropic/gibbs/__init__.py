"""The ways to hold a Gibbs kernel. `kinds` is the interface through which `ascent` uses them.

The general kind is in `gibbs`, which stores the tiles that matter. `sweep` passes over them, and
`softmin` takes the same half-steps in the log domain.

Where the tiles do not fit, `stream` computes them anew in each pass. It works on the `pieces` of
the costs, skips those that `minima` has found to be far, and draws a `sample` of the plan.

`separable` is the kind for a grid whose cost is a sum over its axes. It rests on the log-domain
`product`, as barycenters do. `sparse` is the kind for the moves of a network.

`laplacian` factorises a sparse graph of a plan's entries, for Newton's method.

Two modules read a finished plan: `soft` takes its means, and `entries` lists it on a grid.
"""
