"""usage: python -m kcl.update --model DIR --data FOLDER [--new] [flags]

Create a classifier, teach it more, or correct it. Exits 2 on bad input and 3 if a limit such as
--max_forgetting rejects the update; the stored model is then untouched.
"""

import contextlib
import functools
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from kcl.backend.startup import import_tensorflow_quietly
from kcl.cli.actions import EDITS, TEACHING, Action, images_or_ids
from kcl.cli.command import command
from kcl.cli.help import METHODS_NOTE, help_text, training_sections
from kcl.cli.learner_summaries import erasure_text, print_report
from kcl.cli.models import CREATION_FIELDS, ModelOptions, Printing, reading, showing_progress
from kcl.errors import InputError
from kcl.learner.report_page import page
from kcl.learner.results import Erased, Report, UpdateRejected
from kcl.learner.storage import described
from kcl.learner.storage.wording import details
from kcl.options import flags
from kcl.options.fields import differences, fields_of
from kcl.options.learner import SaveOptions, UpdateOptions
from kcl.options.registry import METHODS
from kcl.pipelines.paths import local_path
from kcl.store.atomic import require_folder_renames, write_text
from kcl.store.description import FORMAT_VERSION, Description
from kcl.store.versions import Store, Version

if TYPE_CHECKING:
    from kcl.learner.learner import Learner

_COMMON = fields_of(ModelOptions) | fields_of(SaveOptions) | fields_of(Printing)
_PER_CALL = _COMMON | fields_of(Action) | fields_of(UpdateOptions)


def _help(arguments: Sequence[str]) -> str:
    sections = {
        "Update": _PER_CALL.values(),
        "For a new model": CREATION_FIELDS.values(),
        **training_sections(arguments, protocol="update"),
    }
    ending = (
        "A new model on a pretrained backbone freezes it and uses discriminant, unless --method or "
        f"--freeze_backbone say otherwise. {METHODS_NOTE}"
    )
    return help_text(__doc__, sections, ending)


@command(_help)
def main(arguments: Sequence[str]) -> None:
    command_line = list(flags.expand(arguments))
    flags.refuse_mistyped(command_line, _PER_CALL | CREATION_FIELDS)
    values, others = flags.take(command_line, _PER_CALL | CREATION_FIELDS)
    model = ModelOptions.pick(values)
    action = Action.pick(values)
    store = model.store()
    if action.kind in TEACHING:
        _check_start(values, store)
        action.check_data_exists()
    # Up to here nothing has imported TensorFlow, which the options of a method need.
    if action.kind in TEACHING or any(arguments.words for arguments in others):
        import_tensorflow_quietly()
        values, _ = flags.parse_with_method(command_line, _PER_CALL | CREATION_FIELDS)
    if action.kind in TEACHING:
        model.import_code()
        with contextlib.nullcontext() if UpdateOptions.pick(values).dry_run else store.locked():
            _check_start(values, store)  # again, now that no one else can start one
            if not values.get("dry_run"):
                require_folder_renames(store.path)
            _teach(values, store)
        return
    extra = sorted(values.keys() - {*_COMMON, *EDITS, *EDITS[action.kind]})
    if extra:
        raise InputError(
            f"--{extra[0]} applies only together with --data, --sync or --refit. Remove it."
        )
    store.version(number=model.version)
    with store.locked():
        if action.roll_back:
            _roll_back(values, store)
        elif action.rename and _is_current_format(store.version(number=model.version)):
            _rename(values, store)
        else:
            _edit(values)


def _is_current_format(version: Version) -> bool:
    """An earlier one is brought up to date by loading it."""
    return version.description.format_version == FORMAT_VERSION


def _check_start(values: dict[str, Any], store: Store) -> None:
    """A mistyped --model must not become a learner that knows this month's classes alone."""
    if values.get("version") or values.get("refit"):
        store.version(number=values.get("version"))
    exists = bool(store.versions())
    if exists and values.get("new"):
        raise InputError(f"{store.path} holds a learner already. Remove --new, or name another.")
    if not (exists or values.get("new") or "backbone" in values):
        raise InputError(
            f"{store.path} holds no saved learner. Check its name or, to start one there, add "
            "--new or --backbone."
        )


def _roll_back(values: dict[str, Any], store: Store) -> None:
    restored, current = store.roll_back(values.get("version"), values.get("keep_versions"))
    classes = current.description.class_names
    _say(
        values,
        facts={"action": "roll_back", "version": current.number, "classes": classes},
        sentence=f"Version {restored.number} is current again, as version {current.number}.",
    )


def _rename(values: dict[str, Any], store: Store) -> None:
    version = store.version(number=values.get("version"))
    stored = described.renamed(version.description, values["rename"], values["to"])
    current = store.add_described_anew(version, stored, values.get("keep_versions"))
    _say_edited(values, stored.history[-1], current.number, stored.class_names)


