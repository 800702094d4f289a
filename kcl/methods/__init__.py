"""One file a method. `base.py` holds the train_step that they share."""
