"""Lower bounds on transport costs, and the best-first search that they steer."""
