"""Class names: one spelling each, and no look-alikes."""

import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from .errors import InputError


def normalize(name: str) -> str:
    name = unicodedata.normalize("NFC", name)
    if not name.strip() or any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
        raise InputError(f"The class name {name!r} is blank or is not printable text. Rename it.")
    return name


def refuse_look_alikes(names: Iterable[str]) -> None:
    """Names that differ only in case or outer spaces are more likely a slip than two classes."""
    spellings: dict[str, str] = {}
    for name in names:
        other = spellings.setdefault(name.strip().casefold(), name)
        if other != name:
            raise InputError(
                f"The class names {other!r} and {name!r} differ only in case or outer spaces. "
                "Use one spelling, or rename one."
            )


def number_labels(
    splits: Sequence[np.ndarray], class_names: Sequence[str] | None = None
) -> tuple[tuple[str, ...], list[np.ndarray]]:
    """The names that occur, in order, and each split's labels as positions among them.

    Labels are names, or integers: positions in `class_names` if it is given, else names themselves.
    """
    splits = [labels[:, 0] if labels.shape[1:] == (1,) else labels for labels in splits]
    for labels in splits:
        if labels.ndim != 1 or labels.dtype.kind not in "iuUSO":
            raise InputError(
                "Expected one class name or integer for each image. "
                f"Received {labels.dtype} labels of shape {labels.shape}."
            )
    values, positions = np.unique(np.concatenate(splits), return_inverse=True)
    spelled = [_spell(value, class_names) for value in values.tolist()]
    numbers = {name: number for number, name in enumerate(dict.fromkeys(spelled))}
    refuse_look_alikes(numbers)
    numbered = np.array([numbers[name] for name in spelled], np.int32)[positions]
    return tuple(numbers), np.split(numbered, np.cumsum([len(labels) for labels in splits[:-1]]))


def _spell(label: int | str | bytes, class_names: Sequence[str] | None) -> str:
    if isinstance(label, bytes):
        return normalize(label.decode(errors="surrogateescape"))
    if isinstance(label, str) or class_names is None:
        return normalize(str(label))
    if not 0 <= label < len(class_names):
        raise InputError(f"Label {label} has no name: there are {len(class_names)} class names.")
    return normalize(class_names[label])
