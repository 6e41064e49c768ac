"""A network simplex without branches, for small problems. It steers, and float64 certifies.

Start at `solve`, which has the steps and the certificate. `pivots` keeps the tree as places on its
Euler tour, in whole numbers. `rounding` gives it whole costs, `rough` estimates their prices, and
`start` builds a first tree, either greedily or from an earlier solution. `space` lays out
the memory.
"""
