"""Runs and sweeps: a method taken through a benchmark, scored and recorded."""
