"""The names under which variables are stored.

kcl's own layers and variables declare a `stored_name`, so renaming an attribute cannot change a
file. The parts of a user's method declare none, and go by the attribute that holds them.
"""

import re
from collections.abc import Iterator
from typing import Any, TypeVar

import keras

from kcl.backend import keras_internals

_NUMBERED_BY_KERAS = r"variable(_\d+)?"  # the name of a weight that was given none

T = TypeVar("T")


def stored_as(name: str, part: T) -> T:
    """Declares the stored name of a layer or a variable, and returns it."""
    setattr(part, "stored_name", name)  # noqa: B010 (Keras's classes have no such attribute)
    return part


def named_variables(
    attribute: str, part: Any, by_attribute: bool = False
) -> Iterator[tuple[str, keras.Variable]]:
    """The variables of a part that this attribute holds, each with its stored name."""
    if isinstance(part, keras.Variable):
        yield getattr(part, "stored_name", attribute), part
    elif isinstance(part, keras.random.SeedGenerator):
        yield f"{attribute}[state]", part.state
    elif isinstance(part, keras.Layer):
        yield from _of_layer(
            attribute if by_attribute else getattr(part, "stored_name", attribute), part
        )


def _of_layer(prefix: str, layer: keras.Layer) -> Iterator[tuple[str, keras.Variable]]:
    sublayers = keras_internals.sublayers(layer)
    declared = {getattr(sublayer, "stored_name", None) for sublayer in sublayers} - {None}
    if len(declared) < len(sublayers):
        # Keras numbers the layers of a network by a global count, so these go by position.
        for position, variable in enumerate(layer.variables):
            yield f"{prefix}/{position}", variable
        return
    nested = {id(variable) for sublayer in sublayers for variable in sublayer.variables}
    own = [variable for variable in layer.variables if id(variable) not in nested]
    names = [variable.name for variable in own]
    for position, (name, variable) in enumerate(zip(names, own, strict=True)):
        ambiguous = re.fullmatch(_NUMBERED_BY_KERAS, name) or names.count(name) > 1
        yield f"{prefix}/{position if ambiguous else name}", variable
    for sublayer in sublayers:
        yield from _of_layer(f"{prefix}/{sublayer.stored_name}", sublayer)
