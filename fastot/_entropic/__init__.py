"""Entropic transport: `sinkhorn`, its results, its constrained form, and barycenters."""
