"""UCIR, also called LUCIR (Hou et al., CVPR 2019)."""

import numpy as np
from keras import ops

from kcl.classifiers.class_means import unit_length
from kcl.classifiers.cosine import CosineHead
from kcl.methods.shared.exemplars import WithExemplars
from kcl.methods.shared.old_head import WithOldHead
from kcl.nn.losses import Tensor, Terms, cosines, cross_entropy, masked, norm, pick
from kcl.options.baselines import UcirOptions
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.task_stream import TaskStream


def margin_ranking(
    cosine: Tensor, labels: Tensor, old: Tensor, new: Tensor, margin: float, negatives: int
) -> Tensor:
    """An old image's own class should lead its nearest new classes by the margin."""
    nearest, _ = ops.top_k(masked(cosine, new > 0), min(negatives, cosine.shape[1]))
    counted = ops.take(old, labels)[:, None] * ops.cast(nearest > -2, "float32")
    shortfall = ops.relu(margin - pick(cosine, labels)[:, None] + nearest)
    return ops.sum(counted * shortfall) / ops.maximum(ops.sum(counted), 1.0)


class Ucir(WithExemplars, WithOldHead):
    """A cosine head whose old rows are frozen, and features that keep their direction."""

    options_class = UcirOptions
    head_class = CosineHead

    def loss_terms(self, batch: Batch) -> Terms:
        features, options = self.features(batch), self.options
        logits = masked(self.head(features), self.learned > 0)
        terms = {"cross_entropy": cross_entropy(logits, batch.labels)}
        if self.first_task:
            return terms
        then, new = self.teacher(batch), self.learned - self.old
        turned = 1 - ops.sum(features * then, axis=1) / (norm(features, 1) * norm(then, 1))
        ratio = ops.sum(self.old) / ops.maximum(ops.sum(new), 1.0)
        cosine, margin = cosines(features, self.head.kernel), options.ranking_margin
        return terms | {
            "less_forget": options.less_forget_weight * ops.sqrt(ratio) * ops.mean(turned),
            "ranking": margin_ranking(
                cosine, batch.labels, self.old, new, margin, options.hard_negatives
            ),
        }

    def update(self, batch: Batch) -> Terms:
        terms = super().update(batch)
        self.restore_old_rows()
        return terms

    def begin_task(self, stream: TaskStream) -> None:
        """A new row starts in its class's mean direction, as long as the old rows on average."""
        super().begin_task(stream)
        if self.first_task:
            return
        rows, old, source = np.array(self.head.kernel.numpy()), self.old.numpy() > 0, stream.source
        length = np.linalg.norm(rows[old], axis=1).mean()
        for label in stream.classes[~old[stream.classes]]:
            features = self.image_encoder.embed_all(source.of_class(label))
            rows[label] = length * unit_length(unit_length(features).mean(axis=0))
        self.head.kernel.assign(rows)
