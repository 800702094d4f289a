"""Losses, optimizers and the layers that methods are made of."""
