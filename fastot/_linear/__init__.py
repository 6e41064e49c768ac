"""Images as clouds, the barycenter of clouds, and transport made linear around a reference.

`pixels` turns images into clouds. `linearize` solves transport from one reference to each cloud,
and returns the moves as vectors. `barycenter` repeats those solves to find a good reference.
"""
