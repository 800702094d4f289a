"""What the commands on a saved learner share."""

import contextlib
import importlib.util
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from kcl.backend.startup import import_tensorflow_quietly, warn_of_unusable_gpu
from kcl.display.terminal import ProgressBar, console
from kcl.errors import InputError
from kcl.options.experiment import COMMON_FIELDS
from kcl.options.fields import Options, fields_of, option
from kcl.options.learner import TABLE_OPTIONS, CreationOptions, LearnerNetworkOptions, UpdateOptions
from kcl.options.registry import import_user_code
from kcl.pipelines import progress
from kcl.pipelines.paths import local_path
from kcl.store.versions import Store, Version

if TYPE_CHECKING:
    from kcl.learner.learner import Learner
    from kcl.prediction.predictor import Predictor

_READING = ("pixel_range", "skip_unreadable")
READING_FIELDS = {name: fields_of(UpdateOptions)[name] for name in _READING}
TABLE_FIELDS = {name: fields_of(UpdateOptions)[name] for name in TABLE_OPTIONS}
CREATION_FIELDS = (
    {"seed": COMMON_FIELDS["seed"]} | fields_of(LearnerNetworkOptions) | fields_of(CreationOptions)
)


def reading(values: dict[str, Any]) -> dict[str, Any]:
    """The given flags that say how images are read."""
    return {name: values[name] for name in (*_READING, *TABLE_OPTIONS) if name in values}


@contextlib.contextmanager
def showing_progress() -> Iterator[ProgressBar]:
    """Each pass over images in here shows on standard error."""
    bar = ProgressBar(console(stderr=True), unit="image", first_line_after=2)
    with bar.shown(), progress.listening(bar.advance):
        yield bar


@dataclass(frozen=True)
class Printing(Options):
    json: bool = option(False, "Print one JSON object, and nothing else, on standard output.")


@dataclass(frozen=True)
class ModelOptions(Options):
    model: str = option("", "The learner's folder, or the model folder of a run.")
    version: int | None = option(None, "Start from this version, not the current one.", at_least=1)
    method: str | None = option(None, "Needed again only for your own, as package.module:Class.")
    import_module: tuple[str, ...] = option((), "Modules that register your own Keras layers.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.model:
            raise InputError("Name the learner's folder with --model.")

    def import_code(self) -> None:
        import_tensorflow_quietly()
        warn_of_unusable_gpu()
        for module in self.import_module:
            import_user_code(module)

    def store(self) -> Store:
        return Store(local_path(self.model, "--model"))

    def load(self) -> "Learner":
        self.check_exists()
        self.import_code()
        from kcl.learner.learner import Learner

        return Learner.load(self.model, version=self.version, method=self.method)

    def check_exists(self) -> None:
        """Before TensorFlow is imported, which takes seconds."""
        store = self.store()
        store.reading(lambda: store.version(number=self.version).description)

    def predictor(self) -> "Predictor":
        store = self.store()
        return store.reading(lambda: self.predictor_of(store.version(number=self.version)))

    def predictor_of(self, version: Version) -> "Predictor":
        """Opens a version for prediction, without TensorFlow if its backbone is compiled."""
        from kcl.prediction.compiled import compiled_predictor

        has_own_code = self.method or self.import_module
        compiled = None if has_own_code else compiled_predictor(version)
        if compiled is not None:
            return compiled
        learner = replace(self, version=version.number).load()
        from kcl.learner.learner import snapshot_of

        return snapshot_of(learner).predictor


def require_serve_extra() -> None:
    modules = ("starlette", "uvicorn", "python_multipart", "prometheus_client")
    if not all(map(importlib.util.find_spec, modules)):
        raise InputError("This needs the serve extra: run pip install '.[serve]' in a clone.")
