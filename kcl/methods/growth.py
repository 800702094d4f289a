"""A method whose network grows is built anew for each task, and takes over what it had learned."""

from kcl.backend.tracing import in_float32
from kcl.encoders.encoder import Encoder
from kcl.methods import building
from kcl.methods.base import Method
from kcl.methods.variables import get_state, grown, own_variables, set_state


def grown_for_next_task(method: Method) -> Method:
    task = method.grown_for_task + 1
    with building.seeded(method.seed, task, "growth"), in_float32():
        backbone = method.grow()
    building.check_backbone(backbone, like=method.backbone, hook=f"{type(method).__name__}.grow")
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
