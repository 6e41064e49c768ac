"""Exact nearest neighbours under a transport metric.

`index` is the public class, `library` holds its items, and `result` is what it returns. `search`
solves the pairs that `bounds` cannot rule out, whose first bounds come from `sketches`. `remote`
searches on a cluster.
"""
