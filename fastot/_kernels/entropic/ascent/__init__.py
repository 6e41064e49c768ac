"""The iterations that solve one pair, by ascent on the dual.

The unknown is h = g + reg·log b, one number for each column. Row i of the plan is its mass times
softmax((h - C[i]) / reg), so the rows are always right and the columns carry the error. `dual`
holds that point, and turns a sweep of any kind of kernel into the gradient.

`solve` takes a pair to a tolerance, and `structured` calls it for grids and networks. An easy pair
ends in `smooth`, which runs Sinkhorn's scaling with the mixing of `anderson`. The others go
through the two phases in `stages`:

- The first is `lbfgs`, which `hessian` guides where the kernel is streamed. On a grid it is
  `nesterov`. From an item to itself, `mirrored` sweeps come before it.
- The second is `newton`, whose preconditioner comes from `sparsify`. It shares `line_search` with
  `lbfgs`.

`scaling` runs a fixed number of plain sweeps instead. Both solvers take their memory from `result`,
and their values from `objective`, which needs `flat` where reg dwarfs the costs.

`balancing` makes the potentials of nearly separate clusters accurate, for gradients.
"""
