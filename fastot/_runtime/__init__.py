"""How kernels are compiled, cached and run. Nothing here knows of transport.

`compile` has the decorators that every compiled function wears. They enter Numba through
`pipelines`, which takes the shortcuts of `deferred` and `lowering`, while `notice` explains the
wait. `cache` keeps the machine code on disk, named after its sources and its `target`. `symbols`
lets one kernel call another without compiling it again, and `emit` helps to write LLVM IR.

`threads` gives a call its team of threads, from the `cores` that it may use, and lets Ctrl-C stop
it. `team` is that team as kernels see it, with the package's one `prange` loop.

`progress` shows bars, `memory` refuses what cannot fit, and `extras` imports optional libraries.
"""
