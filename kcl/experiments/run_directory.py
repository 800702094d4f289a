"""A run's folder, and the check that a command belongs to the run that it holds."""

import contextlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kcl.errors import Failure, InputError
from kcl.options.experiment import ExperimentOptions
from kcl.options.fields import differences
from kcl.options.flagfiles import flagfile_text
from kcl.store import migrations
from kcl.store.atomic import LOCK, PARTIAL, read_json, write_json, write_text
from kcl.store.checkpoints import Checkpoints

FORMAT_VERSION = 1  # of run.json and results.json
FAILURE = "failure.txt"
_AFFECT_ROUNDING = ("xla", "onednn", "threads", "deterministic", "tf32")


def _read(path: Path) -> dict[str, Any] | None:
    kinds = dict.fromkeys(("settings", "fingerprints", "execution", "versions"), dict)
    return read_json(path, FORMAT_VERSION, kinds | {"tasks": list}) if path.exists() else None


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path / "checkpoints")
        self.tensorboard = path / "tensorboard"
        self.model = path / "model"
        self._description = path / "run.json"
        self._results = path / "results.json"
        self._failure = path / FAILURE

    def description(self) -> dict[str, Any] | None:
        """What `begin` recorded, or None if no run has begun here."""
        stored = _read(self._description)
        return stored and migrations.run_description(stored)

    def results(self) -> dict[str, Any] | None:
        return _read(self._results)

    def begun(self) -> dict[str, Any] | None:
        """The description of a run that has saved something. Any other may begin afresh."""
        saved = self.checkpoints.exist() or self._results.exists() or self.model.exists()
        return self.description() if saved else None

    def check_settings(self, experiment: ExperimentOptions) -> ExperimentOptions:
        """The experiment as it began here. Refuses another one, and someone else's files."""
        if self.description() is None and self.path.is_dir():
            others = {path.name for path in self.path.iterdir() if PARTIAL not in path.name}
            if others - {LOCK, FAILURE}:
                raise InputError(
                    f"{self.path} holds files that are no run's. Give another --run_dir."
                )
        stored = self.begun()
        if stored is None:
            return experiment
        experiment = experiment.with_values(migrations.former_defaults(stored, experiment))
        then = migrations.run_settings(stored["settings"], experiment.method)
        now = experiment.settings()
        changed = differences(then, now, ["method"]) or differences(then, now, now)
        if changed:
            self._refuse(changed)
        if not migrations.has_outdated_code_digest(stored):
            self.check_inputs(experiment.method.fingerprints)
        return experiment

    def check_inputs(self, now: Mapping[str, str | None]) -> None:
        """Refuse data, a backbone file or a method whose fingerprint has changed."""
        stored = self.begun()
        if stored is None:
            return
        then = stored["fingerprints"]
        changed = [name for name in now if name in then and then[name] != now[name]]
        if "method" in changed and migrations.has_outdated_code_digest(stored):
            changed.remove("method")
            logging.getLogger("kcl").warning(
                f"An earlier kcl began {self.path}, so kcl cannot tell whether your method has "
                "changed since. If it has, give another run_dir."
            )
        if changed:
            self._refuse([f"the {name} has changed" for name in changed])

    def _refuse(self, changes: list[str]) -> None:
        raise InputError(
            f"{self.path} holds another run: {'; '.join(changes)}.\n"
            "Restore those to continue it, or give another --run_dir."
        )

    def begin(self, description: dict[str, Any]) -> None:
        """Record a new run, or warn of a change in how an old one is executed."""
        self._failure.unlink(missing_ok=True)
        stored = self.begun()
        if stored is None:
            stored = {"format_version": FORMAT_VERSION, **description}
            write_json(self._description, stored)
        changed = [
            difference
            for part in ("execution", "versions")
            for difference in differences(stored[part], description[part], stored[part])
        ]
        if changed:
            logging.getLogger("kcl").warning(
                f"{'; '.join(changed)}. The run continues, but may differ from an unbroken one "
                "by rounding."
            )
        execution = {n: value for n, value in stored["execution"].items() if n in _AFFECT_ROUNDING}
        write_text(self.path / "flags.cfg", flagfile_text(stored["settings"] | execution))

    def fail(self, reason: str) -> None:
        """Notes why the run has ended early, for the report."""
        with contextlib.suppress(Failure):  # a full disk may be that reason
            write_text(self._failure, reason.strip() + "\n")

    def failure(self) -> str | None:
        has_failed = self._failure.exists() and not self._results.exists()
        return self._failure.read_text("utf-8") if has_failed else None

    def finish(self, results: dict[str, Any]) -> dict[str, Any]:
        write_json(self._results, {"format_version": FORMAT_VERSION, **results})
        return read_json(self._results, FORMAT_VERSION)
