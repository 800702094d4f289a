"""Reading the images that a learner is given, in its format and its range."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from kcl.learner.snapshot import Snapshot, Untaught
from kcl.options.learner import UpdateOptions
from kcl.pipelines.datasets import loading
from kcl.pipelines.datasets.columns import TableOptions
from kcl.pipelines.datasets.names import ClassNames
from kcl.pipelines.images.image_format import FormatRequest
from kcl.pipelines.images.known_files import Recogniser
from kcl.pipelines.images.pixels import PixelRange
from kcl.pipelines.sources import Data, Source
from kcl.prediction.reading import ImageReading, applicable_range, warn_of_skipped


@dataclass(frozen=True)
class Reading:
    """How the images of one call are read."""

    snapshot: Snapshot | Untaught
    request: FormatRequest
    known_names: Collection[str]  # beside the learner's own
    pixel_range: PixelRange
    class_names: ClassNames
    skip_unreadable: bool
    table_options: TableOptions
    held_out: tuple[str, str] = ("test", "validation")  # in order of preference

    @classmethod
    def of(
        cls,
        snapshot: Snapshot | Untaught,
        pixel_range: PixelRange = None,
        class_names: ClassNames = None,
        skip_unreadable: bool = False,
        **table_options: Any,
    ) -> "Reading":
        checked = UpdateOptions(pixel_range, skip_unreadable=skip_unreadable, **table_options)
        return cls(
            snapshot=snapshot,
            request=snapshot.request,
            known_names=(),
            pixel_range=applicable_range(given=pixel_range, remembered=snapshot.pixel_range),
            class_names=class_names,
            skip_unreadable=checked.skip_unreadable,
            table_options=TableOptions(**checked.of_tables()),
        )

    def for_update(self) -> "Reading":
        """Prefers the validation split, so that the test split stays unseen."""
        return replace(self, held_out=("validation", "test"))

    def like(self, data: Data) -> "Reading":
        """Reads more images beside these, which may have only just decided the format."""
        request = FormatRequest.exactly(data.train.format)
        return replace(self, request=request, known_names=data.class_names)

    def labelled(self, data: Any) -> Data:
        known = {*self.snapshot.classes.ids_by_any_name, *self.known_names}
        return loading.load(
            data,
            replace(self.request, decodes_once=True, recognise=self._recogniser()),
            self.pixel_range,
            self.class_names,
            known,
            self.skip_unreadable,
            table_options=self.table_options,
            held_out=self.held_out,
        )

    def _recogniser(self) -> Recogniser | None:
        """A range changes what a file's bytes mean. Format 1 knows its data only once decoded."""
        snapshot = self.snapshot
        if not snapshot.history or self.pixel_range:
            return None
        if any("fingerprint" in entry for entry in snapshot.history):
            return None
        return snapshot.catalogue.pixels_of_file

    def labelled_with_warnings(self, data: Any) -> Data:
        """Reads for a call that has no report in which to list the skipped files."""
        loaded = self.labelled(data)
        warn_of_skipped(loaded.skipped)
        return loaded

    def unlabelled(self, images: Any) -> Source:
        assert isinstance(self.snapshot, Snapshot)
        format = self.snapshot.model.format
        return ImageReading(format, self.pixel_range, self.skip_unreadable).source(images)
