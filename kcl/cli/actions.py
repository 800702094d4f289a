"""What `kcl update` is asked to do."""

from dataclasses import dataclass

from kcl.cli.models import READING_FIELDS, TABLE_FIELDS
from kcl.errors import InputError
from kcl.options.fields import Options, option
from kcl.pipelines.paths import local_path

TEACHING = ("data", "sync", "refit")
THRESHOLDS = ("false_alarms", "confident_precision")
# Each other action, with the flags that it takes beside the common ones.
EDITS = {
    "relabel": {"to", "pixel_range"},
    "remove": {"pixel_range"},
    "unlearn": {*READING_FIELDS, *TABLE_FIELDS, "dry_run"},
    "unlearn_update": {"dry_run"},
    "merge": set(),
    "merge_classes": {"into"},
    "forget": {"dry_run"},
    "rename": {"to"},
    "false_alarms": set(THRESHOLDS),
    "confident_precision": set(THRESHOLDS),
    "roll_back": set(),
}


@dataclass(frozen=True)
class Action(Options):
    data: str | None = option(None, "A folder of class folders, a table or an .npz file.")
    sync: str | None = option(None, "Learn this folder, and remove the photos that have left it.")
    refit: bool = option(False, "Learn its photos again, with another --method or --backbone.")
    new: bool = option(False, "Start a learner in --model. So does --backbone, if there is none.")
    eval_data: str | None = option(None, "Images of old and new classes to score the update on.")
    report: str | None = option(None, "Write the update's report to this HTML file.")
    relabel: str | None = option(
        None, "Move an image, a folder, or examples by their ids to a class; see --to."
    )
    remove: str | None = option(None, "Stop learning from an image, a folder or some examples.")
    unlearn: str | None = option(
        None, "Erase an image, some data, or examples by their ids, also from older versions."
    )
    unlearn_update: int | None = option(None, "Erase all that this update brought.", at_least=1)
    merge: str | None = option(None, "Add all that the learner in this folder knows.")
    merge_classes: str = option("", "Count this class's images for another; see --into.")
    into: str = option("", "That other class.")
    forget: str | None = option(None, "Erase this class, also from older versions.")
    rename: str = option("", "Rename this class; see --to.")
    to: str = option("", "The new name, or the new label.")
    false_alarms: float | None = option(
        None,
        "Set the share of known images that may be called unknown. At first 0.05.",
        above=0,
        below=1,
    )
    confident_precision: float | None = option(
        None, "How often a confident label must be right. 0 turns that off.", at_least=0, at_most=1
    )
    roll_back: bool = option(
        False, "Make the previous version current again, or the one that --version names."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self._given()) != 1 and self._given() != list(THRESHOLDS):
            raise InputError(f"Give one of --{', --'.join([*TEACHING, *EDITS])}.")
        if bool(self.rename or self.relabel) != bool(self.to):
            raise InputError("--to=NAME goes together with --rename or --relabel. Give both.")
        if bool(self.merge_classes) != bool(self.into):
            raise InputError("--merge_classes=NAME and --into=OTHER go together. Give both.")
        if self.report and local_path(self.report, "--report").is_dir():
            raise InputError(f"{self.report} is a folder. Give --report the name of a file.")

    def check_data_exists(self) -> None:
        for flag in ("data", "sync", "eval_data"):
            given = getattr(self, flag)
            if given and not local_path(given, f"--{flag}").exists():
                raise InputError(f"{given} does not exist. Check --{flag}.")

    def _given(self) -> list[str]:
        values = {name: getattr(self, name) for name in (*TEACHING, *EDITS)}
        return [name for name, value in values.items() if value or isinstance(value, float)]

    @property
    def kind(self) -> str:
        return self._given()[0]

    @property
    def thresholds(self) -> dict[str, float | None]:
        """As `set_thresholds` takes them."""
        given: dict[str, float | None] = {}
        if self.false_alarms is not None:
            given["false_alarms"] = self.false_alarms
        if self.confident_precision is not None:
            given["precision"] = self.confident_precision or None
        return given


def images_or_ids(text: str) -> str | list[str]:
    """A path, or else ids with commas between them."""
    exists = local_path(text, "An image").exists()
    return text if exists or "," not in text else [part.strip() for part in text.split(",")]
