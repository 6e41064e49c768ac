"""Exact transport: `emd`, and the plans and potentials of its results."""
