"""Tables, figures and a page from run directories. Only one figure needs TensorFlow."""
