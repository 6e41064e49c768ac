"""Optimal transport and t-SNE for the CPU."""

from fastot._errors import ConvergenceWarning, InfeasibleError

__all__ = [
    "ConvergenceWarning",
    "InfeasibleError",
]
