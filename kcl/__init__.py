"""Continual learning for Keras 3 and TensorFlow.

Names are imported on first use, so `import kcl` is instant and changes no global setting.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kcl.classifiers.linear import LinearHead as LinearHead
    from kcl.encoders.tokens import split_at_tokens as split_at_tokens
    from kcl.errors import InputError as InputError
    from kcl.experiments.own_loop import Experiment as Experiment
    from kcl.experiments.running import run as run
    from kcl.learner.learner import Learner as Learner
    from kcl.learner.results import UpdateRejected as UpdateRejected
    from kcl.methods.base import Method as Method
    from kcl.methods.phase import Phase as Phase
    from kcl.methods.shared.exemplars import ExemplarOptions as ExemplarOptions
    from kcl.methods.shared.exemplars import WithExemplars as WithExemplars
    from kcl.nn.losses import Observed as Observed
    from kcl.nn.losses import cross_entropies as cross_entropies
    from kcl.nn.losses import cross_entropy as cross_entropy
    from kcl.nn.losses import distillation as distillation
    from kcl.nn.losses import masked as masked
    from kcl.nn.optimization import Group as Group
    from kcl.nn.optimization import OptimizerConfig as OptimizerConfig
    from kcl.options.fields import option as option
    from kcl.options.methods import MethodOptions as MethodOptions
    from kcl.options.methods import ReplayOptions as ReplayOptions
    from kcl.pipelines.streams.batch import Batch as Batch
    from kcl.pipelines.streams.memory_plan import MemoryPlan as MemoryPlan
    from kcl.pipelines.streams.task_stream import TaskStream as TaskStream

__version__ = "0.1.0"

_HOMES = {
    "InputError": "kcl.errors",
    "Learner": "kcl.learner.learner",
    "UpdateRejected": "kcl.learner.results",
    "run": "kcl.experiments.running",
    "Experiment": "kcl.experiments.own_loop",
    # For a method of one's own
    "Method": "kcl.methods.base",
    "Phase": "kcl.methods.phase",
    "MethodOptions": "kcl.options.methods",
    "ReplayOptions": "kcl.options.methods",
    "option": "kcl.options.fields",
    "LinearHead": "kcl.classifiers.linear",
    "split_at_tokens": "kcl.encoders.tokens",
    "WithExemplars": "kcl.methods.shared.exemplars",
    "ExemplarOptions": "kcl.methods.shared.exemplars",
    "Observed": "kcl.nn.losses",
    "cross_entropies": "kcl.nn.losses",
    "cross_entropy": "kcl.nn.losses",
    "distillation": "kcl.nn.losses",
    "masked": "kcl.nn.losses",
    "Group": "kcl.nn.optimization",
    "OptimizerConfig": "kcl.nn.optimization",
    "Batch": "kcl.pipelines.streams.batch",
    "MemoryPlan": "kcl.pipelines.streams.memory_plan",
    "TaskStream": "kcl.pipelines.streams.task_stream",
}
__all__ = list(_HOMES)
_WITHOUT_TENSORFLOW = (
    "kcl.errors",
    "kcl.learner.results",
    "kcl.options",
    "kcl.pipelines.streams.memory_plan",
)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kcl' has no attribute {name!r}")
    startup = importlib.import_module("kcl.backend.startup")
    if not _HOMES[name].startswith(_WITHOUT_TENSORFLOW):
        startup.import_tensorflow_as_a_guest()
    if _HOMES[name].startswith(("kcl.methods", "kcl.learner.learner", "kcl.experiments")):
        startup.check_keras()
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
