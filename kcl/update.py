"""usage: python -m kcl.update --model DIR --data FOLDER [--backbone B] [flags]

Create a classifier, teach it more, or correct it. Exits 2 on bad input and 3 if a limit such as
--max_forgetting rejects the update; the stored model is then untouched.
"""

import contextlib
import json
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

from kcl.backend.startup import import_tensorflow_quietly
from kcl.cli.command import command
from kcl.cli.help import METHODS_NOTE, help_text, training_sections
from kcl.cli.learner_summaries import details, print_report
from kcl.cli.models import READING_FIELDS, ModelOptions, Printing, reading
from kcl.errors import InputError
from kcl.learner.report_page import page
from kcl.learner.reports import Report, UpdateRejected
from kcl.options import flags
from kcl.options.experiment import COMMON_FIELDS
from kcl.options.fields import Options, differences, fields_of, option
from kcl.options.learner import SaveOptions, UpdateOptions
from kcl.options.network import NetworkOptions
from kcl.pipelines.paths import local_path
from kcl.store.atomic import write_text

if TYPE_CHECKING:
    from kcl.learner.learner import Learner

# Each action but --data, with the flags that it takes beside the common ones.
_EDITS = {
    "unlearn": set(READING_FIELDS),
    "merge": set(),
    "merge_classes": {"into"},
    "forget": set(),
    "rename": {"to"},
    "roll_back": set(),
}


