"""One set of workloads for asv, pytest-benchmark and the comparison with other libraries."""
