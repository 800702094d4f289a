"""Files on disk: atomic writing, checkpoints, a learner's versions and migrations."""
