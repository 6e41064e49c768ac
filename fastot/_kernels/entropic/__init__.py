"""Entropic transport: Sinkhorn's sweeps, steered by a quasi-Newton method.

The unknown is h = g + reg·log b, one number a column. Row i of the plan is its mass times
softmax((h - C[i]) / reg), so the rows are always right and the columns carry the error.

`gibbs` stores exp((h - C) / reg) and `sweep` passes over it. `dual` turns a sweep into the
dual's gradient. `ascent` climbs that, with `memory` and, when the going is slow,
`laplacian`. `pair` lowers reg in stages and certifies the result. `textbook` is the plain loop.
`smooth`, with `anderson`, gives easy problems a head start.

On a grid whose cost is a sum over the axes, `separable` stands in for the stored kernel, through
`kinds`, and `momentum` for `ascent`. `grid` is the entry point.
"""
