"""Teaches a method one task: its phases, compiled steps, strategies and state."""
