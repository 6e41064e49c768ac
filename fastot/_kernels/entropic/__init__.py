"""Entropic transport. Start with `sinkhorn`, which is the scaling loop in its plain form.

That loop solves small problems with a wide reg, such as pairs of digits. The folders do the rest.

- `gibbs` has the ways to hold the kernel exp(-C / reg), behind one interface.
- `ascent` has the iterations that solve one pair of any size, at any reg.
- `shared` has the first attempts on many pairs that share one kernel.

`barycenter` is the iteration for a mean of histograms.
"""
