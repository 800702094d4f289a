"""iCaRL (Rebuffi et al., CVPR 2017)."""

from dataclasses import dataclass

from kcl.methods.exemplar_free.lwf_mc import LwfMc, LwfMcOptions
from kcl.methods.shared.exemplars import ExemplarOptions, WithExemplars
from kcl.options.fields import redeclared
from kcl.options.methods import MethodOptions


@dataclass(frozen=True)
class IcarlOptions(ExemplarOptions, LwfMcOptions):
    classifier: str = redeclared(MethodOptions, "classifier", "class_means")


class Icarl(WithExemplars, LwfMc):
    """LwF-MC's loss on the task and the exemplars. It predicts by their nearest class mean."""

    options_class = IcarlOptions
