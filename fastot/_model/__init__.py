"""What every solver shares: input, distances, costs, problems and results."""
