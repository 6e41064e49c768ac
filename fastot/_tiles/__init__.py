"""Long jobs, cut into tiles: solved here or on a cluster, and kept in an array or a file."""
