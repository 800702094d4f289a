"""Supervised contrastive replay (Mai et al., CVPR Workshops 2021)."""

from dataclasses import dataclass
from typing import ClassVar

import keras
from keras import ops

from kcl.methods.base import Method
from kcl.nn.losses import Terms, cosines, supervised_contrastive
from kcl.nn.stored_names import stored_as
from kcl.options.fields import option, redeclared
from kcl.options.methods import WITHOUT_HEAD, Defaults, MethodOptions, ReplayOptions
from kcl.pipelines.randomness import generator
from kcl.pipelines.streams.batch import Batch


@dataclass(frozen=True)
class ScrOptions(ReplayOptions):
    defaults: ClassVar[Defaults] = {"run_on_photos": {"augmentation": "simclr"}}

    augmentation: str = redeclared(MethodOptions, "augmentation", tuned=True)
    classifier: str = redeclared(MethodOptions, "classifier", "class_means", choices=WITHOUT_HEAD)
    cosine_temperature: float = option(0.1, "Divides the supervised loss's cosines.", above=0)
    projection_width: int = option(128, "Outputs of the projection.", at_least=1, fixed=True)


class Scr(Method):
    """Draws two views of each class's images together, and predicts by the nearest class mean."""

    options_class = ScrOptions
    takes_stored_features = True
    needs_originals = True
    reads_replay_apart = False

    def build_parts(self) -> None:
        seeds = generator(self.seed, "projector").integers(2**30, size=2).tolist()
        first, second = (keras.initializers.GlorotUniform(seed) for seed in seeds)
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
        labels = ops.concatenate([batch.labels, batch.labels])
        projected = self.projector(views)
        similarity = cosines(projected, projected) / self.options.cosine_temperature
        return {"supervised": supervised_contrastive(similarity, labels)}
