"""Exact nearest neighbours under a transport metric."""
