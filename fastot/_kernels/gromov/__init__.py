"""Gromov-Wasserstein: the least Σ (A[i, k] - B[j, l])²·P[i, j]·P[k, l] over plans P.

`slopes` keeps the gradient, `value` measures a plan, `exact` and `entropic` take the steps, and
`pairs` runs them on a collection. Exact steps use `vertex` and `hull`. Each step calls the one
compiled copy of a linear solver.
"""
