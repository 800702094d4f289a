"""The base class of every method: its hooks, its helpers, and what the engine calls."""

import contextlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from kcl.backend.graph import Spec, either, under_a_strategy
from kcl.backend.keras_internals import clear_activity_losses
from kcl.backend.tracing import fast_paths, in_float32
from kcl.classifiers.class_means import ClassMeans
from kcl.classifiers.classifier import Classifier
from kcl.classifiers.covariance import Covariances
from kcl.classifiers.linear import LinearHead
from kcl.classifiers.ridge_readout import RidgeReadout
from kcl.encoders.encoder import Encoder, Inputs, Teacher
from kcl.methods import building
from kcl.methods.phase import Phase
from kcl.methods.variables import tracked_variables
from kcl.nn.averaging import WeightAverage
from kcl.nn.losses import Observed, Tensor, Terms, cross_entropy, masked, total
from kcl.nn.optimization import Gradients, Group, Groups, OptimizerConfig
from kcl.nn.per_class import PerClass
from kcl.nn.stored_names import stored_as
from kcl.options.methods import MethodOptions
from kcl.pipelines.randomness import Noise
from kcl.pipelines.sources import Source
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.task_stream import TaskStream


class Method(keras.Model):
    """A continual learner. A subclass supplies `loss_terms` and, if it needs to, other hooks.

    A step may branch on `first_task` in Python. Whatever else changes must be a variable, so that
    later tasks trace nothing new. kcl constructs a method; you name its class.

    Attributes:
        options_class: The dataclass of its options, which become flags.
        has_teacher: Provides `teacher`, the backbone as the previous task left it.
        takes_stored_features: Under a frozen backbone and no augmentation, batches hold `features`
            that were computed once, and no `images`.

    Example:

    ```python
    class Plain(kcl.Method):
        def loss_terms(self, batch):
            logits = self.training_logits(self.features(batch.images))
            losses = ops.sparse_categorical_crossentropy(batch.labels, logits, from_logits=True)
            return {"cross_entropy": ops.mean(losses)}
    ```
    """

    options_class: ClassVar[type[MethodOptions]] = MethodOptions
    has_teacher: ClassVar[bool] = False
    takes_stored_features: bool = False
    relearns_known_images: ClassVar[bool] = False  # in a Learner, beside new ones
    needs_originals: ClassVar[bool] = False  # fills `batch.originals`
    reads_replay_apart: ClassVar[bool] = True  # false saves a trace, but breaks `batch.has_replay`

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if not cls.__module__.startswith("kcl."):  # no one loses the pixels by inheritance
            cls.takes_stored_features = vars(cls).get("takes_stored_features", False)

    def __init__(
        self,
        encoder: Encoder,
        options: Any,
        capacity: int,
        seed: int = 0,
        precision: str = "float32",
    ) -> None:
        super().__init__(dtype="float32")
        self.image_encoder, self.backbone = encoder, stored_as("backbone", encoder.backbone)
        self.options, self.seed, self.precision = options, seed, precision
        self.capacity, self.feature_width = capacity, encoder.width
        self.tasks_begun, self.current_phase = 0, Phase("learning")
        # Masks over the classes: those that the loss covers, those seen so far, and those seen
        # before the current task.
        self.active, self.learned, self.old = (
            stored_as(name, self.add_weight((capacity,), "zeros", trainable=False, name=name))
            for name in ("active", "learned", "old")
        )
        self.teacher: Any = Teacher(encoder, "teacher") if self.has_teacher else None
        self.task_weights: dict[str, keras.Variable] = {}
        self._task_starts: dict[str, np.ndarray] = {}
        self.head: Any = None
        with building.seeded(seed), in_float32():
            self.build_parts()
            building.build_lazy_layers(self)
        self.predictor = self.make_classifier()
        self.average: Any = self.weight_average() if options.averaging_rate else None
        self.groups = Groups(self.variable_groups(), precision)
        self.state_names = frozenset(tracked_variables(self))
        self.built = True
        self.compile(optimizer=None, jit_compile=False)

    # Hooks

    def loss_terms(self, batch: Batch) -> Terms:
        """Named, weighted scalars over the global batch. The loss is their sum."""
        raise TypeError(f"{type(self).__name__} must define loss_terms(batch).")

    def build_parts(self) -> None:
        """Make the head and any other layers and variables, as attributes."""
        self.head = LinearHead(self.capacity, 1, self.feature_width, self.seed)

    def noise(self) -> dict[str, Noise]:
        """The random numbers that a step finds in `batch.noise`. It must draw none itself."""
        return {}

    def phases(self, stream: TaskStream) -> list[Phase]:
        """A task's phases. Asked again before each, and on resuming: it must not change state."""
        return [Phase("learning")]

    def begin_task(self, stream: TaskStream) -> None:
        """Runs before a task's first phase. Call the inherited one first."""
        if self.average is not None and self.tasks_begun:
            self.average.swap_out()
        self.declare(stream.classes)
        self.old.assign(self.learned.value)
        self.learned.assign(np.maximum(self.learned.numpy(), self.class_mask(stream.classes)))
        self.tasks_begun += 1
        for name, values in self._task_starts.items():
            self.task_weights[name].assign(values)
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
        terms, gradients = self.gradients(lambda: loss_terms(batch))
        self.descend(gradients)
        return terms

    def make_classifier(self) -> Classifier:
        if self.options.classifier == "class_means":
            return ClassMeans(self.capacity, 1, self.feature_width, self.seed)
        if self.options.classifier == "covariance":
            return Covariances(self.capacity, self.feature_width)
        if self.options.classifier == "ridge":
            return RidgeReadout(self.capacity, self.feature_width, self.seed)
        return self.head

    def class_logits(self, features: Tensor) -> Tensor:
        """One column for each class of the capacity, for prediction."""
        return self.predictor.class_logits(features)

    @property
    def features_are_final(self) -> bool:
        """No task that is still to begin will change an image's feature."""
        return self.image_encoder.frozen

    def weight_average(self) -> WeightAverage:
        statistics = [] if self.image_encoder.frozen else self.backbone.non_trainable_weights
        averaged = [*self.trainable_variables, *(w for w in statistics if w.dtype == "float32")]
        return WeightAverage(averaged, self.options.averaging_rate, share=1.0)

    def class_graphs(self) -> dict[str, np.ndarray]:
        """Class-by-class strengths for TensorBoard to draw."""
        return {}

    def stages(self, tasks: int) -> list[range]:
        """Which of a benchmark's tasks are trained together."""
        return [range(task, task + 1) for task in range(tasks)]

    def epochs(self, first_task: bool) -> int:
        return self.options.for_task("epochs", first_task)

    def learning_rate(self, group: str, epoch: int) -> float:
        scheduled = self.groups[group].configs[self.first_task].rate(epoch)
        return self.current_phase.rate_factor * scheduled

    # Helpers

    @property
    def first_task(self) -> bool:
        return self.tasks_begun <= 1

    def features(self, images: Inputs) -> Tensor:
        """The backbone in training mode, on images or on a batch or one of its parts."""
        return self.image_encoder.features(images)

    def embed_now(self, images: Tensor) -> np.ndarray:
        """Features in inference mode as an array, between steps."""
        return self.image_encoder.embed_now(images)

    def training_logits(self, features: Tensor) -> Tensor:
        """The head, masked to the classes that the loss covers."""
        return masked(self.head(features), self.active > 0)

    def logits(self, images: Inputs) -> Tensor:
        """Backbone and head in training mode."""
        return self.training_logits(self.features(images))

    def inference_logits(self, images: Tensor) -> Tensor:
        """The same in inference mode, which leaves BatchNorm's statistics alone."""
        return self.training_logits(self.image_encoder.inference_features(images))

    def classification_loss(self, rows: Inputs, labels: Tensor = None) -> Tensor:
        return cross_entropy(self.logits(rows), rows.labels if labels is None else labels)

    def gradients(self, loss_terms: Callable[[], Terms]) -> tuple[Terms, Gradients]:
        """The terms, with the layers' own penalties, and their gradient for the phase's groups."""

        def with_penalties() -> Terms:
            clear_activity_losses(self)
            self.image_encoder.activity_losses = []
            terms = loss_terms()
            clear_activity_losses(self.backbone)  # the encoder has kept those that count
            penalties = [*self.image_encoder.activity_losses, *self.losses]
            penalty = sum(ops.sum(ops.cast(each, "float32")) for each in penalties)
            return terms | {"layer_penalties": penalty} if penalties else terms

        return self.groups.gradients(with_penalties, self.current_phase.groups or self.groups)

    def descend(self, gradients: Gradients) -> None:
        for name, of_group in gradients.items():
            self.groups[name].apply(of_group, self.first_task)

    def group_from_options(self, variables: Sequence[keras.Variable]) -> Group:
        """A group with the optimizer and the schedule that the options give."""
        first, later = (OptimizerConfig.of(self.options, task) for task in (True, False))
        backbone = self.backbone.trainable_variables
        return Group(variables, first, later, backbone, self.options.backbone_rate_factor)

    def add_task_weight(self, name: str, shape: tuple[int, ...], dtype: str = "float32") -> None:
        """A variable in `task_weights`. Only checkpoints hold it, so `begin_task` must fill it."""
        self.task_weights[name] = self.add_weight(shape, "zeros", dtype, trainable=False)

    def add_task_layer(self, name: str, layer: keras.Layer) -> Any:
        """Returns the built layer, whose variables each task starts afresh as they are now."""
        for index, variable in enumerate(layer.variables):
            self.task_weights[f"{name}/{index}"] = variable
            self._task_starts[f"{name}/{index}"] = np.array(variable.numpy())
        return layer

    def fill_task_weight(self, name: str, values: np.ndarray, blank: float = 0.0) -> None:
        """`values` go into its leading rows and columns."""
        variable = self.task_weights[name]
        filled = np.full(variable.shape, blank, variable.dtype)
        filled[tuple(map(slice, values.shape))] = values
        variable.assign(filled)

    def class_mask(self, classes: Sequence[int] | np.ndarray) -> np.ndarray:
        return np.isin(np.arange(self.capacity), classes)

    # What the engine, the Learner and Keras call

    def train_step(self, batch: Batch) -> Terms:
        """`update`, undone if it overflows. Returns the terms and their sum."""
        if batch.may_lack_replay is not None and self.reads_replay_apart:
            return either(
                ops.size(batch.read_slots) > 0,
                lambda: self.train_step(batch._replace(may_lack_replay=None)),
                lambda: self.train_step(batch.without_replay()),
            )
        for name, rate in (batch.new_rates or {}).items():
            self.groups[name].change_rate(rate, self.first_task)
        with self._on_fast_paths(), self.groups.undone_on_overflow(self):
            terms = self.update(batch)
            if self.average is not None:
                self.average.follow()
        observed = {name: term.value for name, term in terms.items() if isinstance(term, Observed)}
        losses = {f"loss/{name}": term for name, term in terms.items() if name not in observed}
        return {"loss": total(terms)} | losses | observed

    def _on_fast_paths(self) -> contextlib.AbstractContextManager:
        """Replicas are traced in threads of their own, while the engine holds the fast paths."""
        if under_a_strategy():
            return contextlib.nullcontext()
        return fast_paths(self.backbone, precision=self.precision)

    def call(self, images: Tensor) -> Tensor:
        return self.learned_logits(self.image_encoder.embed(images))

    def learned_logits(self, features: Tensor) -> Tensor:
        """What evaluation, prediction and the export all go by."""
        return masked(self.class_logits(features), self.learned > 0)

    def logits_now(self, features: np.ndarray) -> np.ndarray:
        return self.image_encoder.in_few_sizes(self._traced_logits, features)

    @cached_property
    def _traced_logits(self) -> Any:
        return self.image_encoder.traced(self.learned_logits, Spec([None, self.feature_width]))

    def save(self, filepath: Any, *args: Any, **kwargs: Any) -> None:
        """What it predicts by, as a model of stock layers with a score for each learned class."""
        building.portable_model(self).save(filepath, *args, **kwargs)

    def prepare_prediction(self, source: Source) -> None:
        """A classifier of statistics takes them afresh from the memory, or else adds the task's."""
        if self.average is not None:
            self.average.swap_in()
        if self.predictor is self.head:
            return
        if self.options.memory_plan.capacity:
            self.predictor.reset(np.ones(self.capacity, bool))
        self.predictor.include(self.image_encoder.embed_batches(source))

    def declare(self, classes: Sequence[int] | np.ndarray) -> None:
        """Let the loss cover these classes, even before any image of them has come."""
        active = self.active.numpy() > 0
        self._reset_classes(self.class_mask(classes) & ~active)
        self.active.assign(self.class_mask(classes) | active)

    def forget(self, label: int) -> None:
        forgotten = self.class_mask([label])
        self._reset_classes(forgotten)
        for mask in (self.active, self.learned, self.old):
            mask.assign(mask.numpy() * ~forgotten)

    def _reset_classes(self, classes: np.ndarray) -> None:
        for layer in self.layers:
            if isinstance(layer, PerClass) and classes.any():
                layer.reset(classes)
