"""Refusing a step that was traced with an attribute's value, once that value has changed."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from kcl.errors import InputError, first_few

_reads: dict[int, set[str]] = {}  # by the id of the method that is being traced


class NotesReads:
    """While its step is traced, it notes which of its attributes are read."""

    if not TYPE_CHECKING:  # mypy would take every name for an attribute

        def __getattribute__(self, name: str) -> Any:
            if id(self) in _reads:
                _reads[id(self)].add(name)
            return super().__getattribute__(name)


class TracedAttributes:
    """The method's own attributes that one trace has read. Its graph holds them as constants."""

    def __init__(self, method: Any) -> None:
        self._method = method
        self._values: dict[str, Any] = {}

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        method = self._method
        read = _reads[id(method)] = set()
        try:
            yield
        finally:
            del _reads[id(method)]
        own = sorted(read - method.base_attributes)
        self._values = {name: self._value_of(name) for name in own}

    def _value_of(self, name: str) -> Any:
        """A property is not evaluated. What it has read is noted by itself."""
        return _frozen(inspect.getattr_static(self._method, name, None))

    def refuse_changes(self) -> None:
        traced = self._values
        changed = [f"self.{name}" for name in traced if self._value_of(name) != traced[name]]
        if changed:
            raise InputError(
                f"The step reads {first_few(changed)}, which has changed since the step became a "
                "graph.\nMake it a variable in build_parts, with add_weight, and assign to that."
            )


class _Identity:
    """Stands for an object whose own == compares entries, as a tensor's or a variable's does."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def _frozen(value: Any) -> Any:
    """A copy that equals a later one unless a graph would have to differ."""
    if isinstance(value, dict):
        return {key: _frozen(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_frozen(item) for item in value]
    if isinstance(value, set):
        return frozenset(value)
    if isinstance(value, np.ndarray | np.generic | float):
        return np.shape(value), np.asarray(value).tobytes()
    if isinstance(value, int | str):
        return value
    return _Identity(value)
