"""A census of Sinkhorn's convergence: seeded problems of every ordinary kind, checked in NumPy."""
