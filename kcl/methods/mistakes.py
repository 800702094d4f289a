"""Mistakes in a user's method that would give a wrong score, or an error that names no cause."""

import inspect
import logging
from typing import Any

import keras

from kcl.backend.graph import UntrackedVariable
from kcl.backend.keras_internals import own_attributes
from kcl.classifiers.classifier import Classifier
from kcl.classifiers.linear import LinearHead
from kcl.errors import InputError, first_few
from kcl.methods.variables import parts_of, tracked_variables

_KEPT_BY_KCL = ("active", "learned", "old", "backbone", "capacity", "tasks_begun", "task_weights")
_WRAPPED_BY_KERAS = {"build", "quantize"}
_HOOKS_THAT_MAY_SET_THE_HEAD = (
    *("phases", "begin_task", "end_task", "prepare_prediction"),
    *("update", "after_step"),
)


def refuse_hidden_properties(method_class: type) -> None:
    """A helper that is called `losses` or `weights` would hide what Keras and kcl read there."""
    for name, _ in inspect.getmembers(keras.Model, inspect.isdatadescriptor):
        if inspect.isfunction(getattr(method_class, name)):
            raise _taken(method_class, name)


def added_parts(method: Any, before: dict[str, Any]) -> dict[str, Any]:
    """The attributes that `build_parts` has added. It must have left kcl's own alone."""
    attributes = own_attributes(method)
    for name in _KEPT_BY_KCL:
        if attributes[name] is not before[name]:
            raise _taken(type(method), name)
    return {name: attributes[name] for name in attributes.keys() - before.keys()}


def refuse_replaced_parts(method: Any, parts: dict[str, Any]) -> None:
    for name, part in sorted(parts.items()):
        if not name.startswith("_") and getattr(method, name) is not part:
            raise _taken(type(method), name)
    for name in sorted(vars(method).keys() - parts.keys() - _WRAPPED_BY_KERAS):
        helper = getattr(type(method), name, None)
        if inspect.isfunction(helper) and helper is not getattr(keras.Model, name, None):
            raise _taken(type(method), name)


def _taken(method_class: type, name: str) -> InputError:
    return InputError(f"{method_class.__name__} uses the name {name}, which is taken. Rename it.")


def refuse_unable_to_predict(method: Any) -> None:
    name = type(method).__name__
    if method.overrides("grow") and method.weight_average is not None:
        raise InputError(f"{name} grows, so its weights have no average. Remove weight_averaging.")
    has_a_layer = isinstance(method.predicting_classifier, keras.Layer)
    if not (has_a_layer or method.overrides("class_logits")):
        raise InputError(
            f"{name} has no head to predict with.\nCall the inherited build_parts, set self.head "
            "to a Keras layer, or define class_logits."
        )


def refuse_wrong_outputs(method: Any) -> None:
    """Of a head that is a plain Keras layer, which this builds."""
    head = method.head
    own = isinstance(head, keras.Layer) and not isinstance(head, Classifier)
    if not own or method.overrides("class_logits"):
        return
    shape = tuple(head(keras.ops.zeros((1, method.feature_width))).shape[1:])
    if shape != (method.capacity,):
        raise InputError(
            f"The head of {type(method).__name__} gives logits of shape {shape}. Give it "
            "self.capacity outputs."
        )


def refuse_unscored_features(method: Any) -> None:
    """Prediction takes the backbone's own features, whatever `features` makes of them."""
    if not method.overrides("features"):
        return
    encoder = method.image_encoder
    passes = []

    def noting(inputs: Any, network: Any = None) -> Any:
        passes.append((inputs, type(encoder).features(encoder, inputs, network)))
        return passes[-1][1]

    def compare(images: Any) -> None:
        takes_a_mode = "training" in inspect.signature(method.features).parameters
        features = method.features(images, **({"training": False} if takes_a_mode else {}))
        made_of_images = [output for inputs, output in passes if inputs is images]
        is_unchanged = any(features is output for output in made_of_images)
        if not (is_unchanged or (made_of_images and method.overrides("class_logits"))):
            raise InputError(
                f"{type(method).__name__} overrides features, which scoring and prediction do not "
                "call.\nPut its prompt or adapter into the backbone with wrap_backbone, or apply "
                "what follows the backbone in class_logits too."
            )

    encoder.features = noting
    try:
        encoder.traced(compare, encoder.images_spec)
    finally:
        del encoder.features


def refuse_head_beyond_the_step(method: Any) -> None:
    """Once the step is traced, if nothing but that step could train the head."""
    if not method.overrides(*_HOOKS_THAT_MAY_SET_THE_HEAD):
        refuse_untrained_head(method)


def refuse_untrained_head(method: Any) -> None:
    """A head that was set by hand, or trained before resuming, has changed."""
    head = method.predicting_classifier
    if method.overrides("class_logits") or not isinstance(head, LinearHead):
        return
    reached = {identity for group in method.optimizer_groups.values() for identity in group.reached}
    if reached and id(head.kernel) not in reached and head.is_as_initialised():
        raise InputError(
            f"{type(method).__name__} never trained the head that predicts, so its scores would "
            "mean nothing.\nTake the loss's logits from self.training_logits(features), "
            "make your own classifier self.head, or choose a --classifier that needs no head."
        )


def check_variables(method: Any) -> None:
    """Refuse a variable that would never be trained, and warn of one that is never saved."""
    held = {
        id(variable) for group in method.optimizer_groups.values() for variable in group.variables
    }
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
