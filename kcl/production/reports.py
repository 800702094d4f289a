"""What a Learner tells its caller."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean

from kcl.errors import Failure


@dataclass(frozen=True)
class Prediction:
    """`top` holds the best (label, score) pairs. Scores lie in [0, 1] and are not calibrated."""

    label: str
    score: float
    top: tuple[tuple[str, float], ...]
    path: str | None = None


@dataclass(frozen=True)
class Scores:
    """Accuracy in percent, and the number of images that it was measured on, by class."""

    per_class: dict[str, float] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)

    @property
    def accuracy(self) -> float | None:
        """Over all images."""
        return fmean(self.per_class.values(), list(self.counts.values())) if self.counts else None

    def mean_over(self, classes: Iterable[str]) -> float | None:
        """The mean of these classes' accuracies, over those that were scored."""
        scored = [self.per_class[name] for name in classes if name in self.per_class]
        return fmean(scored) if scored else None


@dataclass(frozen=True)
class Report:
    """An update. `known_classes` are those of `old_classes` that it had more images of."""

    new_classes: tuple[str, ...]
    known_classes: tuple[str, ...]
    old_classes: tuple[str, ...]
    images: int
    steps: int = 0
    before: Scores = Scores()
    after: Scores = Scores()
    already_learned: bool = False

    @property
    def new_accuracy(self) -> float | None:
        return self.after.mean_over(self.new_classes)

    @property
    def old_accuracy(self) -> float | None:
        return self.after.mean_over(self.old_classes)

    @property
    def forgetting(self) -> float | None:
        """The fall in the old classes' mean accuracy, in points."""
        before, after = self.before.mean_over(self.old_classes), self.old_accuracy
        return None if before is None or after is None else before - after


class UpdateRejected(Failure):
    """An update cost the old classes more than `max_forgetting`, and was undone."""

    heading = "rejected"
    exit_code = 3

    def __init__(self, report: Report, limit: float) -> None:
        super().__init__(
            f"The old classes would lose {report.forgetting:.2f} points, and the limit is "
            f"{limit:g}. The model is unchanged."
        )
        self.report = report
