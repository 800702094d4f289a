"""The upper bound."""

from kcl.methods.finetune import Finetune


class Joint(Finetune):
    """Trains on all tasks pooled and shuffled: online with one epoch, offline with more."""

    def stages(self, tasks: int) -> list[range]:
        return [range(tasks)]
