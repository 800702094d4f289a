"""Starting from another run's finished base task."""

from dataclasses import replace
from typing import Any

from kcl.errors import InputError, first_few
from kcl.experiments.run_directory import RunDirectory
from kcl.methods.replay.er import ErOptions
from kcl.methods.shared.fixed_features import ClosedForm
from kcl.methods.variables import Arrays, Variables, mismatches, spare_names
from kcl.options.fields import differences, fields_of
from kcl.options.methods import MemoryOptions
from kcl.options.registry import Entry
from kcl.store import migrations
from kcl.store.checkpoints import DAMAGE, Checkpoint, Progress

# Data can move, so it is known by its fingerprint and not by its path.
_SHARED_SETTINGS = (
    "stream",
    "class_order_seed",
    "classes",
    "train_images_per_task",
    "test_images_per_task",
    "validation_fraction",
    "backbone",
    "width",
    "stem",
    "final_relu",
    "image_size",
    "resize",
    "input_range",
    "pixel_mean",
    "pixel_std",
    "class_order",
    "blur",
    "imbalance",
    "evaluate_every",
    "interpolation",
    "pooling",
)


def lends_only_its_backbone(lender: RunDirectory, method: Entry) -> bool:
    """To a closed-form method other than its own, which fits its classifier on the base task."""
    stored = lender.description()
    is_another = stored is not None and stored["settings"]["method"] != method.name
    return is_another and issubclass(method.method_class(), ClosedForm)


def borrow_backbone(
    lender: RunDirectory, description: dict[str, Any], variables: Variables
) -> tuple[int, Arrays]:
    """How many steps the lender's base task took, and the values of the backbone's variables."""
    stored, (progress, arrays, version) = _base_task(lender, description)
    arrays = migrations.state_arrays(arrays, version, stored["settings"]["method"], variables)
    problems = mismatches(variables, arrays)
    if description["settings"]["adapter_rank"]:
        problems.append("an adapter needs a first task of its own")
    if problems:
        raise InputError(
            f"The backbone of {lender.path} cannot start {description['settings']['method']}: "
            f"{first_few(problems, 4)}.\nMatch its settings, or drop --init_from."
        )
    return progress.lifetime_steps, arrays


def _base_task(
    lender: RunDirectory, description: dict[str, Any]
) -> tuple[dict[str, Any], Checkpoint]:
    """The lender's description and its base task, if its data and network are those described."""
    stored = lender.description()
    path = lender.checkpoints.base_task
    if stored is None or not path.exists():
        raise InputError(f"{lender.path} holds no finished base task. Check --init_from.")
    changed = _changes(stored, description)
    if changed:
        raise InputError(
            f"Cannot start from the base task of {lender.path}: {'; '.join(changed)}.\n"
            "Match those settings, or drop --init_from."
        )
    try:
        return stored, lender.checkpoints.load(path)
    except DAMAGE as error:
        raise InputError(f"Cannot read {path}: {error}") from error


def borrow_base_task(
    lender: RunDirectory,
    method: Entry,
    description: dict[str, Any],
    variables: Variables,
    tasks_in_first_stage: int,
) -> tuple[Progress, Arrays]:
    """The lender's base task, if it fits the described run and has these variables."""
    stored, (progress, arrays, version) = _base_task(lender, description)
    theirs = migrations.run_settings(stored["settings"])
    ours = description["settings"]
    arrays = migrations.state_arrays(arrays, version, theirs["method"], variables)
    problems = differences(theirs, ours, _shaping_options(method.options, ours))
    problems += mismatches(variables, arrays)
    if theirs.get("weight_averaging") and not ours.get("weight_averaging"):
        problems.append("weight_averaging has replaced its trained weights")
    if tasks_in_first_stage > 1:
        problems.append("it trains all tasks at once")
    if problems:
        raise InputError(
            f"The base task of {lender.path} cannot start {ours['method']}: "
            f"{first_few(problems, 4)}.\n"
            "Start from a run with the same classifier and memory, or drop --init_from."
        )
    for name in spare_names(variables, arrays):
        del arrays[name]
    borrowed = replace(
        progress,
        borrowed_steps=progress.lifetime_steps,
        total_steps=0,
        train_seconds=0.0,
        event_file_sizes={},
    )
    return borrowed, arrays


def _shaping_options(options: type, settings: dict[str, Any]) -> list[str]:
    """Those that decide what the stored state means. One that is off here needs no state."""
    fixed = [name for name, field in fields_of(options).items() if field.rules.fixed]
    names = [name for name in fixed if settings[name] not in (False, "head")]
    if issubclass(options, MemoryOptions):
        names += ["buffer_size", "buffer_policy"]
        if not issubclass(options, ErOptions):
            names.append("method")  # the others fill or annotate the memory in ways of their own
    return list(dict.fromkeys(names))


def _changes(stored: dict[str, Any], description: dict[str, Any]) -> list[str]:
    settings = description["settings"]
    # The seed decides which images a sample, a validation split or patch filters hold.
    samples = ("train_images_per_task", "test_images_per_task", "imbalance")
    seeded = any(map(settings.get, samples)) or settings["stream"] != "split"
    seeded |= description["evaluated_on"] == "validation" or settings["backbone"] == "patches"
    changed = differences(
        migrations.run_settings(stored["settings"]),
        settings,
        [*_SHARED_SETTINGS, *(["seed"] if seeded else [])],
    )
    then = stored["fingerprints"]
    now = description["fingerprints"]
    if any(then[name] != now[name] for name in ("data", "backbone")):
        changed.append("the data or the backbone's file differs")
    if stored["tasks"][0] != description["tasks"][0]:
        changed.append("the base task has other classes or images")
    return changed
