"""The part of a method that runs its backbone, within a step and between steps."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from kcl.encoders.execution import cpu_convolutions, over_replicas
from kcl.nn.losses import Tensor
from kcl.pipelines.reading import read_in_order
from kcl.pipelines.sources import Source
from kcl.pipelines.stream import TaskStream


class Embedding(keras.Model):
    backbone: keras.Model
    feature_width: int

    def features(self, images: Tensor) -> Tensor:
        """The backbone's features in training mode, in float32."""
        if not self.backbone.trainable:
            return over_replicas(self.embed, images)
        return over_replicas(lambda x: self.backbone(ops.cast(x, "float32"), training=True), images)

    def embed(self, images: Tensor) -> Tensor:
        """The backbone's features in inference mode."""
        if len(images.shape) == 2:  # see Method.needs_images
            return images
        return self.backbone(ops.cast(images, "float32"), training=False)

    def embed_now(self, images: Tensor) -> np.ndarray:
        """`embed` for use between steps."""
        return self._traced_embed(tf.cast(images, tf.float32)).numpy()

    @cached_property
    def _traced_embed(self) -> Any:
        return self.traced(self.embed, self.images_spec)

    def embed_all(self, source: Source) -> np.ndarray:
        """The features of a source's images, without augmentation."""
        parts = [self.embed_now(images) for images, _ in read_in_order(source)]
        return np.concatenate([np.zeros((0, self.feature_width), np.float32), *parts])

    def embed_task(self, stream: TaskStream) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The same for a task, as batches of features and labels."""
        for images, labels in stream.one_pass("statistics", augmented=False):
            yield self.embed_now(images), labels.numpy()

    @property
    def images_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec(self.backbone.input_shape, tf.float32)

    def traced(self, function: Callable, *specs: Any) -> Any:
        """The function as a graph, with the backbone on its fast paths."""
        with cpu_convolutions(self.backbone):
            return tf.function(function, autograph=False).get_concrete_function(*specs)

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        """Keras's, on the same paths, which also steer round a fault in oneDNN."""
        with cpu_convolutions(self.backbone):
            return super().fit(*args, **kwargs)
