"""From a backbone's name to a network with its preprocessing."""

from dataclasses import dataclass

import keras

from kcl.nn.backbones import build_backbone
from kcl.options.experiment import NetworkOptions
from kcl.pipelines.images import FormatRequest, ImageFormat


@dataclass(frozen=True)
class Blueprint:
    options: NetworkOptions
    request: FormatRequest
    fingerprint: str | None = None

    @classmethod
    def from_options(cls, options: NetworkOptions) -> "Blueprint":
        size = (options.image_size,) * 2 if options.image_size else None
        return cls(options, FormatRequest(size, None, options.resize))

    def build(self, format: ImageFormat, seed: int) -> keras.Model:
        return build_backbone(self.options, format, seed)
