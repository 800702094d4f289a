"""What every kind of fit offers."""

import abc
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from kcl.classifiers.novelty import Novelty
from kcl.classifiers.statistics import unit_length
from kcl.learner.catalogue.catalogue import Catalogue
from kcl.learner.catalogue.change import Change
from kcl.learner.catalogue.classes import Classes
from kcl.learner.catalogue.identity import features_needed, ids_of, taken_by_id
from kcl.learner.catalogue.rows import Images, Rows
from kcl.learner.fits.left_out import LeftOut, Relatives, Scored, in_parts
from kcl.learner.fits.model import Model
from kcl.learner.fits.random_layer import LayerSums
from kcl.options.methods import MethodOptions
from kcl.options.registry import Entry
from kcl.pipelines.sources import Source
from kcl.prediction.calibration import Calibration


@dataclass
class Memo:
    """What is costly to derive from the rows, and mostly holds after a change."""

    relatives: dict[int, Relatives] = field(default_factory=dict)  # of the calibration's sample
    layer: LayerSums | None = None


@dataclass(frozen=True, eq=False)
class Fit(abc.ABC):
    """A model, and the catalogue that it was fitted to. Get one from `kinds.fit_of`."""

    model: Model
    all_rows: Catalogue
    novelty: Novelty | None = None  # if the features have stayed fixed since the first class came
    calibration: Calibration = field(default_factory=Calibration)
    # It speaks for the images that cannot be scored again.
    inherited_calibration: Calibration = field(default_factory=Calibration)
    memo: Memo = field(default_factory=Memo)

    @property
    def catalogue(self) -> Catalogue:
        """Its rows, without those that are set aside."""
        return self.all_rows.in_use

    @property
    def classes(self) -> Classes:
        return self.all_rows.classes

    @property
    def image_counts(self) -> dict[str, int | None]:
        sizes = self._sizes()
        return {
            name: int(sizes[label]) if np.isfinite(sizes[label]) else None
            for name, label in self.classes.ids.items()
        }

    def _sizes(self) -> np.ndarray:
        return self.catalogue.learned_sizes()

    def layer_sums(self) -> LayerSums | None:
        """Returns the sums of its classifier's random layer, if that is in use."""
        return None

    # Features

    @property
    def views(self) -> int:
        """How many views it learns of an image: the image, and maybe its mirror image."""
        return 1

    @property
    @abc.abstractmethod
    def features_are_final(self) -> bool:
        """Whether no later update will change an image's feature."""

    @property
    @abc.abstractmethod
    def trains_features(self) -> bool:
        """Whether gradient steps change its backbone, or did so in the first update."""

    @property
    @abc.abstractmethod
    def takes_steps(self) -> bool:
        """Whether the next update takes gradient steps."""

    @property
    @abc.abstractmethod
    def gives_rows_features(self) -> bool:
        """Whether the rows of the next update will have features."""

    def catalogued(self, rows: Rows, source: Source) -> Catalogue:
        """Returns these rows with the features of their images."""
        sources = [source, source.mirrored()][: self.views]
        embedded = zip(*map(self.model.encoder.embed_batches, sources), strict=True)
        batches = (np.stack([features for features, _ in views], axis=1) for views in embedded)
        return Catalogue.of(rows, batches)

    def with_features(
        self, catalogue: Catalogue, at: np.ndarray, images: Source | None
    ) -> Catalogue:
        """Gives features to those of these rows that lack them."""
        bare = catalogue.rows[at[~catalogue.has_features[at]]]
        if not len(bare):
            return catalogue
        bare = bare[np.sort(np.unique(bare.digests, return_index=True)[1])]
        return catalogue.replacing(self.catalogued(bare, taken_by_id(images, bare.digests)))

    def images_at(self, rows: np.ndarray) -> Images:
        return self.catalogue.images(rows, self.model.width)

    def images_of(self, source: Source) -> Images:
        return Images(self.model.encoder.embed_all(source), source.labels, ids_of(source))

    # Scoring

    def left_out(self, images: Images) -> LeftOut:
        """Finds what must be left out for each image, to score it as one that was not learned."""
        return LeftOut(self.catalogue, images, self.trains_features, self.memo.relatives)

    def left_out_logits(self, left_out: LeftOut) -> Scored:
        """Yields the logits of the images that it can score as if they had not been learned."""
        return self.plain_logits(left_out.images, left_out.unseen)

    def left_out_remoteness(self, left_out: LeftOut) -> Scored:
        """Yields the remoteness from which novelty follows, likewise."""
        assert self.novelty is not None
        for part in in_parts(left_out.unseen):
            yield part, self.novelty.remoteness(left_out.images.features[part])
        for at, groups in left_out.groups(unit_length, "first view"):
            yield at, self.novelty.left_out(groups)

    def plain_logits(self, images: Images, at: np.ndarray) -> Scored:
        for part in in_parts(at):
            yield part, self.model.logits(images.features[part])

    @abc.abstractmethod
    def can_leave_out(self, rows: Rows) -> np.ndarray:
        """Marks those of these rows with features whose part in the fit can be undone."""

    def unscorable_classes(self) -> np.ndarray:
        """Marks the classes that have images without features, or none that can be left out."""
        catalogue = self.catalogue
        has_none = catalogue.class_sizes(self.can_leave_out(catalogue.rows)) == 0
        return (has_none & (catalogue.learned_sizes() > 0)) | catalogue.classes_lacking_features()

    @abc.abstractmethod
    def outdates_calibration(self, validation: Images) -> bool:
        """Tells whether an update with these validation images replaces the inherited one."""

    # Changing

    def having(self, catalogue: Catalogue, **fields: Any) -> "Fit":
        """Returns the fit of the right kind for a catalogue that its model fits as it is."""
        from kcl.learner.fits.kinds import fit_of  # it imports this module

        model = replace(self.model, names=list(catalogue.classes.names))
        return fit_of(**vars(replace(self, model=model, all_rows=catalogue, **fields)))

    def untaught(self, entry: Entry, options: MethodOptions, seed: int) -> "Fit":
        """Returns a fit of another method on the same frozen backbone, which knows nothing."""
        model = Model.build(
            entry,
            self.model.encoder.twin(),
            options,
            names=[],
            seed=seed,
            custom_objects=self.model.custom_objects,
        )
        blank = replace(self, model=model, novelty=Novelty.none(0, model.width), memo=Memo())
        return blank.having(
            Catalogue(), calibration=Calibration(), inherited_calibration=Calibration()
        )

    def apply(self, change: Change, images: Source | None = None) -> "Fit":
        """Follows a change without a gradient step. Rows without features need their `images`."""
        return self.draft(change.after.classes).finish(change, images)

    def draft(
        self,
        classes: Classes,
        options: MethodOptions | None = None,
        precision: str = "float32",
        for_training: bool = False,
    ) -> Self:
        """Copies it with room for these classes. The copy's model may change, up to `finish`."""
        known = len(self.model.names)
        model = self.model.copy(
            new_names=classes.names[known:],
            options=options or self.model.options,
            precision=precision,
            own_backbone=for_training and known > 0 and not self.features_are_final,
        )
        novelty = self.novelty and self.novelty.relabelled(np.arange(known), len(model.names))
        return replace(self, model=model, novelty=novelty, memo=replace(self.memo))

    def finish(self, change: Change, images: Source | None = None) -> "Fit":
        """Brings a draft's sums in line with a change, after any training."""
        gone = np.setdiff1d(self.model.labels, change.after.classes.labels)
        if self.features_are_final and not change.added.has_features.all():
            raise features_needed()
        novelty = self._update_sums(change, images) if self.features_are_final else None
        self.model.forget(gone.tolist())
        fit = self.having(change.after, novelty=novelty and novelty.without_classes(gone))
        fit._solve()
        return fit

    @abc.abstractmethod
    def _update_sums(self, change: Change, images: Source | None) -> Novelty | None:
        """Changes the model's own sums in place, and returns those of the novelty."""

    @abc.abstractmethod
    def _solve(self) -> None:
        """Derives the classifier's weights from its sums."""

    @abc.abstractmethod
    def require_exact(self, operation: str) -> None:
        """Refuses an operation that takes learned images out, unless it can do so exactly."""

    @abc.abstractmethod
    def merged(self, other: "Fit", ids: np.ndarray, union: Catalogue) -> "Fit":
        """Returns a draft with the sums of both. The other's class c is `ids[c]` in the union."""

    @abc.abstractmethod
    def relabelled(self, ids: np.ndarray, catalogue: Catalogue) -> "Fit":
        """Returns a draft in which class c has become `ids[c]`, as it has in the catalogue."""

    def without_learned_features(self) -> "Fit":
        """Drops what `keep_features=False` does not keep, and hands down what came of it."""
        return self.having(
            self.all_rows.without_learned_features(),
            inherited_calibration=self.calibration,
            novelty=self.novelty and replace(self.novelty, inherited=self.novelty.reference),
        )
