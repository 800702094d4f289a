import json

import keras
import numpy as np
import pytest

import kcl
from tests.helpers import digits

NAMES = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven"])


def named(classes, count=20, split="train", skip=0):
    images, labels = digits(classes, count, split, skip)
    return images, NAMES[labels]


def small_network():
    kernel = keras.initializers.Orthogonal(seed=0)
    return keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            keras.layers.Flatten(),
            keras.layers.Dense(48, kernel_initializer=kernel),
            keras.layers.Dropout(0.1),
        ]
    )


def new_learner(method=None, **options):
    return kcl.Learner.create(small_network(), method, **{"input_range": (0, 1)} | options)


KINDS = {
    "default": {},
    "ridge": {"method": "ridge", "mirror_images": True, "balance_classes": False},
    "mirrored": {"mirror_images": True},
    "ranpac": {"method": "ranpac", "projection_width": 32},
    "anacp": {"method": "anacp", "projection_width": 32, "projection_heads": 2},
    "simplecil": {"method": "simplecil"},
    "fecam": {"method": "fecam"},
    "per_class": {"method": "fecam", "covariance": "per_class"},
    "class_means": {"method": "fecam", "classifier": "class_means"},
}


def taught(*batches, **options):
    learner = new_learner(**options)
    for batch in batches:
        learner.learn(batch)
    return learner


def assert_alike(learner, other):
    """In labels, scores, novelty and left-out accuracy."""
    assert learner.image_counts == other.image_counts
    assert learner.evaluate().per_class == pytest.approx(other.evaluate().per_class)
    images = named(range(5), 6, "test")[0]
    predictions = (each.predict(images, top_k=99) for each in (learner, other))
    for ours, theirs in zip(*predictions, strict=True):
        assert dict(ours.top) == pytest.approx(dict(theirs.top), abs=2e-3)
        assert (ours.label, ours.novelty) == (theirs.label, pytest.approx(theirs.novelty, abs=2e-3))


@pytest.fixture
def learner():
    """Knows zero, one and two, and holds features to score them on."""
    learner = new_learner()
    learner.learn(named(range(3), 30), validation_fraction=0.3)
    return learner


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_keras_export_predicts_alike(learner, folder):
    learner.export(folder / "out", format="keras")
    names = json.loads((folder / "out/class_names.json").read_text())
    images = named(range(3), 2, "test")[0]
    expected = [[dict(p.top)[name] for name in names] for p in learner.predict(images, top_k=9)]
    model = keras.saving.load_model(folder / "out/model.keras")
    np.testing.assert_allclose(model(images), expected, atol=1e-4)
