"""Step problems across every change of method, and flag where the time jumps or a peer wins."""
