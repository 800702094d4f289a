"""iCaRL (Rebuffi et al., CVPR 2017)."""

from kcl.methods.exemplar_free.lwf_mc import LwfMc
from kcl.methods.shared.exemplars import WithExemplars
from kcl.options.baselines import IcarlOptions


class Icarl(WithExemplars, LwfMc):
    """LwF-MC's loss on the task and the exemplars. It predicts by their nearest class mean."""

    options_class = IcarlOptions
