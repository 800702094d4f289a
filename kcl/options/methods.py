"""The options that every method has, and those of a replay memory."""

from dataclasses import dataclass
from typing import Any, ClassVar

from kcl.options.fields import Options, option
from kcl.pipelines.streams.memory_plan import NO_MEMORY, MemoryPlan

NEW_CLASSES_ONLY = ("class_il", "task_il")
SCENARIOS = (*NEW_CLASSES_ONLY, "domain_il")
NEW_AND_KNOWN_CLASSES = (*NEW_CLASSES_ONLY, "blurry")  # in which tasks share some classes
SCENARIO_TITLES = {"class_il": "Class-IL", "task_il": "Task-IL", "domain_il": "Domain-IL"}
AUGMENTATIONS = (
    "none",
    "flip",
    "shift",
    "crop_flip",
    "crop_flip_brightness",
    "imagenet",
    "simclr",
    "strong",
)
WITHOUT_HEAD = ("class_means", "covariance", "ridge")
_OPTIMIZERS = ("sgd", "adam", "adamw")

Defaults = dict[str, dict[str, Any]]  # by situation; see defaults.py


@dataclass(frozen=True)
class MethodOptions(Options):
    """The options that every method has.

    A field's default holds wherever `defaults` is silent. Derive a frozen dataclass from this one,
    and name it as a method's `options_class`.

    Example:

    ```python
    @dataclass(frozen=True)
    class MyOptions(kcl.MethodOptions):
        drift_weight: float = kcl.option(0.1, "Weight of the drift.", at_least=0)
    ```
    """

    defaults: ClassVar[Defaults] = {
        "online": {"loss_classes": "all"},
        # It would push the classes that are still to come down at its full rate, task after task.
        "adaptive": {"loss_classes": "seen"},
        "offline": {
            "epochs": 100,
            "batch_size": 64,
            "optimizer": "adam",
            "learning_rate": 1e-3,
            "weight_decay": 2e-4,
            "decay_epochs": (45, 90),
        },
        "update": {
            "epochs": 5,
            "min_steps": 200,
            "batch_size": 16,
            "optimizer": "adam",
            "learning_rate": 1e-3,
        },
        "run_on_photos": {"augmentation": "crop_flip"},
        "fine_tuning": {"learning_rate": 1e-4},  # the usual rate would wreck what was pretrained
        "fine_tuning_run": {"backbone_rate_factor": 0.1},
    }
    scenarios: ClassVar[tuple[str, ...]] = (*SCENARIOS, "blurry")  # in which the method can learn
    pools_tasks: ClassVar[bool] = False  # a run trains on all of its tasks at once
    freezes_pretrained: ClassVar[bool] = False  # in a run; a Learner always does
    runs_on_replicas: ClassVar[bool] = True
    compiles: ClassVar[bool] = True  # under XLA, which needs every shape to be known

    protocol: str = option(
        "online", "Chooses the method's defaults.", choices=("online", "offline", "update")
    )
    loss_classes: str = option(
        "seen",
        "The loss covers the classes seen so far, or all of a run's from the start. The default "
        "is all under online with sgd, and otherwise seen.",
        choices=("seen", "all"),
        tuned=True,
    )
    augmentation: str = option(
        "none",
        "For stream and replay alike. kcl.train defaults to crop_flip, unless the images are "
        "small and grey, permuted or rotated.",
        choices=AUGMENTATIONS,
    )
    batch_size: int = option(10, "New images a step, over all replicas.", at_least=1)
    drop_short_batch: bool = option(False, "Leave out an epoch's last batch if it is short.")
    epochs: int = option(1, "Passes over each task.", at_least=1)
    min_steps: int = option(0, "Add epochs to a task that would have fewer steps.", at_least=0)
    decay_epochs: tuple[int, ...] = option(
        (), "Epochs, from 0, at which the learning rate is multiplied by decay_factor.", at_least=0
    )
    decay_factor: float = option(0.1, "See decay_epochs.", above=0, at_most=1)
    optimizer: str = option("sgd", "It restarts with each task.", choices=_OPTIMIZERS, tuned=True)
    learning_rate: float = option(
        0.1, "At the start of each task. Its default follows the optimizer.", above=0, tuned=True
    )
    momentum: float = option(0.0, "For sgd.", at_least=0, below=1, tuned=True)
    weight_decay: float = option(
        0.0, "Coupled L2, added to the gradient; decoupled under adamw.", at_least=0, tuned=True
    )
    schedule: str = option(
        "steps",
        "Within each task, the rate falls at decay_epochs, or to zero along a cosine.",
        choices=("steps", "cosine"),
    )
    warmup_steps: int = option(0, "The rate rises over each task's first steps.", at_least=0)
    clip_norm: float | None = option(
        None, "Scale each optimizer's gradient down to at most this norm.", above=0, tuned=True
    )
    backbone_rate_factor: float = option(
        1.0, "Multiplies the learning rate for the backbone.", above=0, tuned=True
    )
    base_epochs: int | None = option(None, "epochs, for the first task.", at_least=1)
    base_decay_epochs: tuple[int, ...] | None = option(
        None, "decay_epochs, for the first task.", at_least=0
    )
    base_optimizer: str | None = option(
        None, "optimizer, for the first task.", choices=_OPTIMIZERS, tuned=True
    )
    base_learning_rate: float | None = option(
        None, "learning_rate, for the first task.", above=0, tuned=True
    )
    base_weight_decay: float | None = option(
        None, "weight_decay, for the first task.", at_least=0, tuned=True
    )
    classifier: str = option(
        "head",
        "Predict with the trained head, or from statistics of the memory's images or else each "
        "task's. A closed-form method's default is its own classifier.",
        choices=("head", *WITHOUT_HEAD),
        tuned=True,
        fixed=True,
    )

    def for_task(self, name: str, first_task: bool) -> Any:
        """An option that the first task may have a value of its own for."""
        base = getattr(self, f"base_{name}")
        return base if first_task and base is not None else getattr(self, name)

    @property
    def memory_plan(self) -> MemoryPlan:
        return NO_MEMORY

    @property
    def outside_images(self) -> str | None:
        """The data set whose images each task's stream holds as `outside`."""
        return None

    @property
    def averaging_rate(self) -> float:
        return 0.0

    @property
    def rows_per_step(self) -> int:
        return self.batch_size + self.memory_plan.rows_per_step


