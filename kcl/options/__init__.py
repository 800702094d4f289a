"""What a user can set, as frozen dataclasses. Nothing here imports Keras or TensorFlow."""
