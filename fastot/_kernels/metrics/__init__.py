"""The loops over the pairs of collections.

`pairs` gives each thread one pair at a time, for any solver. `groups` gives it many at a time, for
Sinkhorn's matrix form.
"""
