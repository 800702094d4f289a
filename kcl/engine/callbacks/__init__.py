"""Keras callbacks that watch a run or an update."""
