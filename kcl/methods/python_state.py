"""A method's plain attributes: a graph holds them as constants, and Keras does not save them."""

import ast
import contextlib
import inspect
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from kcl.backend.graph import is_eager_tensor
from kcl.backend.keras_internals import SET_WHILE_FITTING
from kcl.errors import InputError, first_few

_reads: dict[int, set[str]] = {}  # by the id of the method that is being traced
_STORED = "attributes/"


class TaskIndex:
    """Not a property, so that a method may have an attribute of its own under the same name."""

    def __get__(self, method: Any, owner: Any = None) -> int:
        return 0 if method is None else max(method.tasks_begun - 1, method.grown_for_task)


class NotesReads:
    """While its step is traced, it notes which of its attributes are read."""

    if not TYPE_CHECKING:  # mypy would take every name for an attribute

        def __getattribute__(self, name: str) -> Any:
            if id(self) in _reads:
                _reads[id(self)].add(name)
            return super().__getattribute__(name)


class _NotPlain(Exception):
    pass


def _spelled(value: Any) -> Any:
    """The value as a literal, in which a dict with the key None stands for any other kind."""
    if isinstance(value, np.ndarray | np.generic) or is_eager_tensor(value):
        array = np.asarray(value)
        if array.dtype.hasobject:
            raise _NotPlain
        kind = "tensor" if is_eager_tensor(value) else "array"
        kind = "scalar" if isinstance(value, np.generic) else kind
        return {None: (kind, array.dtype.str, array.shape, array.tobytes())}
    if isinstance(value, float) and not np.isfinite(value):
        return {None: ("float", str(value))}
    if value is None or type(value) in (bool, int, float, str, bytes):
        return value
    if isinstance(value, dict):
        return {None: ("dict", [(_spelled(key), _spelled(item)) for key, item in value.items()])}
    if isinstance(value, set):
        return {None: ("set", sorted(map(_spelled, value), key=repr))}
    if isinstance(value, list):
        return [_spelled(item) for item in value]
    if isinstance(value, tuple) and not hasattr(value, "_fields"):
        return tuple(_spelled(item) for item in value)
    raise _NotPlain


def _read_back(spelled: Any) -> Any:
    if isinstance(spelled, list | tuple):
        return type(spelled)(_read_back(item) for item in spelled)
    if not isinstance(spelled, dict):
        return spelled
    kind, content, *of_array = spelled[None]
    if kind in ("float", "dict", "set"):
        return {"float": float, "dict": dict, "set": set}[kind](_read_back(content))
    shape, data = of_array
    array = np.frombuffer(data, content).reshape(shape).copy()
    if kind == "tensor":
        return keras.ops.convert_to_tensor(array)
    return array[()] if kind == "scalar" else array


def _as_text(value: Any) -> str | None:
    """None for anything but numbers, text, arrays and collections of those."""
    try:
        return repr(_spelled(value))
    except _NotPlain:
        return None


class PlainAttributes:
    """Stores those of a method's own plain attributes that have changed since it was built."""

    def __init__(self, method: Any, own_names: Collection[str]) -> None:
        self._method = lambda: method  # Keras would track it
        self._foreign = {*vars(method), *SET_WHILE_FITTING} - {*own_names}
        self._initial = self.texts()

    def is_own(self, name: str) -> bool:
        return name not in self._foreign and not name.startswith("_self_")

    def texts(self) -> dict[str, str]:
        own = {name: value for name, value in vars(self._method()).items() if self.is_own(name)}
        texts = {name: _as_text(value) for name, value in own.items()}
        return {name: text for name, text in texts.items() if text is not None}

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            _STORED + name: np.frombuffer(text.encode(), np.uint8)
            for name, text in self.texts().items()
            if text != self._initial.get(name)
        }

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        wanted = self._initial | {
            name.removeprefix(_STORED): array.tobytes().decode()
            for name, array in arrays.items()
            if name.startswith(_STORED)
        }
        now = self.texts()
        for name, text in wanted.items():
            if self.is_own(name) and text != now.get(name):
                setattr(self._method(), name, _read_back(ast.literal_eval(text)))


class TracedAttributes:
    """The attributes that one trace has read, with their values at that time."""

    def __init__(self, method: Any) -> None:
        self._method = method
        self._values: dict[str, Any] = {}

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        method = self._method
        before = method.plain_attributes.texts()
        read = _reads[id(method)] = set()
        try:
            yield
        finally:
            del _reads[id(method)]
        own = [name for name in read if method.plain_attributes.is_own(name)]
        self._values = {name: self._value_of(name) for name in {*own, *read & {"tasks_begun"}}}
        # One that was None is being given its value for good.
        counted = [n for n in own if before.get(n, "None") not in ("None", self._values[n])]
        if counted:
            raise InputError(
                f"The step changes {_named(counted)}, which its graph would do only once.\n"
                "Make it a variable in build_parts, with add_weight, and assign to that."
            )

    def _value_of(self, name: str) -> Any:
        """A property is not evaluated. What it has read is noted by itself."""
        value = inspect.getattr_static(self._method, name, None)
        return _as_text(value) or _Identities(value)

    def have_changed(self) -> bool:
        now = {name: self._value_of(name) for name in self._values}
        changed = [name for name, value in now.items() if value != self._values[name]]
        unstorable = [name for name in changed if not isinstance(now[name], str)]
        if unstorable:
            raise InputError(
                f"The step reads {_named(unstorable)}, which has changed and cannot be saved.\n"
                "Make it in build_parts, and change its variables in place."
            )
        return bool(changed)


def _named(attributes: list[str]) -> str:
    return first_few(sorted(f"self.{name}" for name in attributes))


class _Identities:
    """Stands for objects whose own == may compare entries, as a variable's does."""

    def __init__(self, value: Any) -> None:
        self._leaves = keras.tree.flatten(value)  # held, so that no id comes twice
        self._keys = [_as_text(leaf) or id(leaf) for leaf in self._leaves]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identities) and other._keys == self._keys
