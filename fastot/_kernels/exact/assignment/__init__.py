"""Equal weights on equally many bins: a matching, by shortest augmenting paths.

See Jonker and Volgenant 1987, "A shortest augmenting path algorithm for dense and sparse linear
assignment problems". The simplex stalls on such problems, since half of its tree carries nothing.

Start at `solve`, which chooses the first prices, augments and certifies. `matching` has the state,
its greedy start, and the search on a stored block. `lists` has the searches where reading a whole
row is slow, and on a network.
"""
