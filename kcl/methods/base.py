"""The base class of every method: its hooks, its helpers, and what the engine calls."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from kcl.backend import replicas
from kcl.backend.graph import Spec, either, under_a_strategy
from kcl.backend.keras_internals import clear_activity_losses
from kcl.backend.tracing import fast_paths, in_float32, traced_once
from kcl.classifiers.class_means import ClassMeans
from kcl.classifiers.classifier import Classifier
from kcl.classifiers.covariance import Covariances
from kcl.classifiers.linear import LinearHead
from kcl.classifiers.ridge_readout import RidgeReadout
from kcl.encoders.encoder import Encoder, Inputs, Teacher
from kcl.methods import building, mistakes
from kcl.methods.memory_values import MemoryValues
from kcl.methods.network_copy import NetworkCopy
from kcl.methods.phase import Phase
from kcl.methods.python_state import NotesReads, PlainAttributes, TaskIndex
from kcl.methods.variables import tracked_variables
from kcl.nn.losses import Observed, Tensor, Terms, cross_entropy, masked, total
from kcl.nn.optimization import Gradients, Group, Groups, OptimizerConfig
from kcl.nn.per_class import PerClass
from kcl.nn.stored_names import stored_as
from kcl.options.methods import MethodOptions
from kcl.pipelines.randomness import Noise, generator
from kcl.pipelines.sources import Source
from kcl.pipelines.streams.batch import Batch, Part
from kcl.pipelines.streams.task_stream import TaskStream


class Method(NotesReads, keras.Model):
    """A continual learner. A subclass supplies `loss_terms` and, if it needs to, other hooks.

    kcl constructs a method; you name its class. Its step becomes a graph, which is traced again
    when a plain attribute that it reads has changed.

    Attributes:
        options_class: The dataclass of its options, which become flags.
        has_teacher: Provides `teacher`, the backbone as the previous task left it.
        takes_stored_features: Under a frozen backbone and no augmentation, batches hold `features`
            that were computed once, and no `images`.
        task_index: The number of the task in hand, from 0.

    Example:

    ```python
    class Plain(kcl.Method):
        def loss_terms(self, batch):
            logits = self.training_logits(self.features(batch.images))
            return {"cross_entropy": kcl.cross_entropy(logits, batch.labels)}
    ```
    """

    options_class: ClassVar[type[MethodOptions]] = MethodOptions
    has_teacher: ClassVar[bool] = False
    takes_stored_features: bool = False
    relearns_known_images: ClassVar[bool] = False  # in a Learner, beside new ones
    needs_originals: ClassVar[bool] = False  # fills `batch.originals`
    reads_replay_apart: ClassVar[bool] = True  # false saves a trace, but breaks `batch.has_replay`
    task_index = TaskIndex()

    def __init__(
        self,
        encoder: Encoder,
        options: Any,
        capacity: int,
        seed: int = 0,
        precision: str = "float32",
        grown_for_task: int = 0,
    ) -> None:
        mistakes.refuse_hidden_properties(type(self))
        super().__init__(dtype="float32")
        self.image_encoder = encoder
        self.backbone = stored_as("backbone", encoder.backbone)
        self.feature_width = encoder.width
        self.options = options
        self.capacity = capacity
        self.seed = seed
        self.backbone_precision = precision
        self.grown_for_task = grown_for_task
        self.tasks_begun = 0
        self.current_phase = Phase("learning")
        self.active = self._add_class_mask("active")  # the classes that the loss covers
        self.learned = self._add_class_mask("learned")  # those seen so far
        self.old = self._add_class_mask("old")  # those seen before the current task
        self.teacher: Any = Teacher(encoder, "teacher") if self.has_teacher else None
        self.task_weights: dict[str, keras.Variable] = {}
        self._task_starts: dict[str, np.ndarray] = {}
        self.memory_values = MemoryValues()
        self.head: Any = None
        own_parts = self._build_own_parts()
        self.predicting_classifier = self.make_classifier()
        self.weight_average: Any = building.weight_average(self) if options.averaging_rate else None
        self.optimizer_groups = Groups(self.variable_groups(), precision)
        self.state_names = frozenset(tracked_variables(self))
        self.built = True
        self.compile(optimizer=None, jit_compile=False)
        mistakes.refuse_replaced_parts(self, own_parts)
        mistakes.refuse_unable_to_predict(self)
        self.plain_attributes = PlainAttributes(self, own_names=own_parts)

    def _add_class_mask(self, name: str) -> keras.Variable:
        mask = self.add_weight((self.capacity,), "zeros", trainable=False, name=name)
        return stored_as(name, mask)

    def _build_own_parts(self) -> dict[str, Any]:
        """Returns the attributes that `build_parts` has added."""
        before = dict(vars(self))
        with building.seeded(self.seed, self.grown_for_task), in_float32():
            self.build_parts()
            mistakes.refuse_wrong_outputs(self)
            building.build_lazy_layers(self)
        return mistakes.added_parts(self, before)

    # Hooks

    def loss_terms(self, batch: Batch) -> Terms:
        """Named, weighted scalars over the global batch. The loss is their sum."""
        raise TypeError(f"{type(self).__name__} must define loss_terms(batch).")

    @classmethod
    def wrap_backbone(cls, backbone: keras.Model, options: Any) -> keras.Model:
        """The backbone to train, score and save in this one's place. It is asked for once."""
        return backbone

    def build_parts(self) -> None:
        """Make the head and any other layers and variables, as attributes."""
        self.head = LinearHead(self.capacity, self.feature_width, seed=self.seed)

    def noise(self) -> dict[str, Noise]:
        """The random numbers that a step finds in `batch.noise`. It must draw none itself."""
        return {}

    def phases(self, stream: TaskStream) -> list[Phase]:
        """A task's phases. Asked again before each, and on resuming: it must not change state."""
        return [Phase("learning")]

    def grow(self) -> keras.Model:
        """The backbone for the next task, from pixels to features. `build_parts` then runs anew."""
        return self.backbone

    def begin_task(self, stream: TaskStream) -> None:
        """Runs before a task's first phase. Call the inherited one first."""
        if self.weight_average is not None and self.tasks_begun:
            self.weight_average.swap_out()
        if (network := self.predicting_network()) is not None:
            network.put_in_place(False)
        self.old.assign(self.learned.value)
        self.count_as_learned(stream.classes)
        self.tasks_begun += 1
        for name, weight in self.task_weights.items():
            weight.assign(self._task_starts.get(name, np.zeros(weight.shape, weight.dtype)))
        self.memory_values.take_from(stream.memory)
        if self.teacher is not None:
            self.teacher.take_snapshot()

    def end_task(self, stream: TaskStream) -> None:
        """The last look at a task's images. What the stream wrote to the memory is in it."""

    def variable_groups(self) -> dict[str, Group]:
        """The optimizer groups, by name. Together they hold every trainable variable."""
        return {"network": self.group_from_options(self.trainable_variables)}

    def update(self, batch: Batch) -> Terms:
        """One step of learning. Returns the terms to record."""
        loss_terms = self.current_phase.loss or self.loss_terms
        terms, shares = self._gradient_shares(lambda: loss_terms(batch))
        self._apply(shares)
        return terms

    def after_step(self, batch: Batch) -> None:
        """Runs within the graph, after each `update`."""

    def make_classifier(self) -> Any:
        """The layer that predicts: by default the head, or what the options choose."""
        if self.options.classifier == "class_means":
            return ClassMeans(self.capacity, self.feature_width)
        if self.options.classifier == "covariance":
            return Covariances(self.capacity, self.feature_width)
        if self.options.classifier == "ridge":
            return RidgeReadout(self.capacity, self.feature_width, seed=self.seed)
        return self.head

    def predicting_network(self) -> NetworkCopy | None:
        """The copy from `add_network_copy` that predicts, or None for the trained network."""
        return None

    def class_logits(self, features: Tensor) -> Tensor:
        """One column for each class of the capacity, for prediction."""
        classifier = self.predicting_classifier
        if isinstance(classifier, Classifier):
            return classifier.class_logits(features)
        return classifier(features, training=False)

    def epochs(self, first_task: bool) -> int:
        """The number of passes over a task."""
        return self.options.for_task("epochs", first_task)

    def prepare_prediction(self, source: Source) -> None:
        """A classifier of statistics takes them afresh from the memory, or else adds the task's."""
        if self.weight_average is not None:
            self.weight_average.swap_in()
        if (network := self.predicting_network()) is not None:
            network.put_in_place(True)
        classifier = self.predicting_classifier
        if classifier is self.head or not isinstance(classifier, Classifier):
            return
        if self.options.memory_plan.capacity:
            classifier.reset(np.ones(self.capacity, bool))
        classifier.include(self.image_encoder.embed_batches(source))

    def forget(self, labels: Sequence[int]) -> None:
        """Removes all that it holds of these classes."""
        forgotten = self.class_mask(labels)
        self._reset_classes(forgotten)
        for network in (layer for layer in self.layers if isinstance(layer, NetworkCopy)):
            network.swap()
            self._reset_classes(forgotten)
            network.swap()
        for mask in (self.active, self.learned, self.old):
            mask.assign(mask.numpy() * ~forgotten)

    # Helpers within a step

    @property
    def first_task(self) -> bool:
        return vars(self)["tasks_begun"] <= 1  # unnoted, since all later tasks can share a trace

    def features(self, images: Inputs, training: bool = True) -> Tensor:
        """The backbone's features of images, or of a batch or one of its parts."""
        encoder = self.image_encoder
        return encoder.features(images, network=None if training else encoder.embed)

    def training_logits(self, features: Tensor, training: bool = True) -> Tensor:
        """The head, masked to the classes that the loss covers."""
        return masked(self.head(features, training=training), self.active > 0)

    def logits(self, images: Inputs, training: bool = True) -> Tensor:
        """Backbone and head. Without `training`, BatchNorm's statistics are left alone."""
        return self.training_logits(self.features(images, training), training)

    def classification_loss(self, rows: Batch | Part) -> Tensor:
        """The cross-entropy of `logits`."""
        return cross_entropy(self.logits(rows), rows.labels)

    def gradients(self, loss_terms: Callable[[], Terms]) -> tuple[Terms, Gradients]:
        """The terms, and their sum's gradient for each of `trainable_variables`.

        It is None for a variable that the loss does not reach, or that the phase does not train.
        """
        terms, shares = self._gradient_shares(loss_terms)
        return terms, replicas.summed(shares)

    def descend(self, gradients: Gradients) -> None:
        """One step of the optimizers, along a gradient or None for each trainable variable."""
        self._apply(replicas.shared_out(gradients))

    def virtual_step(
        self, gradients: Gradients, rate: Tensor = None
    ) -> contextlib.AbstractContextManager:
        """Within it, the weights are as a step of SGD would leave them, and no variable changes."""
        rate = self.optimizer.learning_rate if rate is None else rate
        pairs = zip(self.trainable_variables, gradients, strict=True)
        return keras.StatelessScope(
            [
                (weight, weight - rate * gradient)
                for weight, gradient in pairs
                if gradient is not None
            ]
        )

    def remember(self, rows: Part, **values: Tensor) -> None:
        """Keeps values beside those images of `batch.stream` or `batch.replay` that are stored."""
        self.memory_values.write(rows, values)

    # Helpers between steps

    def embed_now(self, images: Tensor | Source) -> np.ndarray:
        """Features in inference mode as an array, of images or of a whole source."""
        encoder = self.image_encoder
        return (
            encoder.embed_all(images) if isinstance(images, Source) else encoder.embed_now(images)
        )

    def random(self, purpose: str) -> np.random.Generator:
        """Numbers that depend on the seed, the purpose and the task alone."""
        return generator(self.seed, purpose, max(self.tasks_begun - 1, 0))

    def class_mask(self, classes: Sequence[int] | np.ndarray) -> np.ndarray:
        """True for each of these class ids, and false for the rest of the capacity."""
        return np.isin(np.arange(self.capacity), classes)

    # Helpers for building

    def group_from_options(self, variables: Sequence[keras.Variable]) -> Group:
        """A group with the optimizer and the schedule that the options give."""
        return Group(
            variables,
            first=OptimizerConfig.of(self.options, first_task=True),
            later=OptimizerConfig.of(self.options, first_task=False),
            backbone=self.backbone.trainable_variables,
            backbone_factor=self.options.backbone_rate_factor,
        )

    def add_task_weight(
        self, name: str, shape: tuple[int, ...], dtype: str = "float32"
    ) -> keras.Variable:
        """An untrained variable that each task starts at zero, and that only checkpoints hold."""
        self.task_weights[name] = self.add_weight(shape, "zeros", dtype, trainable=False)
        return self.task_weights[name]

    def add_task_layer(self, name: str, layer: keras.Layer) -> Any:
        """Returns the built layer, whose variables each task starts afresh as they are now."""
        for index, variable in enumerate(layer.variables):
            self.task_weights[f"{name}/{index}"] = variable
            self._task_starts[f"{name}/{index}"] = np.array(variable.numpy())
        return layer

    def add_network_copy(self) -> NetworkCopy:
        """A copy of the backbone and of all that trains so far. Keep it as an attribute."""
        return NetworkCopy(self, building.changing_weights(self, with_statistics=True))

    def add_memory_values(self, name: str, shape: tuple[int, ...] = (), blank: float = 0.0) -> None:
        """Gives each stored image float values, which are `blank` until `remember` sets them."""
        slots = self.options.memory_plan.capacity
        self.memory_values.add(name, self.add_task_weight(name, (slots + 1, *shape)), blank)

    # What the engine, the Learner and Keras call

    @classmethod
    def overrides(cls, *hooks: str) -> bool:
        return any(getattr(cls, hook) is not getattr(Method, hook) for hook in hooks)

    def train_step(self, batch: Batch) -> Terms:
        """`update`, undone if it overflows. Returns the terms and their sum."""
        if batch.may_lack_replay is not None and self.reads_replay_apart:
            return either(
                ops.size(batch.read_slots) > 0,
                lambda: self.train_step(batch._replace(may_lack_replay=None)),
                lambda: self.train_step(batch.without_replay()),
            )
        for name, rate in (batch.new_rates or {}).items():
            self.optimizer_groups[name].change_rate(rate, self.first_task)
        batch = self.memory_values.begin_step(batch)
        with self._on_fast_paths(), self.optimizer_groups.undone_on_overflow(self):
            terms = self.update(batch)
            self.after_step(batch)
            if self.weight_average is not None:
                self.weight_average.follow()
        observed = {name: term.value for name, term in terms.items() if isinstance(term, Observed)}
        losses = {f"loss/{name}": term for name, term in terms.items() if name not in observed}
        return {"loss": total(terms)} | losses | observed

    def _gradient_shares(self, loss_terms: Callable[[], Terms]) -> tuple[Terms, Gradients]:
        """With the layers' own penalties. The replicas' gradients add up to the whole."""

        def with_penalties() -> Terms:
            clear_activity_losses(self)
            self.image_encoder.activity_losses = []
            terms = loss_terms()
            clear_activity_losses(self.backbone)  # the encoder has kept those that count
            penalties = [*self.image_encoder.activity_losses, *self.losses]
            penalty = sum(ops.sum(ops.cast(each, "float32")) for each in penalties)
            return terms | {"layer_penalties": penalty} if penalties else terms

        groups = self.optimizer_groups
        return groups.gradients(with_penalties, self.trainable_variables, self._phase_groups())

    def _apply(self, shares: Gradients) -> None:
        groups = self.optimizer_groups
        groups.apply(shares, self.trainable_variables, self._phase_groups(), self.first_task)

    def _phase_groups(self) -> Sequence[str]:
        return self.current_phase.groups or list(self.optimizer_groups)

    def _on_fast_paths(self) -> contextlib.AbstractContextManager:
        """Replicas are traced in threads of their own, while the engine holds the fast paths."""
        if under_a_strategy():
            return contextlib.nullcontext()
        return fast_paths(self.backbone, precision=self.backbone_precision)

    def call(self, images: Tensor) -> Tensor:
        return self.learned_logits(self.image_encoder.embed(images))

    def learned_logits(self, features: Tensor) -> Tensor:
        """What evaluation, prediction and the export all go by."""
        return masked(self.class_logits(features), self.learned > 0)

    def logits_now(self, features: np.ndarray) -> np.ndarray:
        return self.image_encoder.in_few_sizes(self._traced_logits, features)

    @traced_once
    def _traced_logits(self) -> Any:
        return self.image_encoder.traced(self.learned_logits, Spec([None, self.feature_width]))

    def trace_prediction_anew(self) -> None:
        """A `class_logits` of the user's may read plain attributes, which a graph holds fixed."""
        if self.overrides("class_logits"):
            self.__dict__.pop("_traced_logits", None)

    def save(self, filepath: Any, *args: Any, **kwargs: Any) -> None:
        """What it predicts by, as a model of stock layers with a score for each learned class."""
        building.portable_model(self).save(filepath, *args, **kwargs)

    def declare(self, classes: Sequence[int] | np.ndarray) -> None:
        """Let the loss cover these classes, even before any image of them has come."""
        active = self.active.numpy() > 0
        self._reset_classes(self.class_mask(classes) & ~active)
        self.active.assign(self.class_mask(classes) | active)

    def count_as_learned(self, classes: np.ndarray) -> None:
        self.declare(classes)
        self.learned.assign(np.maximum(self.learned.numpy(), self.class_mask(classes)))

    def _reset_classes(self, classes: np.ndarray) -> None:
        if not classes.any():
            return
        for layer in self.layers:
            if isinstance(layer, PerClass):
                layer.reset(classes)
