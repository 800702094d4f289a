"""What a Learner tells its caller."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from kcl.errors import Failure
from kcl.learner.report_page import page


def example_id(digest: Any) -> str:
    return f"{int(digest):016x}"


def example_name(digest: Any) -> str:
    """Names a photo that came from no file."""
    return f"example {example_id(digest)}"


@dataclass(frozen=True)
class Example:
    """An image that a learner knows.

    Attributes:
        id: Sixteen hexadecimal digits that follow from its pixels.
        label: Its class. For one that is set aside, the class that was last named for it.
        path: Its file, if it came from one.
        update: The number of the update that brought it, or None if that is not known.
        held_out: It serves for scoring, and is not learned.
        similarity: From `nearest`: the cosine between its features and the image's.
        group: What it comes from, if a `group_column` has named that.
        set_aside: Why it is not in use: `"removed"`, `"conflict"`, or `"no class"` for a held-out
            image whose class has gone. None for all others.
    """

    id: str
    label: str
    path: str | None
    update: int | None
    held_out: bool
    similarity: float | None = field(default=None, compare=False)
    group: str | None = None
    set_aside: str | None = None


@dataclass(frozen=True)
class Suggestion:
    """A group of photos that look alike.

    Attributes:
        path: Its most typical photo.
        members: The paths of all of its photos, the most typical first.
        like: The known class that it resembles, or None.
    """

    path: str
    members: tuple[str, ...] = field(repr=False)
    like: str | None = None


@dataclass(frozen=True)
class Erased:
    """What `unlearn` or `forget` reaches.

    Attributes:
        images: How many images go, counting those that only older versions hold.
        versions: The versions in the learner's folder that the next save deletes.
        files: The images' files that are still there. They would come back as new images.
    """

    images: int
    versions: tuple[int, ...]
    files: tuple[str, ...]


@dataclass(frozen=True)
class Mistake:
    """An image on which a learner and its label disagree.

    Attributes:
        image: Its path, its number in the data, or its id as an example.
        label: The class that it was given as.
        predicted: The class that the learner takes it for.
        thumbnail: A small JPEG file, if the image was at hand.
    """

    image: str
    label: str
    predicted: str
    thumbnail: bytes | None = field(default=None, repr=False)

    def to_dict(self) -> dict[str, str]:
        """Without the thumbnail."""
        return {"image": self.image, "label": self.label, "predicted": self.predicted}


@dataclass(frozen=True)
class Scores:
    """How well a learner labels some images.

    Attributes:
        per_class: Accuracy in percent, for each class that had images.
        counts: The number of those images.
        unscored: The number of images of each class that the learner does not know. They are left
            out of the accuracy.
        unscorable: The number of images of each class that are left out of it too, because they
            were learned and cannot be scored as if they were not.
        confusions: The ten most frequent errors, as (label, predicted, count).
        scenes: How many separate photos each class's images amount to, given their near-copies.
        too_few: The classes that had only one separate photo left as each was left out, so that
            their accuracy is too low.
        mistakes: The images that got a wrong label.
    """

    per_class: dict[str, float] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    unscored: dict[str, int] = field(default_factory=dict)
    unscorable: dict[str, int] = field(default_factory=dict)
    confusions: tuple[tuple[str, str, int], ...] = ()
    mistakes: tuple[Mistake, ...] = field(default=(), repr=False)
    scenes: dict[str, float] = field(default_factory=dict, repr=False)
    too_few: tuple[str, ...] = ()

    @property
    def _unscored_classes(self) -> int:
        return len(self.unscorable.keys() - self.per_class.keys())

    @property
    def accuracy(self) -> float | None:
        """The mean of the classes' accuracies. None if over a tenth of them have too few images."""
        classes = len(self.per_class) + self._unscored_classes
        if not self.per_class or self._unscored_classes + len(self.too_few) > classes / 10:
            return None
        return fmean(self.per_class.values())

    @property
    def interval(self) -> tuple[float, float] | None:
        """Wilson's 95% interval of `accuracy`, in which a class without a score may have any."""
        if self.accuracy is None:
            return None
        mean = self.accuracy / 100
        # Left-out photos are scored by each other, so that a few say less than their number.
        telling = (max(n - 2, 1) for n in (self.scenes or self.counts).values())
        photos = len(self.per_class) ** 2 / sum(1 / n for n in telling)
        doubt = 1.96**2 / photos
        middle = (mean + doubt / 2) / (1 + doubt)
        half = math.sqrt(doubt * mean * (1 - mean) + doubt**2 / 4) / (1 + doubt)
        share = len(self.per_class) / (len(self.per_class) + self._unscored_classes)
        return 100 * share * (middle - half), 100 * (1 - share * (1 - middle - half))

    @property
    def image_accuracy(self) -> float | None:
        """In percent, over all scored images, so that large classes count for more."""
        return fmean(self.per_class.values(), list(self.counts.values())) if self.counts else None

    def mean_over(self, classes: Iterable[str]) -> float | None:
        """The mean of these classes' accuracies, over those that were scored."""
        scored = [self.per_class[name] for name in classes if name in self.per_class]
        return fmean(scored) if scored else None

    def to_dict(self) -> dict[str, Any]:
        """The attributes and the properties, as plain values for JSON."""
        return {
            "accuracy": self.accuracy,
            "interval": self.interval and list(self.interval),
            "image_accuracy": self.image_accuracy,
            **vars(self),
            "too_few": list(self.too_few),
            "confusions": [{"label": a, "predicted": b, "count": n} for a, b, n in self.confusions],
            "mistakes": [mistake.to_dict() for mistake in self.mistakes],
        }


