"""Vectors, exp, log, sorting and the other parts that know nothing of transport problems."""
