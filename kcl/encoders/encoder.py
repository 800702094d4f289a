"""The encoder, through which every image becomes a feature, and frozen copies of it."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kcl.backend.convolutions import cpu_convolutions
from kcl.backend.graph import Tape
from kcl.backend.machine import accelerators, has_avx512
from kcl.backend.tracing import all_layers, on_local_devices, over_replicas, prepare_batch_norm
from kcl.backend.workers import Workers
from kcl.encoders.cache import FeatureCache, shared_path
from kcl.errors import InputError
from kcl.nn.losses import Tensor
from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.sources import Source
from kcl.pipelines.streams.batch import Batch, Part
from kcl.pipelines.streams.reading import arrays_in_order, rows_per_pass

Inputs = Batch | Part | Any  # rows of a batch, or a tensor of images
Embedded = tuple[np.ndarray, np.ndarray]  # features and their labels


class Encoder:
    """A backbone from pixels to features, and the format to which images are brought for it.

    The weights that train are the backbone's trainable ones: all, some or none.
    """

    def __init__(self, backbone: keras.Model, format: ImageFormat | None = None) -> None:
        self.backbone, self.format = backbone, format or ImageFormat(*backbone.input_shape[1:])
        self.width: int = backbone.output_shape[-1]
        self.images_spec = tf.TensorSpec(backbone.input_shape, tf.float32)
        self.activity_losses: list[Tensor] = []  # of the latest pass in training mode
        self.strategy = backbone.distribute_strategy  # which follows the scope, if it had none
        self._replicas = self.strategy.num_replicas_in_sync
        prepare_batch_norm(backbone, self._replicas)
        self.workers = Workers()  # a run names the others for as long as they all take part
        self._caching: str | None = None
        self._embedded_now = 0
        self._passes_in_steps = tf.Variable(  # every replica counts the global batch
            np.zeros(2, np.int64),
            trainable=False,
            synchronization=tf.VariableSynchronization.ON_READ,
            aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA,
        )

    def passes(self) -> np.ndarray:
        """How many images have gone through the backbone so far: forwards, and backwards."""
        return self._passes_in_steps.numpy() + np.array([self._embedded_now, 0])

    def _counted(self, features: Tensor) -> Tensor:
        rows, counts = tf.shape(features, tf.int64)[0], self._passes_in_steps
        counts.assign_add(rows * [1, 0])
        Tape.if_differentiated(features, lambda: counts.assign_add(rows * [0, 1]))
        return features

    @property
    def name(self) -> str:
        """For messages: that of the network within the preprocessing."""
        inner = (each for each in self.backbone.layers if isinstance(each, keras.Model))
        return next(inner, self.backbone).name

    @property
    def frozen(self) -> bool:
        return not self.backbone.trainable

    def features(self, inputs: Inputs, network: Callable | None = None) -> Tensor:
        """Within a step: float32 features of the global batch, by default in training mode."""
        if isinstance(inputs, Batch | Part):
            if inputs.features is not None:
                return inputs.features
            inputs = inputs.images
        network = network or (self.embed if self.frozen else self._in_training)
        return self._counted(over_replicas(network, inputs))

    def inference_features(self, images: Tensor) -> Tensor:
        """Within a step: float32 features in inference mode, on one replica."""
        return self._counted(tf.cast(self.embed(images), tf.float32))

    def _in_training(self, images: Tensor) -> Tensor:
        features = self.backbone(tf.cast(images, tf.float32), training=True)
        # Keras drops these at the next pass, which may be the teacher's.
        self.activity_losses = [loss for each in all_layers(self.backbone) for loss in each._losses]
        if self.activity_losses and self._replicas > 1:
            raise InputError("A backbone with activity losses needs --strategy=single.")
        return features

    def embed(self, images: Tensor) -> Tensor:
        """Features in inference mode."""
        return self.backbone(tf.cast(images, tf.float32), training=False)

    def embed_now(self, images: Tensor) -> np.ndarray:
        """`embed` for use between steps."""
        self._embedded_now += len(images)
        return self._embed_array(images)

    def _embed_array(self, images: Tensor) -> np.ndarray:
        return self.in_few_sizes(self._traced_embed, images)

    def in_few_sizes(self, traced: Callable, rows: Tensor) -> np.ndarray:
        """A function of each row, run on a full batch or else on parts of 2, 4, 8 and so on.

        oneDNN keeps about 0.7 MB a layer for every batch size that it meets. Without AVX-512, it
        is up to hundreds of times slower for a single row.
        """
        rows, count = tf.cast(rows, tf.float32), len(rows)
        alone = count == 1 and (accelerators() or has_avx512())
        if alone or count in (0, rows_per_pass(self.format)):
            return traced(rows).numpy()
        even = tf.concat([rows, rows[: count % 2]], axis=0)
        sizes = [size for bit in range(len(even).bit_length()) if (size := len(even) & 1 << bit)]
        return np.concatenate([traced(part) for part in tf.split(even, sizes)])[:count]

    def cache_features(self, where: str | None) -> None:
        """A frozen backbone then passes over an image once: "shared" by runs, or "private"."""
        self._caching = where if self.frozen else None
        self.weights_changed()

    def weights_changed(self) -> None:
        vars(self).pop("_cache", None)

    @functools.cached_property
    def _cache(self) -> FeatureCache:
        return FeatureCache(shared_path(self.backbone) if self._caching == "shared" else None)

    @functools.cached_property
    def _traced_embed(self) -> Any:
        if len(self.strategy.extended.worker_devices if self._replicas > 1 else ()) < 2:
            return self.traced(self.embed, self.images_spec)

        @functools.cache  # a TPU needs static shapes
        def for_size(rows: int) -> Any:
            spec = tf.TensorSpec([rows, *self.images_spec.shape[1:]])
            return self.traced(lambda x: on_local_devices(self.strategy, self.embed, x), spec)

        return lambda images: for_size(len(images))(images)

    def embed_batches(self, source: Source) -> Iterator[Embedded]:
        """(features, labels) of a source's images, in order and without augmentation."""
        return self._from_all_workers(self._own_batches(source))

    def embed_in_turn(self, own: Iterable[tuple[Tensor, Tensor]]) -> Iterator[Embedded]:
        """The same for batches of (images, labels), of which each worker has read every nth."""
        return self._from_all_workers((self._embed_array(x), np.asarray(y)) for x, y in own)

    def _from_all_workers(self, own: Iterable[Embedded]) -> Iterator[Embedded]:
        for features, labels in self.workers.in_turn(own, self.width):
            self._embedded_now += len(labels)  # a method's cost does not depend on the cache
            yield features, labels

    def _own_batches(self, source: Source) -> Iterator[Embedded]:
        shard, size, done = self.workers.shard, rows_per_pass(self.format), 0
        if self._caching and source.digests is not None and shard.workers == 1:
            # What the cache holds under a known digest need not be read again.
            while (known := self._cache.held(source.digests[done : done + size])) is not None:
                yield known, source.labels[done : (done := done + len(known))]
            source = source.take(np.arange(done, len(source)))
        for images, labels in arrays_in_order(source, shard):
            if self._caching is None:
                yield self._embed_array(images), labels
            else:
                yield self._cache.features(images, self._embed_array), labels

    def embed_all(self, source: Source) -> np.ndarray:
        parts = [features for features, _ in self.embed_batches(source)]
        return np.concatenate([np.zeros((0, self.width), np.float32), *parts])

    def traced(self, function: Callable, *specs: Any) -> Any:
        """The function as a graph, with the backbone on its fast paths."""
        with cpu_convolutions(self.backbone):
            return tf.function(function, autograph=False).get_concrete_function(*specs)


class Teacher:
    """The encoder with the weights and statistics of an earlier moment, in inference mode."""

    def __init__(self, encoder: Encoder, stored_name: str) -> None:
        self.stored_name = stored_name
        self._encoder = encoder
        self._originals = [] if encoder.frozen else encoder.backbone.weights
        self.variables = [
            keras.Variable("zeros", weight.shape, weight.dtype, trainable=False)
            for weight in self._originals
        ]

    def take_snapshot(self) -> None:
        for copy, original in zip(self.variables, self._originals, strict=True):
            copy.assign(original.value)

    def __call__(self, inputs: Inputs) -> Tensor:
        return tf.stop_gradient(self._encoder.features(inputs, self._embed))

    def _embed(self, images: Tensor) -> Tensor:
        values = [tf.convert_to_tensor(copy.value) for copy in self.variables]
        with keras.StatelessScope(list(zip(self._originals, values, strict=True))):
            return self._encoder.embed(images)
