"""UCIR, also called LUCIR (Hou et al., CVPR 2019)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from keras import ops

from kcl.classifiers.cosine import CosineHead
from kcl.classifiers.statistics import unit_length
from kcl.methods.shared.exemplars import ExemplarOptions, WithExemplars
from kcl.methods.shared.old_head import WithOldHead
from kcl.nn.losses import Tensor, Terms, cosines, cross_entropy, masked, norm, pick
from kcl.options.fields import option, redeclared
from kcl.options.methods import Defaults, MethodOptions
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.task_stream import TaskStream


@dataclass(frozen=True)
class UcirOptions(ExemplarOptions):
    defaults: ClassVar[Defaults] = {
        "offline": {"optimizer": "sgd", "momentum": 0.9, "learning_rate": 0.1, "weight_decay": 5e-4}
    }

    protocol: str = redeclared(MethodOptions, "protocol", "offline")
    less_forget_weight: float = option(
        5.0, "Times sqrt(old / new classes), weights the turning of features.", at_least=0
    )
    ranking_margin: float = option(
        0.5, "By how much an old image's own cosine should exceed new classes'.", at_least=0
    )
    hard_negatives: int = option(2, "K: the new classes that it is ranked against.", at_least=1)


def margin_ranking(
    cosine: Tensor, labels: Tensor, old: Tensor, new: Tensor, margin: float, negatives: int
) -> Tensor:
    """An old image's own class should lead its nearest new classes by the margin."""
    nearest, _ = ops.top_k(masked(cosine, new > 0), min(negatives, cosine.shape[1]))
    unmasked = ops.cast(nearest > -2, "float32")  # the task may have fewer classes than that
    counted = ops.take(old, labels)[:, None] * unmasked
    shortfall = ops.relu(margin - pick(cosine, labels)[:, None] + nearest)
    return ops.sum(counted * shortfall) / ops.maximum(ops.sum(counted), 1.0)


class Ucir(WithExemplars, WithOldHead):
    """A cosine head whose old rows are frozen, and features that keep their direction."""

    options_class = UcirOptions
    head_class = CosineHead

    def loss_terms(self, batch: Batch) -> Terms:
        features = self.features(batch)
        logits = masked(self.head(features), self.learned > 0)
        terms = {"cross_entropy": cross_entropy(logits, batch.labels)}
        if self.first_task:
            return terms
        old_features = self.teacher(batch)
        new = self.learned - self.old
        products = ops.sum(features * old_features, axis=1)
        turned = 1 - products / (norm(features, axis=1) * norm(old_features, axis=1))
        ratio = ops.sum(self.old) / ops.maximum(ops.sum(new), 1.0)
        ranking = margin_ranking(
            cosines(features, self.head.kernel),
            batch.labels,
            old=self.old,
            new=new,
            margin=self.options.ranking_margin,
            negatives=self.options.hard_negatives,
        )
        return terms | {
            "less_forget": self.options.less_forget_weight * ops.sqrt(ratio) * ops.mean(turned),
            "ranking": ranking,
        }

    def after_step(self, batch: Batch) -> None:
        self.restore_old_rows()

    def begin_task(self, stream: TaskStream) -> None:
        """A new row starts in its class's mean direction, as long as the old rows on average."""
        super().begin_task(stream)
        if self.first_task:
            return
        rows = np.array(self.head.kernel.numpy())
        old = self.old.numpy() > 0
        length = np.linalg.norm(rows[old], axis=1).mean()
        for label in stream.classes[~old[stream.classes]]:
            features = self.embed_now(stream.source.of_class(label))
            rows[label] = length * unit_length(unit_length(features).mean(axis=0))
        self.head.kernel.assign(rows)
