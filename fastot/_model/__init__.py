"""What every solver shares: checked input, costs, problems and results.

Every argument passes through `inputs`. `weights` has the rules for masses, `labelling` those for
the labels of tables, and `errors` the exceptions.

The user's costs are `Grid` and `Points` in `costs`, and `Moves` and `Graph` in `sparse_costs`. Like
the metrics, each is a frozen `value`. `distances` has a record for each distance between points,
and `spheres` turns directions and places on the globe into unit vectors. `functions` compiles a
user's own distance. `staying` reads how much mass moves, and the prices of the rest.

Every cost becomes a `geometry`, the one form that solvers take. `cost_arrays` makes it from an
array, `point_sets` from points, and `networks` from a sparse matrix. `offsets` recognises the costs
of a grid.

A `problem` is two histograms with their geometry, and `transport` is its result. A `collection`
holds many histograms or clouds, and `spaces` holds items that have square costs of their own.
`dealing` inspects and thins weighted samples for a permutation test.
"""
