"""Many problems at once, each with its own cost matrix.

`solve` has the public call, `result` what it returns, and `solutions` the plans behind that.
"""
