"""A learner's prediction as files for other runtimes."""
