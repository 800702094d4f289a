"""Mistakes in a user's method that would give a wrong score, or an error that names no cause."""

import inspect
import logging
from typing import Any

import keras

from kcl.backend.graph import UntrackedVariable
from kcl.backend.keras_internals import own_attributes
from kcl.classifiers.linear import LinearHead
from kcl.errors import InputError, first_few
from kcl.methods.variables import parts_of, tracked_variables

_SET_AFTER_BUILDING = {"predictor", "average", "groups", "state_names", "optimizer"}


def refuse_hidden_properties(method_class: type) -> None:
    """A helper that is called `losses` or `weights` would hide what Keras and kcl read there."""
    for name, _ in inspect.getmembers(keras.Model, inspect.isdatadescriptor):
        if inspect.isfunction(getattr(method_class, name)):
            raise _taken(method_class, name)


def own_parts(method: Any) -> dict[str, Any]:
    """The attributes that `build_parts` has added."""
    attributes = own_attributes(method)
    return {name: attributes[name] for name in attributes.keys() - method.base_attributes}


def refuse_replaced_parts(method: Any, parts: dict[str, Any]) -> None:
    for name in sorted(parts.keys() & _SET_AFTER_BUILDING):
        if getattr(method, name) is not parts[name]:
            raise _taken(type(method), name)


def _taken(method_class: type, name: str) -> InputError:
    return InputError(f"{method_class.__name__} uses the name {name}, which is taken. Rename it.")


def refuse_foreign_head(method: Any) -> None:
    if not hasattr(method.predictor, "class_logits"):
        raise InputError(
            f"{type(method).__name__} has no head that kcl can predict with.\n"
            "Call the inherited build_parts, and leave self.head as it makes it."
        )


def refuse_untrained_head(method: Any) -> None:
    """At a task's end. A head that was set by hand, or trained before resuming, has changed."""
    head = method.predictor
    if not (method.predicts_by_classifier and isinstance(head, LinearHead)):
        return
    reached = {identity for group in method.groups.values() for identity in group.reached}
    if reached and id(head.kernel) not in reached and head.is_as_initialised():
        raise InputError(
            f"{type(method).__name__} never trained the head that predicts, so its scores would "
            "mean nothing.\nTake the loss's logits from self.training_logits(features), or "
            "choose a --classifier that needs no head."
        )


def check_variables(method: Any) -> None:
    """Refuse a variable that would never be trained, and warn of one that is never saved."""
    held = {id(variable) for group in method.groups.values() for variable in group.variables}
    idle = {id(variable) for variable in method.trainable_variables} - held
    named = tracked_variables(method)
    names = [name for name, variable in named.items() if id(variable) in idle]
    if names:
        raise InputError(
            f"No optimizer holds the trainable {first_few(names)}.\nMake and build it in "
            "build_parts and list it in any variable_groups, or set trainable=False."
        )
    unsaved = [name for name in named if name not in method.state_names]
    unsaved += [path for path, part in parts_of(method) if isinstance(part, UntrackedVariable)]
    if unsaved:
        logging.getLogger("kcl").warning(
            f"{first_few(unsaved)} will not be saved or resumed. Make variables in build_parts, "
            "with add_weight or within a layer."
        )
