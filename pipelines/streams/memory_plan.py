"""What a method asks of the replay memory. Options make this, so it imports no TensorFlow."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MemoryPlan:
    """How a method's memory is filled, and how its images come back."""

    capacity: int
    policy: str
    rows: int = 0  # in one replay batch
    draws: int = 1  # independent replay batches a step
    finished_tasks_only: bool = False  # a task's images are not replayed until it has ended
    offered_early: bool = False  # images are offered in a task's first epoch, not its last
    offered_every_epoch: bool = False  # so an image may take several slots
    mixed_in: bool = False  # stored images are shuffled in among the task's own

    @property
    def rows_per_step(self) -> int:
        return self.draws * min(self.rows, self.capacity)


NO_MEMORY = MemoryPlan(0, "chosen")
