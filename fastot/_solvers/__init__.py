"""The table of methods, and the calls that solve one pair by it."""