def _say_edited(
    values: dict[str, Any],
    change: dict[str, Any],
    version: int | None,
    classes: list[str],
    erased: Erased | None = None,
) -> None:
    facts = change | {"version": version, "classes": classes}
    lines = [f"{change['action']}: {details(change)}"]
    if erased:
        facts |= asdict(erased)
        lines.append(erasure_text(erased, is_done=True))
    _say(values, facts, "\n".join([*lines, f"{values['model']} now has {len(classes)} classes."]))


def _say(values: dict[str, Any], facts: dict[str, Any], sentence: str) -> None:
    print(json.dumps(facts) if Printing.pick(values).json else sentence)


def _edit(values: dict[str, Any]) -> None:
    model = ModelOptions.pick(values)
    action = Action.pick(values)
    learner = model.load()
    events = len(learner.history)
    with showing_progress():
        erased = _apply(action, learner, model, values)
    if erased and values.get("dry_run"):
        _say(values, asdict(erased), erasure_text(erased, is_done=False))
        return
    if learner.version is None or model.version:
        learner.save(model.model, keep_versions=values.get("keep_versions"))
    change = {"action": action.kind, "images": 0}  # if they had that label already
    if len(learner.history) > events:
        change = learner.history[-1]
    _say_edited(values, change, learner.version, learner.class_names, erased)


def _apply(
    action: Action, learner: "Learner", model: ModelOptions, values: dict[str, Any]
) -> Erased | None:
    dry_run = bool(values.get("dry_run"))
    if action.unlearn:
        return learner.unlearn(images_or_ids(action.unlearn), dry_run=dry_run, **reading(values))
    if action.unlearn_update:
        return learner.unlearn(update=action.unlearn_update, dry_run=dry_run)
    if action.forget:
        return learner.forget(action.forget, dry_run=dry_run)
    if action.relabel:
        learner.relabel(images_or_ids(action.relabel), action.to, **reading(values))
    elif action.remove:
        learner.remove(images_or_ids(action.remove), **reading(values))
    elif action.merge:
        learner.merge(replace(model, model=action.merge, version=None).load())
    elif action.merge_classes:
        learner.merge_classes(action.merge_classes, into=action.into)
    elif action.rename:
        learner.rename(action.rename, action.to)
    else:
        learner.set_thresholds(**action.thresholds)  # type: ignore[arg-type]
    return None


def _without_creation(options: dict[str, Any], description: Description) -> dict[str, Any]:
    """A monthly job may well repeat the flags that created the model."""
    stored = description.network | {
        name: getattr(description, name) for name in ("seed", "keep_features")
    }
    changed = differences(stored, options, [name for name in CREATION_FIELDS if name in options])
    if changed:
        raise InputError(f"These are fixed once a model exists: {'; '.join(changed)}. Remove them.")
    return {name: value for name, value in options.items() if name not in CREATION_FIELDS}


def _teach(values: dict[str, Any], store: Store) -> None:
    from kcl.engine.callbacks.progress import UpdateProgress
    from kcl.engine.devices import connect
    from kcl.learner.learner import Learner

    model = ModelOptions.pick(values)
    action = Action.pick(values)
    update_options = UpdateOptions.pick(values)
    # Logical CPUs must be made before TensorFlow computes anything.
    connect(update_options.execution())
    options = {name: value for name, value in values.items() if name not in _PER_CALL}
    if action.refit:
        learner, teach = _refitting(model, store)
    elif store.versions():
        options = _without_creation(options, store.version(number=model.version).description)
        learner = model.load()
    else:
        learner = Learner.create(method=model.method, **options)
        options = {}
    if not action.refit:
        teach = learner.sync if action.sync else learner.learn
        teach = functools.partial(teach, str(action.sync or action.data))
    try:
        with showing_progress() as bar:
            report = teach(
                eval_data=action.eval_data,
                callbacks=[UpdateProgress(bar)],
                **asdict(update_options) | options,
            )
    except UpdateRejected as rejection:
        _write_page(action, store, rejection.report, f"Rejected. {rejection}", kept=False)
        _print_update(values, rejection.report, learner, kept=False, rejected=str(rejection))
        raise
    kept = learner.version is None and not update_options.dry_run
    # The page comes first, so that a failure to write it saves nothing.
    verdict = "This was a dry run." if update_options.dry_run else ""
    _write_page(action, store, report, verdict, kept)
    if kept:
        learner.save(model.model, keep_versions=values.get("keep_versions"))
    _print_update(values, report, learner, kept)


def _refitting(model: ModelOptions, store: Store) -> tuple["Learner", Callable[..., Report]]:
    """Here --method names the new method. It also loads a learner whose method is your own."""
    is_ours = store.version(number=model.version).description.method in METHODS
    learner = (replace(model, method=None) if is_ours else model).load()
    return learner, functools.partial(learner.refit, method=model.method)


def _write_page(action: Action, store: Store, report: Report, verdict: str, kept: bool) -> None:
    if not action.report:
        return
    newest = max((version.number for version in store.versions()), default=0)
    title = store.path.resolve().name
    if kept or newest:
        title += f", version {newest + 1}" if kept else f", still at version {newest}"
    write_text(local_path(action.report, "--report"), page(report, verdict, title))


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
