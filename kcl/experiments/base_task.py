"""Starting from another run's finished base task."""

from dataclasses import replace
from typing import Any

from kcl.engine.checkpoints import DAMAGE, Checkpoint
from kcl.experiments.run_directory import RunDirectory
from kcl.options.experiment import with_later_options
from kcl.options.fields import differences
from kcl.options.methods import ErOptions
from kcl.options.registry import find_method
from kcl.pipelines.errors import InputError

# Data can move, so it is known by its fingerprint and not by its path.
_SHARED_SETTINGS = (
    *("stream", "class_order_seed", "classes", "train_images_per_task", "test_images_per_task"),
    *("validation_fraction", "backbone", "width", "stem", "final_relu", "image_size", "resize"),
    *("input_range", "pixel_mean", "pixel_std"),
)


def borrow_base_task(
    lender: RunDirectory,
    description: dict[str, Any],
    shapes: dict[str, tuple[int, ...]],
    tasks_in_first_stage: int,
) -> Checkpoint:
    """The lender's base task, if it fits the described run and has variables of these shapes."""
    stored, path = lender.description(), lender.checkpoints.base_task
    if stored is None or not path.exists():
        raise InputError(f"{lender.path} holds no finished base task. Check --init_from.")
    if changed := _changes(stored, description):
        raise InputError(
            f"Cannot start from the base task of {lender.path}: {'; '.join(changed)}.\n"
            "Match those settings, or drop --init_from."
        )
    try:
        progress, arrays = lender.checkpoints.load(path)
    except DAMAGE as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    theirs, ours = stored["settings"], description["settings"]
    lacking = [n for n, shape in shapes.items() if n not in arrays or arrays[n].shape != shape]
    lacking += _memory_differences(with_later_options(theirs), ours)
    if lacking or tasks_in_first_stage > 1:
        raise InputError(
            f"The base task of {lender.path} cannot start {ours['method']}: it does not "
            f"have the same {', '.join(lacking) or 'tasks'}.\n"
            "Start from a run with the same classifier and memory, or drop --init_from."
        )
    return Checkpoint(
        replace(progress, total_steps=0, train_seconds=0.0, event_file_sizes={}), arrays
    )


def _memory_differences(theirs: dict[str, Any], ours: dict[str, Any]) -> list[str]:
    if "buffer_size" not in ours:
        return ["weight_averaging"] if theirs.get("weight_averaging") else []
    names = ["buffer_size", "buffer_policy", "classifier", "weight_averaging"]
    if not issubclass(find_method(ours["method"]).options, ErOptions):
        names.append("method")  # the others fill or annotate the memory in ways of their own
    return [name for name in names if theirs.get(name) != ours.get(name)]


def _changes(stored: dict[str, Any], description: dict[str, Any]) -> list[str]:
    settings = description["settings"]
    # The seed decides which images a sample or a validation split holds.
    samples = ("train_images_per_task", "test_images_per_task")
    seeded = any(map(settings.get, samples)) or settings["stream"] != "split"
    seeded |= description["evaluated_on"] == "validation"
    changed = differences(
        with_later_options(stored["settings"]),
        settings,
        [*_SHARED_SETTINGS, *(["seed"] if seeded else [])],
    )
    if stored["fingerprints"] != description["fingerprints"]:
        changed.append("the data or the backbone's file differs")
    if stored["tasks"][0] != description["tasks"][0]:
        changed.append("the base task has other classes or images")
    return changed
