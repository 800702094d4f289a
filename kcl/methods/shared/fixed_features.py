"""What the closed-form methods share: fixed features, and a solved classifier."""

from dataclasses import dataclass
from typing import ClassVar

from kcl.classifiers.classifier import Classifier, Summed
from kcl.classifiers.coding_vectors import CodingVectors
from kcl.encoders.adapter import LowRankAdapter
from kcl.methods.base import Method
from kcl.nn.losses import Terms, cross_entropy, masked
from kcl.options.fields import option, redeclared
from kcl.options.methods import WITHOUT_HEAD, Defaults, MethodOptions
from kcl.pipelines.sources import Source
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.task_stream import TaskStream

_COSINE_SCALE = 16.0


@dataclass(frozen=True)
class ClosedFormOptions(MethodOptions):
    """The options of training apply to the first task alone, if anything is trained in it."""

    # At the usual rates, an adapter gives all of a transformer's images the same features.
    defaults: ClassVar[Defaults] = {"adapter": {"optimizer": "adam", "learning_rate": 1e-4}}
    freezes_pretrained: ClassVar[bool] = True

    adapter_rank: int = option(
        0,
        "Adapt a frozen backbone's dense layers to the first task, by a change of this rank.",
        at_least=0,
        at_most=1024,
        fixed=True,
    )
    mirror_images: bool = option(
        False, "The classifier also learns each image's mirror image.", fixed=True
    )


def classifier_option(name: str) -> str:
    """The option `classifier`, with the method's own classifier as its default."""
    choices = tuple(dict.fromkeys((name, *WITHOUT_HEAD)))
    return redeclared(MethodOptions, "classifier", name, choices=choices)


class ClosedForm(Method):
    """Trains the backbone or an adapter on the first task at most, under a cosine head.

    A subclass supplies `own_classifier`.
    """

    predicting_classifier: Summed

    def build_parts(self) -> None:
        self.head = CodingVectors(
            self.capacity, self.feature_width, seed=self.seed, scale=_COSINE_SCALE
        )
        rank = self.options.adapter_rank
        self.adapter = LowRankAdapter(self.image_encoder, rank) if rank else None

    def own_classifier(self) -> Classifier:
        raise TypeError(f"{type(self).__name__} must define own_classifier().")

    def make_classifier(self) -> Classifier:
        own = type(self.options).classifier
        return (
            self.own_classifier() if self.options.classifier == own else super().make_classifier()
        )

    @property
    def adapts(self) -> bool:
        return self.adapter is not None or not self.image_encoder.frozen

    @property
    def features_are_final(self) -> bool:
        """No task that is still to begin will change an image's feature."""
        return self.tasks_begun > 0 or not self.adapts

    def epochs(self, first_task: bool) -> int:
        return super().epochs(first_task) if first_task and self.adapts else 0

    def loss_terms(self, batch: Batch) -> Terms:
        features = self.features(batch) if self.adapter is None else self.adapter.features(batch)
        logits = masked(self.head.class_logits(features), self.learned > 0)
        return {"cross_entropy": cross_entropy(logits, batch.labels)}

    def end_task(self, stream: TaskStream) -> None:
        if self.adapter is not None and self.first_task:
            self.adapter.merge()

    def prepare_prediction(self, source: Source) -> None:
        if not len(source):
            return
        if self.options.mirror_images:
            source += source.mirrored()
        super().prepare_prediction(source)
