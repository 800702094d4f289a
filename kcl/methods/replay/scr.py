"""Supervised contrastive replay (Mai et al., CVPR Workshops 2021)."""

import keras
from keras import ops

from kcl.methods.base import Method
from kcl.nn.losses import Terms, cosines, supervised_contrastive
from kcl.nn.stored_names import stored_as
from kcl.options.baselines import ScrOptions
from kcl.pipelines.randomness import generator
from kcl.pipelines.streams.batch import Batch


class Scr(Method):
    """Draws two views of each class's images together, and predicts by the nearest class mean."""

    options_class = ScrOptions
    takes_stored_features = True
    needs_originals = True
    reads_replay_apart = False

    def build_parts(self) -> None:
        seeds = generator(self.seed, "projector").integers(2**30, size=2).tolist()
        first, second = map(keras.initializers.GlorotUniform, seeds)
        projector = keras.Sequential(
            [
                keras.Input((self.feature_width,)),
                keras.layers.Dense(self.feature_width, "relu", kernel_initializer=first),
                keras.layers.Dense(self.options.projection_width, kernel_initializer=second),
            ]
        )
        self.projector = stored_as("projector", projector)

    def loss_terms(self, batch: Batch) -> Terms:
        views = ops.concatenate([self.features(batch.unaugmented), self.features(batch)])
        projected, labels = self.projector(views), ops.concatenate([batch.labels, batch.labels])
        similarity = cosines(projected, projected) / self.options.cosine_temperature
        return {"supervised": supervised_contrastive(similarity, labels)}
