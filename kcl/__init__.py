"""Continual learning for Keras 3 and TensorFlow.

Names are imported on first use, so `import kcl` is instant and changes no global setting.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kcl.methods.shared.method import Method as Method
    from kcl.methods.shared.phase import Phase as Phase
    from kcl.options.fields import option as option
    from kcl.options.methods import MethodOptions as MethodOptions
    from kcl.options.methods import ReplayOptions as ReplayOptions
    from kcl.pipelines.errors import InputError as InputError
    from kcl.production.learner import Learner as Learner
    from kcl.production.reports import UpdateRejected as UpdateRejected
    from kcl.research.experiment import Experiment as Experiment
    from kcl.research.running import run as run

__version__ = "0.1.0"

_HOMES = {
    "InputError": "kcl.pipelines.errors",
    "Learner": "kcl.production.learner",
    "UpdateRejected": "kcl.production.reports",
    "run": "kcl.research.running",
    "Experiment": "kcl.research.experiment",
    # For a method of one's own
    "Method": "kcl.methods.shared.method",
    "Phase": "kcl.methods.shared.phase",
    "MethodOptions": "kcl.options.methods",
    "ReplayOptions": "kcl.options.methods",
    "option": "kcl.options.fields",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kcl' has no attribute {name!r}")
    if _HOMES[name].startswith(("kcl.methods", "kcl.production.learner", "kcl.research")):
        importlib.import_module("kcl.startup").check_keras()
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
