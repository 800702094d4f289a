"""A stage of a task."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass

from kcl.nn.losses import Terms
from kcl.pipelines.sources import Source
from kcl.pipelines.streams.batch import Batch


@dataclass(frozen=True)
class Phase:
    """One loop over some images. `Method.phases` lists those of a task.

    The optimizers and their schedules restart with each phase.

    Args:
        name: Phases of one name share a traced step, so they must have the same loss and groups.
        data: The images, which are trained on as they are, without replay. By default, the
            task's own with their replay. The first phase on those fills the memory.
        loss: Takes a batch and returns named terms. By default, the method's `loss_terms`.
        epochs: Passes over the images. By default, as many as the task has.
        steps: Take so many steps on the method's `noise` alone, in place of passes over images.
        images_per_class: Images come in runs of so many of one class, and the classes take turns.
        rate_factor: Multiplies every learning rate.
        groups: The names of the optimizer groups that it trains. By default, all.
        begin: Called once before the first step, and not again when a run resumes.

    Example:

    ```python
    def phases(self, stream):
        return [
            kcl.Phase("learning"),
            kcl.Phase("review", stream.stored.source(), epochs=2, rate_factor=0.1),
        ]
    ```
    """

    name: str
    data: Source | None = None
    loss: Callable[[Batch], Terms] | None = None
    _: KW_ONLY
    epochs: int | None = None
    steps: int | None = None
    images_per_class: int = 1
    rate_factor: float = 1.0
    groups: Sequence[str] | None = None
    begin: Callable[[], None] | None = None
