"""t-SNE in stages: neighbours, affinities, a start, and the descent."""
