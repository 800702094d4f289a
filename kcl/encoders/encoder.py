"""The encoder, through which every image becomes a feature, and frozen copies of it."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kcl.backend import graph, tracing
from kcl.backend.gradients import noting_backward_passes
from kcl.backend.graph import Tensor
from kcl.backend.keras_internals import activity_losses, all_layers
from kcl.backend.machine import accelerators, has_avx512
from kcl.backend.openvino_runtime import CompiledModel
from kcl.backend.replicas import on_local_devices, over_replicas
from kcl.backend.workers import Workers
from kcl.encoders.cache import FeatureCache, shared_cache
from kcl.encoders.frozen_pass import FrozenPass
from kcl.errors import InputError
from kcl.pipelines import progress
from kcl.pipelines.images.image_format import ImageFormat
from kcl.pipelines.sources import Source
from kcl.pipelines.streams.batch import Batch, Part
from kcl.pipelines.streams.reading import arrays_in_order, rows_per_pass
from kcl.pipelines.streams.task_stream import TaskStream

Inputs = Batch | Part | Any  # rows of a batch, or a tensor of images
Embedded = tuple[np.ndarray, np.ndarray]  # features and their labels

_is_sharing = ContextVar("is_sharing", default=False)


@contextlib.contextmanager
def sharing_features(wanted: bool = True) -> Iterator[None]:
    """In here, every frozen backbone keeps its features in the cache that runs share."""
    token = _is_sharing.set(wanted)
    try:
        yield
    finally:
        _is_sharing.reset(token)


class Encoder:
    """A backbone from pixels to features, and the format to which images are brought for it.

    The weights that train are the backbone's trainable ones: all, some or none.
    """

    def __init__(
        self,
        backbone: keras.Model,
        format: ImageFormat | None = None,
        frozen_pass: FrozenPass | None = None,
    ) -> None:
        self.backbone = backbone
        self.format = format or ImageFormat(*backbone.input_shape[1:])
        self.width: int = backbone.output_shape[-1]
        self.images_spec = tf.TensorSpec(backbone.input_shape, tf.float32)
        self.activity_losses: list[Tensor] = []  # of the latest pass in training mode
        self.strategy = backbone.distribute_strategy  # which follows the scope, if it had none
        self.workers = Workers()
        self._replicas = self.strategy.num_replicas_in_sync
        self.frozen_pass = frozen_pass or FrozenPass(backbone, self.format)
        self._frozen_from_the_start = self.frozen  # a method may also freeze it for a while
        self._frozen_precision = "float32"
        self._asked_caching: str | None = None
        self._caches: dict[tuple[str, bool], FeatureCache] = {}
        self.has_uncounted_passes = False
        self.passes_per_image = 1  # a backbone that wraps another may run it more often
        self._counting_passes = 0
        self._passes_between_steps = 0
        self._passes_in_steps = tf.Variable(  # every replica counts the global batch
            np.zeros(2, np.int64),
            trainable=False,
            synchronization=tf.VariableSynchronization.ON_READ,
            aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA,
        )

    @property
    def name(self) -> str:
        """For messages: that of the network within the preprocessing."""
        inner = (each for each in self.backbone.layers if isinstance(each, keras.Model))
        return next(inner, self.backbone).name

    @property
    def frozen(self) -> bool:
        return not self.backbone.trainable

    def twin(self) -> "Encoder":
        """On the same backbone and graph, but with a cache of its own."""
        twin = copy.copy(self)
        twin.cache_features(None)
        return twin

    def passes(self) -> np.ndarray:
        """How many images have gone through the backbone so far: forwards, and backwards."""
        counted = self._passes_in_steps.numpy() + np.array([self._passes_between_steps, 0])
        return counted * [self.passes_per_image, 1]

    @contextlib.contextmanager
    def uncounted(self) -> Iterator[None]:
        """Leaves the passes in here out of the method's cost."""
        before = self._passes_between_steps
        try:
            yield
        finally:
            self._passes_between_steps = before

    @contextlib.contextmanager
    def watching_for_uncounted_passes(self, others: Iterable[keras.Layer] = ()) -> Iterator[None]:
        """In here, a direct call of the backbone or of its layers sets `has_uncounted_passes`.

        So does a call of one of the `others` on images, since that is a second network.
        """

        def note(*_: Any) -> None:
            self.has_uncounted_passes |= not self._counting_passes

        def note_images(*inputs: Any) -> None:
            shapes = [tuple(getattr(each, "shape", ()))[1:] for each in keras.tree.flatten(inputs)]
            if self.format.shape in shapes:
                note()

        own = [layer for layer in all_layers(self.backbone) if layer.weights]
        with contextlib.ExitStack() as watching:
            for layer in {self.backbone, *own}:
                watching.enter_context(tracing.before_each_call(layer, note))
            with_kernels = {each for each in others if any(w.ndim > 1 for w in each.weights)}
            for layer in with_kernels - {*own}:
                watching.enter_context(tracing.before_each_call(layer, note_images))
            yield

    @contextlib.contextmanager
    def _counting(self) -> Iterator[None]:
        self._counting_passes += 1  # replicas are traced in turns
        try:
            yield
        finally:
            self._counting_passes -= 1

    def traced(self, function: Callable, *specs: Any, precision: str = "float32") -> Any:
        """The function as a graph, with the backbone on its fast paths."""
        with tracing.fast_paths(self.backbone, precision=precision, replicas=self._replicas):
            return graph.traced(function, *specs)

    @contextlib.contextmanager
    def shared_among(self, workers: Workers) -> Iterator[None]:
        """In here, each worker reads and embeds only its own rows. So all must do the same."""
        self.workers = workers
        try:
            yield
        finally:
            self.workers = Workers()

    @contextlib.contextmanager
    def frozen_in(self, precision: str) -> Iterator[None]:
        """In here, a frozen backbone's passes between steps take this precision if they can."""
        self._frozen_precision = precision
        try:
            yield
        finally:
            self._frozen_precision = "float32"

    # Within a step

    def features(self, inputs: Inputs, network: Callable | None = None) -> Tensor:
        """The float32 features of the global batch, by default in training mode."""
        if isinstance(inputs, Batch | Part):
            if inputs.features is not None:
                return inputs.features
            inputs = inputs.images
        if network is None:
            network = self.embed if self.frozen else self._in_training
        with self._counting():
            return self._counted(over_replicas(network, inputs))

    def embed(self, images: Tensor) -> Tensor:
        """The backbone in inference mode, which is not counted among the passes."""
        return self.backbone(tf.cast(images, tf.float32), training=False)

    def _in_training(self, images: Tensor) -> Tensor:
        features = self.backbone(tf.cast(images, tf.float32), training=True)
        # Keras drops these at the next pass, which may be the teacher's.
        self.activity_losses = activity_losses(self.backbone)
        if self.activity_losses and self._replicas > 1:
            raise InputError("A backbone with activity losses needs --strategy=single.")
        return features

    def _counted(self, features: Tensor) -> Tensor:
        rows = tf.shape(features, tf.int64)[0]
        self._passes_in_steps.assign_add(rows * [1, 0])
        return noting_backward_passes(
            features, lambda: self._passes_in_steps.assign_add(rows * [0, 1])
        )

    # Between steps

    def embed_now(self, images: Tensor) -> np.ndarray:
        """`embed`, as an array."""
        self._passes_between_steps += len(images)
        return self._embed_array(images)

    def embed_all(self, source: Source) -> np.ndarray:
        parts = [features for features, _ in self.embed_batches(source)]
        return np.concatenate([np.zeros((0, self.width), np.float32), *parts])

    def embed_batches(self, source: Source) -> Iterator[Embedded]:
        """(features, labels) of a source's images, in order and without augmentation."""
        done = 0
        for features, labels in self._from_all_workers(self._own_batches(source)):
            done += len(labels)
            progress.tell("Computing features", done=done, total=len(source))
            yield features, labels

    def embed_augmented(
        self, stream: TaskStream, purpose: str, change: Callable[[Tensor, Tensor], tuple]
    ) -> Iterator[Embedded]:
        """The same for a task's augmented images, with a change to each (images, labels)."""
        batches = stream.one_pass(purpose, augmented=True, shard=self.workers.shard)
        own = (change(images, labels) for images, labels in batches)
        embedded = ((self._embed_array(images), np.asarray(labels)) for images, labels in own)
        return self._from_all_workers(embedded)

    def in_few_sizes(self, traced: Callable, rows: Tensor) -> np.ndarray:
        """A function of each row, run on a full batch or else on parts of 2, 4, 8 and so on.

        oneDNN keeps about 0.7 MB a layer for every batch size that it meets. Without AVX-512, it
        is up to hundreds of times slower for a single row.
        """
        count = len(rows)
        rows = tf.cast(rows, tf.float32)
        fast_alone = count == 1 and (accelerators() or has_avx512())
        if fast_alone or count in (0, rows_per_pass(self.format)):
            return traced(rows).numpy()
        even = tf.concat([rows, rows[: count % 2]], axis=0)
        powers_of_two = [1 << bit for bit in range(len(even).bit_length())]
        sizes = [size for size in powers_of_two if len(even) & size]
        return np.concatenate([traced(part) for part in tf.split(even, sizes)])[:count]

    def cache_features(self, where: str | None) -> None:
        """A frozen backbone then passes over an image once: "shared" by runs, or "private"."""
        self._asked_caching = where if self.frozen else None
        self._caches = {}

    @property
    def _caching(self) -> str | None:
        is_shared = _is_sharing.get() and self.frozen and self._frozen_from_the_start
        return "shared" if is_shared else self._asked_caching

    def weights_changed(self) -> None:
        self.frozen_pass = FrozenPass(self.backbone, self.format)
        self._caches = {}

    @property
    def _cache(self) -> FeatureCache:
        """Runtimes round differently, and a result must not depend on what filled the cache."""
        compiled = self._compiled
        way = f"openvino-{compiled.precision}" if compiled else "tensorflow"
        is_shared = self._caching == "shared"
        if (way, is_shared) not in self._caches:
            cache = FeatureCache()
            if is_shared:
                cache = shared_cache(f"{self.frozen_pass.fingerprint}-{way}")
            if self._asked_caching == "shared":
                cache.announce()
            self._caches[way, is_shared] = cache
        return self._caches[way, is_shared]

    @property
    def _compiled(self) -> CompiledModel | None:
        if not (self.frozen and self._frozen_from_the_start):
            return None
        return self.frozen_pass.compiled(self._frozen_precision)

    def _embed_array(self, images: Tensor) -> np.ndarray:
        with self._counting():
            compiled = self._compiled
            if compiled is not None:
                return compiled(np.asarray(images))
            return self.in_few_sizes(self._traced_embed, images)

    @tracing.traced_once
    def _traced_embed(self) -> Any:
        if self._replicas == 1 or len(self.strategy.extended.worker_devices) == 1:
            return self.traced(self.embed, self.images_spec)
        embed_on_devices = functools.partial(on_local_devices, self.strategy, self.embed)

        @functools.cache  # a TPU needs static shapes
        def for_size(rows: int) -> Any:
            return self.traced(embed_on_devices, tf.TensorSpec([rows, *self.images_spec.shape[1:]]))

        return lambda images: for_size(len(images))(images)

    def _from_all_workers(self, own: Iterable[Embedded]) -> Iterator[Embedded]:
        for features, labels in self.workers.in_turn(own, self.width):
            self._passes_between_steps += len(labels)  # the cache does not lower a method's cost
            yield features, labels

    def _own_batches(self, source: Source) -> Iterator[Embedded]:
        done = 0
        for features in self._cached_under_digests(source):
            yield features, source.labels[done : done + len(features)]
            done += len(features)
        rest = source.take(np.arange(done, len(source))) if done else source
        numbered = replace(rest, labels=np.arange(len(rest)))
        for images, rows in arrays_in_order(numbered, self.workers.shard):
            if self._caching is None:
                features = self._embed_array(images)
            else:
                made_from = rest.take(rows).made_from
                features = self._cache.features(images, self._embed_array, made_from)
            yield features, rest.labels[rows]

    def _cached_under_digests(self, source: Source) -> Iterator[np.ndarray]:
        """The features of the source's leading batches, as far as no image need be read."""
        if self._caching is None or source.digests is None or self.workers.shard.workers > 1:
            return
        size = rows_per_pass(self.format)
        for start in range(0, len(source), size):
            features = self._cache.held(source.digests[start : start + size])
            if features is None:
                return
            yield features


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
        for variable, original in zip(self.variables, self._originals, strict=True):
            variable.assign(original.value)

    def __call__(self, inputs: Inputs) -> Tensor:
        return tf.stop_gradient(self._encoder.features(inputs, self._embed))

    def _embed(self, images: Tensor) -> Tensor:
        values = [tf.convert_to_tensor(variable.value) for variable in self.variables]
        with keras.StatelessScope(list(zip(self._originals, values, strict=True))):
            return self._encoder.embed(images)
