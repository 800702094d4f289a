"""Labels, and class names: one spelling each, and no look-alikes."""

import numbers
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from kcl.errors import InputError
from kcl.pipelines.limits import check_limit

ClassNames = Sequence[str] | Mapping[str, int] | Mapping[int, str] | None


def normalize(name: Any) -> str:
    """An integer is a name too."""
    if not isinstance(name, str | numbers.Integral):
        raise InputError(f"A class name must be text. Received {name!r:.60}.")
    name = unicodedata.normalize("NFC", str(name))
    if not _looks(name) or any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
        raise InputError(f"The class name {name!r} is blank or is not printable text. Rename it.")
    return name


def _looks(name: str) -> str:
    shown = "".join(letter for letter in name if unicodedata.category(letter) != "Cf")
    return " ".join(shown.split()).casefold()


def spelled_as_in(known: Iterable[str], name: str) -> str:
    """Returns the known name that looks like this one, or else this one."""
    return next((each for each in known if _looks(each) == _looks(name)), name)


def refuse_look_alikes(names: Iterable[str]) -> None:
    """Names that a reader could take for one are more likely a slip than two classes."""
    spellings: dict[str, str] = {}
    for name in names:
        other = spellings.setdefault(_looks(name), name)
        if other != name:
            raise InputError(
                f"The class names {other!r} and {name!r} differ only in case or outer spaces, or "
                "in what cannot be seen. Use one spelling, or rename one."
            )


def whole_number(name: str) -> int | None:
    """The integer that 1, 001, 1.0 and 1,0 all spell. 1.000 may be a thousand, and is none."""
    match = re.fullmatch(r"(-?[0-9]{1,30})(?:[.,](?!000$)0+)?", name)
    return int(match[1]) if match else None


def by_number(names: Iterable[str]) -> dict[int, str]:
    spelled = ((whole_number(name), name) for name in sorted(names))
    return {number: name for number, name in spelled if number is not None}


def natural_key(name: str) -> list[Any]:
    """It puts class 2 before class 10."""
    parts = re.split(r"([0-9]{1,30})", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def as_label(given: Any) -> int | str:
    """A name or an integer. A whole float, a boolean and a one-hot row stand for integers."""
    values = np.ravel(np.asarray(given, object)).tolist()
    if len(values) > 1 and values.count(1) == 1 and values.count(0) == len(values) - 1:
        return values.index(1)
    value = values[0] if len(values) == 1 else values
    if isinstance(value, str | bytes):
        return value if isinstance(value, str) else value.decode(errors="surrogateescape")
    if isinstance(value, numbers.Real | np.bool_) and float(value).is_integer():
        return int(value)  # type: ignore[arg-type]
    raise InputError(
        f"Expected one class name or integer for each image. Received the label {value!r:.60}. "
        "Correct it, or leave that image out."
    )


def names_by_label(class_names: ClassNames) -> dict[int, str]:
    """From a list, or from a mapping in either direction, such as Keras's `class_indices`."""
    if class_names is None:
        return {}
    if isinstance(class_names, str | set) or not isinstance(class_names, Collection):
        raise InputError(f"class_names must be a list of names. Received {class_names!r:.60}.")
    pairs: Any = class_names.items() if isinstance(class_names, Mapping) else enumerate(class_names)
    pairs = [(a, b) if isinstance(a, numbers.Integral) else (b, a) for a, b in pairs]
    named = {label: normalize(name) for label, name in pairs if isinstance(label, numbers.Integral)}
    if len(named) < len(pairs):
        raise InputError("class_names must pair each name with an integer label of its own.")
    return {int(label): name for label, name in named.items()}


def number_labels(
    splits: Sequence[np.ndarray], class_names: ClassNames = None
) -> tuple[tuple[str, ...], list[np.ndarray]]:
    """The names that occur, in order, and each split's labels as positions among them.

    Labels are names, or integers: positions in `class_names` if it is given, else names themselves.
    """
    values, positions = np.unique(np.concatenate(splits), return_inverse=True)
    check_limit("classes", len(values))
    spelled = values.tolist()
    if class_names is not None and values.dtype.kind in "iu":
        spelled = _named(spelled, names_by_label(class_names))
    spelled = [*map(normalize, spelled)]
    ids = {name: number for number, name in enumerate(dict.fromkeys(spelled))}
    refuse_look_alikes(ids)
    numbered = np.array([ids[name] for name in spelled], np.int32)[positions]
    return tuple(ids), np.split(numbered, np.cumsum([len(labels) for labels in splits[:-1]]))


def _named(labels: list[int], names: dict[int, str]) -> list[str]:
    for label in (label for label in labels if label not in names):
        raise InputError(f"Label {label} has no name: there are {len(names)} class names.")
    for name in (n for n, times in Counter(map(names.get, labels)).items() if times > 1):
        raise InputError(
            f"class_names gives {name!r} to several labels. Rename one or, to make them one "
            "class, pass names as the labels."
        )
    return [names[label] for label in labels]