@dataclass(frozen=True)
class Report:
    """What an update did.

    Attributes:
        new_classes: Those that it added.
        known_classes: The old classes that it had more images of.
        old_classes: All that the learner knew before it.
        images: The number of different training images that it was given.
        steps: The number of gradient steps.
        before: The old classes' scores before it. The images that it taught take no part.
        retained: The scores on those same images after it.
        after: All classes' scores after it.
        already_learned: The data had been learned before, so no prediction changed.
        calibration_error: The mean gap between score and accuracy on the scored images, from 0
            to 1. None if the scores could not be calibrated.
        known_images: How many of `images` it had learned before, under the same labels.
        relabelled: Each image that moved to another class, by its path or its number in the
            data, with the label that it had.
        removed: The paths of the images that it took out, as they had gone or came in conflict.
        duplicates: The groups of copies and near-copies within a class.
        conflicts: Each image that came under several labels and so was not learned, as a
            dictionary from its paths or numbers to those labels.
        skipped: Each file that `skip_unreadable` left out, with the reason.
        regressions: The images that were right before it, and now are wrong.
        suspects: The training images that look mislabelled, the clearest case first.
    """

    new_classes: tuple[str, ...]
    known_classes: tuple[str, ...]
    old_classes: tuple[str, ...]
    images: int
    steps: int = 0
    before: Scores = Scores()
    retained: Scores = Scores()
    after: Scores = Scores()
    already_learned: bool = False
    calibration_error: float | None = None
    known_images: int = 0
    relabelled: dict[str, str] = field(default_factory=dict, hash=False)
    removed: tuple[str, ...] = ()
    duplicates: tuple[tuple[str, ...], ...] = ()
    conflicts: tuple[dict[str, str], ...] = field(default=(), hash=False)
    skipped: dict[str, str] = field(default_factory=dict, hash=False)
    regressions: tuple[Mistake, ...] = ()
    suspects: tuple[Mistake, ...] = ()

    @property
    def confusions(self) -> tuple[tuple[str, str, int], ...]:
        """The ten most frequent errors after it, as (label, predicted, count)."""
        return self.after.confusions

    @property
    def class_changes(self) -> dict[str, float]:
        """The change in each scored old class's accuracy, in points, the worst first."""
        before = self.before.per_class
        changes = {name: self.retained.per_class[name] - before[name] for name in before}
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
        after = self.retained.mean_over(self.old_classes)
        return None if before is None or after is None else before - after

    def to_dict(self) -> dict[str, Any]:
        """The attributes and the properties, as plain values for JSON, without thumbnails."""
        values: dict[str, Any] = {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in vars(self).items()
        }
        for name in ("new_accuracy", "old_accuracy", "forgetting", "class_changes"):
            values[name] = getattr(self, name)
        for name in ("regressions", "suspects"):
            values[name] = [mistake.to_dict() for mistake in values[name]]
        for name in ("before", "retained", "after"):
            values[name] = values[name].to_dict()
        values["duplicates"] = [list(group) for group in self.duplicates]
        return values | {"confusions": values["after"]["confusions"]}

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
