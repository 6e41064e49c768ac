"""How a solve ended. Kernels return these, because an exception cannot cross a parallel loop."""

SOLVED = 0
NOT_CONVERGED = 1
INFEASIBLE = 2  # the forbidden moves leave no plan
OVERFLOW = 3  # the numbers left the range of float64
STOPPED = 4  # by Ctrl-C
BAD_INPUT = 5  # Python finds out which entry it is, and words the error
