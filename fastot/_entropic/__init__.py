"""The Python side of entropic transport: options, plans and barycenters.

`options` checks the arguments of a solve. `solution` keeps a plan as its potentials, and takes its
sums through `soft`. `grid` and `sparse` are the plans whose sums need not visit every pair of bins.
`axes` lays costs out for the log-domain product, which grids and barycenters use.

`barycenter` is the public function. It takes its default reg from `barycenter_spacing`, and runs
the sweeps through `barycenter_stages`.
"""
