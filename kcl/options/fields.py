"""Declaring an option, checking its value, and writing it as text and back."""

import csv
import dataclasses
import functools
import io
import math
import numbers
import os
import types
import typing
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from kcl.errors import InputError, did_you_mean

_BOOLEANS = {"true": True, "1": True, "on": True, "false": False, "0": False, "off": False}
_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
_LARGEST = 2**31 - 1


@dataclass(frozen=True)
class Rules:
    help: str
    choices: Sequence[str] = ()
    at_least: float | None = None
    above: float | None = None
    at_most: float = _LARGEST
    below: float | None = None
    tuned: bool = False  # belongs to the method it was set for, and is no part of the budget
    fixed: bool = False  # shapes the stored state, so a Learner cannot change it later
    names: bool = False  # a list of class names, which may be numbers or hold spaces
    repeats: bool = False  # a list to which each use of the flag adds one item

    def broken_by(self, value: float) -> str | None:
        if self.at_least is not None and value < self.at_least:
            return f"at least {self.at_least:g}"
        if self.above is not None and value <= self.above:
            return f"above {self.above:g}"
        if self.below is not None and value >= self.below:
            return f"below {self.below:g}"
        return f"at most {self.at_most}" if value > self.at_most else None


def option(default: Any, help: str, **rules: Any) -> Any:
    """Declares an option: a dataclass field that is also a flag.

    Args:
        default: An `int`, `float`, `bool` or `str`, a tuple of one of those, or None.
        help: What `--help` says of it.
        **rules: Any of `choices`, `at_least`, `above`, `at_most` and `below`. A value that breaks
            one raises `kcl.InputError`.

    Returns:
        The field.

    Example:

    ```python
    drift_weight: float = kcl.option(0.1, "Weight of the drift.", at_least=0)
    ```
    """
    return dataclasses.field(default=default, metadata={"rules": Rules(help, **rules)})


def redeclared(options: type, name: str, default: Any = None, **rules: Any) -> Any:
    """Another group's option, with the same meaning but maybe another default or other rules."""
    field = fields_of(options)[name]
    changed = dataclasses.replace(field.rules, **rules)
    default = field.default if default is None else default
    return dataclasses.field(default=default, metadata={"rules": changed})


@dataclass(frozen=True)
class Field:
    name: str
    default: Any
    rules: Rules
    kind: type  # of the value or, for a tuple, of each of its items
    many: bool
    optional: bool

    def parse(self, text: str) -> Any:
        if self.optional and text == "":
            return None
        items = [text]
        if self.many and not self.rules.repeats:
            items = text.replace(",", " ").split()
        if self.rules.names and "," in text:
            items = [item.strip() for item in next(csv.reader([text], skipinitialspace=True))]
        try:
            values = [self._parse_item(item) for item in items]
        except (KeyError, ValueError):
            raise self._wrong_kind(text) from None
        return self.check(values if self.many else values[0])

    def _parse_item(self, text: str) -> Any:
        return _BOOLEANS[text.lower()] if self.kind is bool else self.kind(text)

    def check(self, value: Any) -> Any:
        """The value in its canonical type, or an error that says what it should be."""
        if value is None and self.optional:
            return None
        if not self.many:
            return self._check_item(value)
        if isinstance(value, str | bytes | set | dict) or not isinstance(value, Collection):
            raise self._wrong_kind(value)
        return tuple(self._check_item(str(item) if self.rules.names else item) for item in value)

    def _check_item(self, value: Any) -> Any:
        value = os.fspath(value) if self.kind is str and isinstance(value, os.PathLike) else value
        accepted = {int: numbers.Integral, float: numbers.Real}.get(self.kind, self.kind)
        given: Any = value if isinstance(value, (self.kind, accepted)) else None
        if given is None or (self.kind is float and not math.isfinite(given)):
            raise self._wrong_kind(value)
        value = self.kind(value)
        choices = self.rules.choices
        if choices and value not in choices:
            raise InputError(
                f"--{self.name} cannot be {value!r}.{did_you_mean(value, choices)} "
                f"It is one of {', '.join(choices)}."
            )
        limit = self.rules.broken_by(value) if self.kind in (int, float) else None
        if limit:
            raise InputError(f"--{self.name} must be {limit}. Received {value}.")
        return value

    def _wrong_kind(self, value: Any) -> InputError:
        expected = f"a list, each item {_KINDS[self.kind]}" if self.many else _KINDS[self.kind]
        return InputError(f"--{self.name} must be {expected}. Received {value!r}.")


def check_range(name: str, value: tuple[float, ...] | None) -> None:
    if value is not None and not (len(value) == 2 and value[0] < value[1]):
        raise InputError(f"--{name} must be a low and a high value, such as 0,1. Received {value}.")


def as_text(value: Any) -> str:
    """What `Field.parse` reads back as `value`."""
    if isinstance(value, tuple | list):
        line = io.StringIO()
        csv.writer(line, lineterminator="").writerow(map(as_text, value))
        return line.getvalue()
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def differences(stored: dict, current: dict, names: Iterable[str]) -> list[str]:
    pairs = {name: (as_text(stored.get(name)), as_text(current.get(name))) for name in names}
    return [
        f"{name} was {then or 'unset'}, is now {now or 'unset'}"
        for name, (then, now) in pairs.items()
        if then != now
    ]


def fields_of(options: type) -> dict[str, Field]:
    return dict(_fields_of(options))


@functools.lru_cache(256)
def _fields_of(options: type) -> dict[str, Field]:
    hints = typing.get_type_hints(options)
    fields = {}
    for field in dataclasses.fields(options):
        hint = hints[field.name]
        optional = typing.get_origin(hint) in (types.UnionType, typing.Union)
        hint = typing.get_args(hint)[0] if optional else hint
        many = typing.get_origin(hint) is tuple
        kind = typing.get_args(hint)[0] if many else hint
        rules = field.metadata.get("rules", Rules(""))
        fields[field.name] = Field(
            name=field.name,
            default=field.default,
            rules=rules,
            kind=kind,
            many=many,
            optional=optional,
        )
    return fields


@dataclass(frozen=True)
class Options:
    """A group of options, checked when it is made."""

    def __post_init__(self) -> None:
        for name, field in fields_of(type(self)).items():
            object.__setattr__(self, name, field.check(getattr(self, name)))

    @classmethod
    def pick(cls, values: dict[str, Any]) -> typing.Self:
        """This group, from values for several groups."""
        return cls(**{name: values[name] for name in fields_of(cls) if name in values})
