"""What the commands on a saved learner share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from kcl.options.fields import Options, option
from kcl.options.registry import import_user_code
from kcl.pipelines.errors import InputError
from kcl.pipelines.paths import local_path
from kcl.startup import import_tensorflow_quietly

if TYPE_CHECKING:
    from kcl.production.learner import Learner
    from kcl.production.store import Store


@dataclass(frozen=True)
class ModelOptions(Options):
    model: str = option("", "The learner's folder, or the model folder of a run.")
    method: str | None = option(None, "Needed again only for your own, as package.module:Class.")
    import_module: tuple[str, ...] = option((), "Modules that register your own Keras layers.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.model:
            raise InputError("Name the learner's folder with --model.")

    def import_code(self) -> None:
        import_tensorflow_quietly(user_code=bool(self.import_module) or ":" in (self.method or ""))
        for module in self.import_module:
            import_user_code(module)

    def store(self) -> "Store":
        self.import_code()
        from kcl.production.store import Store

        return Store(local_path(self.model, "--model"))

    def load(self) -> "Learner":
        self.import_code()
        from kcl.production.learner import Learner

        return Learner.load(self.model, method=self.method)
