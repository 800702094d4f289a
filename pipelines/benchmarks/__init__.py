"""Cutting data into a sequence of tasks."""
