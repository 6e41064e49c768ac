"""Gromov-Wasserstein: the least Σ (A[i, k] - B[j, l])²·P[i, j]·P[k, l] over plans P.

The two descents are `exact` (conditional gradient steps) and `entropic` (Sinkhorn steps). Each step
calls the one compiled copy of a linear solver. `pairs` runs the exact descent on a collection.

Both start from a⊗b, and again from a plan that `copies` or `anchors` finds. `slopes` keeps the
gradient up to date, by the `products` of each change, and `value` measures the final plan.

An exact step aims at a `vertex`, and `hull` mixes the latest ones if it stops short. An entropic
step may take its products in float32, from `singles`.
"""
