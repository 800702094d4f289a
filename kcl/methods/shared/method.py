"""A method's hooks, its sets of classes, and what happens between tasks."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from kcl.classifiers.class_means import ClassMeans
from kcl.encoders.execution import Teacher, prepare_batch_norm
from kcl.methods.descent import Descent
from kcl.methods.embedding import Embedding
from kcl.nn.averaging import WeightAverage
from kcl.nn.losses import Tensor, cross_entropy, masked
from kcl.nn.optimization import Group, LossScale, OptimizerConfig
from kcl.nn.per_class import LinearHead, PerClass
from kcl.options.methods import MethodOptions
from kcl.pipelines.randomness import Noise
from kcl.pipelines.stream import TaskStream


class Method(Descent, Embedding):
    """A continual learner. A subclass supplies `loss_terms` and, if it needs to, other hooks.

    A step may branch on `first_task` in Python. Whatever else changes must be a variable, so that
    later tasks trace nothing new.
    """

    options_class: ClassVar[type[MethodOptions]] = MethodOptions
    has_teacher: ClassVar[bool] = False
    needs_originals: ClassVar[bool] = False  # fills `batch.originals`
    reads_replay_apart: ClassVar[bool] = True  # false saves a trace, but breaks `batch.has_replay`

    def __init__(
        self,
        backbone: keras.Model,
        options: Any,
        capacity: int,
        seed: int = 0,
        precision: str = "float32",
    ) -> None:
        super().__init__(dtype="float32")
        self.backbone, self.options, self.capacity = backbone, options, capacity
        self.seed, self.precision = seed, precision
        self.feature_width = backbone.output_shape[-1]
        self.tasks_begun = 0
        # Masks over the classes: those that the loss covers, those seen so far, and those seen
        # before the current task.
        self.active, self.learned, self.old = (
            self.add_weight((capacity,), "zeros", trainable=False, name=name)
            for name in ("active", "learned", "old")
        )
        prepare_batch_norm(backbone, self.distribute_strategy.num_replicas_in_sync)
        self.teacher: Any = Teacher(backbone, self.embed) if self.has_teacher else None
        self.loss_scale = LossScale() if precision == "mixed_float16" else None
        self.task_weights: dict[str, keras.Variable] = {}
        self.build_parts()
        self.class_means = None
        if getattr(options, "classifier", None) == "class_means":
            self.class_means = ClassMeans(capacity, 1, self.feature_width, seed)
        self.average = self.weight_average() if getattr(options, "weight_averaging", 0) else None
        self.groups = self.variable_groups()
        self.built = True
        self.compile(optimizer=None, jit_compile=False)

    # What a method defines, besides `loss_terms` and `update`

    def build_parts(self) -> None:
        """Make the head and any other layers and variables, as attributes."""
        self.head: Any = LinearHead(self.capacity, 1, self.feature_width, self.seed)

    def variable_groups(self) -> dict[str, Group]:
        return {"network": self.group_from_options(self.trainable_variables)}

    def weight_average(self) -> WeightAverage:
        statistics = self.backbone.non_trainable_weights if self.backbone.trainable else []
        averaged = [*self.trainable_variables, *(w for w in statistics if w.dtype == "float32")]
        return WeightAverage(averaged, self.options.weight_averaging, share=1.0)

    def noise(self) -> dict[str, Noise]:
        """The random numbers that a step finds in `batch.noise`. It must draw none itself."""
        return {}

    def class_logits(self, features: Tensor) -> Tensor:
        """One column for each class of the capacity, for prediction."""
        return self.head.class_logits(features)

    def portable_logits(self, features: Tensor, classes: np.ndarray) -> Tensor:
        """`class_logits` for these classes, in stock Keras layers, for the .keras export."""
        return self.head.portable_logits(features, classes)

    def class_graphs(self) -> dict[str, np.ndarray]:
        """Class-by-class strengths for TensorBoard to draw."""
        return {}

    @property
    def needs_images(self) -> bool:
        """If not, the backbone sees each image once a task, and steps get features as images."""
        return self.backbone.trainable or self.options.augmentation != "none"

    def stages(self, tasks: int) -> list[range]:
        """Which of a benchmark's tasks are trained together."""
        return [range(task, task + 1) for task in range(tasks)]

    def epochs(self, first_task: bool) -> int:
        return self.options.for_task("epochs", first_task)

    def learning_rate(self, group: str, epoch: int) -> float:
        return self.groups[group].scheduled_rate(self.first_task, epoch)

    def begin_task(self, stream: TaskStream) -> None:
        if self.average is not None and self.tasks_begun:
            self.average.swap_out()
        self.declare(stream.classes)
        self.old.assign(self.learned.value)
        self.learned.assign(np.maximum(self.learned.numpy(), self.class_mask(stream.classes)))
        self.tasks_begun += 1
        if self.tasks_begun == 2:
            self.train_function = None  # fit() holds the first task's step
        if self.teacher is not None:
            self.teacher.take_snapshot()
        for group in self.groups.values():
            group.restart()
        self.begin_epoch(0)

    def end_task(self, stream: TaskStream) -> None:
        """The last look at a task's images. What the stream wrote to the memory is in it."""

    # What a method can use

    def logits(self, images: Tensor) -> Tensor:
        """Backbone and head in training mode."""
        return self.training_logits(self.features(images))

    def inference_logits(self, images: Tensor) -> Tensor:
        """The same in inference mode, which leaves BatchNorm's statistics alone."""
        return self.training_logits(ops.cast(self.embed(images), "float32"))

    def classification_loss(self, images: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(self.logits(images), labels)

    def add_task_weight(self, name: str, shape: tuple[int, ...], dtype: str = "float32") -> None:
        """A variable in `task_weights`. Only checkpoints hold it, so `begin_task` must fill it."""
        self.task_weights[name] = self.add_weight(shape, "zeros", dtype, trainable=False)

    def fill_task_weight(self, name: str, values: np.ndarray, blank: float = 0.0) -> None:
        """`values` go into its leading rows and columns."""
        variable = self.task_weights[name]
        filled = np.full(variable.shape, blank, variable.dtype)
        filled[tuple(map(slice, values.shape))] = values
        variable.assign(filled)

    def training_logits(self, features: Tensor) -> Tensor:
        return masked(self.head(features), self.active > 0)

    def group_from_options(self, variables: Sequence[keras.Variable]) -> Group:
        return Group(
            variables,
            OptimizerConfig.of(self.options, True),
            OptimizerConfig.of(self.options, False),
        )

    def class_mask(self, classes: Sequence[int] | np.ndarray) -> np.ndarray:
        return np.isin(np.arange(self.capacity), classes)

    # What the task loop and the Learner call

    def call(self, images: Tensor) -> Tensor:
        return self.learned_logits(self.embed(images))

    def learned_logits(self, features: Tensor) -> Tensor:
        """What evaluation, prediction and the export all go by."""
        return masked(self.predictor.class_logits(features), self.learned > 0)

    @property
    def predictor(self) -> Any:
        return self if self.class_means is None else self.class_means

    def prepare_prediction(self, stream: TaskStream) -> None:
        if self.average is not None:
            self.average.swap_in()
        if self.class_means is not None and stream.memory is not None:
            stored = stream.memory.source()
            self.class_means.fit(self.embed_all(stored), stored.labels)

    def logits_now(self, features: np.ndarray) -> np.ndarray:
        return self._traced_logits(tf.constant(features)).numpy()

    @cached_property
    def _traced_logits(self) -> Any:
        features = tf.TensorSpec([None, self.feature_width], tf.float32)
        return tf.function(self.learned_logits, autograph=False).get_concrete_function(features)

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

    def begin_epoch(self, epoch: int) -> None:
        for name, group in self.groups.items():
            group.optimizer(self.first_task).learning_rate = self.learning_rate(name, epoch)
