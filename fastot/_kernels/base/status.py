"""How a solve ended. Kernels return these, because an exception cannot cross a parallel loop."""

SOLVED = 0
NOT_CONVERGED = 1  # within the sweeps allowed
STALLED = 2  # short of the tolerance, where more sweeps would not help; the last with a result
INFEASIBLE = 3  # the forbidden moves leave no plan
OVERFLOW = 4  # the numbers left the range of float64
STOPPED = 5  # by Ctrl-C
DECLINED = 6  # by a method for easy problems, so the general one must take over
