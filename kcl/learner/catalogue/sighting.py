"""What it means for a photo's record that a source shows it."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from kcl.learner.catalogue.classes import Classes
from kcl.learner.catalogue.origins import Origins, files_of
from kcl.learner.catalogue.statements import (
    Record,
    Statement,
    class_of,
    echoed,
    sighted,
    sightings_in,
)


@dataclass(frozen=True)
class Visit:
    """One reading of a source."""

    source: int
    origins: Origins
    classes: Classes
    copied: Collection[int] = ()  # the sources that it is a copy of

    def record_after(self, record: Record, now: Sequence[Statement]) -> Record:
        """Returns a photo's record once the source has shown it in these classes."""
        own = [each for each in sightings_in(record) if self._is_own(each)]
        if own:
            if self._is_batch(now[0]) and self._all_agree(record, now):
                # Batches count as one source, and what an earlier one said must stay a repeat.
                now = [own[0]._replace(source=self.source, paths=now[0].paths)]
            return sighted(record, now, own, self.classes)
        for new in now:
            record = self._with_first_sighting(record, new)
        return record

    def _kind(self, statement: Statement) -> str:
        assert statement.source is not None
        return self.origins[statement.source].kind

    def _is_batch(self, statement: Statement) -> bool:
        return self._kind(statement) == "batch"

    def _is_own(self, old: Statement) -> bool:
        both_batches = self._is_batch(old) and self.origins[self.source].kind == "batch"
        return old.source == self.source or both_batches

    def _all_agree(self, record: Record, now: Sequence[Statement]) -> bool:
        return [each.meaning(self.classes) for each in now] == [class_of(record, self.classes)]

    def _with_first_sighting(self, record: Record, new: Statement) -> Record:
        """A file says nothing new by moving to another source, or by being read through one."""
        for old in sightings_in(record):
            if old.source == self.source or not new.repeats(old, self.classes):
                continue
            old_files = files_of([old], self.origins)
            is_earlier = self._kind(old) == "earlier"
            both_folders = self._kind(old) == self._kind(new) == "folder"
            same_files = old_files == files_of([new], self.origins)
            has_gone = bool(new.paths) and not any(map(os.path.exists, old_files))
            if (is_earlier and (same_files or has_gone)) or (both_folders and has_gone):
                return sighted(record, [new], [old], self.classes)
            if is_earlier or (both_folders and same_files) or old.source in self.copied:
                return echoed(record, old, new)
        return (*record, new)
