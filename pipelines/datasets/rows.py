"""The one form that labelled files take, whatever listed them: rows of path, label and split."""

import re
from collections.abc import Iterable
from typing import NamedTuple

Listing = dict[str, list[str]]  # class name to file paths
Splits = dict[str, Listing]  # train, validation or test. One without labels has no class.

NO_LABEL = "-1"  # in a held-out split, unless the training images have such a class

TRAINING_WORDS = ("train", "training")
HELD_OUT_WORDS = ("test", "testing", "val", "validation", "valid", "validate", "eval", "dev")
SPLIT_WORD = re.compile(
    rf"(?<![a-z])({'|'.join(TRAINING_WORDS + HELD_OUT_WORDS)})(?=(sets?|data|images|s)?(?![a-z]))"
)


class Row(NamedTuple):
    path: str
    label: str | None  # None for an unlabelled image, which only a held-out split may have
    split: str = "train"


def split_named(name: str) -> str | None:
    """The split whose word this name has, as in `seg_train` or `TestSet`."""
    match = SPLIT_WORD.search(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    if match is None:
        return None
    return next((split for split in ("train", "test") if split in match[1]), "validation")


def unlabelled_beside_training(split: str) -> str:
    return f"The data's {split} split has no labels, and the others are its training images."


def grouped(rows: Iterable[Row]) -> Splits:
    splits: Splits = {}
    for path, label, split in rows:
        listing = splits.setdefault(split, {})
        if label is not None:
            listing.setdefault(label, []).append(path)
    if NO_LABEL not in splits.get("train", {NO_LABEL}):
        for listing in splits.values():
            listing.pop(NO_LABEL, None)
    return {split: dict(sorted(listing.items())) for split, listing in splits.items()}
