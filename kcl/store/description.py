"""The content of a version's learner.json."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from kcl.options.learner import Thresholds
from kcl.pipelines.images.image_format import ImageFormat
from kcl.store import migrations

FORMAT_VERSION = 4
LAYER_SUMS = "layer_sums.npz"  # the one file that a version may lack


@dataclass(frozen=True)
class StoredOrigin:
    number: int
    kind: Literal["folder", "table", "batch", "earlier"]
    place: str | None
    from_learner: str | None  # the same place, relative to the learner's folder


@dataclass(frozen=True, kw_only=True)
class Description:
    """A field that `Snapshot` has under the same name is saved and loaded by that name.

    So a new one needs a line here and a line there. Its default here is what earlier files mean.
    """

    format_version: int
    revision: str  # unique, where another folder has the same version numbers
    digests: dict[str, str]  # of the version's other files
    deletes: list[int] = field(default_factory=list)  # the versions that this one replaces
    restores: int | None = None  # the version that a roll-back has copied
    keep_versions: int | None = None
    earlier_events: int | None = None  # how much of the history the version before it had

    method: str
    options: dict[str, Any]
    seed: int
    network: dict[str, Any]
    backbone_revision: str | None = None
    image_format: ImageFormat
    frozen_backbone: bool

    classes: list[str | None]
    former_names: dict[str, int]
    untraced: list[int]  # the classes that have images without a row
    renames: list[tuple[str, str]] = field(default_factory=list)
    origins: list[StoredOrigin] = field(default_factory=list)
    pages: int
    history: list[dict[str, Any]]
    keep_features: bool
    pixel_range: tuple[float, ...] | None
    thresholds: Thresholds
    sharpness: float | None
    inherited_sharpness: float | None

    # For kcl info, which opens no other file. Formats 1 and 2 have them only in their arrays.
    image_counts: dict[str, int | None] | None
    stored_images: int | None

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Description":
        """Brings any format up to date, and checks it."""
        import msgspec  # not above, since --help must be instant

        read = msgspec.convert(migrations.learner_description(stored), cls)
        names = read.class_names
        if not names or len({*map(str.strip, names)}) < len(names):
            raise ValueError("its classes are missing, or one comes twice")
        if not all({"time", "action"} <= entry.keys() for entry in read.history):
            raise ValueError("its history is incomplete")
        if read.format_version > 1 and len(read.digests.keys() - {LAYER_SUMS}) != read.pages + 2:
            raise ValueError("its digests are not those of its files")
        return read

    def to_json(self) -> dict[str, Any]:
        content = asdict(self)
        if self.restores is None:
            del content["restores"]
        return content

    @property
    def class_names(self) -> list[str]:
        return [name for name in self.classes if name is not None]
