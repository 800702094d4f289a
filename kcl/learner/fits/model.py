"""A learner's Keras method, and the copies of it on which changes are made."""

from collections.abc import Sequence
from dataclasses import dataclass

import keras
import tensorflow as tf

from kcl.encoders.encoder import Encoder
from kcl.encoders.files import round_trip
from kcl.errors import InputError, first_few
from kcl.methods.variables import grown, lasting_variables, mismatches
from kcl.options.methods import MethodOptions
from kcl.prediction.keras_network import KerasNetwork

Names = Sequence[str | None]


@dataclass
class Model(KerasNetwork):
    @property
    def encoder(self) -> Encoder:
        return self.method.image_encoder

    def variables(self) -> dict[str, keras.Variable]:
        """Returns the method's variables, except the backbone's weights."""
        in_file = set(map(id, self.method.backbone.weights))
        lasting = lasting_variables(self.method)
        return {name: variable for name, variable in lasting.items() if id(variable) not in in_file}

    def copy(
        self, new_names: Names, options: MethodOptions, precision: str, own_backbone: bool
    ) -> "Model":
        """Copies the method and its memory, with room for more classes."""
        encoder = self._copy_of_encoder(own_backbone)
        arrays = self.arrays_of(self.variables())
        if options != self.options:  # at the old capacity, so that only the options can show
            alike = self._blank(encoder, options, self.names, "float32")
            problems = mismatches(alike.variables(), arrays)
            if problems:
                raise InputError(f"These options do not fit the learner: {first_few(problems, 3)}.")
        larger = self._blank(encoder, options, [*self.names, *new_names], precision)
        variables = larger.variables()
        larger.assign(variables, grown(variables, arrays))
        return larger

    def _copy_of_encoder(self, own_backbone: bool) -> Encoder:
        encoder = self.encoder
        if encoder.strategy is tf.distribute.get_strategy() and not own_backbone:
            return encoder.twin()
        backbone = round_trip(encoder.backbone, self.custom_objects)
        if encoder.frozen:
            backbone.trainable = False
        return Encoder(backbone, encoder.format)

    def _blank(
        self, encoder: Encoder, options: MethodOptions, names: Names, precision: str
    ) -> "Model":
        return Model.build(
            self.entry,
            encoder,
            options,
            names,
            seed=self.seed,
            precision=precision,
            tasks_begun=self.method.tasks_begun,
            custom_objects=self.custom_objects,
        )
