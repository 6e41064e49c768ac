"""Many problems at once, each with its own cost matrix.

`solve` has the public call, `result` what it returns, and `solutions` the plans behind that.
`ragged` sorts problems of different sizes into a few stacks.
"""
