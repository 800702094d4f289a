"""usage: python -m kcl.update --model DIR --data FOLDER [--backbone B] [flags]

Create a classifier, or teach it more classes or more images of known ones. Exits 2 on bad input
and 3 if --max_forgetting rejects the update; the stored model is then untouched.
"""

import contextlib
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from kcl.cli.command import command
from kcl.cli.help import help_text, method_sections
from kcl.cli.models import ModelOptions
from kcl.cli.summaries import print_report
from kcl.experiments.reading import prepare_for_own_method
from kcl.options import flags
from kcl.options.experiment import COMMON_FIELDS, NetworkOptions
from kcl.options.fields import Options, differences, fields_of, option
from kcl.options.learner import UpdateOptions
from kcl.pipelines.errors import InputError
from kcl.production.reports import UpdateRejected


@dataclass(frozen=True)
class Action(Options):
    data: str | None = option(None, "A folder of class folders, or an .npz file.")
    eval_data: str | None = option(None, "Images of old and new classes to score the update on.")
    forget: str | None = option(None, "Remove this class and its stored images.")
    rename: str = option("", "Rename this class; see --to.")
    to: str = option("", "The new name.")
    roll_back: bool = option(False, "Go back to the previous version, and delete the current one.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if sum(map(bool, (self.data, self.forget, self.rename, self.roll_back))) != 1:
            raise InputError("Give one of --data, --forget, --rename and --roll_back.")
        if bool(self.rename) != bool(self.to):
            raise InputError("--rename=NAME and --to=NEW_NAME go together. Give both.")


_CREATION = {"seed": COMMON_FIELDS["seed"]} | fields_of(NetworkOptions)
_PER_CALL = fields_of(ModelOptions) | fields_of(Action) | fields_of(UpdateOptions)


def _help() -> str:
    sections = {"Update": _PER_CALL.values(), "For a new model": _CREATION.values()}
    ending = (
        "A new model on a pretrained backbone freezes it and uses ridge, unless --method or "
        "--freeze_backbone say otherwise. Methods start from their defaults for --protocol=update."
    )
    return help_text(__doc__, sections | dict(method_sections()), ending)


@command(_help)
def main(arguments: Sequence[str]) -> None:
    passages = list(flags.expand(arguments))
    prepare_for_own_method(passages)
    values, _ = flags.parse_with_method(passages, _PER_CALL | _CREATION)
    model, action = ModelOptions.pick(values), Action.pick(values)
    editing = {*fields_of(ModelOptions), "forget", "rename", "to", "roll_back"}
    if not action.data and (extra := sorted(values.keys() - editing)):
        raise InputError(f"--{extra[0]} applies only together with --data. Remove it.")
    store, how = model.store(), UpdateOptions.pick(values)
    if not action.data:
        store.version()
    with contextlib.nullcontext() if how.dry_run else store.locked():
        if action.data:
            options = {name: value for name, value in values.items() if name not in _PER_CALL}
            if exists := bool(store.versions()):
                options = _without_creation(options, store.version().description())
            _learn(model, action, how, options, exists)
        elif action.roll_back:
            store.roll_back()
            print(f"{model.model} is back at its previous version.")
        else:
            learner = model.load()
            if action.forget:
                learner.forget(action.forget)
            else:
                learner.rename(action.rename, action.to)
            learner.save(model.model)
            print(f"{model.model} now has {len(learner.class_names)} classes.")


def _without_creation(options: dict[str, Any], description: dict[str, Any]) -> dict[str, Any]:
    """A monthly job may well repeat the flags that created the model."""
    stored = asdict(NetworkOptions()) | description["network"] | {"seed": description["seed"]}
    if changed := differences(stored, options, [name for name in _CREATION if name in options]):
        raise InputError(f"These are fixed once a model exists: {'; '.join(changed)}. Remove them.")
    return {name: value for name, value in options.items() if name not in _CREATION}


def _learn(
    model: ModelOptions, action: Action, how: UpdateOptions, options: dict[str, Any], exists: bool
) -> None:
    from kcl.cli.terminal import UpdateProgress
    from kcl.engine.strategies import connect
    from kcl.production.learner import Learner

    connect(how.execution())  # logical CPUs must be made before TensorFlow computes anything
    if exists:
        learner = model.load()
    else:
        learner, options = Learner.create(method=model.method, **options), {}
    progress = UpdateProgress()
    try:
        with progress.bar.shown():
            report = learner.learn(
                action.data,
                eval_data=action.eval_data,
                callbacks=[progress],
                **asdict(how) | options,
            )
    except UpdateRejected as rejection:
        print_report(rejection.report, kept=False)
        raise
    print_report(report, kept=not how.dry_run)
    if not (how.dry_run or report.already_learned):
        learner.save(model.model)
        print(f"Saved {len(learner.class_names)} classes to {model.model}")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
