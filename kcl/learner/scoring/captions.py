"""Naming and showing an image in a report."""

import contextlib
import io
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from kcl.errors import InputError
from kcl.learner.catalogue.identity import ids_of
from kcl.learner.catalogue.rows import Images
from kcl.learner.fits.fit import Fit
from kcl.learner.report_page import MOST_SHOWN
from kcl.learner.results import Mistake, Scores, example_name
from kcl.pipelines.images.known_files import UNKNOWN, file_digest
from kcl.pipelines.images.pixels import PixelRange, PixelReader
from kcl.pipelines.sources import Source
from kcl.pipelines.streams.digests import rows_with

_SIDE = 160


class Captions:
    """What to call an image: as the user gave it if it is at hand, or else by its row."""

    def __init__(
        self, fit: Fit, at_hand: Sequence[Source] = (), pixel_range: PixelRange = None
    ) -> None:
        self._fit = fit
        self._read = PixelReader(pixel_range, least_jpeg_side=_SIDE)
        self._source = Source.join(at_hand) if at_hand else Source.blank(0, fit.model.format)
        self._digests = ids_of(self._source) if at_hand else np.zeros(0, np.uint64)

    def names(self, digests: np.ndarray) -> list[str]:
        catalogue = self._fit.all_rows
        names = []
        for digest, given, row in zip(
            digests, rows_with(self._digests, digests), catalogue.find(digests), strict=True
        ):
            if given >= 0:
                names.append(self._source.name_of(given))
            else:
                names.append(catalogue.path_of(row) or example_name(digest))
        return names

    def mistakes(
        self, images: Images, predicted: np.ndarray, thumbnails: bool = False
    ) -> tuple[Mistake, ...]:
        classes = self._fit.classes.names
        mistakes = [
            Mistake(name, str(classes[label]), str(classes[taken_for]))
            for name, label, taken_for in zip(
                self.names(images.digests), images.labels, predicted, strict=True
            )
        ]
        for rank, digest in enumerate(images.digests[: MOST_SHOWN if thumbnails else 0]):
            mistakes[rank] = replace(mistakes[rank], thumbnail=self._thumbnail(digest))
        return tuple(mistakes)

    def _thumbnail(self, digest: np.uint64) -> bytes | None:
        """Shows an image that is at hand, or whose file is as it was."""
        wanted = np.array([digest])
        given = rows_with(self._digests, wanted)
        if given[0] >= 0:
            return thumbnail(self._source.read(given)[0])
        catalogue = self._fit.all_rows
        [row] = catalogue.find(wanted)
        path = catalogue.path_of(row)
        with contextlib.suppress(InputError, OSError):
            if path and catalogue.rows.files[row] in (file_digest(path), UNKNOWN):
                return thumbnail(self._read(path))
        return None


def thumbnail(pixels: np.ndarray, side: int = _SIDE) -> bytes:
    """Returns a small JPEG file."""
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    image.thumbnail((side, side))
    file = io.BytesIO()
    image.save(file, "JPEG", quality=85)
    return file.getvalue()


def with_thumbnails(scores: Scores, pixel_range: PixelRange) -> Scores:
    """Adds thumbnails to those of the first mistakes that are files and can be read."""
    mistakes = list(scores.mistakes)
    for rank, mistake in enumerate(mistakes[:MOST_SHOWN]):
        with contextlib.suppress(InputError):
            pixels = PixelReader(pixel_range)(mistake.image)
            mistakes[rank] = replace(mistake, thumbnail=thumbnail(pixels))
    return replace(scores, mistakes=tuple(mistakes))
