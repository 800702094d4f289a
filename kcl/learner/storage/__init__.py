"""A snapshot as a version in a learner's folder."""
