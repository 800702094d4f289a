"""Many runs: their grid, their processes and the choice of the best."""
