"""Methods that store images."""
