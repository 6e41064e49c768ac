"""What every solver shares: input, costs, problems, results, and the choice of method."""
