"""The metrics, and the one engine that solves any list of pairs."""
