"""Gromov-Wasserstein: the least Σ (A[i, k] - B[j, l])²·P[i, j]·P[k, l] over plans P.

`slopes` keeps the gradient, by the `products` of each change, and `value` measures a plan. `exact`
and `entropic` take the steps, from a⊗b and from a start that `copies` or `anchors` finds. `pairs`
runs them on a collection. Exact steps use `vertex` and `hull`, and entropic ones `singles`. Each
step calls the one compiled copy of a linear solver.
"""
