"""The SavedModel, with a signature for pixels and one for files."""

import math
from pathlib import Path

import tensorflow as tf

from kcl.backend.graph import as_written
from kcl.exports.graph import KerasPredictor, Served, predicted
from kcl.exports.serving_files import UNREADABLE, decode, in_range, scaled_back
from kcl.exports.warm_up import write_warm_up
from kcl.pipelines.images.graph_resizing import fit
from kcl.prediction.predictor import NO_NOVELTY

Outputs = dict[str, tf.Tensor]


def write_saved_model(predictor: KerasPredictor, folder: Path) -> None:
    images = tf.TensorSpec([None, None, None, predictor.format.channels], tf.uint8, "images")
    files = tf.TensorSpec([None], tf.string, "image_bytes")

    def from_pixels(images: tf.Tensor) -> Outputs:
        fitted = fit(predictor.format, in_range(images, predictor.pixel_range))
        return _classified(predictor, fitted, readable=tf.ones(tf.shape(images)[:1], tf.bool))

    def from_files(image_bytes: tf.Tensor) -> Outputs:
        return _classified(predictor, *_decoded(predictor, image_bytes))

    signatures = {
        "serving_default": tf.function(from_pixels, autograph=False).get_concrete_function(images),
        "serving_bytes": tf.function(from_files, autograph=False).get_concrete_function(files),
    }
    module = tf.Module()
    module.weights = list(signatures["serving_default"].variables)  # only those that it reads
    try:
        tf.saved_model.save(module, str(folder), signatures)
        write_warm_up(predictor.format, folder, scaled_back(predictor.pixel_range))
    except tf.errors.OpError as error:  # TensorFlow's way of saying that the disk is full
        raise OSError(error.message) from error


def read_saved_model(predictor: KerasPredictor, folder: Path) -> Served:
    loaded = tf.saved_model.load(str(folder))
    return lambda images: loaded.signatures["serving_default"](images=tf.constant(images))


def _decoded(predictor: KerasPredictor, files: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The images, and whether each could be read. If none could, it raises the first's error."""
    count = tf.size(files, tf.int64)
    shape = predictor.format.shape

    def read(file: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(fit(predictor.format, decode(file, predictor.pixel_range)), shape)

    # Only tf.data can catch an error in a graph. A spare image keeps its batch from being empty.
    numbered = tf.data.Dataset.from_tensor_slices(files).enumerate()
    good = numbered.map(as_written(lambda row, file: (row, read(file)))).ignore_errors()
    spare = tf.data.Dataset.from_tensors((count, tf.zeros(shape, tf.uint8)))
    rows, images = good.concatenate(spare).batch(count + 1).get_single_element()
    places = tf.scatter_nd(rows[:, None], tf.range(tf.size(rows)) + 1, [count + 1])[:-1]
    readable = places > 0
    return (
        tf.cond(
            tf.reduce_any(readable) | (count == 0),
            lambda: tf.gather(images, tf.maximum(places - 1, 0)),
            lambda: read(files[0])[None],
        ),
        readable,
    )


def _classified(predictor: KerasPredictor, fitted: tf.Tensor, readable: tf.Tensor) -> Outputs:
    names = predictor.names
    logits, scores, novelty = predicted(
        predictor, tf.ensure_shape(fitted, [None, *predictor.format.shape])
    )
    scores = tf.where(readable[:, None], scores, 0.0)
    novelty = tf.where(readable, novelty, NO_NOVELTY)
    score = tf.reduce_max(scores, axis=1)
    classes = tf.broadcast_to(names, tf.shape(scores))
    return {
        "label": tf.where(readable, tf.gather(names, tf.argmax(logits, axis=1)), ""),
        "score": score,
        "confident": score >= (predictor.confident_from or math.inf),
        "novelty": novelty,
        "unknown": novelty > predictor.unknown_above,
        "error": tf.where(readable, "", UNREADABLE),
        # No class count in the signature, so that it stays the same as classes are added.
        "classes": tf.compat.v1.placeholder_with_default(classes, [None, None]),
        "scores": tf.compat.v1.placeholder_with_default(scores, [None, None]),
    }
