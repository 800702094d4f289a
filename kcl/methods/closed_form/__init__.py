"""Methods that solve for a classifier on fixed features."""
