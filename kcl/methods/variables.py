"""A method's variables as arrays under stable names."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from kcl.backend.keras_internals import own_attributes
from kcl.encoders.encoder import Teacher
from kcl.errors import InputError, first_few
from kcl.nn.stored_names import named_variables
from kcl.store.migrations import is_method_state

Arrays = dict[str, np.ndarray]
Variables = dict[str, keras.Variable]


def fill(variable: keras.Variable, values: np.ndarray, blank: float = 0.0) -> None:
    """`values` go into the variable's leading rows and columns, and `blank` into the rest."""
    filled = np.full(variable.shape, blank, variable.dtype)
    filled[_leading(values.shape)] = values
    variable.assign(filled)


def _leading(shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(length) for length in shape)


def parts_of(method: keras.Model) -> Iterator[tuple[str, Any]]:
    """Each attribute, and each item of a list or dict among them, with the way to it."""

    def within(path: str, part: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(part, dict | list | tuple):
            for key, item in part.items() if isinstance(part, dict) else enumerate(part):
                yield from within(f"{path}[{key}]", item)
        else:
            yield path, part

    for attribute, part in own_attributes(method).items():
        yield from within(attribute, part)


def tracked_variables(method: Any) -> Variables:
    """All that Keras tracks for a method, each once, except its task weights."""
    parts = list(parts_of(method))
    # Of several layers of one class, one has its stored name, and the others their attributes'.
    holders: dict[str, Any] = {}
    for _, part in sorted(parts, key=lambda pair: pair[0] != _name_by_class(pair[1])):
        holders.setdefault(_name_by_class(part), part)
    named = [
        pair
        for path, part in parts
        for pair in named_variables(path, part, by_attribute=_is_second(part, holders))
    ]
    reached = {id(variable) for _, variable in named}
    others = [variable for variable in method.variables if id(variable) not in reached]
    named += [(f"variables[{index}]", variable) for index, variable in enumerate(others)]
    variables: Variables = {}
    taken = {id(variable) for variable in method.task_weights.values()}
    for name, variable in named:
        if id(variable) in taken:
            continue
        if name in variables:
            raise InputError(f"Two of the method's variables are stored as {name}. Rename one.")
        variables[name] = variable
        taken.add(id(variable))
    return variables


def _name_by_class(part: Any) -> str:
    is_declared = isinstance(part, keras.Layer) and "stored_name" not in vars(part)
    return getattr(part, "stored_name", "") if is_declared else ""


def _is_second(part: Any, holders: dict[str, Any]) -> bool:
    name = _name_by_class(part)
    return bool(name) and holders[name] is not part


def lasting_variables(method: Any) -> Variables:
    """What a method carries from one task to the next."""
    tracked = tracked_variables(method)
    return {name: variable for name, variable in tracked.items() if name in method.state_names}


def own_variables(method: Any) -> Variables:
    """The lasting ones that are not the backbone's."""
    of_backbone = set(map(id, method.backbone.variables))
    lasting = lasting_variables(method)
    return {name: variable for name, variable in lasting.items() if id(variable) not in of_backbone}


def all_variables(method: Any) -> Variables:
    """The lasting variables, and those that each task makes afresh."""
    numbered = {
        f"optimizer/{name}": group.state() for name, group in method.optimizer_groups.items()
    }
    for _, part in parts_of(method):
        if isinstance(part, Teacher):
            numbered[part.stored_name] = part.variables
    loss_scale = method.optimizer_groups.loss_scale
    if loss_scale:
        numbered["loss_scale"] = [loss_scale.scale, loss_scale.good_steps]
    variables = lasting_variables(method)
    for name, of_part in numbered.items():
        variables |= {f"{name}/{position}": each for position, each in enumerate(of_part)}
    return variables | {f"task/{name}": weight for name, weight in method.task_weights.items()}


def get_state(method: Any, variables: Variables) -> Arrays:
    arrays = {name: np.array(variable.numpy()) for name, variable in variables.items()}
    return arrays | method.plain_attributes.arrays() | {"tasks_begun": np.array(method.tasks_begun)}


def mismatches(variables: Variables, arrays: Arrays) -> list[str]:
    """How the arrays fall short of these variables."""
    problems = []
    for name, variable in variables.items():
        shape = tuple(variable.shape)
        if name not in arrays:
            problems.append(f"{name} is missing")
        elif arrays[name].shape != shape:
            problems.append(f"{name} has the shape {arrays[name].shape} and not {shape}")
    return problems


def spare_names(variables: Variables, arrays: Arrays) -> list[str]:
    """Of the arrays that belong to a method, those that none of these variables takes."""
    return [name for name in arrays if name not in variables and is_method_state(name)]


def set_state(method: Any, variables: Variables, arrays: Arrays) -> None:
    spare = [f"{name} has no variable" for name in spare_names(variables, arrays)]
    problems = mismatches(variables, arrays) + spare
    if problems:
        raise InputError(f"The saved state does not fit the method: {first_few(problems, 3)}.")
    for name, variable in variables.items():
        variable.assign(arrays[name])
    method.tasks_begun = int(arrays["tasks_begun"])
    method.plain_attributes.restore(arrays)
    method.trace_prediction_anew()


def grown(variables: Variables, arrays: Arrays) -> Arrays:
    """The state of the same method when it was smaller, with initial values for what is new.

    Each array fills the leading entries of its variable.
    """
    spare = spare_names(variables, arrays)
    filled = {name: array for name, array in arrays.items() if name not in spare}
    for name, variable in variables.items():
        filled[name] = np.array(variable.numpy())
        if name in arrays:
            old_shape = arrays[name].shape
            if len(old_shape) != variable.ndim or np.greater(old_shape, variable.shape).any():
                raise InputError(f"{name} cannot grow from {old_shape} to {tuple(variable.shape)}.")
            filled[name][_leading(arrays[name].shape)] = arrays[name]
    return filled
