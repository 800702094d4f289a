"""Training crops of JPEG files, cut while they are decoded: a whole batch in one graph.

Pillow and a call for each image would hold Python's lock for a quarter of the time.
"""

import contextlib
import functools
import io
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from kcl.pipelines.images.decoding import plain_jpeg_size
from kcl.pipelines.images.graph_resizing import as_one_graph, fit
from kcl.pipelines.images.image_format import ImageFormat, crop_window

_MARGIN = 2


def crop_jpegs(
    files: Sequence[bytes], crops: np.ndarray, format: ImageFormat
) -> dict[int, np.ndarray]:
    """By place, what `conform` would make of each plain JPEG. The others are left to Pillow."""
    sizes = {place: plain_jpeg_size(io.BytesIO(file)) for place, file in enumerate(files)}
    windows = {
        place: (*crop_window(*size, crops[place]), *size) for place, size in sizes.items() if size
    }
    with contextlib.suppress(tf.errors.InvalidArgumentError):  # Pillow names a damaged file
        if windows:
            given = [files[place] for place in windows], [*windows.values()]
            return dict(zip(windows, _traced(format)(*given), strict=True))
    return {}


@functools.lru_cache(maxsize=8)
def _traced(format: ImageFormat) -> Callable:
    def crop(pair: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        file = pair[0]
        (corner, size, whole) = tf.split(pair[1], 3)
        # The colours at an edge depend on their neighbours, so a margin is decoded too.
        start = tf.maximum(corner - _MARGIN, 0)
        stop = tf.minimum(corner + size + _MARGIN, whole)
        window = tf.concat([start, stop - start], axis=0)
        wider = tf.io.decode_and_crop_jpeg(file, window, channels=3, dct_method="INTEGER_ACCURATE")
        part = tf.slice(wider, tf.pad(corner - start, [[0, 1]]), tf.concat([size, [3]], axis=0))
        return fit(replace(format, resize="stretch"), tf.ensure_shape(part, [None, None, 3]))

    def crop_all(*pairs: tf.Tensor) -> tf.Tensor:
        return tf.map_fn(crop, pairs, fn_output_signature=tf.TensorSpec(format.shape, tf.uint8))

    specs = tf.TensorSpec([None], tf.string), tf.TensorSpec([None, 6], tf.int32)
    return as_one_graph(crop_all, *specs)
