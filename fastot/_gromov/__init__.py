"""Gromov-Wasserstein between two spaces."""
