"""A method's variables as arrays under stable names."""

from collections.abc import Iterator

import keras
import numpy as np

from kcl.methods.shared.method import Method
from kcl.pipelines.errors import InputError

Arrays = dict[str, np.ndarray]


def lasting_variables(method: Method) -> dict[str, keras.Variable]:
    """What a method carries from one task to the next."""

    def named() -> Iterator[tuple[str, keras.Variable]]:
        for attribute, part in vars(method).items():
            if isinstance(part, keras.Variable):
                yield attribute, part
            elif isinstance(part, keras.Layer):
                # Keras names layers by a global count, so nested variables go by position.
                nested = bool(part._layers)
                for index, variable in enumerate(part.variables):
                    yield f"{attribute}/{index if nested else variable.name}", variable

    return dict(named())


def all_variables(method: Method) -> dict[str, keras.Variable]:
    """Those, and what `begin_task` makes afresh."""
    parts = {f"optimizer/{name}": group.state() for name, group in method.groups.items()}
    if method.teacher is not None:
        parts["teacher"] = method.teacher.variables
    if method.loss_scale is not None:
        parts["loss_scale"] = [method.loss_scale.scale, method.loss_scale.good_steps]
    numbered = {f"{name}/{i}": v for name, own in parts.items() for i, v in enumerate(own)}
    named = {f"task/{name}": variable for name, variable in method.task_weights.items()}
    return lasting_variables(method) | numbered | named


def get_state(method: Method, variables: dict[str, keras.Variable]) -> Arrays:
    arrays = {name: np.array(variable.numpy()) for name, variable in variables.items()}
    return arrays | {"tasks_begun": np.array(method.tasks_begun)}


def set_state(method: Method, variables: dict[str, keras.Variable], arrays: Arrays) -> None:
    """Arrays from a smaller capacity fill the leading rows and columns."""
    for name, variable in variables.items():
        if name not in arrays:
            raise InputError(f"The saved state has no {name}, which this method needs.")
        value = arrays[name]
        if value.shape != tuple(variable.shape):
            grown = np.array(variable.numpy())
            grown[tuple(map(slice, value.shape))] = value
            value = grown
        variable.assign(value)
    method.tasks_begun = int(arrays["tasks_begun"])
