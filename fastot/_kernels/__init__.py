"""All compiled code. The Python that drives it is in the packages above.

`exact`, `entropic`, `gromov`, `neighbors` and `tsne` each hold one family of algorithms. `metrics`
has the loops over pairs, which hold the one compiled copy of each solver, and `embedded` calls
those for `fastot.nopython`. All of them read their input through `model`, and use the tools in
`base`.
"""
