"""Gromov-Wasserstein between two spaces.

`solve` has the public call, and `pairs` solves the items of a collection. Both ask `table` which
method to take. `posing` checks the arguments, and `solution` holds the plans that are returned.

`dense` runs the compiled descents on arrays of costs, and `graphs` first finds those arrays for the
non-empty nodes of a graph. `low_rank` descends between large clouds without such arrays. It takes
its sums from `moments`, or from `far` where far points would make those cancel.
"""
