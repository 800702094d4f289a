"""Replay that holds replayed features in place, on three uneven tasks of one's own arrays."""

from dataclasses import dataclass
from importlib.resources import files

import numpy as np
from keras import ops

import kcl


@dataclass(frozen=True)
class AnchoredOptions(kcl.ReplayOptions):
    drift_weight: float = kcl.option(0.1, "Weight of the squared drift.", at_least=0)


class Anchored(kcl.Method):
    options_class, has_teacher = AnchoredOptions, True

    def loss_terms(self, batch):
        features = self.features(batch.images)
        logits = self.training_logits(features)
        losses = ops.sparse_categorical_crossentropy(batch.labels, logits, from_logits=True)
        terms = {"cross_entropy": ops.mean(losses)}
        if batch.has_replay and not self.first_task:
            drift = features[batch.stream_rows :] - self.teacher(batch.replay.images)
            terms["drift"] = self.options.drift_weight * ops.mean(ops.square(drift))
        return terms


digits = np.load(files("kcl.pipelines") / "data/mnist_sample.npz")
x, y, tasks = digits["x_train"][:2000], digits["y_train"][:2000], []
for classes in ([0, 1, 2, 3, 4], [5, 6, 7], [8, 9]):
    test, train = np.split(np.flatnonzero(np.isin(y, classes)), [100])
    tasks.append(((x[train], y[train]), (x[test], y[test])))

training = {"optimizer": "adamw", "learning_rate": 0.003, "weight_decay": 0.01, "epochs": 5}
result = kcl.run(dataset=tasks, method=Anchored, backbone="mlp", augmentation="none", **training)
print(result)
