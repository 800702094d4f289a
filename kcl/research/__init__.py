"""Experiments from Python: `kcl.run`, `kcl.Experiment` and their result."""
