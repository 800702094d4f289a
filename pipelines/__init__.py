"""The data side of kcl: sources, task streams, the replay memory and augmentation."""
