"""All that a learner knows at one moment.

Nothing changes a snapshot. So any thread may read one while another builds the next.
"""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from kcl.classifiers.novelty import Novelty
from kcl.encoders.encoder import Encoder
from kcl.encoders.spec import EncoderSpec
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.change import Change, Erasure
from kcl.learner.catalogue.classes import Classes
from kcl.learner.fits.fit import Fit
from kcl.learner.fits.kinds import fit_of
from kcl.learner.fits.model import Model
from kcl.learner.history import History, count_updates, extended
from kcl.learner.scoring.calibration import calibrated
from kcl.methods.building import wrapped, wraps_backbone
from kcl.options.learner import LearnerSettings, Thresholds
from kcl.options.methods import MethodOptions
from kcl.options.registry import Entry
from kcl.pipelines.images.image_format import FormatRequest, ImageFormat
from kcl.pipelines.images.pixels import PixelRange
from kcl.pipelines.sources import Source
from kcl.prediction.predictor import Predictor


@dataclass(frozen=True, eq=False)
class Snapshot:
    fit: Fit
    network: dict[str, Any]  # the options that made the backbone
    backbone_revision: str | None = None  # of a hub's model
    history: History = field(default_factory=list)
    keep_features: bool = True
    pixel_range: PixelRange = None
    thresholds: Thresholds = field(default_factory=Thresholds)
    loaded_events: int = 0  # how long its history was when it was loaded
    erasures: tuple[Erasure, ...] = ()  # since it was created or loaded; they are never stored

    @property
    def catalogue(self) -> Catalogue:
        """All rows, with those that are set aside."""
        return self.fit.all_rows

    @property
    def classes(self) -> Classes:
        return self.fit.classes

    @property
    def model(self) -> Model:
        return self.fit.model

    @property
    def entry(self) -> Entry:
        return self.model.entry

    @property
    def options(self) -> MethodOptions:
        return self.model.options

    @property
    def request(self) -> FormatRequest:
        return FormatRequest.exactly(self.model.format)

    @property
    def updates(self) -> int:
        return count_updates(self.history)

    @property
    def next_update_shapes_features(self) -> bool:
        fits_filters = not self.history and self.network.get("backbone") == "patches"
        return fits_filters or not self.fit.features_are_final

    @property
    def may_cache_features(self) -> bool:
        return self.keep_features and self.fit.features_are_final

    @cached_property
    def predictor(self) -> Predictor[Model]:
        novelty = self.fit.novelty
        return Predictor(
            network=self.model,
            names=list(self.classes.ids),
            calibration=self.fit.calibration,
            novelty=novelty if novelty and novelty.ready else None,
            thresholds=self.thresholds,
            pixel_range=self.pixel_range,
        )

    def changed(self, change: Change, images: Source | None = None) -> "Snapshot":
        """Makes a change that takes no gradient step, and calibrates again."""
        fit = calibrated(self.fit.apply(change, images))
        return self.with_fit(fit, change)

    def with_fit(self, fit: Fit, change: Change) -> "Snapshot":
        """Takes the calibrated fit that a change has led to, and keeps what it may keep of it."""
        if not self.keep_features:
            fit = fit.without_learned_features()
        return replace(self, fit=fit, erasures=self.erasures + change.erasures)

    def after(self, action: str, **details: Any) -> "Snapshot":
        """Adds an entry to the history."""
        return replace(self, history=extended(self.history, action, **details))


class Untaught:
    """What stands in for a `Snapshot` until the first data has decided the image format."""

    pixel_range = None
    erasures = ()

    def __init__(self, spec: EncoderSpec, settings: LearnerSettings) -> None:
        self.spec = spec
        self.settings = settings
        self.request = spec.request.reducing_large_jpegs()
        self.entry = settings.method
        self.options = settings.options
        self.catalogue = Catalogue()
        self.classes = Classes()
        self.history: History = []
        self.may_cache_features = settings.keep_features
        self._encoders: dict[ImageFormat, Encoder] = {}

    def encoder_for(self, images: Source) -> Encoder:
        """Returns the backbone as it is before any update. Patch filters come from the images."""
        if images.format not in self._encoders:
            self._encoders[images.format] = self.spec.build(
                images, self.settings.seed, weights_stay=True
            )
        return self._encoders[images.format]

    def build(self, first_task: Source) -> Snapshot:
        settings = self.settings
        # If the first update is rejected, the next one must find the network as it was.
        is_adapted = getattr(self.options, "adapter_rank", 0) > 0
        method_class = self.entry.method_class()
        stays = settings.network.freeze_backbone and not (
            is_adapted or wraps_backbone(method_class)
        )
        encoder = self.spec.build(first_task, settings.seed, weights_stay=stays)
        encoder = wrapped(encoder, method_class, self.options, settings.seed)
        model = Model.build(
            self.entry,
            encoder,
            self.options,
            names=[],
            seed=settings.seed,
            custom_objects=self.spec.custom_objects,
        )
        return Snapshot(
            fit=fit_of(model, self.catalogue, novelty=Novelty.none(0, encoder.width)),
            network=asdict(settings.network),
            backbone_revision=self.spec.revision,
            keep_features=settings.keep_features,
        )
