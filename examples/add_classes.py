"""Add classes to a Keras classifier without training it again on the old ones."""

from importlib.resources import files

import keras
import numpy as np

import kcl

digits = np.load(files("kcl.pipelines") / "data/mnist_sample.npz")
images, labels = digits["x_train"][..., None], digits["y_train"]
test_images, test_labels = digits["x_test"][..., None], digits["y_test"]

# The classifier in service knows the digits 0 to 6, and takes pixels from 0 to 1.
keras.utils.set_random_seed(0)
layers = [keras.layers.Flatten(), keras.layers.Dense(128, "relu"), keras.layers.Dense(7, "softmax")]
model = keras.Sequential([keras.Input((28, 28, 1)), *layers])
old = labels < 7
model.compile("adam", "sparse_categorical_crossentropy")
model.fit(images[old] / 255, labels[old], epochs=5, verbose=0)

# kcl keeps its features, and learns its classes again from examples.
examples = images[old], labels[old]
learner = kcl.Learner.adopt(
    model,
    list("0123456"),
    examples,
    input_range=(0, 1),
)
learner.save("state")

# Later, and without the old images:
learner = kcl.Learner.load("state")
report = learner.learn((images[~old], labels[~old]), max_forgetting=10)
print(
    f"Learned {', '.join(report.new_classes)}; the old classes lost {report.forgetting:.1f} points"
)
accuracy = learner.evaluate((test_images, test_labels)).accuracy
print(f"Accuracy on all ten digits: {accuracy:.1f}")
learner.save("state")
learner.export("serving/1")
