"""Entropic transport: a quick first-order phase, and Newton's method where that falls short.

The unknown is h = g + reg·log b, one number a column. Row i of the plan is its mass times
softmax((h - C[i]) / reg), so the rows are always right and the columns carry the error.

`gibbs` stores exp((h - C) / reg) and `sweep` passes over it. `dual` turns a sweep into the dual's
gradient. `solve` runs one pair through the two phases in `stages`. `objective` and `flat` value it.

- The first phase is `lbfgs`. `smooth`, with `anderson`, gives easy problems a head start.
- The second is `newton`, preconditioned by `sparsify` and `laplacian`. Both use `line_search`.
- `scaling` is the textbook's loop, for a fixed number of sweeps.
- The pairs of a collection first try `matrix_form`, on `tables`, or `gathered`. These may decline.

`stream` stands in for `sweep` where the kernel is too large to store. It works in `pieces`, after
`minima`, and draws the `sample` on which `hessian` guides `lbfgs`. `soft` passes over a result.

On a grid whose cost is a sum over the axes, `separable` stands in for the stored kernel, through
`kinds`, and `nesterov` for `lbfgs`. `grid` is the entry point. It shares the log-domain `product`,
whose tiles `axes` lays out, with `barycenter`. `entries` lists such a plan.

On a network, `sparse` stands in for the stored kernel in both phases. `moves` is the entry point.
"""
