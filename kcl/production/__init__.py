"""The Learner: a classifier that is taught, stored and exported."""
