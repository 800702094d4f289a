"""Experience replay (Chaudhry et al., 2019)."""

from kcl.methods.finetune import Finetune
from kcl.options.methods import ReplayOptions


class Er(Finetune):
    """One cross-entropy over the stream batch joined with a batch from the memory.

    The options ask for a memory, and the pipeline does the joining.
    """

    options_class = ReplayOptions
    reads_replay_apart = False
