"""Continual learning for Keras 3 and TensorFlow.

Names are imported on first use, so `import kcl` is instant and changes no global setting.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kcl.errors import InputError as InputError
    from kcl.experiments.own_loop import Experiment as Experiment
    from kcl.experiments.running import run as run
    from kcl.learner.learner import Learner as Learner
    from kcl.learner.reports import UpdateRejected as UpdateRejected
    from kcl.methods.base import Method as Method
    from kcl.methods.phase import Phase as Phase
    from kcl.options.fields import option as option
    from kcl.options.methods import MethodOptions as MethodOptions
    from kcl.options.methods import ReplayOptions as ReplayOptions

__version__ = "0.1.0"

_HOMES = {
    "InputError": "kcl.errors",
    "Learner": "kcl.learner.learner",
    "UpdateRejected": "kcl.learner.reports",
    "run": "kcl.experiments.running",
    "Experiment": "kcl.experiments.own_loop",
    # For a method of one's own
    "Method": "kcl.methods.base",
    "Phase": "kcl.methods.phase",
    "MethodOptions": "kcl.options.methods",
    "ReplayOptions": "kcl.options.methods",
    "option": "kcl.options.fields",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kcl' has no attribute {name!r}")
    if _HOMES[name].startswith(("kcl.methods", "kcl.learner.learner", "kcl.experiments")):
        importlib.import_module("kcl.backend.startup").check_keras()
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
