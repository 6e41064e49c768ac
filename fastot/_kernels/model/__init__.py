"""Costs, histograms and solvers' options as the kernels take them."""
