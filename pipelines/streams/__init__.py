"""A task's batches and its replay memory, in tf.data."""
