# --8<-- [start:method]
import keras
import numpy as np
from keras import ops

import kcl


class Der(kcl.WithExemplars):
    """Each task gets a branch of its own, and the earlier ones are frozen (Yan et al., 2021)."""

    options_class = kcl.ExemplarOptions

    def grow(self):
        if self.first_task:
            branches = [self.backbone]
        else:
            branches = [each for each in self.backbone.layers if isinstance(each, keras.Model)]
        newest = keras.models.clone_model(branches[-1])
        newest.name = f"branch{len(branches)}"
        newest.set_weights(branches[-1].get_weights())
        newest.trainable = True
        for branch in branches:
            branch.trainable = False
        pixels = keras.Input(self.backbone.input_shape[1:])
        features = [branch(pixels) for branch in [*branches, newest]]
        return keras.Model(pixels, keras.layers.Concatenate()(features))

    def build_parts(self):
        super().build_parts()
        self.branch_width = self.feature_width // (self.task_index + 1)
        auxiliary = keras.layers.Dense(self.capacity + 1)
        auxiliary.build((None, self.branch_width))
        self.auxiliary = self.add_task_layer("auxiliary", auxiliary)

    def loss_terms(self, batch):
        features = self.features(batch)
        terms = {"cross_entropy": kcl.cross_entropy(self.training_logits(features), batch.labels)}
        if self.first_task:
            return terms
        # The new branch alone must tell the new classes from each other, and from all old ones.
        is_old = ops.take(self.old, batch.labels) > 0
        labels = ops.where(is_old, self.capacity, batch.labels)
        logits = self.auxiliary(features[:, -self.branch_width :])
        return terms | {"auxiliary": kcl.cross_entropy(logits, labels)}

    def phases(self, stream):
        if self.first_task:
            return [kcl.Phase("learning")]
        images = stream.stored.source() + stream.source
        each = np.bincount(stream.stored.labels).max()
        rows = [np.flatnonzero(images.labels == label)[:each] for label in np.unique(images.labels)]
        balanced = images.take(np.concatenate(rows))
        return [kcl.Phase("learning"), kcl.Phase("balancing", balanced, loss=self.head_terms)]

    def head_terms(self, batch):
        features = ops.stop_gradient(self.features(batch, training=False))
        return {"cross_entropy": kcl.cross_entropy(self.training_logits(features), batch.labels)}


# --8<-- [end:method]

# --8<-- [start:run]
result = kcl.run(preset="quickstart", method=Der, epochs=3, run_dir="runs/der")
print(f"Accuracy: {result.scores['class_il']['average_accuracy']:.1f}")
# --8<-- [end:run]

# --8<-- [start:learner]
learner = kcl.Learner.load("runs/der/model", method=Der)
print(learner.embed(np.zeros((1, 28, 28, 1), np.uint8)).shape)
learner.export("exported", format="keras")
# --8<-- [end:learner]
