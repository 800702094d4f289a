"""The upper bound."""

from dataclasses import dataclass
from typing import ClassVar

from kcl.methods.finetune import Finetune
from kcl.options.methods import (
    MethodOptions,
)


@dataclass(frozen=True)
class JointOptions(MethodOptions):
    pools_tasks: ClassVar[bool] = True


class Joint(Finetune):
    """Trains on all tasks pooled and shuffled: online with one epoch, offline with more."""

    options_class = JointOptions
