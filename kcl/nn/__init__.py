"""Backbones, heads and losses: the parts that methods are made of."""
