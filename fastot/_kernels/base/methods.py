"""The methods that compiled code chooses between, for each pair.

A solver's `method` is ANY, or forces one of them: the kernel then takes it wherever it is correct,
whatever its size. An account's `method` is the one that finished the solve.
"""

ANY = 0
# Exact.
ASSIGNMENT = 1  # shortest augmenting paths, on a dense block or on sparse moves
STARS = 2  # the simplex with the pivots for few bins to many
TOUR = 3  # the simplex in whole numbers, on the Euler tour
COARSE_START = 4  # the general simplex, from the potentials of a coarser problem
SIMPLEX = 5  # from none, or from another tree
# Entropic, to a tolerance.
SMOOTH = 6  # plain sweeps on a dense kernel, mixed by Anderson's method
MIRRORED = 7  # averaged sweeps, from an item to itself
LBFGS = 8
NEWTON = 9
STREAMED = 10  # any of the last three, or textbook sweeps, on a kernel that was not stored
# For a fixed number of sweeps.
TEXTBOOK = 11
