"""Methods that take gradient steps and store no image."""
