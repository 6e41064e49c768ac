"""The metrics, and what solves any list of their pairs.

`metrics` has their base class and `Sinkhorn`; `exact`, `sliced` and `gromov` have the others. A
metric turns two collections into `pairs`, or into those of a `divergence`. These check the masses
and tally what falls short, and the `engine` takes them to the table of methods. `solved` also keeps
the solutions, for gradients. `batch` runs on the same engine.
"""
