"""The Learner: a classifier that is taught, corrected and saved."""
