"""First attempts on many pairs that share one Gibbs kernel. Each may decline a pair.

`matrix_form` sweeps a group of pairs together, by matrix products with the `tables` of all bins.
`gathered` serves sparse images: it copies each pair's kernel from a table of the offsets between
bins, and runs `sinkhorn.scale` on it.
"""
