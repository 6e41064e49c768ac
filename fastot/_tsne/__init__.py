"""t-SNE in three stages, which `embedding` joins.

1. `affinity` makes P. It asks one of the `sources` for each item's neighbours, and `perplexity` for
   their probabilities. Among `vectors`, the search is `approximate`, or else exact: that one cuts
   the data into `regions`, and gives each a `frame`. `measured` serves the other distances.
2. `starts` makes the first map.
3. `descent` lowers the `divergence`, by the exact `forces` or the `fast` ones.

`placement` puts new items into a finished map, and `recovery` finds the P of a map that was stored
without it. `matrices` checks and converts distances and affinities, and `bulk` measures points
without regard to their outliers.
"""
