"""The loops of t-SNE, in the order of its stages.

`neighbors` searches vectors exactly, and `cells` approximately. `blocks` searches distances that
are written out. `perplexity` turns the distances into probabilities, which the later stages read as
`rows`. `spectral` serves the start of that name.

`descent` takes a step along the forces, whose weights `student` defines. `exact` sums those over
all pairs. The fast method takes its `attraction` along the edges of P, with the loads of `gather`,
and its `repulsion` from a `walk` of the `tree`. That tree and the exact search share the k-d order
of `ordering`.
"""
