"""From pixels to features: backbones, and how they are executed."""
