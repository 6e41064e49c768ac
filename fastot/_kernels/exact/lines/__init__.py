"""Exact transport in one dimension, where an optimal plan keeps the points in order.

`line` merges two sorted lines, `circle` finds where to cut a circle, `nested` moves a part of
equal weights, and `level_sets` a part of any. `slices` loops over many lines. `forest` turns lists
of arcs into a tree's nodes.
"""
