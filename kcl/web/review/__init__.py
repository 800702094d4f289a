"""The review page: what it finds, the changes that collect, and its routes."""
