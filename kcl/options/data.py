"""The options that say which images a run gets, and how they are cut into tasks."""

from dataclasses import dataclass
from typing import Any

from kcl.errors import InputError
from kcl.options.fields import Options, check_range, option
from kcl.pipelines.limits import LIMITS

OWN_TASKS = "a list of tasks"  # the name of such a data set


@dataclass(frozen=True)
class DataOptions(Options):
    dataset: str = option(
        "", "A tensorflow-datasets name, mnist_sample, a folder, a table or an .npz file."
    )
    stream: str = option(
        "split",
        "split gives each task classes of its own, and blurry mixes in some of the others'. "
        "permuted and rotated give each task all classes under a transformation of its own. "
        "folders makes a task of each subfolder of dataset.",
        choices=("split", "blurry", "permuted", "rotated", "folders"),
    )
    tasks: int = option(
        5, "Equal tasks, not counting a base task.", at_least=1, at_most=LIMITS["tasks"]
    )
    task_sizes: tuple[int, ...] | None = option(
        None, "The number of classes in each task, in place of equal tasks.", at_least=1
    )
    base_classes: int | None = option(None, "Start with a base task of this many.", at_least=1)
    class_order_seed: int | None = option(None, "Shuffle the order of the classes.", at_least=0)
    class_order: tuple[str, ...] | None = option(
        None, "The names of the classes, in their order of arrival.", names=True
    )
    classes: int | None = option(None, "Use only the first classes in that order.", at_least=1)
    blur: float = option(
        0.1, "For blurry: the share of a task's images from other tasks.", at_least=0, below=1
    )
    imbalance: float | None = option(
        None, "A long tail: the last class's images over the first's.", above=0, at_most=1
    )
    shots: int | None = option(None, "Images a class, after the first task.", at_least=1)
    train_images_per_task: int | None = option(None, "Train on a random sample.", at_least=1)
    test_images_per_task: int | None = option(None, "Evaluate on a random sample.", at_least=1)
    validation_fraction: float = option(
        0.0, "Hold out this share of the training data and evaluate on it.", at_least=0, below=1
    )
    pixel_range: tuple[float, ...] | None = option(
        None, "Black and white in images that are not 8-bit, such as 0,1 or 0,4095."
    )
    path_column: str | None = option(None, "A table's column of paths, if its name is unusual.")
    label_column: str | None = option(None, "Its column of labels, likewise.")
    images_dir: str | None = option(None, "The folder at which its paths start.")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("pixel_range", self.pixel_range)
        if not self.dataset:
            raise InputError("No data set is named. Give --dataset, or try --preset=quickstart.")
        ignored = ["base_classes", "task_sizes"] if self.scenario == "domain_il" else []
        if self.cut_by_user:
            ignored = ["base_classes", "task_sizes", "class_order", "class_order_seed", "classes"]
        where = "tasks of your own" if self.dataset == OWN_TASKS else f"--stream={self.stream}"
        for name in ignored:
            if getattr(self, name) is not None:
                raise InputError(f"--{name} does not apply to {where}. Remove it.")
        if self.dataset == OWN_TASKS and self.scenario == "domain_il":
            raise InputError(f"--stream={self.stream} does not apply to {where}. Remove it.")

    @classmethod
    def resolved(cls, values: dict[str, Any]) -> "DataOptions":
        """Named sizes and a named order take the place of a flagfile's rules for them."""
        values = dict(values)
        if values.get("task_sizes"):
            values |= {"tasks": len(values["task_sizes"]), "base_classes": None}
        if values.get("class_order"):
            values["class_order_seed"] = None
        return cls.pick(values)

    def check_applies(self, given: dict[str, Any]) -> None:
        """Refuse an option that this stream would ignore."""
        rivals = {
            "tasks": "task_sizes",
            "base_classes": "task_sizes",
            "class_order_seed": "class_order",
        }
        for name, rival in rivals.items():
            if getattr(self, rival) and name in given and given[name] != getattr(self, name):
                raise InputError(f"--{name} contradicts --{rival}. Remove one of them.")
        if "blur" in given and self.stream != "blurry":
            raise InputError("--blur applies to --stream=blurry alone. Give both.")

    @property
    def cut_by_user(self) -> bool:
        return self.stream == "folders" or self.dataset == OWN_TASKS

    @property
    def scenario(self) -> str:
        """As far as the options say. Tasks of the user's own may turn out to share classes."""
        kinds = {"blurry": "blurry", "permuted": "domain_il", "rotated": "domain_il"}
        return kinds.get(self.stream, "class_il")
