"""What depends on the workings of TensorFlow, Keras and the machine.

No other folder may use a private name of either library.
"""
