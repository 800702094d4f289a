"""A method whose network grows is built anew for each task, and takes over what it had learned."""

import keras

from kcl.backend.tracing import in_float32
from kcl.encoders.encoder import Encoder
from kcl.errors import InputError
from kcl.methods import building
from kcl.methods.base import Method
from kcl.methods.variables import get_state, grown, own_variables, set_state


def grown_for_next_task(method: Method) -> Method:
    task = method.grown_for_task + 1
    with building.seeded(method.seed, task, "growth"), in_float32():
        backbone = method.grow()
    _check(backbone, method)
    larger = type(method)(
        Encoder(backbone, method.image_encoder.format),
        method.options,
        method.capacity,
        seed=method.seed,
        precision=method.backbone_precision,
        grown_for_task=task,
    )
    variables = own_variables(larger)
    set_state(larger, variables, grown(variables, get_state(method, own_variables(method))))
    return larger


def _check(backbone: keras.Model, method: Method) -> None:
    takes_pixels = getattr(backbone, "input_shape", None) == method.backbone.input_shape
    if not (takes_pixels and len(backbone.outputs) == 1 and len(backbone.output_shape) == 2):
        raise InputError(
            f"{type(method).__name__}.grow must return a keras.Model from inputs of "
            f"{method.backbone.input_shape} to one vector an image."
        )
