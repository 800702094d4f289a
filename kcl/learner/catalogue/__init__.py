"""What a learner knows of single images, and the rules by which that changes. NumPy alone."""
