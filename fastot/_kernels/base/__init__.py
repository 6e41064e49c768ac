"""The parts of kernels that know nothing of transport problems.

`vector_type` defines vectors of eight floats, and `simd` the operations on them. `intrinsics` has
the scalar instructions that Numba lacks. On these vectors, `elementary` builds exp and log,
`vectors` arithmetic on whole arrays, `matmul` a matrix product with a fixed order of sums, and
`dense` a float32 sweep that only steers.

The small tools are a `heap`, `sorting` by buckets, `disjoint` sets and compensated `sums`.
`types` names the arrays. `status` says how a solve ended, and `methods` which method made it.
"""
