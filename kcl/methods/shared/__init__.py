"""The base class of every method, and what several methods have in common."""
