"""One file a method. `shared/method.py` has the hooks."""
