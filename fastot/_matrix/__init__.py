"""Distance and Gram matrices, cut into tiles: solved here or on a cluster, in memory or on disk."""
