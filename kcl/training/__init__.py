"""Runs: the task loop, evaluation, checkpoints and strategies."""
