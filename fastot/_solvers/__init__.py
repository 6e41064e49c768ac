"""The solvers of one pair, and the methods that they choose from.

`emd`, `sinkhorn` and `constrained` are the public calls. They ask `table` for a `method`, and so
does a collection's engine.

The other modules hold the rows. `networks` serves `Moves` and graphs, and `stored` first puts costs
into a table, for many pairs with `path_tables`. `sorting` and `partial_line` serve lines, and
`merged` repeated points. `large` and `shortlisted` never hold all moves of a large problem.
`staying` decides how much mass stays. `shared` lets the pairs of a collection share a Gibbs kernel.
`direct` has the general methods, which take all that is left.
"""
