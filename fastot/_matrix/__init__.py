"""Distance and Gram matrices, cut into tiles: solved here or on a cluster, in memory or on disk.

`pairwise` has the public functions. `order` numbers the pairs, and chooses how many make a tile.
`work` solves a tile in this process, and `cluster` hands tiles to Dask's workers.

Finished tiles go in order to an `array` in memory or to a `file`. A file can be resumed by its
progress `record`, which recognises the call by the `fingerprint` of each argument.
"""
