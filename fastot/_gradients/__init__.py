"""Gradients of transport values, from their solutions alone.

The mathematics is in NumPy. `derivative` is its door: from one solution it gives the gradients for
the weights and the costs, by the envelope theorem for a minimum and by `adjoint` for anything else.
`refine` makes entropic potentials accurate enough for that, and `empty_bins` finds the one-sided
derivatives of an exact cost. `weights` and `points` carry gradients back to the caller's arguments.
`paired` sums them over the pairs of two collections, and `losses` has the batches that
`fastot.torch` solves.

A public call reaches PyTorch from the outside in. `adapter` wraps the call,
and runs it as it is if it has no tensor. Otherwise `bridge` makes it one operation in the caller's
graph, and `inner` runs it on a private graph. The call computes through a `backend`, so that
one code serves arrays and tensors; `tensors` is the backend that attaches gradients. `calls` has
what `adapter` and `bridge` share. Only `bridge`, `inner` and `tensors` import PyTorch.
"""