@dataclass(frozen=True)
class Action(Options):
    data: str | None = option(None, "A folder of class folders, a CSV file or an .npz file.")
    eval_data: str | None = option(None, "Images of old and new classes to score the update on.")
    report: str | None = option(None, "Write the update's report to this HTML file.")
    unlearn: str | None = option(None, "Take this data out again, and delete all older versions.")
    merge: str | None = option(None, "Add all that the learner in this folder knows.")
    merge_classes: str = option("", "Count this class's images for another; see --into.")
    into: str = option("", "That other class.")
    forget: str | None = option(None, "Remove this class and its stored images.")
    rename: str = option("", "Rename this class; see --to.")
    to: str = option("", "The new name.")
    roll_back: bool = option(
        False,
        "Go back to the previous version, and delete the current one. With --version, save that "
        "one again as the newest instead.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if sum(bool(getattr(self, name)) for name in ("data", *_EDITS)) != 1:
            raise InputError(f"Give one of --data, --{', --'.join(_EDITS)}.")
        if bool(self.rename) != bool(self.to):
            raise InputError("--rename=NAME and --to=NEW_NAME go together. Give both.")
        if bool(self.merge_classes) != bool(self.into):
            raise InputError("--merge_classes=NAME and --into=OTHER go together. Give both.")
        if self.report and local_path(self.report, "--report").is_dir():
            raise InputError(f"{self.report} is a folder. Give --report the name of a file.")

    @property
    def kind(self) -> str:
        return next(name for name in ("data", *_EDITS) if getattr(self, name))


_CREATION = {"seed": COMMON_FIELDS["seed"]} | fields_of(NetworkOptions)
_COMMON = fields_of(ModelOptions) | fields_of(SaveOptions) | fields_of(Printing)
_PER_CALL = _COMMON | fields_of(Action) | fields_of(UpdateOptions)


def _help(arguments: Sequence[str]) -> str:
    sections = {
        "Update": _PER_CALL.values(),
        "For a new model": _CREATION.values(),
        **training_sections(arguments, protocol="update"),
    }
    ending = (
        "A new model on a pretrained backbone freezes it and uses ridge, unless --method or "
        f"--freeze_backbone say otherwise. {METHODS_NOTE}"
    )
    return help_text(__doc__, sections, ending)


@command(_help)
def main(arguments: Sequence[str]) -> None:
    command_line = list(flags.expand(arguments))
    flags.refuse_mistyped(command_line, _PER_CALL | _CREATION)
    import_tensorflow_quietly()
    values, _ = flags.parse_with_method(command_line, _PER_CALL | _CREATION)
    model = ModelOptions.pick(values)
    action = Action.pick(values)
    if not action.data:
        extra = sorted(values.keys() - {*_COMMON, *_EDITS, *_EDITS[action.kind]})
        if extra:
            raise InputError(f"--{extra[0]} applies only together with --data. Remove it.")
    store = model.store()
    dry_run = UpdateOptions.pick(values).dry_run
    if not action.data or model.version:
        store.version(number=model.version)
    with contextlib.nullcontext() if dry_run else store.locked():
        if action.data:
            options = {name: value for name, value in values.items() if name not in _PER_CALL}
            exists = bool(store.versions())
            if exists:
                description = store.version(number=model.version).description()
                options = _without_creation(options, description)
            _learn(values, options, exists)
        elif action.roll_back and not model.version:
            store.roll_back()
            facts = {"action": "roll_back", "version": store.version().number}
            _say(values, facts, f"{model.model} is back at its previous version.")
        else:
            _edit(values)


def _say(values: dict[str, Any], facts: dict[str, Any], sentence: str) -> None:
    print(json.dumps(facts) if Printing.pick(values).json else sentence)


def _edit(values: dict[str, Any]) -> None:
    model = ModelOptions.pick(values)
    action = Action.pick(values)
    learner = model.load()
    if action.unlearn:
        learner.unlearn(action.unlearn, **reading(values))
    elif action.merge:
        learner.merge(replace(model, model=action.merge, version=None).load())
    elif action.merge_classes:
        learner.merge_classes(action.merge_classes, into=action.into)
    elif action.forget:
        learner.forget(action.forget)
    elif action.rename:
        learner.rename(action.rename, action.to)
    learner.save(model.model, keep_versions=values.get("keep_versions"))
    change = learner.history[-1]
    done = f"{change['action']}: {details(change)}"
    if action.roll_back:
        change = {"action": "roll_back"}
        done = f"Version {model.version} is current again"
    facts = change | {"version": learner.version, "classes": learner.class_names}
    _say(values, facts, f"{done}\n{model.model} now has {len(learner.class_names)} classes.")


def _without_creation(options: dict[str, Any], description: dict[str, Any]) -> dict[str, Any]:
    """A monthly job may well repeat the flags that created the model."""
    stored = description["network"] | {"seed": description["seed"]}
    changed = differences(stored, options, [name for name in _CREATION if name in options])
    if changed:
        raise InputError(f"These are fixed once a model exists: {'; '.join(changed)}. Remove them.")
    return {name: value for name, value in options.items() if name not in _CREATION}


def _learn(values: dict[str, Any], options: dict[str, Any], exists: bool) -> None:
    from kcl.engine.callbacks.progress import UpdateProgress
    from kcl.engine.devices import connect
    from kcl.learner.learner import Learner

    model = ModelOptions.pick(values)
    action = Action.pick(values)
    update_options = UpdateOptions.pick(values)
    # Logical CPUs must be made before TensorFlow computes anything.
    connect(update_options.execution())
    if exists:
        learner = model.load()
    else:
        learner = Learner.create(method=model.method, **options)
        options = {}
    progress = UpdateProgress()
    try:
        with progress.bar.shown():
            report = learner.learn(
                action.data,
                eval_data=action.eval_data,
                callbacks=[progress],
                **asdict(update_options) | options,
            )
    except UpdateRejected as rejection:
        _write_page(action, rejection.report, f"Rejected. {rejection}")
        _print_update(values, rejection.report, learner, kept=False, rejected=str(rejection))
        raise
    # The page comes first, so that a failure to write it saves nothing.
    _write_page(action, report, "This was a dry run." if update_options.dry_run else "")
    kept = not (update_options.dry_run or report.already_learned)
    if kept:
        learner.save(model.model, keep_versions=values.get("keep_versions"))
    _print_update(values, report, learner, kept)


def _write_page(action: Action, report: Report, verdict: str) -> None:
    if action.report:
        write_text(local_path(action.report, "--report"), page(report, verdict))


def _print_update(
    values: dict[str, Any],
    report: Report,
    learner: "Learner",
    kept: bool,
    rejected: str | None = None,
) -> None:
    if Printing.pick(values).json:
        outcome = {"saved": kept, "rejected": rejected, "version": learner.version}
        print(json.dumps(report.to_dict() | outcome))
        return
    print_report(report, kept)
    if kept:
        print(f"Saved {len(learner.class_names)} classes to {values['model']}")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
