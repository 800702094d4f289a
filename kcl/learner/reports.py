"""What a Learner tells its caller."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

from kcl.errors import Failure
from kcl.learner.report_page import page


@dataclass(frozen=True)
class Prediction:
    """What a learner makes of one image.

    Attributes:
        label: The best class.
        score: Its score, from 0 to 1. It is a probability if the last update was calibrated.
        top: The best `top_k` pairs of label and score.
        path: The image's file, if it came from one.
        novelty: The share of known images that look more familiar than this one. None unless the
            learner's features have stayed fixed since it was created.
        unknown: Whether `novelty` is above 0.95, or None with it.
    """

    label: str
    score: float
    top: tuple[tuple[str, float], ...]
    path: str | None = None
    novelty: float | None = None
    unknown: bool | None = None


@dataclass(frozen=True)
class Scores:
    """How well a learner labels some images.

    Attributes:
        per_class: Accuracy in percent, for each class that had images.
        counts: The number of those images.
        unscored: The number of images of each class that the learner does not know. They are left
            out of the accuracy.
    """

    per_class: dict[str, float] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    unscored: dict[str, int] = field(default_factory=dict)

    @property
    def accuracy(self) -> float | None:
        """In percent, over all images."""
        return fmean(self.per_class.values(), list(self.counts.values())) if self.counts else None

    def mean_over(self, classes: Iterable[str]) -> float | None:
        """The mean of these classes' accuracies, over those that were scored."""
        scored = [self.per_class[name] for name in classes if name in self.per_class]
        return fmean(scored) if scored else None

    def to_dict(self) -> dict[str, Any]:
        """The attributes and `accuracy`, as plain values for JSON."""
        return {"accuracy": self.accuracy, **asdict(self)}


@dataclass(frozen=True)
class Mistake:
    """An image on which a learner and its label disagree.

    Attributes:
        image: Its path, or its number in the data.
        label: The class that it was given as.
        predicted: The class that the learner takes it for.
        thumbnail: A small JPEG file, if the image was at hand.
    """

    image: str
    label: str
    predicted: str
    thumbnail: bytes | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Report:
    """What an update did.

    Attributes:
        new_classes: Those that it added.
        known_classes: The old classes that it had more images of.
        old_classes: All that the learner knew before it.
        images: The number of training images that it was given.
        steps: The number of gradient steps.
        before: The scores on the validation data before it.
        after: Those after it.
        already_learned: The data had been learned before, so nothing changed.
        calibration_error: The mean gap between score and accuracy on the validation data, from 0
            to 1. None if the scores could not be calibrated.
        known_images: How many of `images` it had learned before, under the same labels.
        relabelled: Each image that it had learned under another label, by its path or its number
            in the data, with that label. Such an image now counts for both classes.
        skipped: Each file that `skip_unreadable` left out, with the reason.
        regressions: The validation images that were right before it, and now are wrong.
        confusions: The ten most frequent errors after it, as (label, predicted, count).
        suspects: The training images that look mislabelled, the clearest case first.
    """

    new_classes: tuple[str, ...]
    known_classes: tuple[str, ...]
    old_classes: tuple[str, ...]
    images: int
    steps: int = 0
    before: Scores = Scores()
    after: Scores = Scores()
    already_learned: bool = False
    calibration_error: float | None = None
    known_images: int = 0
    relabelled: dict[str, str] = field(default_factory=dict, hash=False)
    skipped: dict[str, str] = field(default_factory=dict, hash=False)
    regressions: tuple[Mistake, ...] = ()
    confusions: tuple[tuple[str, str, int], ...] = ()
    suspects: tuple[Mistake, ...] = ()

    @property
    def class_changes(self) -> dict[str, float]:
        """The change in each scored old class's accuracy, in points, the worst first."""
        before = self.before.per_class
        after = self.after.per_class
        changes = {name: after[name] - before[name] for name in before if name in after}
        return dict(sorted(changes.items(), key=lambda item: item[1]))

    @property
    def new_accuracy(self) -> float | None:
        """The mean of the new classes' accuracies, if they were scored."""
        return self.after.mean_over(self.new_classes)

    @property
    def old_accuracy(self) -> float | None:
        """The mean of the old classes' accuracies after the update, if they were scored."""
        return self.after.mean_over(self.old_classes)

    @property
    def forgetting(self) -> float | None:
        """The fall in the old classes' mean accuracy, in points."""
        before = self.before.mean_over(self.old_classes)
        after = self.old_accuracy
        return None if before is None or after is None else before - after

    def to_dict(self) -> dict[str, Any]:
        """The attributes and the properties, as plain values for JSON, without thumbnails."""
        values = {n: list(v) if isinstance(v, tuple) else v for n, v in vars(self).items()}
        for name in ("new_accuracy", "old_accuracy", "forgetting", "class_changes"):
            values[name] = getattr(self, name)
        for name in ("regressions", "suspects"):
            values[name] = [
                {"image": each.image, "label": each.label, "predicted": each.predicted}
                for each in values[name]
            ]
        confusions = [{"label": a, "predicted": b, "count": n} for a, b, n in self.confusions]
        scores = {"before": self.before.to_dict(), "after": self.after.to_dict()}
        return values | scores | {"confusions": confusions}

    def to_html(self) -> str:
        """A page for people, with thumbnails, that needs no other file."""
        return page(self)


class UpdateRejected(Failure):
    """An update broke `max_forgetting`, `max_class_drop` or `min_new_accuracy`, and was undone.

    Attributes:
        report: What the update would have done.
    """

    heading = "rejected"
    exit_code = 3

    def __init__(self, report: Report, limit: float, finding: str | None = None) -> None:
        finding = finding or f"The old classes would lose {report.forgetting:.2f} points"
        super().__init__(f"{finding}, and the limit is {limit:g}. The model is unchanged.")
        self.report = report
