"""The kernels of t-SNE: neighbours, bandwidths, forces and the descent."""
