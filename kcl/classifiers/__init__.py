"""From features to logits: the ways to predict, one file each."""