@dataclass(frozen=True)
class MemoryOptions(MethodOptions):
    """For a method that stores images."""

    defaults: ClassVar[Defaults] = {
        "offline": {"buffer_size": 2000},
        "update": {"buffer_size": 1000},
    }
    average_share: ClassVar[float] = 1.0  # of the moving average in the weights that predict
    averages_batch_norm: ClassVar[bool] = True  # its statistics too, beside the trained weights

    buffer_size: int = option(200, "Images that the memory holds.", at_least=1)
    weight_averaging: float = option(
        0.0,
        "Predict with a moving average of the weights that has this rate a step; 0 is off.",
        at_least=0,
        at_most=1,
        tuned=True,
        fixed=True,
    )

    @property
    def averaging_rate(self) -> float:
        return self.weight_averaging


@dataclass(frozen=True)
class ReplayBatchOptions(MemoryOptions):
    """For a method that draws a batch of stored images for each step."""

    defaults: ClassVar[Defaults] = {
        "offline": {"replay_batch_size": 64},
        "update": {"replay_batch_size": 16},
    }

    replay_batch_size: int = option(10, "Replayed images a step.", at_least=1, at_most=65536)


@dataclass(frozen=True)
class ReplayOptions(ReplayBatchOptions):
    """`MethodOptions` with a replay memory, which the stream fills.

    It adds `buffer_size`, `buffer_policy`, `replay_batch_size` and `weight_averaging`. Each batch
    of a method with these options ends in replayed rows.
    """

    defaults: ClassVar[Defaults] = {"update": {"buffer_policy": "ring"}}

    buffer_policy: str = option(
        "reservoir",
        "reservoir keeps every image with equal probability; ring keeps the latest images of "
        "each class of each task, in equal shares.",
        choices=("reservoir", "ring"),
    )
    store_every_epoch: bool = option(
        False, "Offer images to the memory in every epoch, as Mammoth does, and not just in one."
    )

    @property
    def memory_plan(self) -> MemoryPlan:
        return MemoryPlan(
            self.buffer_size,
            self.buffer_policy,
            rows=self.replay_batch_size,
            offered_every_epoch=self.store_every_epoch,
        )
