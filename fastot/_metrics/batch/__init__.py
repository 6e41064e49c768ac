"""Many problems at once, each with its own cost matrix."""
