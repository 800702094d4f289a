"""Labels and class names, in the forms in which people have them."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from kcl import InputError
from kcl.pipelines.datasets.loading import load
from kcl.pipelines.images.image_format import FormatRequest
from tests.helpers import digits, write_folder

IMAGES, NAMES = digits(range(2), 3)[0], ["ant", "bee", "fly"]
FORMS = [
    list,
    lambda labels: np.float32(labels)[:, None],
    lambda labels: np.eye(3, dtype=bool)[labels],
    lambda labels: tf.one_hot(labels, 3),
    lambda labels: (NAMES[label].encode() for label in labels),
]
NAMINGS = [NAMES, np.array(NAMES), dict(enumerate(NAMES)), {"fly": 2, "ant": 0, "bee": 1}]


def names_of(given, **options):
    data = load(given, FormatRequest(), **options)
    return [data.class_names[label] for label in data.train.labels]


@given(
    st.lists(st.integers(0, 2), min_size=6, max_size=6),
    st.sampled_from(FORMS),
    st.sampled_from(NAMINGS),
)
def test_every_form_of_labels_and_names_gives_the_same_classes(labels, form, class_names):
    assert names_of((IMAGES, form(labels)), class_names=class_names) == [NAMES[n] for n in labels]


@pytest.mark.parametrize(
    ("last", "class_names", "expected"),
    [
        *((value, None, "the label") for value in (None, np.nan, 0.5, np.inf, [1, 1], object())),
        ("\u200b", None, "blank"),
        (2, ["ant", "bee"], "Label 2 has no name"),
        (1, ["ant", "ant"], "'ant' to several labels"),
        (1, ["an t", "an\xa0t"], "cannot be seen"),
        (1, ["ant", "ant\u200e"], "cannot be seen"),
        (1, ["ant", None], "must be text"),
        (1, "ab", "list of names"),
        (1, {"ant": 0, "bee": 0}, "label of its own"),
    ],
)
def test_a_label_that_names_no_class_is_refused(last, class_names, expected):
    with pytest.raises(InputError, match=expected):
        names_of((IMAGES, [0] * 5 + [last]), class_names=class_names)


@pytest.mark.parametrize("pair", [(IMAGES, None), (None, [0]), (IMAGES, "ant"), ([None], [0])])
def test_a_pair_of_the_wrong_kinds_is_refused(pair):
    with pytest.raises(InputError, match="Expected"):
        names_of(pair)


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path, IMAGES, np.repeat(NAMES[:2], 3))


def test_paths_with_labels_equal_their_folder(folder):
    paths = sorted(folder.glob("*/*"), reverse=True)
    listed = load((paths, [path.parent.name for path in paths]), FormatRequest())
    assert listed.fingerprint == load(folder, FormatRequest()).fingerprint
    with pytest.raises(InputError, match=r"gone\.png .No such file"):
        names_of(([*paths, folder / "gone.png"], range(7)))


@pytest.mark.parametrize("mode", ["int", "binary", "categorical"])
def test_a_keras_data_set_keeps_its_names_until_a_step_may_change_labels(mode, folder, caplog):
    made = keras.utils.image_dataset_from_directory(folder, label_mode=mode, image_size=(8, 8))
    assert sorted(names_of(made.cache().prefetch(1), pixel_range=(0, 255))) == sorted(NAMES[:2] * 3)
    assert {*names_of(made.map(lambda *pair: pair), pixel_range=(0, 255))} == {"0", "1"}
    assert "Pass class_names" in caplog.text


def test_a_data_set_that_fails_gives_tensorflows_reason(folder):
    (folder / "ant/9.png").write_text("404")
    made = keras.utils.image_dataset_from_directory(folder, image_size=(8, 8))
    with pytest.raises(InputError, match=r"failed as it was read: .*Unknown image file format"):
        names_of(made, pixel_range=(0, 255))


def test_grey_batches_may_have_a_column_of_labels():
    made = tf.data.Dataset.from_tensor_slices((IMAGES[..., 0], np.arange(6)[:, None])).batch(4)
    assert names_of(made) == [*"012345"]
